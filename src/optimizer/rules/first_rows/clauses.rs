//! The ON and WHERE clauses of a block, as one of its FROM items sees them.
//!
//! A clause *filters* an item if a row of the item that fails it is as good as absent: the clause is no ON of an outer
//! join that preserves the item, and no outer join below the clause can null-extend the item.

use std::collections::BTreeSet;

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Column, Join, JoinKind, Logical, Plan, Scalar, Source};

/// Lets `revise` change the conditions of each clause above the item, from the lowest up. It is also told whether the
/// clause filters the item.
pub fn revise_clauses(block: &mut Block, item: Source, revise: &mut dyn FnMut(&mut Vec<Scalar>, bool)) {
    let mut is_nullable = false;
    revise_joins(block, item, &mut |join, side| {
        revise(&mut join.conditions, !is_nullable && !join.kind.null_extends(1 - side));
        is_nullable |= join.kind.null_extends(side);
    });
    revise(&mut block.filter, !is_nullable);
}

/// Lets `revise` change each join above the item, from the lowest up. It is also told on which side the item is.
pub fn revise_joins(block: &mut Block, item: Source, revise: &mut dyn FnMut(&mut Join, usize)) {
    fn revised(tree: &Plan, item: Source, revise: &mut dyn FnMut(&mut Join, usize)) -> Option<Plan> {
        let Logical::Join(join) = tree.logical()? else { return (tree.source()? == item).then(|| tree.clone()) };
        let (mut join, mut sides) = (join.clone(), tree.children().to_vec());
        let (side, below) = sides.iter().enumerate().find_map(|(side, it)| Some((side, revised(it, item, revise)?)))?;
        sides[side] = below;
        revise(&mut join, side);
        Some(Plan::new(Logical::Join(join), sides, tree.origin()))
    }
    for tree in &mut block.from {
        *tree = revised(tree, item, revise).unwrap_or_else(|| tree.clone());
    }
}

/// The joins above the item, from the lowest up, each with the side that the item is on.
pub fn joins_above(block: &Block, item: Source) -> Vec<(Join, usize)> {
    let mut joins = Vec::new();
    revise_joins(&mut block.clone(), item, &mut |join, side| joins.push((join.clone(), side)));
    joins
}

pub fn is_nullable(block: &Block, item: Source) -> bool {
    !block.from.iter().flat_map(Plan::non_nullable_items).any(|it| it.source() == Some(item))
}

/// The conditions of the clauses that filter the item.
pub fn filters_of(block: &Block, item: Source) -> Vec<Scalar> {
    take_filters(&mut block.clone(), item, |_| true)
}

/// Removes the conditions that `is_taken` picks from the clauses that filter the item, and returns them.
pub fn take_filters(block: &mut Block, item: Source, is_taken: impl Fn(&Scalar) -> bool) -> Vec<Scalar> {
    let mut taken = Vec::new();
    revise_clauses(block, item, &mut |conditions, filters| {
        taken.extend(conditions.extract_if(.., |condition| filters && is_taken(condition)));
    });
    taken
}

/// Makes inner joins of the LEFT and RIGHT joins that null-extend the item, if WHERE rejects such rows. This mirrors
/// `reduce_outer_joins` in prepjointree.c.
pub fn reduce_outer_joins(block: &mut Block, item: Source) {
    let is_strict = |it: &Scalar| it.reads_just(item) && it.rejects_nulls() || it.reads(item) && it.propagates_nulls();
    if block.filter.iter().any(is_strict) && is_nullable(block, item) && !has_immovable_part(block) {
        revise_joins(block, item, &mut |join, side| {
            if join.kind != JoinKind::Full && join.kind.null_extends(side) {
                join.kind = JoinKind::Inner;
            }
        });
    }
}

/// The item's columns that the block reads, if only `results` are read of its own.
pub fn columns_read(block: &Block, item: Source, results: &[Column]) -> BTreeSet<Column> {
    let plan = block.clone().into_plan();
    let others = plan.iter().flat_map(Plan::own_subplans).filter(|part| part.source() != Some(item));
    let columns = others.filter_map(Plan::logical).flat_map(Logical::scalars).flat_map(Scalar::columns);
    columns.chain(results.iter().copied()).filter(|column| column.source == item).collect()
}

/// Whether lowering might be unable to make the block's joins and targets anew.
pub fn has_immovable_part(block: &Block) -> bool {
    block.clone().into_plan().is_none_or(|plan| plan.facts().any(Facts::IMMOVABLE))
}

/// Puts `new` in place of the item that has its name.
pub fn replace_item(block: &mut Block, new: &Plan) {
    let old = block.items().find(|item| item.source() == new.source()).cloned();
    for (tree, old) in block.from.iter_mut().zip(old.iter().cycle()) {
        *tree = tree.with_replaced(old, new);
    }
}

/// Takes the item out of the FROM list, along with the join that it is a side of. Returns that join's conditions.
pub fn remove_item(block: &mut Block, item: Source) -> Vec<Scalar> {
    fn without(tree: &Plan, item: Source, conditions: &mut Vec<Scalar>) -> Plan {
        let (Some(Logical::Join(join)), [left, right]) = (tree.logical(), tree.children()) else { return tree.clone() };
        match [(left, right), (right, left)].into_iter().find(|(side, _)| side.source() == Some(item)) {
            Some((_, other)) => {
                conditions.extend_from_slice(&join.conditions);
                other.clone()
            }
            None => tree.with_children(vec![without(left, item, conditions), without(right, item, conditions)]),
        }
    }
    let mut conditions = Vec::new();
    let others = block.from.iter().filter(|tree| tree.source() != Some(item));
    block.from = others.map(|tree| without(tree, item, &mut conditions)).collect();
    conditions
}

/// Drops the subqueries of the sublinks in conditions that the block has lost.
pub fn remove_sublinks_of(block: &mut Block, conditions: &[Scalar]) {
    let numbers: Vec<_> = conditions.iter().flat_map(Scalar::sublinks).collect();
    block.sublinks.retain(|sublink| !numbers.contains(&sublink.number));
}
