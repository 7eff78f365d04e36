//! `merge_twin_subqueries`
//!
//! ```sql
//! SELECT (SELECT a FROM t WHERE g = p.id ORDER BY v LIMIT 1), (SELECT b FROM t WHERE g = p.id ORDER BY v LIMIT 1) FROM p
//! -- becomes
//! SELECT twins.a, twins.b FROM p LEFT JOIN LATERAL (SELECT a, b FROM t WHERE g = p.id ORDER BY v LIMIT 1) twins ON true
//! ```
//!
//! *Twins* are correlated scalar subqueries of one block that find the same row, or aggregate the same inputs in [one
//! pass](super::one_pass). None can return a second row, so the join keeps each outer row once, with NULLs if it finds none.
//!
//! The join runs for every row, where a CASE or another condition may have spared a subquery. So twins may raise an error
//! only if they are results of the statement itself, and are then joined to its [finished rows](super::page).

use std::collections::{BTreeMap, BTreeSet};

use super::one_pass::{self, Member};
use super::page::Page;
use super::reading::Reading;
use crate::optimizer::analysis::certainty::Evaluated;
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Column, Join, JoinKind, Key, Limit, Logical, Meaning, Plan, Scalar, SublinkKind};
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
    let (factory, page) = (context.factory, Page::of(&block));
    let is_statement = context.place()?.enclosing.is_empty();
    let certain = if is_statement { Evaluated::by(&block).sublinks } else { BTreeSet::new() };
    let (late, mut reason) = (page.as_ref().map(Page::sublinks).unwrap_or_default(), Decline::NotApplicable);
    let mut early = sublinks_for_each_row(&block);
    let drops_rows = block.limit.is_some() || block.aggregate.is_some() || block.distinct.is_some();
    let can_raise = |number: &usize| block.sublink(*number).is_some_and(|it| it.plan.facts().any(Facts::CAN_RAISE));
    let mut on_page = Vec::new();
    if drops_rows || late.intersection(&certain).any(can_raise) {
        on_page = families(&block, &late, &certain, factory, &mut reason);
        early.retain(|number| !late.contains(number));
    }
    let on_rows = families(&block, &early, &BTreeSet::new(), factory, &mut reason);
    match () {
        () if on_page.is_empty() && on_rows.is_empty() => return Err(reason),
        () if block.side_effects.is_some() => return Err(Decline::SideEffects),
        () if plan.facts().any(Facts::VOLATILE) => return Err(Decline::Volatile),
        () if has_immovable_part(&block) => return Err(Decline::PartsNotModelled),
        () => {}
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

/// Several sublinks as one subquery.
struct Twins {
    plan: Plan,
    /// For each sublink's number, the position of its result.
    results: BTreeMap<usize, usize>,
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

/// The twins among the sublinks with these numbers. `reason` is set if some cannot merge.
fn families(
    block: &Block,
    numbers: &BTreeSet<usize>,
    certain: &BTreeSet<usize>,
    factory: &dyn Factory,
    reason: &mut Decline,
) -> Vec<Twins> {
    let mut scalar_sublinks = BTreeSet::new();
    block.scalars().iter().for_each(|value| add_correlated_scalar_sublinks(value, &mut scalar_sublinks));
    let (mut aggregates, mut lookups) = (Vec::<Vec<(usize, Member)>>::new(), Vec::<Vec<(usize, Reading)>>::new());
    for &number in numbers.intersection(&scalar_sublinks) {
        let Some(reading) = block.sublink(number).and_then(|it| Reading::of(&it.plan)).filter(is_plain) else {
            continue;
        };
        if reading.block.aggregate.is_none() {
            add_to_family(&mut lookups, (number, reading), finds_same_row);
        } else if let Some(member) = Member::of(reading, certain.contains(&number)) {
            add_to_family(&mut aggregates, (number, member), Member::can_merge_with);
        }
    }
    let check_lookup = |number, reading: &Reading| check_lookup(reading, certain.contains(&number));
    let lookups: Vec<_> =
        lookups.into_iter().filter_map(|family| legal_members(family, check_lookup, reason)).collect();
    let aggregates: Vec<_> =
        aggregates.into_iter().filter_map(|family| legal_members(family, check_aggregate, reason)).collect();
    let lookups = lookups.into_iter().map(|(numbers, members)| (numbers, merged_lookup(&members)));
    let aggregates = aggregates.into_iter().map(|(numbers, members)| (numbers, merged_aggregate(&members, factory)));
    let twins = |(numbers, merged): (Vec<usize>, Result<(Block, Vec<Scalar>), Decline>)| {
        let (mut merged, values) = merged.map_err(|declined| *reason = declined).ok()?;
        let columns: Vec<_> = values.into_iter().map(|value| merged.column_for(value)).collect();
        merged.output.columns = Vec::from_iter(BTreeSet::from_iter(columns.iter().copied()));
        let position = |column| merged.output.columns.binary_search(column).ok().map(|index| index + 1);
        let results = numbers.into_iter().zip(columns.iter().filter_map(position)).collect();
        merged.drop_unused_sublinks();
        Some(Twins { plan: merged.into_plan()?, results })
    };
    lookups.chain(aggregates).filter_map(twins).collect()
}

fn add_correlated_scalar_sublinks(value: &Scalar, numbers: &mut BTreeSet<usize>) {
    if let (Meaning::Sublink(SublinkKind::Scalar, number), [_, ..]) = (value.meaning(), value.arguments()) {
        numbers.insert(number);
    }
    value.arguments().iter().for_each(|argument| add_correlated_scalar_sublinks(argument, numbers));
}

/// Whether it has no DISTINCT or window, and sublinks only in its FROM and WHERE clauses.
fn is_plain(Reading { block, .. }: &Reading) -> bool {
    let mut upper = block.having.iter().chain(block.projections.iter().map(|projection| &projection.value));
    block.distinct.is_none() && block.windows.is_empty() && !upper.any(|value| value.facts().any(Facts::SUBLINK))
}

fn add_to_family<T>(families: &mut Vec<Vec<(usize, T)>>, member: (usize, T), are_twins: fn(&T, &T) -> bool) {
    match families.iter_mut().find(|family| family.first().is_some_and(|(_, first)| are_twins(first, &member.1))) {
        Some(family) => family.push(member),
        None => families.push(vec![member]),
    }
}

/// The members that pass `check`, with their numbers, if there are several.
fn legal_members<T>(
    mut family: Vec<(usize, T)>,
    check: impl Fn(usize, &T) -> Result<(), Decline>,
    reason: &mut Decline,
) -> Option<(Vec<usize>, Vec<T>)> {
    (family.len() > 1).then_some(())?;
    family.retain(|(number, member)| check(*number, member).map_err(|declined| *reason = declined).is_ok());
    (family.len() > 1).then(|| family.into_iter().unzip())
}

fn order_of(block: &Block) -> Vec<Key> {
    block.order.iter().map(|key| Key { value: block.expanded(&key.value).clone(), ..key.clone() }).collect()
}

fn finds_same_row(first: &Reading, second: &Reading) -> bool {
    first.block.limit == second.block.limit
        && order_of(&first.block) == order_of(&second.block)
        && first.agrees_with(second, |_| true)
}

fn check_lookup(reading: &Reading, is_certain: bool) -> Result<(), Decline> {
    match () {
        () if !reading.block.limit.as_ref().is_some_and(Limit::is_one_row) && !has_unique_key(reading) => {
            Err(Decline::MayReturnSeveralRows)
        }
        () if reading.plan.facts().any(Facts::CAN_RAISE) && !is_certain => Err(Decline::EvaluatesMore),
        () => Ok(()),
    }
}

/// Whether it reads one table, and asks for one value of each column of a unique index.
fn has_unique_key(reading: &Reading) -> bool {
    let [Some(Logical::Scan(scan))] = reading.inputs.iter().map(Plan::logical).collect::<Vec<_>>()[..] else {
        return false;
    };
    let equalities = reading.conditions.iter().flat_map(Scalar::equalities);
    let pinned: Vec<_> = equalities
        .filter(|(_, it, value)| it.transitive && value.reads_no_column())
        .filter_map(|it| it.0.as_column())
        .collect();
    scan.relation
        .unique_keys
        .iter()
        .any(|key| key.iter().all(|&position| pinned.contains(&Column { source: scan.source, position })))
}

/// The subquery without its results, and the value of each member.
fn merged_lookup(members: &[Reading]) -> Result<(Block, Vec<Scalar>), Decline> {
    let first = members.first().ok_or(Decline::NotApplicable)?;
    let mut merged = Block { limit: first.block.limit.clone(), ..first.rows(&|_| true).ok_or(Decline::NotApplicable)? };
    merged.order =
        order_of(&first.block).into_iter().map(|key| key.of_column(merged.column_for(key.value.clone()))).collect();
    let values = members.iter().map(|member| result_of(&member.block)).collect::<Option<_>>();
    Ok((merged, values.ok_or(Decline::NotApplicable)?))
}

fn result_of(block: &Block) -> Option<Scalar> {
    Some(block.expanded(&Scalar::Column(*block.output.columns.first()?)).clone())
}

fn check_aggregate(_: usize, member: &Member) -> Result<(), Decline> {
    let block = &member.reading.block;
    let mut upper = block.having.iter().chain(block.projections.iter().map(|projection| &projection.value));
    match () {
        () if !block.has_one_group() => Err(Decline::MayReturnSeveralRows),
        () if !block.limit.as_ref().is_none_or(Limit::takes_first_row) => Err(Decline::NotApplicable),
        () if !member.is_certain && upper.any(|it| it.facts().any(Facts::CAN_RAISE)) => Err(Decline::EvaluatesMore),
        () => member.check_alone(),
    }
}

/// The pass, and the value of each member. That is NULL where the member has no row.
fn merged_aggregate(members: &[Member], factory: &dyn Factory) -> Result<(Block, Vec<Scalar>), Decline> {
    let (pass, shares) = one_pass::merge(members, factory)?;
    let input = pass.clone().into_plan().ok_or(Decline::NotApplicable)?;
    let value = |(member, share): (&Member, one_pass::Share)| {
        let in_pass = |value: &Scalar| value.renamed(&|column| share.columns.get(&column).copied().unwrap_or(column));
        let block = &member.reading.block;
        let value = in_pass(&result_of(block)?);
        match Scalar::all_of(share.has_group.iter().cloned().chain(block.having.iter().map(in_pass)).collect()) {
            Some(condition) => {
                factory.expression(NewExpression::OnlyIf { condition: &condition, value: &value }, &input)
            }
            None => Some(value),
        }
    };
    let values = members.iter().zip(shares).map(value).collect::<Option<_>>().ok_or(Decline::NotApplicable)?;
    Ok((pass, values))
}
