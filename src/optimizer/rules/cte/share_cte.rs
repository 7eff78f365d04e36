//! `share_cte`
//!
//! With `winnow.inline_cte_referenced_threshold = 0`, a CTE that is read once is stored like any other, unless storing
//! it could compute a value that raises and that PostgreSQL's inlining would skip.

use crate::optimizer::plan::{CteKind, CteProducer, Logical, Plan};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule =
    Rule { name: "share_cte", phase: Phase::Settle, family: Family::Cte, pattern: operator!(CteProducer), apply };

fn apply(plan: &Plan, context: &Context) -> Outcome {
    match (plan.logical(), context.place) {
        (Some(Logical::CteProducer(producer)), Some(place))
            if producer.kind == (CteKind::Inlined { explicitly: false })
                && producer.references > context.settings.inline_threshold =>
        {
            let body = &context.ctes.get(producer.cte)?.body;
            body.is_safe_to_store(place.readers.iter().map(|reader| &reader.demand), context.settings)?;
            Ok(plan.replaced(Logical::CteProducer(CteProducer { kind: CteKind::Stored, ..producer.clone() })))
        }
        _ => Err(Decline::NotApplicable),
    }
}
