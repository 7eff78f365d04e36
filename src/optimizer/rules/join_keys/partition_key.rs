//! Follows a column of a subquery down to the window that it partitions, or the grouping that it is a key of.

use super::key_set::restrict;
use crate::optimizer::analysis::lineage;
use crate::optimizer::factory::Factory;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Aggregate, Block, Column, Distinct, Filter, FilterKind, Key, Logical, Plan, Scalar, Source,
};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::Outcome;

/// The kind of block that keys are passed into.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// One with a rank or a DISTINCT ON.
    Window,
    /// One with GROUP BY or DISTINCT, and neither of those.
    Grouping,
}

impl Target {
    /// Whether the plan has such a block anywhere.
    pub fn is_in(self, plan: &Plan) -> bool {
        plan.operators().any(|operator| match (self, operator) {
            (Self::Window, Logical::Window(windows)) => windows.iter().any(|window| window.ranks().next().is_some()),
            (_, Logical::Distinct(distinct)) => distinct.first_by.is_some() == (self == Self::Window),
            (Self::Grouping, Logical::Aggregate(aggregate)) => !aggregate.keys.is_empty(),
            _ => false,
        })
    }

    pub fn no_key(self) -> Decline {
        if self == Self::Window { Decline::NoPartitionKey } else { Decline::NoGroupingKey }
    }
}

/// A column that partitions all windows and the DISTINCT ON of a block, and is among its GROUP BY keys if it has any.
/// A condition on it may stand in that block's WHERE clause.
pub struct PartitionKey<'a> {
    pub block: &'a Plan,
    /// As that WHERE clause reads it.
    pub column: Column,
    /// A condition on it reaches an index.
    pub indexed: bool,
    pub is_equalimage: bool,
}

impl<'a> PartitionKey<'a> {
    /// Goes down from `plan` to the first block that ranks or groups.
    pub fn of(target: Target, plan: &'a Plan, column: Column) -> Result<Self, Decline> {
        Self::below(target, plan, column).map_err(|it| if it == Decline::NoPartitionKey { target.no_key() } else { it })
    }

    /// The key's block, of whose rows only those are left whose key is among the rows of `keys`.
    pub fn restricted_to(&self, keys: Plan, factory: &dyn Factory) -> Outcome {
        let mut block = Block::of(self.block).ok_or(Decline::NotApplicable)?;
        restrict(&mut block, &Scalar::Column(self.column), keys, factory).ok_or(Decline::KeyIsNoColumn)?;
        block.into_plan().ok_or(Decline::NotApplicable)
    }

    fn below(target: Target, mut plan: &'a Plan, mut column: Column) -> Result<Self, Decline> {
        let mut block = plan;
        loop {
            match plan.logical().ok_or(Decline::NotApplicable)? {
                Logical::Window(_) | Logical::Distinct(_) if target == Target::Window => {
                    return Self::in_ranked_block(block, plan, column);
                }
                Logical::Window(_) | Logical::Distinct(Distinct { first_by: Some(_), .. }) => {
                    return Err(Decline::NotApplicable);
                }
                Logical::Aggregate(_) | Logical::Distinct(_) if target == Target::Grouping => {
                    return Self::in_grouped_block(block, plan, column);
                }
                Logical::Subquery(subquery) if subquery.security_barrier => return Err(Decline::SecurityBarrier),
                Logical::Subquery(_) => column.source = Source::OUTPUT,
                Logical::Output(output) => {
                    block = plan;
                    column = *column.index().and_then(|it| output.columns.get(it)).ok_or(Decline::NoPartitionKey)?;
                }
                Logical::Join(_) => {
                    plan = item_with(plan, column)?;
                    continue;
                }
                Logical::Project(_) | Logical::Sort(_) if column.source != Source::COMPUTED => {}
                Logical::Filter(_) | Logical::Apply(_) | Logical::CteAnchor(_) => {}
                _ => return Err(Decline::NoPartitionKey),
            }
            plan = plan.input().ok_or(Decline::NoPartitionKey)?;
        }
    }

    /// Goes down from the block's first Window or Distinct to its WHERE clause.
    fn in_ranked_block(block: &'a Plan, mut plan: &'a Plan, column: Column) -> Result<Self, Decline> {
        let among = |keys| key_among(keys, column);
        let mut ranking_key = Err(Decline::NoPartitionKey);
        loop {
            match plan.logical().ok_or(Decline::NotApplicable)? {
                Logical::Distinct(distinct) if distinct.first_by.is_some() => ranking_key = Ok(among(&distinct.keys)?),
                Logical::Window(windows) => {
                    windows.iter().try_for_each(|window| among(&window.partition).map(drop))?;
                    let ranking = windows.iter().find(|window| window.ranks().next().is_some());
                    ranking_key = Ok(among(&ranking.ok_or(Decline::NoRankFunction)?.partition)?);
                }
                Logical::Project(_) if column.source != Source::COMPUTED => {}
                Logical::Filter(Filter { kind: FilterKind::Having, .. }) => {}
                Logical::Aggregate(aggregate) if aggregate.grouping_sets.is_none() => {
                    among(&aggregate.keys)?;
                    is_repeatable(plan)?;
                }
                Logical::Distinct(_) | Logical::Project(_) | Logical::Aggregate(_) => {
                    return Err(Decline::NoPartitionKey);
                }
                _ => break,
            }
            plan = plan.input().ok_or(Decline::NoPartitionKey)?;
        }
        Self::over(block, plan, column, ranking_key)
    }

    /// Goes down from the block's first Distinct or Aggregate to its WHERE clause. The aggregates need not be
    /// repeatable, since nothing else in the subquery depends on another group's.
    fn in_grouped_block(block: &'a Plan, mut plan: &'a Plan, column: Column) -> Result<Self, Decline> {
        // A block with a cache has been given its keys already.
        if matches!(block.logical(), Some(Logical::Output(output)) if output.cache.is_some()) {
            return Err(Decline::NotApplicable);
        }
        let mut key = Err(Decline::NoPartitionKey);
        loop {
            match plan.logical().ok_or(Decline::NotApplicable)? {
                Logical::Distinct(Distinct { keys, .. })
                | Logical::Aggregate(Aggregate { keys, grouping_sets: None, .. }) => key = Ok(key_among(keys, column)?),
                Logical::Project(_) if column.source != Source::COMPUTED => {}
                Logical::Filter(Filter { kind: FilterKind::Having, .. }) => {}
                Logical::Window(_) | Logical::Project(_) | Logical::Aggregate(_) => {
                    return Err(Decline::NoPartitionKey);
                }
                _ => return Self::over(block, plan, column, key),
            }
            plan = plan.input().ok_or(Decline::NoPartitionKey)?;
        }
    }

    /// `rows` are those that pass the block's WHERE clause.
    fn over(block: &'a Plan, rows: &Plan, column: Column, key: Result<&Key, Decline>) -> Result<Self, Decline> {
        is_repeatable(rows)?;
        let lineage = lineage::of_column(rows, column);
        if lineage.exposed.any(Facts::CAN_RAISE) {
            return Err(Decline::CouldRaise);
        }
        Ok(Self { block, column, indexed: lineage.indexed && !lineage.late, is_equalimage: key?.is_equalimage })
    }
}

fn key_among(keys: &[Key], column: Column) -> Result<&Key, Decline> {
    keys.iter().find(|key| key.standard_column() == Some(column)).ok_or(Decline::NoPartitionKey)
}

/// The subquery runs once for each outer row, and all of those must see the same rows.
fn is_repeatable(plan: &Plan) -> Result<(), Decline> {
    if plan.facts().any(Facts::UNREPEATABLE) { Err(Decline::Unrepeatable) } else { Ok(()) }
}

/// The FROM item of a join tree that has the column. The rest of the tree must be repeatable.
fn item_with(join_tree: &Plan, column: Column) -> Result<&Plan, Decline> {
    let mut items = join_tree.non_nullable_items().into_iter();
    let item = items.find(|item| item.source() == Some(column.source)).ok_or(Decline::NoPartitionKey)?;
    if repeats_apart_from(join_tree, item) { Ok(item) } else { Err(Decline::Unrepeatable) }
}

fn repeats_apart_from(plan: &Plan, item: &Plan) -> bool {
    match plan.logical() {
        _ if plan.is(item) => true,
        Some(join @ Logical::Join(_)) => {
            !join.facts().any(Facts::UNREPEATABLE) && plan.children().iter().all(|side| repeats_apart_from(side, item))
        }
        _ => !plan.facts().any(Facts::UNREPEATABLE),
    }
}
