//! `share_repeated_subquery`
//!
//! ```sql
//! SELECT * FROM (SELECT ...) a, (SELECT ...) b   -- becomes
//! WITH shared AS (SELECT ...) SELECT * FROM (SELECT * FROM shared) a, (SELECT * FROM shared) b
//! ```
//!
//! Blocks in one group of the Memo are equal down to constants, collations and privilege checks. Each keeps its own
//! range table entry, and so the check on a view's own name. The search decides by cost.

use super::prune_producer_columns::will_prune;
use crate::optimizer::analysis::cte_catalog::Body;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, CteConsumer, CteId, CteKind, CteProducer, Logical, Plan, Source};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::implement::SHARED_CTE_SCAN;
use crate::optimizer::rules::{
    Action, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, Twins, operator,
};

pub const RULE: Rule = Rule {
    name: "share_repeated_subquery",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::LookalikeSubqueries]]),
    pattern: operator!(Output),
    action: Action::Offer { round: Round::BeforeCuts, summary: "share {count} copies of {subject}", propose },
};

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    // A CTE with no more readers than the threshold would be inlined again.
    let least = context.settings.inline_threshold.max(1);
    let Some(twins) = context.twins.filter(|twins| twins.demands.len() > least) else { return Vec::new() };
    // `winnow.force` keeps each reader of a stored CTE, so that tests reach them all.
    let is_forced = !matched.plan().operators().any(|operator| matches!(operator, Logical::CteConsumer(_)));
    vec![Proposal { is_forced, ..Proposal::new(Subject::Repeated(twins.first), shared(matched, twins, context)) }]
}

/// `WITH shared AS (block) SELECT * FROM shared`. Every twin gets a WITH that names the same CTE, and taking the plan
/// out of the Memo leaves one of those, at the top of the statement.
fn shared(matched: &Match, twins: &Twins, context: &Context) -> Outcome {
    let block = matched.plan();
    twins.may_share.get_or_init(|| may_share(block, twins, context)).clone()?;
    let cte = CteId::Repeated(block.group().ok_or(Decline::NotApplicable)?);
    let (id, source, width) = (context.factory.new_block(), Source::INNER, block.width());
    let producer = CteProducer { cte, kind: CteKind::Stored, width, references: 1, pruned: Vec::new() };
    let ctes = vec![Plan::new(Logical::CteProducer(producer), vec![block.clone()], id.into())];
    let consumer = Logical::CteConsumer(CteConsumer { source, cte, width, facts: Facts::NONE });
    let reader = Block::select(id, Plan::new(consumer, Vec::new(), id.into()), source.columns(width));
    Block { ctes, ..reader }.into_plan().ok_or(Decline::NotApplicable)
}

fn may_share(block: &Plan, twins: &Twins, context: &Context) -> Result<(), Decline> {
    if !is_worth_storing(block) {
        return Err(Decline::NotApplicable);
    }
    Body::new(block).is_safe_to_store(&Vec::from_iter(&twins.demands), will_prune(context))?;
    // Without SharedCteScan, a loop over the stored rows could be far slower than one over the subquery's tables.
    if context.ctes.have_volatile_neighbours {
        return Err(Decline::Volatile);
    }
    SHARED_CTE_SCAN.allowed(context.settings)
}

/// Reading stored rows costs about as much as reading a table, so the block must do more than that.
fn is_worth_storing(plan: &Plan) -> bool {
    let reads = |operator: &Logical| matches!(operator, Logical::Scan(_) | Logical::CteConsumer(_));
    let works = |operator: &Logical| {
        !operator.keys().is_empty() || matches!(operator, Logical::Join(_) | Logical::Aggregate(_) | Logical::Filter(_))
    };
    plan.operators().any(reads) && plan.operators().any(works)
}
