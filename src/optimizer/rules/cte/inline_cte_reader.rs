//! `inline_cte_reader`
//!
//! Offers one reader of a stored CTE a copy of the body, so that its own filters and joins can reach the tables' indexes,
//! and its plan can be parallel. The body must give the same rows each time. The search decides by cost.

use super::inline_cte::{copy_for, cte_of};
use crate::optimizer::plan::Plan;
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule = Rule {
    name: "inline_cte_reader",
    phase: Phase::Offer,
    family: Family::Cte,
    pattern: operator!(CteConsumer),
    apply,
};

fn apply(plan: &Plan, context: &Context) -> Outcome {
    let cte = cte_of(plan, context.ctes)?;
    cte.is_inlinable()?;
    // A CTE with one reader is stored only because the threshold asks for it.
    if cte.producer.references < 2 { Err(Decline::NotApplicable) } else { copy_for(plan, cte) }
}
