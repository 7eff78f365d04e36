//! `filter_into_producer`
//!
//! ```sql
//! WITH c AS (SELECT ...) SELECT * FROM c a, c b WHERE a.yr = 2001 AND b.yr = 2002   -- the body becomes
//! SELECT * FROM (SELECT ...) c WHERE yr = 2001 OR yr = 2002
//! ```
//!
//! No reader can tell that a row which fails its own filter is missing. Readers keep their filters.

use crate::optimizer::analysis::cte_catalog::Body;
use crate::optimizer::analysis::predicate::{either, implied_where, tidy};
use crate::optimizer::analysis::walk::ReaderDemand;
use crate::optimizer::plan::{Column, Filter, FilterKind, Logical, Scalar};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Outcome, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "filter_into_producer",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::RereadCte]]),
    pattern: operator!(CteProducer),
    action: Action::PushDown(apply),
};

fn apply(matched: &Match, context: &Context) -> Outcome {
    let ((cte, readers), [body]) = (context.rewritable(matched.operator()?)?, matched.leaves()?);
    let conditions = in_pushable_parts(&arms(&cte.body, readers), &cte.body);
    if conditions.is_empty() {
        return Err(Decline::UnfilteredReader);
    }
    Ok(matched.plan().with_input(body.under(Logical::Filter(Filter { kind: FilterKind::Moved, conditions }))))
}

/// Each reader's part of the filter.
pub fn arms(body: &Body, readers: &[ReaderDemand]) -> Vec<Vec<Scalar>> {
    readers.iter().map(|reader| body.movable(&reader.demand.rows)).collect()
}

/// The OR of the arms, as several conditions, since PostgreSQL pushes an OR down only as far as all of its columns go.
///
/// 1. One on the plain columns, which reaches the scans.
/// 2. One on each computed column, so that no condition computes more than one of them again.
/// 3. The whole OR, if it also tests a column that exists only above an aggregate, a window or a LIMIT.
fn in_pushable_parts(arms: &[Vec<Scalar>], body: &Body) -> Vec<Scalar> {
    let about = |keep: &dyn Fn(Column) -> bool| {
        either(arms.iter().map(|arm| implied_where(arm, |test| test.reads_only(&keep))).collect())
    };
    let mut columns: Vec<_> = arms.iter().flatten().flat_map(Scalar::columns).collect();
    columns.sort_unstable();
    columns.dedup();
    let (late, early): (Vec<_>, Vec<_>) = columns.into_iter().partition(|&column| body.lineage(column).late);
    let (computed, plain): (Vec<_>, Vec<_>) = early.into_iter().partition(|&column| body.lineage(column).computed);

    let mut parts = about(&|column| plain.contains(&column));
    parts.extend(computed.iter().flat_map(|&one| about(&|column| column == one)));
    if !late.is_empty() || parts.is_empty() {
        parts.extend(about(&|_| true));
    }
    tidy(parts)
}
