//! `join_keys_into_window` and `join_keys_into_grouping`
//!
//! ```sql
//! FROM few f JOIN (SELECT *, rank() OVER (PARTITION BY g ...) FROM t) r ON r.g = f.id   -- becomes
//! FROM few f JOIN LATERAL (SELECT *, rank() OVER (PARTITION BY g ...) FROM t WHERE g = f.id) r ON r.g = f.id
//! ```
//!
//! A condition on the partition keys takes or drops whole partitions, so the ranks stay as they are, and an index on
//! those keys finds the few that join. The same holds for the groups of a GROUP BY or a DISTINCT, whatever the
//! aggregates. IN and EXISTS tests on the keys move down likewise. The search decides by cost.
//!
//! A grouped subquery has a second offer, which needs no index: `WHERE g IN (SELECT id FROM few WHERE ...)`.

pub mod into_cte;
pub(super) mod key_set;
mod limit_first;
mod normalize;
mod partition_key;
mod passes;
mod rewrite;

use self::limit_first::with_limit_first;
use self::normalize::normalized;
use self::partition_key::{PartitionKey, Target};
use self::passes::PassKind;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Logical, Plan};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const INTO_WINDOW: Rule = Rule {
    name: "join_keys_into_window",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::Rank, Feature::SeveralItems]]).reading(CatalogDetail::INDEXES),
    pattern: operator!(Output),
    action: Action::Offer { round: Round::BeforeCuts, summary: "pass join keys into {subject}", propose: into_window },
};

pub const INTO_GROUPING: Rule = Rule {
    name: "join_keys_into_grouping",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::GroupedSubquery]]).reading(CatalogDetail::all()),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::BeforeCuts,
        summary: "compute only the groups of {subject} that join",
        propose: into_grouping,
    },
};

fn into_window(matched: &Match, context: &Context) -> Vec<Proposal> {
    let block = block_with(Target::Window, matched.plan(), context);
    block.map_or_else(Vec::new, |block| lookups(INTO_WINDOW.name, Target::Window, &block, context))
}

fn into_grouping(matched: &Match, context: &Context) -> Vec<Proposal> {
    let Some(plan) = &block_with(Target::Grouping, matched.plan(), context) else { return Vec::new() };
    let Some(block) = Block::of(plan) else { return Vec::new() };
    let items: Vec<_> = block.items().filter(|item| Target::Grouping.is_in(item)).collect();
    let key_set = |item: &&Plan| {
        let (body, outcome) = (item.input()?.origin().block, with_key_set(plan, &block, item, context));
        Some(key_set::proposal(Subject::Rewrite(INTO_GROUPING.name, body), outcome).for_variant(body))
    };
    let key_sets: Vec<_> = items.iter().filter_map(key_set).collect();
    // One scan for a list of keys is no slower than a lookup for each, so that trial is saved.
    if let ([item], [Proposal { outcome: Ok(_), .. }]) = (items.as_slice(), key_sets.as_slice())
        && item.source().is_some_and(|source| key_set::is_joined_to_list(&block, source))
    {
        return key_sets;
    }
    let mut proposals = lookups(INTO_GROUPING.name, Target::Grouping, plan, context);
    if let Some(all) = all_lookups(plan, context) {
        // A single pass is never better without the LIMIT before it.
        if proposals.iter().filter(|it| it.outcome.is_ok()).count() == 1 {
            proposals.clear();
        }
        proposals.insert(0, all);
    }
    proposals.into_iter().chain(key_sets).collect()
}

/// The block, ready for passing keys, if one of its subqueries has the target in it.
fn block_with(target: Target, block: &Plan, context: &Context) -> Option<Plan> {
    let is_block = |plan: &&Plan| matches!(plan.logical(), Some(Logical::Output(_)));
    let mut subqueries = block.own_subplans().flat_map(Plan::children).filter(is_block);
    subqueries.any(|subquery| target.is_in(subquery)).then(|| normalized(block, context.factory))
}

/// One proposal to pass keys into every grouped FROM item, after the block's LIMIT if that can come first. While
/// another item still aggregates its whole table, one pass alone may not look like a gain.
fn all_lookups(block: &Plan, context: &Context) -> Option<Proposal> {
    let pass_one = |block: &Plan| {
        let candidates = passes::in_block(block, Target::Grouping).into_iter().map(|(_, candidate)| candidate);
        candidates.filter(|&(_, kind, _)| kind == PassKind::Lateral).find_map(|(subquery, _, pass)| {
            Some((subquery.input()?.origin().block, pass.ok()?.applied_to(block, context.factory).ok()?))
        })
    };
    let (first, _) = pass_one(block).filter(|_| !has_volatile_condition(block))?;
    let paged = with_limit_first(block, context.factory);
    let steps = std::iter::successors(pass_one(paged.as_ref().unwrap_or(block)), |(_, block)| pass_one(block));
    let (_, (_, plan)) = steps.enumerate().last().filter(|&(index, _)| index > 0 || paged.is_some())?;
    Some(Proposal::new(Subject::Rewrite(INTO_GROUPING.name, first), Ok(plan)))
}

/// The proposals to run a subquery for each key that reaches it.
fn lookups(rule: &'static str, target: Target, block: &Plan, context: &Context) -> Vec<Proposal> {
    let propose = |(clause, (subquery, kind, pass)): (&Plan, passes::Candidate)| {
        let outcome = pass.and_then(|pass| match has_volatile_condition(block) {
            true => Err(Decline::Volatile),
            false => pass.applied_to(block, context.factory),
        });
        let body = subquery.input().unwrap_or(subquery).origin().block;
        Proposal::new(Subject::Rewrite(rule, body), outcome).for_variant((clause.origin(), body, kind))
    };
    passes::in_block(block, target).into_iter().map(propose).collect()
}

/// How often a volatile condition runs depends on the order of the block's joins.
fn has_volatile_condition(block: &Plan) -> bool {
    block.own_subplans().filter_map(Plan::logical).any(|it| it.tests_rows() && it.facts().any(Facts::VOLATILE))
}

/// The block, in which the grouped subquery `item` computes only the keys that a joined table may ask for.
fn with_key_set(plan: &Plan, block: &Block, item: &Plan, context: &Context) -> Outcome {
    let source = item.source().ok_or(Decline::NotApplicable)?;
    let mut reason = Decline::NotApplicable;
    for (column, value) in key_set::joined_columns(block, source) {
        let restricted = PartitionKey::of(Target::Grouping, item, column).and_then(|key| {
            if item.facts().any(Facts::VOLATILE) || has_volatile_condition(plan) {
                return Err(Decline::Volatile);
            }
            let keys = key_set::for_join(block, source, &value, context.place()?.enclosing, context.factory)?;
            Ok(plan.with_replaced(key.block, &key.restricted_to(keys, context.factory)?))
        });
        match restricted {
            Ok(plan) => return Ok(plan),
            Err(declined) => reason = declined,
        }
    }
    Err(reason)
}
