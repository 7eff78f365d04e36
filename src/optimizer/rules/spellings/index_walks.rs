//! `min_max_by_index` and `loose_index_scan`
//!
//! ```sql
//! SELECT g, min(v), max(v) FROM t GROUP BY g   -- reads, in place of t,
//! (SELECT DISTINCT ON (g) * FROM t ORDER BY g, v) UNION ALL (SELECT DISTINCT ON (g) * FROM t ORDER BY g DESC, v DESC)
//!
//! SELECT DISTINCT g FROM t;  SELECT count(DISTINCT g) FROM t   -- read
//! SELECT DISTINCT ON (g) * FROM t ORDER BY g
//! ```
//!
//! The aggregates and the DISTINCT stay. None of them minds a row that comes twice, or misses one that is not first in
//! its order, so each gets a walk through an index that finds the rows it needs. Where the index has NULLs first, or
//! the aggregate a FILTER, its walk leaves those rows out. A group could then vanish, so one more walk finds every
//! group.

use super::grouping::{check_is_plain, extreme_first, needs_of};
use super::offer;
use crate::optimizer::factory::Factory;
use crate::optimizer::plan::{AggregateCall, Block, GroupReach, Key, Plan, Scalar};
use crate::optimizer::report::{Decline, IndexAdvice, Subject};
use crate::optimizer::rules::first_rows::thinning::{self, Needs, columns_behind, keeps_rows_apart};
use crate::optimizer::rules::first_rows::{Cut, Table};
use crate::optimizer::rules::implement::INDEX_TOPN;
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const MIN_MAX: Rule = Rule {
    name: "min_max_by_index",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::DuplicateBlindGrouping]]).reading(CatalogDetail::all()),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::BeforeCuts,
        summary: "read only the ends of each group in {subject}",
        propose: propose_ends,
    },
};

pub const LOOSE_SCAN: Rule = Rule {
    name: "loose_index_scan",
    trigger: Trigger::any_of(&[&[Feature::DuplicateBlindGrouping], &[Feature::Distinct]]).reading(CatalogDetail::all()),
    action: Action::Offer {
        round: Round::BeforeCuts,
        summary: "read only one row of each value in {subject}",
        propose: propose_values,
    },
    ..MIN_MAX
};

/// Each walk is planned on its own, and a block that needs more is better read once.
const MOST_WALKS: usize = 8;

fn has_reach(block: &Block, test: impl Fn(&GroupReach) -> bool) -> bool {
    block.aggregate.iter().flat_map(|aggregate| &aggregate.calls).any(|call| test(&call.reach))
}

fn propose_ends(matched: &Match, context: &Context) -> Vec<Proposal> {
    offer(MIN_MAX.name, matched, |block, subject| {
        // PostgreSQL finds the ends of one whole table by itself, and the other rules have the other aggregates.
        let is_ours = block.aggregate.as_ref().is_some_and(|aggregate| !aggregate.keys.is_empty())
            && has_reach(&block, |reach| matches!(reach, GroupReach::Extreme { .. }))
            && !has_reach(&block, |reach| matches!(reach, GroupReach::DistinctValues | GroupReach::OrderedArray(_)));
        if is_ours { for_aggregates(&block, subject, context) } else { Err(Decline::NotApplicable) }
    })
}

fn propose_values(matched: &Match, context: &Context) -> Vec<Proposal> {
    offer(LOOSE_SCAN.name, matched, |block, subject| match (&block.aggregate, &block.distinct) {
        (Some(aggregate), _) if aggregate.calls.is_empty() && !aggregate.keys.is_empty() => {
            for_aggregates(&block, subject, context)
        }
        _ if has_reach(&block, |reach| *reach == GroupReach::DistinctValues) => {
            for_aggregates(&block, subject, context)
        }
        (_, Some(distinct)) if distinct.first_by.is_none() && keeps_rows_apart(&block) => {
            let needs = needs_of(&block, &distinct.keys, Vec::new(), context)?;
            Ok(thinning::proposals(subject, &block, &needs, &|table, needs, filter| {
                walks(table, needs, filter, context)
            }))
        }
        _ => Err(Decline::NotApplicable),
    })
}

fn for_aggregates(block: &Block, subject: Subject, context: &Context) -> Result<Vec<Proposal>, Decline> {
    let (aggregate, input) = block.aggregate.as_ref().zip(block.clone().into_plan()).ok_or(Decline::NotApplicable)?;
    check_is_plain(aggregate, block)?;
    let cuts = aggregate.calls.iter().map(|call| cut_for(call, &input, context.factory)).collect::<Result<_, _>>()?;
    let needs = needs_of(block, &aggregate.keys, cuts, context)?;
    let is_about_ends = matches!(subject, Subject::Rewrite(rule, _) if rule == MIN_MAX.name);
    Ok(thinning::proposals(subject, block, &needs, &|table, needs, filter| {
        if is_about_ends && needs.cuts.iter().all(|cut| cut.order.is_empty()) {
            return Err(Decline::NoOrderKeyOfTable);
        }
        walks(table, needs, filter, context)
    }))
}

fn cut_for(call: &AggregateCall, input: &Plan, factory: &dyn Factory) -> Result<Cut, Decline> {
    let any_row = Cut { filter: Vec::from_iter(call.filter().cloned()), ..Cut::ONE_ROW };
    match (&call.reach, call.operands()) {
        (&GroupReach::Extreme { descending }, [value]) => {
            Ok(Cut { order: vec![extreme_first(value, descending, input, factory)?], ..any_row })
        }
        (GroupReach::DistinctValues, values) => Ok(Cut { partition: values.to_vec(), ..any_row }),
        _ => Err(Decline::NeedsEveryRow(call.name.clone())),
    }
}

/// The rows that the walks find together.
fn walks(table: &Table, needs: &Needs, filter: &[Scalar], context: &Context) -> Outcome {
    // A foreign server may have no index, and would then sort its table for each walk.
    if table.scan.remote_role.is_some() {
        return Err(Decline::UnknownIndexes);
    }
    let any_row = needs.within_groups(&Cut::ONE_ROW, filter);
    let mut wanted = Vec::new();
    for cut in needs.cuts.iter().map(|cut| needs.within_groups(cut, filter)).filter(|cut| *cut != any_row) {
        wanted.extend(Some(cut).filter(|cut| !wanted.contains(cut)));
    }
    if wanted.iter().chain([&any_row]).all(|cut| cut.partition.is_empty()) {
        return Err(Decline::NotApplicable);
    }
    if wanted.iter().chain([&any_row]).any(|cut| table.has_single_rows(cut)) {
        return Err(Decline::GroupsAreRows);
    }
    if wanted.len() > MOST_WALKS {
        return Err(Decline::TooManyOrders);
    }
    let mut found: Vec<_> = wanted.iter().map(|cut| by_index(table, cut, context.factory)).collect();
    if found.iter().all(|walk| walk.as_ref().is_some_and(|cut| cut.filter != any_row.filter)) {
        // It starts where another does, since the other end of a group may be a long run of deleted rows.
        let order = found.iter().flatten().flat_map(|cut| cut.order.first());
        let as_indexed = |key: &Key| [true, false].map(|nulls_first| vec![Key { nulls_first, ..key.clone() }]);
        let mut alike = order.flat_map(as_indexed).map(|order| Cut { order, ..any_row.clone() });
        let covering =
            alike.find(|cut| table.has_index_for(cut)).or_else(|| by_index(table, &any_row, context.factory));
        found.push(covering);
        wanted.push(any_row);
    }
    let Some(cuts) = found.iter().cloned().collect::<Option<Vec<_>>>() else {
        let unserved = wanted.iter().zip(found).filter(|(_, walk)| walk.is_none());
        let indexes = unserved.filter_map(|(cut, _)| table.index_advice(cut)).collect();
        return Err(Decline::NoIndexFor(IndexAdvice { table: table.plan.origin(), indexes }));
    };
    INDEX_TOPN.allowed(context.settings)?;
    let parts = cuts.iter().map(|cut| table.first_rows(cut, context.factory));
    table.appended(parts.collect::<Result<_, _>>()?, context.factory)
}

/// A cut that an index serves, and that finds all of the rows that the aggregate needs from `cut`.
fn by_index(table: &Table, cut: &Cut, factory: &dyn Factory) -> Option<Cut> {
    let by_columns = || {
        let columns = cut.partition.iter().map(|value| columns_behind(value, table.scan.source).ok());
        Some(Cut { partition: columns.collect::<Option<Vec<_>>>()?.concat(), ..cut.clone() }.simplified())
    };
    let without_nulls = |cut: &Cut| table.without_nulls(cut.clone(), &[cut.order.first()?.value.clone()], factory).ok();
    [Some(cut.clone()), by_columns()].into_iter().flatten().find_map(|cut| match table.has_index_for(&cut) {
        true => Some(cut),
        false => without_nulls(&cut).filter(|cut| table.has_index_for(cut)),
    })
}
