//! `inline_cte_reader`
//!
//! Offers one reader of a stored CTE a copy of the body, so that its own filters and joins can reach the tables'
//! indexes, and its plan can be parallel. The body must give the same rows each time. The search decides by cost.

use super::inline_cte::copy_for;
use crate::optimizer::plan::CteConsumer;
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Proposal, Round, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "inline_cte_reader",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::RereadCte]]),
    pattern: operator!(CteConsumer),
    action: Action::Offer { round: Round::BeforeCuts, summary: "inline {subject} in {block}", propose },
};

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    let Ok(cte) = matched.operator::<CteConsumer>().and_then(|reader| context.ctes.get(reader.cte)) else {
        return Vec::new();
    };
    // A CTE with one reader is stored only because the threshold asks for it.
    let copy =
        || if cte.producer.references < 2 { Err(Decline::NotApplicable) } else { copy_for(matched, cte, context) };
    let outcome = cte.is_inlinable().and_then(|()| copy());
    // `winnow.force` keeps the readers of a stored CTE, so that tests reach SharedCteScan.
    vec![Proposal { is_forced: false, ..Proposal::new(Subject::Cte(cte.block()), outcome) }]
}
