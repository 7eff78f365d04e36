//! `share_repeated_subquery`
//!
//! ```sql
//! SELECT * FROM (SELECT ...) a, (SELECT ...) b   -- becomes
//! WITH shared AS (SELECT ...) SELECT * FROM (SELECT * FROM shared) a, (SELECT * FROM shared) b
//! ```
//!
//! Blocks in one group of the Memo are equal down to constants, collations and privilege checks. Each keeps its own
//! range table entry, and so the check on a view's own name. The search decides by cost.

use crate::optimizer::analysis::cte_catalog::Body;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{CteConsumer, CteId, Logical, Plan, Source};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule = Rule {
    name: "share_repeated_subquery",
    phase: Phase::Offer,
    family: Family::Cte,
    pattern: operator!(Output),
    apply,
};

fn apply(plan: &Plan, context: &Context) -> Outcome {
    let (Some(Logical::Output(output)), Some((group, demands @ [_, _, ..]))) = (plan.logical(), context.group) else {
        return Err(Decline::NotApplicable);
    };
    if !output.self_contained || !is_worth_storing(plan) {
        return Err(Decline::NotApplicable);
    }
    Body::new(plan).is_safe_to_store(demands.iter(), context.settings)?;
    let consumer = CteConsumer { source: Source::OUTPUT, cte: CteId::Repeated(group), facts: Facts::NONE };
    Ok(Plan::new(Logical::CteConsumer(consumer), Vec::new(), plan.origin()))
}

/// Reading stored rows costs about as much as reading a table, so the block must do more than that.
fn is_worth_storing(plan: &Plan) -> bool {
    let reads = |operator: &Logical| matches!(operator, Logical::Scan(_) | Logical::CteConsumer(_));
    let works = |operator: &Logical| {
        !operator.keys().is_empty() || matches!(operator, Logical::Join(_) | Logical::Aggregate(_) | Logical::Filter(_))
    };
    plan.operators().any(reads) && plan.operators().any(works)
}
