//! `prune_producer_columns`
//!
//! ```sql
//! WITH c AS (SELECT g, sum(v), count(DISTINCT w) FROM t GROUP BY g) ...   -- if no reader uses the count, becomes
//! WITH c AS (SELECT g, sum, NULL::bigint FROM (SELECT ...) c) ...
//! ```
//!
//! PostgreSQL then drops whatever only that column needed, and keeps whatever decides the rows. A column that holds a
//! sublink stays, because the privilege checks on the sublink's tables would go with it.

use crate::optimizer::analysis::cte_catalog::rewritable_producer;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{CteProducer, Logical, Plan};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule = Rule {
    name: "prune_producer_columns",
    phase: Phase::PushDown,
    family: Family::Cte,
    pattern: operator!(CteProducer),
    apply,
};

fn apply(plan: &Plan, context: &Context) -> Outcome {
    let (cte, readers) = rewritable_producer(plan, context)?;
    let with_sublinks = cte.body.columns_with(Facts::SUBLINK);
    let is_unused = |column: &_| !with_sublinks.contains(column) && !readers.iter().any(|r| r.demand.needs(*column));
    let pruned: Vec<_> = cte.producer.columns().filter(is_unused).collect();
    if pruned.is_empty() {
        return Err(Decline::NotApplicable);
    }
    Ok(plan.replaced(Logical::CteProducer(CteProducer { pruned, ..cte.producer.clone() })))
}
