//! What must hold for every plan that a rule returns, and for the Query that it is lowered to.
//!
//! A violation is a bug. The checks take time, so they run only [where tests do](super::Settings::verifies).

mod round_trip;

use std::collections::BTreeSet;

use thiserror::Error;

pub use self::round_trip::check_round_trip;
use super::plan::facts::Facts;
use super::plan::{Block, BlockId, Column, Logical, Plan, Scalar};

/// Completes "a plan in which ...".
#[derive(Debug, PartialEq, Error)]
pub enum Violation {
    #[error("a result column is missing or added")]
    OtherColumns,
    #[error("an expression reads a column that its input does not have")]
    UnknownColumn,
    #[error("an expression reads a block that does not enclose it")]
    UnknownBlock,
    #[error("a volatile function is gone or new")]
    OtherVolatility,
    #[error("a block's operators are not in the order of SQL's clauses")]
    NoBlock,
    #[error("two FROM items of a block have one name")]
    AmbiguousSource,
    #[error("a sublink has no subquery")]
    UnknownSublink,
}

/// Checks that `after` can stand in the place of `before`.
pub fn check_rewrite(before: &Plan, after: &Plan) -> Result<(), Violation> {
    let holds = |condition: bool, violation| if condition { Ok(()) } else { Err(violation) };
    let (old, new) = (before.properties(), after.properties());
    // A subquery that stands for a table has no system columns. The rule must have shown that nothing reads them.
    let is_kept = |column: &Column| column.position <= 0 || new.output.contains(column);
    let is_block = matches!(before.logical(), Some(Logical::Output(_)));
    holds(if is_block { old.output == new.output } else { old.output.iter().all(is_kept) }, Violation::OtherColumns)?;
    // What a CTE's body reads and calls is hidden in its reader, until the reader gets a copy.
    if !matches!(before.logical(), Some(Logical::CteConsumer(_))) {
        let may_read = |&(block, _): &(BlockId, Column)| {
            old.outer.iter().any(|&(known, _)| known == block) || !is_block && block == before.origin().block
        };
        holds(new.outer.iter().all(may_read), Violation::UnknownBlock)?;
        holds(before.facts().any(Facts::VOLATILE) == after.facts().any(Facts::VOLATILE), Violation::OtherVolatility)?;
    }
    let old_parts: BTreeSet<_> = before.distinct_descendants().map(Plan::address).collect();
    let mut new_parts = after.distinct_descendants().filter(|part| !old_parts.contains(&part.address()));
    new_parts.try_for_each(|part| {
        // A statement that changes data reads its target, which is no FROM item.
        let was_unknown = |column| before.distinct_descendants().any(|old| unknown_columns(old).contains(column));
        let unknown = unknown_columns(part);
        let is_copy = matches!(before.logical(), Some(Logical::CteConsumer(_)));
        holds(unknown.iter().all(was_unknown) || is_copy && part.children().is_empty(), Violation::UnknownColumn)?;
        if matches!(part.logical(), Some(Logical::Output(_))) { check_block(part) } else { Ok(()) }
    })
}

/// The columns that the top operator reads, and that neither it nor its input provides. The arguments of a FROM item
/// may read the items beside it, so they are not checked.
fn unknown_columns(plan: &Plan) -> BTreeSet<Column> {
    let Some(operator) = plan.logical().filter(|operator| operator.source().is_none()) else { return BTreeSet::new() };
    let (mut read, provided) = match (operator, plan.input()) {
        (Logical::Output(output), Some(input)) => (output.columns.clone(), &input.properties().output),
        _ => (Vec::new(), &plan.properties().output),
    };
    read.extend(operator.scalars().into_iter().flat_map(Scalar::columns));
    read.into_iter().filter(|column| !provided.contains(column)).collect()
}

fn check_block(plan: &Plan) -> Result<(), Violation> {
    let block = Block::of(plan).ok_or(Violation::NoBlock)?;
    if BTreeSet::from_iter(block.items().map(Plan::source)).len() < block.items().count() {
        return Err(Violation::AmbiguousSource);
    }
    let clauses = block.ctes.iter().fold(plan.input(), |rest, _| rest?.input());
    let operators = clauses.into_iter().flat_map(Plan::own_subplans).filter_map(Plan::logical);
    let mut sublinks = operators.flat_map(Logical::scalars).flat_map(Scalar::sublinks);
    if sublinks.all(|number| block.sublink(number).is_some()) { Ok(()) } else { Err(Violation::UnknownSublink) }
}
