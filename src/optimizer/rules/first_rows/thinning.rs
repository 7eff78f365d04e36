//! Carries a need for the first rows of each group down to one table, through joins, views and plain subqueries.
//!
//! Rows of a FROM item that agree on every column which joins or groups them get the same partners, and land in the
//! same groups. So a row that is not among the first of those is not among the first of its group either. At least one
//! of them stays, so no outer join null-extends another row than before.

use super::clauses::{
    columns_read, reduce_outer_joins, remove_sublinks_of, replace_item, revise_clauses, take_filters,
};
use super::table::{Cut, Table};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Column, Key, Logical, Meaning, Origin, Plan, Scalar, Source, SublinkKind};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::{Outcome, Proposal};

/// An expression with one of these facts is left where it is.
const STAYS: Facts = Facts::SUBLINK.union(Facts::IMMOVABLE).union(Facts::RETURNS_SET);

/// The rows of a block's FROM and WHERE that decide its result: one of each group, and those of each cut within each
/// group. Any others may be there too.
#[derive(Clone)]
pub struct Needs {
    pub groups: Vec<Scalar>,
    pub cuts: Vec<Cut>,
    /// The result is certain to need every group, so that an error in a condition or a group's key is no new one.
    pub may_raise: bool,
}

/// Makes the block that takes the place of a table. It is given the needs in terms of that table, and the conditions
/// that it must test.
pub type Replace<'a> = &'a dyn Fn(&Table, &Needs, &[Scalar]) -> Outcome;

type Thinned = Vec<(Origin, Result<Block, Decline>)>;

/// A proposal for each table that can be replaced, or else one with the most telling reason why none can.
pub fn proposals(subject: Subject, block: &Block, needs: &Needs, replace: Replace) -> Vec<Proposal> {
    let propose = |(table, block): (Origin, Result<Block, Decline>)| {
        let outcome = block.and_then(|block| block.into_plan().ok_or(Decline::NotApplicable));
        Proposal::new(subject, outcome).for_variant(table)
    };
    let mut all = Vec::from_iter(thinned(block, &block.output.columns, needs, replace).into_iter().map(propose));
    all.sort_by_key(|proposal| match proposal.outcome {
        Err(Decline::NoIndexFor(_)) => 0,
        Err(Decline::NoTable | Decline::GroupsAreRows | Decline::NoOrderKeyOfTable) => 2,
        _ => 1,
    });
    Proposal::legal_or_first(all)
}

/// Of the block's results, only `results` are read.
fn thinned(block: &Block, results: &[Column], needs: &Needs, replace: Replace) -> Thinned {
    let each = |item: &Plan| {
        in_item(block.clone(), results, item, needs, replace).unwrap_or_else(|it| vec![(item.origin(), Err(it))])
    };
    block.items().flat_map(each).collect()
}

fn in_item(
    mut block: Block,
    results: &[Column],
    item: &Plan,
    needs: &Needs,
    replace: Replace,
) -> Result<Thinned, Decline> {
    let source = item.source().ok_or(Decline::NotApplicable)?;
    if block.hidden.iter().any(|value| value.reads(source)) {
        return Err(Decline::HasLateralReader);
    }
    let is_alone = block.items().nth(1).is_none();
    reduce_outer_joins(&mut block, source);
    let filter = take_filters(&mut block, source, |condition| can_move(condition, item));
    let mut staying = Vec::new();
    revise_clauses(&mut block, source, &mut |all, _| staying.extend(all.iter().filter(|it| it.reads(source)).cloned()));
    // With nothing else to drop rows first, PostgreSQL too tests the conditions on every row of the table.
    let may_raise = needs.may_raise && is_alone && staying.is_empty();
    let is_guarded_by_index = filter.iter().any(|it| !depends_on_guards(it) && reads_indexed_column(it, item));
    let can_raise = |condition: &Scalar| condition.reads_just(source) && depends_on_guards(condition);
    if (!may_raise || is_guarded_by_index) && filter.iter().chain(&staying).any(can_raise) {
        return Err(Decline::CouldRaise);
    }
    let needs = Needs { may_raise, ..needs.clone() }.on_item(source, &staying)?;
    if matches!(item.logical(), Some(Logical::Subquery(_))) {
        return in_subquery(&block, results, item, &needs, &filter, replace);
    }
    let table = Table::reading(&block, item, results)?;
    let mut thinned = table.replaced_by(replace(&table, &needs, &filter)?);
    remove_sublinks_of(&mut thinned, &filter);
    Ok(vec![(item.origin(), Ok(thinned))])
}

/// Whether the condition's success may depend on which rows reach it. A part such as `$1::int` fails on all rows alike.
pub fn depends_on_guards(condition: &Scalar) -> bool {
    condition.can_raise_on_row() || condition.facts().contains(Facts::CAN_RAISE | Facts::SUBLINK)
}

fn reads_indexed_column(condition: &Scalar, item: &Plan) -> bool {
    let Some(Logical::Scan(scan)) = item.logical() else { return false };
    !condition.reads_only(&|column| !scan.relation.indexed.contains(&column.position))
}

/// An IN or EXISTS test stays, since PostgreSQL would make a join of it, through which no index can jump.
fn can_move(condition: &Scalar, item: &Plan) -> bool {
    fn has_only_scalar_sublinks(value: &Scalar) -> bool {
        !matches!(value.meaning(), Meaning::Sublink(kind, _) if kind != SublinkKind::Scalar)
            && value.arguments().iter().all(has_only_scalar_sublinks)
    }
    let (facts, is_table) = (condition.facts(), matches!(item.logical(), Some(Logical::Scan(_))));
    item.source().is_some_and(|source| condition.reads_just(source))
        && (!facts.any(STAYS) || is_table && !facts.any(Facts::IMMOVABLE) && has_only_scalar_sublinks(condition))
}

/// Goes on in the subquery's block, which gets the conditions as PostgreSQL would give them to it.
fn in_subquery(
    block: &Block,
    results: &[Column],
    item: &Plan,
    needs: &Needs,
    filter: &[Scalar],
    replace: Replace,
) -> Result<Thinned, Decline> {
    if matches!(item.logical(), Some(Logical::Subquery(subquery)) if subquery.security_barrier) {
        return Err(Decline::SecurityBarrier);
    }
    let mut body = item.input().and_then(Block::of).filter(only_joins_and_filters).ok_or(Decline::NoTable)?;
    let definition = |column: Column| {
        let result = Scalar::Column(*body.output.columns.get(column.index()?)?);
        Some(body.expanded(&result).clone()).filter(|value| !value.facts().any(STAYS))
    };
    let inside = |value: &Scalar| value.substitute(&definition).ok_or(Decline::KeyIsNoColumn);
    let (needs, filter) = (needs.translated(&inside)?, filter.iter().map(inside).collect::<Result<Vec<_>, _>>()?);
    body.filter.extend(filter);
    let read = columns_read(block, item.source().ok_or(Decline::NotApplicable)?, results).into_iter();
    let results = Vec::from_iter(read.filter_map(|column| body.output.columns.get(column.index()?).copied()));
    let put_back = |body: Block| {
        let mut block = block.clone();
        replace_item(&mut block, &item.with_input(body.into_plan().ok_or(Decline::NotApplicable)?));
        Ok(block)
    };
    Ok(thinned(&body, &results, &needs, replace)
        .into_iter()
        .map(|(table, body)| (table, body.and_then(put_back)))
        .collect())
}

/// Whether each result of the block comes from one row of its FROM and WHERE, whatever the other rows are.
fn only_joins_and_filters(block: &Block) -> bool {
    let is_set_operation =
        block.items().any(|item| matches!(item.input().and_then(Plan::logical), Some(Logical::Union(_))));
    !is_set_operation && block.limit.is_none() && block.distinct.is_none() && keeps_rows_apart(block)
}

/// Whether the block has no aggregate, no window and no set-returning target.
pub fn keeps_rows_apart(block: &Block) -> bool {
    block.aggregate.is_none() && block.windows.is_empty() && !block.returns_sets()
}

/// The item's columns in the value. Rows that are equal in those give equal values, or this declines.
pub fn columns_behind(value: &Scalar, item: Source) -> Result<Vec<Scalar>, Decline> {
    if value.reads(item) && value.facts().any(Facts::IMAGE_SENSITIVE) {
        return Err(Decline::KeyIsNoColumn);
    }
    Ok(value.columns().into_iter().filter(|column| column.source == item).map(Scalar::Column).collect())
}

impl Needs {
    /// The same needs, with each expression replaced.
    fn translated(&self, translate: &impl Fn(&Scalar) -> Result<Scalar, Decline>) -> Result<Self, Decline> {
        let each = |values: &[Scalar]| values.iter().map(translate).collect::<Result<Vec<_>, _>>();
        let cut = |cut: &Cut| {
            let order = cut.order.iter().map(|key| Ok(Key { value: translate(&key.value)?, ..key.clone() }));
            let order = order.collect::<Result<_, _>>()?;
            Ok(Cut { filter: each(&cut.filter)?, partition: each(&cut.partition)?, order, ..cut.clone() })
        };
        Ok(Self { groups: each(&self.groups)?, cuts: self.cuts.iter().map(cut).collect::<Result<_, _>>()?, ..*self })
    }

    /// The needs on one FROM item, which the `conditions` above it go on reading. Where an expression cannot be
    /// computed from the item alone, rows are kept for each combination of its columns there.
    fn on_item(&self, item: Source, conditions: &[Scalar]) -> Result<Self, Decline> {
        // Each tells whether the value can be computed, and if not adds its columns to the keys.
        let computes = |value: &Scalar, may_raise: bool, keys: &mut Vec<Scalar>| {
            let obstacles = STAYS | Facts::OUTER_REFERENCE | Facts::CAN_RAISE.when(!may_raise);
            let can_compute = value.reads_just(item) && !value.facts().any(obstacles);
            keys.extend(if can_compute { Vec::new() } else { columns_behind(value, item)? });
            Ok(can_compute)
        };
        let keys_for = |values: &[Scalar], may_raise| {
            values.iter().try_fold(Vec::new(), |mut keys, value| {
                let own = computes(value, may_raise, &mut keys)?.then(|| value.clone());
                keys.extend(own);
                Ok(keys)
            })
        };
        let mut groups = keys_for(&self.groups, self.may_raise)?;
        for condition in conditions {
            groups.extend(columns_behind(condition, item)?);
        }
        let on_item = |cut: &Cut| {
            let (mut partition, mut filter, mut order) = (keys_for(&cut.partition, false)?, Vec::new(), Vec::new());
            for condition in &cut.filter {
                filter.extend(computes(condition, false, &mut partition)?.then(|| condition.clone()));
            }
            for key in &cut.order {
                order.extend(computes(&key.value, false, &mut partition)?.then(|| key.clone()));
                // A column is compared as its type does by default, which another operator need not agree with.
                (key.standard || !key.value.reads(item)).then_some(()).ok_or(Decline::KeyIsNoColumn)?;
            }
            Ok(Cut { filter, partition, order, ..cut.clone() })
        };
        Ok(Self { groups, cuts: self.cuts.iter().map(on_item).collect::<Result<_, _>>()?, ..*self })
    }

    /// `cut` within each group, on the rows that pass `filter`.
    pub fn within_groups(&self, cut: &Cut, filter: &[Scalar]) -> Cut {
        let (filter, partition) = ([filter, &cut.filter].concat(), [&self.groups[..], &cut.partition].concat());
        Cut { filter, partition, ..cut.clone() }.simplified()
    }
}
