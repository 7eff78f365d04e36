//! `filter_into_producer`
//!
//! ```sql
//! WITH c AS (SELECT ...) SELECT * FROM c a, c b WHERE a.yr = 2001 AND b.yr = 2002   -- the body becomes
//! SELECT * FROM (SELECT ...) c WHERE yr = 2001 OR yr = 2002
//! ```
//!
//! No reader can tell that a row which fails its own filter is missing. Readers keep their filters.

use crate::optimizer::analysis::cte_catalog::{Body, rewritable_producer};
use crate::optimizer::analysis::demand::ReaderDemand;
use crate::optimizer::analysis::predicate::{either, implied_where, tidy};
use crate::optimizer::plan::{Column, Filter, FilterKind, Logical, Plan, Scalar};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule = Rule {
    name: "filter_into_producer",
    phase: Phase::PushDown,
    family: Family::Cte,
    pattern: operator!(CteProducer),
    apply,
};

fn apply(plan: &Plan, context: &Context) -> Outcome {
    let (cte, readers) = rewritable_producer(plan, context)?;
    let conditions = in_pushable_parts(&arms(&cte.body, readers), &cte.body);
    let input = plan.input().filter(|_| !conditions.is_empty()).ok_or(Decline::UnfilteredReader)?;
    Ok(plan.with_input(input.under(Logical::Filter(Filter {
        kind: FilterKind::Moved,
        conditions,
        passes_keys: false,
    }))))
}

/// Each reader's part of the filter.
pub fn arms(body: &Body, readers: &[ReaderDemand]) -> Vec<Vec<Scalar>> {
    readers.iter().map(|reader| body.movable(&reader.demand.rows)).collect()
}

/// PostgreSQL pushes an OR down only as far as all of its columns go. So this gives what the arms imply for the plain
/// columns, then for each computed one, so that it is computed few times, and the whole only if that adds anything late.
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
