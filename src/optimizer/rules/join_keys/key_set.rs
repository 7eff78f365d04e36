//! A *key set* is a subquery that lists every key which a block may ask for: `SELECT id FROM few WHERE ...`, copied
//! from the block's own tables and conditions. It may list more, since it leaves out whatever cannot be copied.
//!
//! A row of the block whose key is not listed fails one of the copied conditions, and never reaches the result. But
//! PostgreSQL may look its key up before it tests that condition, and then finds no row where there is one.

use std::collections::{BTreeSet, VecDeque};

use crate::optimizer::analysis::early_errors::derived_value_can_raise;
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Block, Column, Compare, Comparison, Logical, Meaning, Plan, Scalar, Source, Sublink, Use,
};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::first_rows::clauses::{filters_of, is_nullable};
use crate::optimizer::rules::{Outcome, Proposal};

/// If the copied conditions turn out to keep most keys, a key set only adds a join, which is often not parallel.
const HANDICAP: f64 = 1.5;

pub fn proposal(subject: Subject, outcome: Outcome) -> Proposal {
    Proposal { handicap: HANDICAP, ..Proposal::new(subject, outcome) }
}

fn is_copyable(value: &Scalar) -> bool {
    value.is_self_contained() && !value.facts().any(Facts::VOLATILE | Facts::IMMOVABLE | Facts::COSTLY)
}

/// Each column of the item that its rows must have equal to a value of other items, with that value.
pub fn joined_columns(block: &Block, item: Source) -> Vec<(Column, Scalar)> {
    let joined = |(own, _, value): (&Scalar, _, &Scalar)| {
        let column = own.as_column().filter(|column| column.source == item)?;
        (!value.reads(item) && !value.reads_no_column()).then(|| (column, value.clone()))
    };
    filters_of(block, item).iter().flat_map(Scalar::equalities).filter_map(joined).collect()
}

/// Whether the item is joined on one value, which a condition such as `id IN (1, 2)` limits.
pub fn is_joined_to_list(block: &Block, item: Source) -> bool {
    let [(_, Scalar::Column(column))] = joined_columns(block, item)[..] else { return false };
    filters_of(block, column.source).iter().any(|condition| match (condition.meaning(), condition.arguments()) {
        (Meaning::CompareAny(Compare { test: Comparison::Equal, .. }), [value, list]) => {
            value.as_column() == Some(column) && list.reads_no_column() && is_copyable(condition)
        }
        _ => false,
    })
}

/// The key set for a FROM item that is joined on `value`. `enclosing` are the blocks around `block`.
pub fn for_join(block: &Block, item: Source, value: &Scalar, enclosing: &[Plan], factory: &dyn Factory) -> Outcome {
    let keys = values_of(block, value, factory)?;
    let blocks: Vec<_> = enclosing.iter().cloned().chain(block.clone().into_plan()).collect();
    if is_nullable(block, item) && derived_value_can_raise(&blocks) { Err(Decline::CouldRaise) } else { Ok(keys) }
}

/// The key set of an expression over one of the block's tables.
pub fn values_of(block: &Block, value: &Scalar, factory: &dyn Factory) -> Outcome {
    let source = value.columns().first().ok_or(Decline::NoKeySource)?.source;
    let tables = BTreeSet::from_iter(block.items().filter(|it| is_plain_table(it)).filter_map(Plan::source));
    // A NULL that an outer join or a grouping set puts in the table's place must give a NULL, which asks for nothing.
    let is_outer = is_nullable(block, source);
    let has_grouping_sets = block.aggregate.as_ref().is_some_and(|it| it.grouping_sets.is_some());
    if !tables.contains(&source)
        || !value.reads_just(source)
        || !is_copyable(value)
        || (is_outer || has_grouping_sets) && !value.propagates_nulls()
    {
        return Err(Decline::NoKeySource);
    }
    let usable: BTreeSet<_> =
        tables.into_iter().filter(|&it| it == source || !is_outer && !is_nullable(block, it)).collect();
    let mut conditions = filters_of(block, source);
    for condition in usable.iter().flat_map(|&table| filters_of(block, table)) {
        conditions.extend((!conditions.contains(&condition)).then_some(condition));
    }
    conditions
        .retain(|it| is_copyable(it) && !it.reads_no_column() && it.reads_only(&|it| usable.contains(&it.source)));
    let needed = tables_that_narrow(source, &conditions);
    conditions.retain(|condition| condition.reads_only(&|column| needed.contains(&column.source)));
    let from = block.items().filter(|item| item.source().is_some_and(|it| needed.contains(&it))).cloned().collect();
    let mut keys = Block { id: factory.new_block(), from, filter: conditions, ..Block::default() };
    keys.output.columns = vec![keys.column_for(value.clone())];
    keys.into_plan().ok_or(Decline::NoKeySource)
}

fn is_plain_table(item: &Plan) -> bool {
    let Some(Logical::Scan(scan)) = item.logical() else { return false };
    !scan.facts.any(Facts::UNREPEATABLE) && scan.policies.iter().all(is_copyable)
}

/// The tables that have a condition of their own and are joined to `start`, and those on the way. Empty if there is
/// none.
fn tables_that_narrow(start: Source, conditions: &[Scalar]) -> BTreeSet<Source> {
    let (mut needed, mut seen) = (BTreeSet::new(), BTreeSet::from([start]));
    let mut paths = VecDeque::from([(start, vec![start])]);
    while let Some((table, path)) = paths.pop_front() {
        if conditions.iter().any(|condition| condition.reads_just(table)) {
            needed.extend(&path);
        }
        let partners = conditions.iter().flat_map(Scalar::equalities).filter(|(own, ..)| own.reads_just(table));
        for next in partners.filter_map(|(.., other)| other.as_column()).filter(|it| seen.insert(it.source)) {
            paths.push_back((next.source, [&path[..], &[next.source]].concat()));
        }
    }
    needed
}

/// Adds `key IN (keys)` to the block's WHERE clause. If the key set tests nothing but its key, as in `id IN (1, 2)`,
/// those tests are added instead, and the planner has statistics for them.
pub fn restrict(block: &mut Block, key: &Scalar, keys: Plan, factory: &dyn Factory) -> Option<()> {
    let number = block.sublinks.iter().map(|sublink| sublink.number).max().unwrap_or(0) + 1;
    let sublink = Sublink { number: number.max(FIRST_NEW_SUBLINK), usage: Some(Use::Tested), plan: keys };
    let condition = factory.expression(NewExpression::In(key, &sublink), &block.join_tree()?)?;
    let is_same_type =
        matches!(condition.arguments().first()?.meaning(), Meaning::Compare(test) if test.interchangeable);
    let keys = Block::of(&sublink.plan).filter(|keys| is_same_type && !keys.filter.is_empty());
    let of_key =
        |keys: &Block, test: &Scalar| test.substitute(&|it| keys.output.columns.contains(&it).then(|| key.clone()));
    match keys.and_then(|keys| keys.filter.iter().map(|test| of_key(&keys, test)).collect::<Option<Vec<_>>>()) {
        Some(tests) => block.filter.extend(tests),
        None => {
            block.filter.push(condition);
            block.sublinks.push(sublink);
        }
    }
    Some(())
}

/// Lowering knows a lifted sublink by its number, also one that the block has lost since. No block has this many.
const FIRST_NEW_SUBLINK: usize = 1 << 20;
