//! `bounds_into_producer`
//!
//! ```sql
//! WITH c AS (SELECT *, row_number() OVER (...) AS rn FROM t) SELECT * FROM c a, c b WHERE a.rn = 1 AND b.rn = 2
//! ```
//!
//! tells the body that only `rn = 1 OR rn = 2` matters, from which `filter_through_window` takes the largest bound.
//! Nothing is evaluated, so this also serves tests that cannot move, such as those on a cast of the rank.

use crate::optimizer::analysis::predicate::{either, implied_where};
use crate::optimizer::plan::{Filter, FilterKind, Logical, Scalar};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Outcome, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "bounds_into_producer",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::RereadCte]]),
    pattern: operator!(CteProducer),
    action: Action::PushDown(apply),
};

fn apply(matched: &Match, context: &Context) -> Outcome {
    let ((cte, readers), [body]) = (context.rewritable(matched.operator()?)?, matched.leaves()?);
    let is_on_rank = |test: &Scalar| !test.reads_no_column() && test.reads_only(&|c| cte.body.lineage(c).ranked);
    let conditions = either(readers.iter().map(|reader| implied_where(&reader.demand.rows, is_on_rank)).collect());
    if conditions.is_empty() {
        return Err(Decline::NotApplicable);
    }
    Ok(matched.plan().with_input(body.under(Logical::Filter(Filter { kind: FilterKind::Implied, conditions }))))
}
