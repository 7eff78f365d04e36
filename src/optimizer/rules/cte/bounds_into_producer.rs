//! `bounds_into_producer`
//!
//! ```sql
//! WITH c AS (SELECT *, row_number() OVER (...) AS rn FROM t) SELECT * FROM c a, c b WHERE a.rn = 1 AND b.rn = 2
//! ```
//!
//! tells the body that only `rn = 1 OR rn = 2` matters, from which `filter_through_window` takes the largest bound.
//! Nothing is evaluated, so this also serves tests that cannot move, such as those on a cast of the rank.

use crate::optimizer::analysis::cte_catalog::rewritable_producer;
use crate::optimizer::analysis::predicate::{either, implied_where};
use crate::optimizer::plan::{Filter, FilterKind, Logical, Plan, Scalar};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule = Rule {
    name: "bounds_into_producer",
    phase: Phase::PushDown,
    family: Family::Cte,
    pattern: operator!(CteProducer),
    apply,
};

fn apply(plan: &Plan, context: &Context) -> Outcome {
    let (cte, readers) = rewritable_producer(plan, context)?;
    let is_on_rank = |test: &Scalar| !test.reads_no_column() && test.reads_only(&|c| cte.body.lineage(c).ranked);
    let conditions = either(readers.iter().map(|reader| implied_where(&reader.demand.rows, is_on_rank)).collect());
    let input = plan.input().filter(|_| !conditions.is_empty()).ok_or(Decline::NotApplicable)?;
    let filter = Filter { kind: FilterKind::Implied, conditions, passes_keys: false };
    Ok(plan.with_input(input.under(Logical::Filter(filter))))
}
