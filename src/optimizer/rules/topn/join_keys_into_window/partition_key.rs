//! Follows a column of a subquery down to the window that it partitions.

use crate::optimizer::analysis::lineage;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Column, Filter, FilterKind, Key, Logical, Plan, Source};
use crate::optimizer::report::Decline;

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
    /// Goes down from `plan` to the first block that ranks.
    pub fn of(mut plan: &'a Plan, mut column: Column) -> Result<Self, Decline> {
        let mut block = plan;
        loop {
            match plan.logical().ok_or(Decline::NotApplicable)? {
                Logical::Window(_) | Logical::Distinct(_) => return Self::in_ranked_block(block, plan, column),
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
        let among = |keys: &'a [Key]| {
            keys.iter().find(|key| key.standard_column() == Some(column)).ok_or(Decline::NoPartitionKey)
        };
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
        is_repeatable(plan)?;
        let lineage = lineage::of_column(plan, column);
        if lineage.exposed.any(Facts::CAN_RAISE) {
            return Err(Decline::CouldRaise);
        }
        Ok(Self { block, column, indexed: lineage.indexed && !lineage.late, is_equalimage: ranking_key?.is_equalimage })
    }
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
