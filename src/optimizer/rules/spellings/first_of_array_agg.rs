//! `first_of_array_agg`
//!
//! ```sql
//! SELECT g, (array_agg(x ORDER BY v))[2] FROM t GROUP BY g   -- reads, in place of t,
//! SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v) AS n FROM t) ranked WHERE n <= 2
//! ```
//!
//! The aggregate stays, and makes an array that ends after the last element that is read. If only first elements are
//! read, a row that comes twice does no harm, so the aggregates may have several orders, each with a cut of its own.

use std::collections::BTreeMap;

use super::grouping::{check_is_plain, extreme_first, needs_of};
use super::{offer, with_handicap};
use crate::optimizer::decision::Bound;
use crate::optimizer::factory::Factory;
use crate::optimizer::plan::{AggregateCall, Column, GroupReach, Key, Logical, Meaning, OperandOrder, Plan, Scalar};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::first_rows::thinning::{self, Needs, columns_behind};
use crate::optimizer::rules::first_rows::{Cut, Table, ranked};
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "first_of_array_agg",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::OrderedArray]]).reading(CatalogDetail::all()),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::BeforeCuts,
        summary: "aggregate only the first rows of each group in {subject}",
        propose,
    },
};

/// Each order takes a pass over the table.
const MOST_ORDERS: usize = 4;
/// PostgreSQL sorts by the group keys alone, which takes half as long for its cost as our sort by the order keys too.
const HANDICAP: f64 = 2.0;

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    offer(RULE.name, matched, |block, subject| {
        let is_array = |call: &&AggregateCall| matches!(call.reach, GroupReach::OrderedArray(_));
        let aggregate = block.aggregate.as_ref().filter(|it| it.calls.iter().any(|call| is_array(&call)));
        let (aggregate, read) = (aggregate.ok_or(Decline::NotApplicable)?, elements_read(matched.plan()));
        let length = |call: &AggregateCall| read.get(&call.definition.column).copied().flatten();
        let lengths: Vec<_> = aggregate.calls.iter().filter(is_array).map(length).collect();
        let longest = lengths.iter().copied().flatten().max().ok_or(Decline::NotApplicable)?;
        if lengths.contains(&None) {
            return Err(Decline::NeedsEveryRow("array_agg".to_owned()));
        }
        check_is_plain(aggregate, &block)?;
        let bound = ranked::first(longest, matched.plan(), context.factory)?;
        let cuts = aggregate.calls.iter().map(|call| cut_for(call, &bound, matched.plan(), context.factory));
        let needs = needs_of(&block, &aggregate.keys, cuts.collect::<Result<_, _>>()?, context)?;
        let replace =
            |table: &Table, needs: &Needs, filter: &[Scalar]| first_rows(table, needs, filter, context.factory);
        Ok(with_handicap(HANDICAP, thinning::proposals(subject, &block, &needs, &replace)))
    })
}

/// For each column that the block reads, how many of its first elements, or `None` if it reads more than those.
fn elements_read(block: &Plan) -> BTreeMap<Column, Option<i64>> {
    let (mut pending, mut read) = (Vec::new(), BTreeMap::new());
    for operator in block.own_subplans().filter_map(Plan::logical) {
        pending.extend(operator.scalars());
        if let Logical::Output(output) = operator {
            read.extend(output.columns.iter().map(|&column| (column, None)));
        }
    }
    while let Some(value) = pending.pop() {
        match (value, value.meaning(), value.arguments()) {
            (_, Meaning::FirstElements(count), [Scalar::Column(array)]) => {
                let most = read.entry(*array).or_insert(Some(count));
                *most = most.map(|most| most.max(count));
            }
            (Scalar::Column(column), ..) => drop(read.insert(*column, None)),
            (.., arguments) => pending.extend(arguments),
        }
    }
    read
}

/// The rows that pass an aggregate's FILTER are a partition of their own, so that one cut also finds every group.
fn cut_for(call: &AggregateCall, bound: &Bound<Scalar>, input: &Plan, factory: &dyn Factory) -> Result<Cut, Decline> {
    let key = |&OperandOrder { operand, descending, nulls_first }: &OperandOrder| {
        Some(Key { nulls_first, ..factory.key(call.operands().get(operand)?, descending, input)? })
    };
    let order = match (&call.reach, call.operands()) {
        (GroupReach::OrderedArray(order), _) => {
            order.iter().map(key).collect::<Option<_>>().ok_or(Decline::KeyIsNoColumn)?
        }
        (&GroupReach::Extreme { descending }, [value]) => vec![extreme_first(value, descending, input, factory)?],
        _ => return Err(Decline::NeedsEveryRow(call.name.clone())),
    };
    Ok(Cut { partition: Vec::from_iter(call.filter().cloned()), order, bound: bound.clone(), ..Cut::ONE_ROW })
}

fn first_rows(table: &Table, needs: &Needs, filter: &[Scalar], factory: &dyn Factory) -> Outcome {
    let not_null = table.not_null(filter);
    let sorts_alike = |(key, other): (&Key, &Key)| {
        let has_no_nulls = key.value.as_column().is_some_and(|column| not_null.contains(&column));
        (&key.value, key.order) == (&other.value, other.order) && (key.nulls_first == other.nulls_first || has_no_nulls)
    };
    // The first rows under more keys, or in smaller partitions, include first rows under fewer.
    let includes = |cut: &Cut, other: &Cut| {
        other.partition.iter().all(|value| cut.partition.contains(value))
            && other.order.len() <= cut.order.len()
            && other.order.iter().zip(&cut.order).all(sorts_alike)
    };
    // A computed key has no statistics, and PartitionTopN hopes for few values. Here a vain hope would cost a second sort.
    let with_statistics = |value: &Scalar| match value.meaning() {
        Meaning::CalendarBucket => Ok(vec![value.clone()]),
        _ => columns_behind(value, table.scan.source),
    };
    let groups = needs.groups.iter().map(with_statistics).collect::<Result<Vec<_>, _>>()?.concat();
    let (needs, mut cuts) = (Needs { groups, ..needs.clone() }, Vec::<Cut>::new());
    for cut in needs.cuts.iter().map(|cut| needs.within_groups(cut, filter)) {
        if !cuts.iter().any(|known| includes(known, &cut)) {
            cuts.retain(|known| !includes(&cut, known));
            cuts.push(cut);
        }
    }
    if cuts.iter().all(|cut| cut.order.is_empty()) {
        return Err(Decline::NoOrderKeyOfTable);
    }
    if cuts.iter().any(|cut| table.has_single_rows(cut)) {
        return Err(Decline::GroupsAreRows);
    }
    if cuts.len() > if cuts.iter().all(|cut| cut.bound == Bound::One) { MOST_ORDERS } else { 1 } {
        return Err(Decline::TooManyOrders);
    }
    table.appended(cuts.iter().map(|cut| table.first_rows(cut, factory)).collect::<Result<_, _>>()?, factory)
}
