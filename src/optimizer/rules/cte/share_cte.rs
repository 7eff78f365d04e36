//! `share_cte`
//!
//! With `winnow.inline_cte_referenced_threshold = 0`, a CTE that is read once is stored like any other, unless storing
//! it could compute a value that raises and that PostgreSQL's inlining would skip.

use super::prune_producer_columns::will_prune;
use crate::optimizer::plan::{CteKind, CteProducer, Logical};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Outcome, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "share_cte",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::RereadCte]]),
    pattern: operator!(CteProducer),
    action: Action::Settle(apply),
};

fn apply(matched: &Match, context: &Context) -> Outcome {
    let producer = matched.operator::<CteProducer>()?;
    let is_inlined_by_default = producer.kind == CteKind::Inlined { explicitly: false };
    if !is_inlined_by_default || producer.references <= context.settings.inline_threshold {
        return Err(Decline::NotApplicable);
    }
    let demands: Vec<_> = context.place()?.readers.iter().map(|reader| &reader.demand).collect();
    context.ctes.get(producer.cte)?.body.is_safe_to_store(&demands, will_prune(context))?;
    Ok(matched.plan().replaced(Logical::CteProducer(CteProducer { kind: CteKind::Stored, ..producer.clone() })))
}
