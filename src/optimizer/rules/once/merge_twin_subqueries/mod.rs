//! `merge_twin_subqueries`
//!
//! ```sql
//! SELECT (SELECT a FROM t WHERE g = p.id ORDER BY v LIMIT 1),
//!        (SELECT b FROM t WHERE g = p.id ORDER BY v LIMIT 1) FROM p   -- becomes
//! SELECT twins.a, twins.b
//! FROM p LEFT JOIN LATERAL (SELECT a, b FROM t WHERE g = p.id ORDER BY v LIMIT 1) twins ON true
//! ```
//!
//! *Twins* are correlated scalar subqueries of one block that find the same row, or aggregate the same inputs in [one
//! pass](super::one_pass). None can return a second row, so the join keeps each outer row once, with NULLs if it finds
//! none.
//!
//! The join runs for every row, where a CASE or another condition may have spared a subquery. So twins may raise an
//! error only if they are results of the statement itself, and are then joined to its [finished rows](page).

mod page;
mod twins;

use std::collections::BTreeSet;

use self::page::Page;
use self::twins::{Finder, Twins};
use crate::optimizer::analysis::certainty::Evaluated;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Column, Join, JoinKind, Logical, Meaning, Plan, Scalar, Source, Use};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::first_rows::clauses::has_immovable_part;
use crate::optimizer::rules::stacking::reading_from;
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "merge_twin_subqueries",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::CorrelatedSubquery, Feature::TableReadTwice]])
        .reading(CatalogDetail::CONSTRAINTS),
    pattern: operator!(Output),
    action: Action::Offer { round: Round::BeforeCuts, summary: "run the twin subqueries of {subject} as one", propose },
};

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    let Some(block) = Block::of(matched.plan()).filter(|block| block.sublinks.len() > 1) else { return Vec::new() };
    vec![Proposal::new(Subject::Rewrite(RULE.name, block.id), rewritten(block, matched.plan(), context))]
}

fn rewritten(block: Block, plan: &Plan, context: &Context) -> Outcome {
    let (place, factory) = (context.place()?, context.factory);
    let certain = if place.enclosing.is_empty() { Evaluated::by(&block).sublinks } else { BTreeSet::new() };
    // PostgreSQL neither plans nor checks the subquery of a result that nothing reads.
    let results = Source::OUTPUT.columns(plan.width()).zip(&block.output.columns);
    let read = results.filter(|&(result, _)| place.demand.uses(result, Use::Conditional)).map(|(_, &column)| column);
    let used = sublinks_used(&block, read.collect());
    let late = &used & &Page::of(&block).map(|page| page.sublinks()).unwrap_or_default();
    let drops_rows = block.limit.is_some() || block.aggregate.is_some() || block.distinct.is_some();
    let can_raise = |number: &usize| block.sublink(*number).is_some_and(|it| it.plan.facts().any(Facts::CAN_RAISE));
    let late = if drops_rows || late.intersection(&certain).any(can_raise) { late } else { BTreeSet::new() };

    let mut finder = Finder::new(&block, [place.enclosing, std::slice::from_ref(plan)].concat(), factory);
    let on_page = finder.twins_among(&late, &certain);
    let on_rows = finder.twins_among(&(&(&used & &sublinks_for_each_row(&block)) - &late), &BTreeSet::new());
    if on_page.is_empty() && on_rows.is_empty() {
        return Err(finder.reason);
    }
    if plan.facts().any(Facts::VOLATILE) {
        return Err(if block.side_effects.is_some() { Decline::SideEffects } else { Decline::Volatile });
    }
    if has_immovable_part(&block) {
        return Err(Decline::PartsNotModelled);
    }
    let join_all = |block, families: Vec<Twins>| families.into_iter().try_fold(block, joined);
    let block = join_all(block, on_rows).ok_or(Decline::NotApplicable)?;
    if on_page.is_empty() {
        return block.into_plan().ok_or(Decline::NotApplicable);
    }
    let numbers = on_page.iter().flat_map(|twins| twins.results.keys().copied()).collect();
    let (outer, read) = Page::of(&block).ok_or(Decline::NotApplicable)?.split(&numbers, factory)?;
    let moved = |twins: Twins| Twins { plan: reading_from(&twins.plan, block.id, outer.id, &read), ..twins };
    let on_page = on_page.into_iter().map(moved).collect();
    join_all(outer, on_page).and_then(Block::into_plan).ok_or(Decline::NotApplicable)
}

/// The sublinks that the block needs, if only `results` are read.
fn sublinks_used(block: &Block, mut results: BTreeSet<Column>) -> BTreeSet<usize> {
    let others = Block { projections: Vec::new(), ..block.clone() }.scalars();
    results.extend(others.iter().flat_map(Scalar::columns));
    let projections = block.projections.iter().filter(|it| results.contains(&it.column)).map(|it| &it.value);
    others.iter().chain(projections).flat_map(Scalar::sublinks).collect()
}

/// The sublinks that are evaluated for the rows of the whole FROM list: not in an ON clause, and not for groups.
fn sublinks_for_each_row(block: &Block) -> BTreeSet<usize> {
    let sublinks = |block: Block| BTreeSet::from_iter(block.scalars().iter().flat_map(Scalar::sublinks));
    let Block { id, filter, aggregate, .. } = block.clone();
    let from = vec![Plan::one_row(id)];
    let all = sublinks(Block { from: from.clone(), limit: None, ..block.clone() });
    let Some(aggregate) = aggregate else { return all };
    let groups_by_sublink = aggregate.keys.iter().any(|key| key.value.facts().any(Facts::SUBLINK));
    let early = sublinks(Block { id, from, filter, aggregate: Some(aggregate), ..Block::default() });
    // A second copy of a key could read columns that are grouped only through that key.
    if groups_by_sublink && early != all { BTreeSet::new() } else { early }
}

/// Joins the twins to the block's FROM list, and has the block read their results.
fn joined(block: Block, twins: Twins) -> Option<Block> {
    let source = block.unused_source();
    let result = |value: &Scalar| match value.meaning() {
        Meaning::Sublink(_, number) => twins.results.get(&number).map(|&it| Scalar::Column(source.column(it))),
        _ => None,
    };
    let mut block = block.with_scalars(&|value| value.with_parts(&result))?;
    block.drop_unused_sublinks();
    let read = twins.plan.properties().outer.iter().filter(|&&(of, _)| of == block.id).map(|(_, column)| column.source);
    let read: Vec<_> = read.collect();
    let last = block.from.iter_mut().rfind(|tree| tree.sources().iter().any(|source| read.contains(source)))?;
    let sides = vec![last.clone(), twins.plan.as_item(block.id, source, Some("twins"))];
    *last = Plan::new(Logical::Join(Join { kind: JoinKind::Left, conditions: Vec::new() }), sides, block.id.into());
    Some(block)
}
