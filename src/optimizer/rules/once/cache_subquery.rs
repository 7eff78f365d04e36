//! `cache_subquery`
//!
//! A correlated subquery gets PostgreSQL's Memoize on top, keyed by the outer values that it reads, so it runs once for
//! each distinct combination. The values are compared bytewise, and nothing is evaluated that was not before. So it is
//! legal for any subquery that is not volatile. The cache keeps within the memory limit by evicting. SQL cannot ask for
//! it.

use std::collections::BTreeSet;

use super::is_planned_apart;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, CteId, KeyCache, Logical, Plan};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "cache_subquery",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::CorrelatedSubquery]]).reading(CatalogDetail::CONSTRAINTS),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::ForEachRow,
        summary: "run {subject} once for each distinct outer value",
        propose,
    },
};

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    let plan = matched.plan();
    vec![Proposal::new(Subject::Rewrite(RULE.name, plan.origin().block), cached(plan, context))]
}

fn cached(plan: &Plan, context: &Context) -> Outcome {
    let parent = context.place()?.enclosing.last().ok_or(Decline::NotApplicable)?;
    let outer = plan.properties().outer.iter().filter(|&&(block, _)| block == parent.origin().block);
    let keys = BTreeSet::from_iter(outer.map(|&(_, column)| column));
    let may_gain = context.has_our_nodes && !keys.is_empty() && reads_table(plan) && is_planned_apart(plan, parent);
    let block = may_gain.then(|| Block::of(plan)).flatten();
    let mut block = block.filter(|block| block.output.cache.is_none()).ok_or(Decline::NotApplicable)?;
    // A stable function may read a setting that a volatile one changes from row to row.
    let mut values = context.place()?.enclosing.iter().take(1).flat_map(Plan::operators).flat_map(Logical::scalars);
    if plan.facts().any(Facts::VOLATILE)
        || plan.facts().any(Facts::COSTLY) && values.any(|it| it.facts().any(Facts::VOLATILE))
    {
        return Err(Decline::Volatile);
    }
    if Block::of(parent).and_then(|it| it.join_tree()).is_some_and(|rows| rows.properties().is_unique_on(&keys)) {
        return Err(Decline::OuterValuesAreUnique);
    }
    let cache = if block.has_one_group() { KeyCache::OneRow } else { KeyCache::AsRead };
    // The InitPlans of a block hang on its top node. If that were the Memoize, each new result of one would empty it.
    if plan.operators().any(|it| matches!(it, Logical::CteAnchor(_)) || it.facts().any(Facts::SUBLINK)) {
        block.limit = block.limit.or_else(|| context.factory.fence(plan));
        let body = block.into_plan().filter(|it| !it.facts().any(Facts::IMMOVABLE)).ok_or(Decline::PartsNotModelled)?;
        block = Block::around(context.factory.new_block(), &body, None);
    }
    block.output.cache = Some(cache);
    block.into_plan().ok_or(Decline::NotApplicable)
}

/// A stored CTE is read by key already, and a subquery without a table has little to save.
fn reads_table(plan: &Plan) -> bool {
    match plan.logical() {
        Some(Logical::Scan(_)) => true,
        Some(Logical::CteAnchor(CteId::Made(_))) => plan.input().is_some_and(reads_table),
        _ => plan.children().iter().any(reads_table),
    }
}
