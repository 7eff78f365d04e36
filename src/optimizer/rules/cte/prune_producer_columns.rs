//! `prune_producer_columns`
//!
//! ```sql
//! WITH c AS (SELECT g, sum(v), count(DISTINCT w) FROM t GROUP BY g) ...   -- if no reader uses the count, becomes
//! WITH c AS (SELECT g, sum, NULL::bigint FROM (SELECT ...) c) ...
//! ```
//!
//! PostgreSQL then drops whatever only that column needed, and keeps whatever decides the rows. A column that holds a
//! sublink stays, because the privilege checks on the sublink's tables would go with it.

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{CteProducer, Logical};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Outcome, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "prune_producer_columns",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::RereadCte]]),
    pattern: operator!(CteProducer),
    action: Action::PushDown(apply),
};

fn apply(matched: &Match, context: &Context) -> Outcome {
    let (cte, readers) = context.rewritable(matched.operator()?)?;
    let with_sublinks = cte.body.columns_with(Facts::SUBLINK);
    let is_unused = |column: &_| !with_sublinks.contains(column) && !readers.iter().any(|r| r.demand.needs(*column));
    let pruned: Vec<_> = cte.producer.columns().filter(is_unused).collect();
    if pruned.is_empty() {
        return Err(Decline::NotApplicable);
    }
    Ok(matched.plan().replaced(Logical::CteProducer(CteProducer { pruned, ..cte.producer.clone() })))
}

/// Whether a stored CTE will be spared the columns that no reader uses.
pub fn will_prune(context: &Context) -> bool {
    RULE.allowed(context.settings).is_ok()
}
