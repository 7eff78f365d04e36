//! Puts the upper clauses of a block onto another FROM list, such as a reader of the CTE that its lower clauses have
//! become.

use std::collections::BTreeSet;

use crate::optimizer::plan::{Block, BlockId, Column, Output, Plan, Scalar, Source};
use crate::optimizer::report::Decline;

/// The new block `id`, with the clauses of `upper` over `from`. `read` gives what stands for an expression or a column
/// of the old block there.
pub fn moved_onto(
    upper: Block,
    id: BlockId,
    from: Plan,
    read: &impl Fn(&Scalar) -> Option<Scalar>,
) -> Result<Block, Decline> {
    let (old, results) = (upper.id, upper.output.columns.clone());
    let sources = from.sources();
    let block =
        Block { id, from: vec![from], ctes: Vec::new(), hidden: Vec::new(), output: Output::default(), ..upper };
    let mut block = block.with_scalars(&|value| value.with_parts(read)).ok_or(Decline::NotApplicable)?;
    for result in results {
        let column = block.column_for(Scalar::Column(result).with_parts(read));
        block.output.columns.push(column);
    }
    block.drop_unused_sublinks();
    block.sublinks.iter_mut().for_each(|sublink| sublink.plan = reading_from(&sublink.plan, old, id, read));
    let is_known = |column: Column| column.source == Source::COMPUTED || sources.contains(&column.source);
    let is_whole =
        block.scalars().iter().all(|it| it.reads_only(&is_known)) && block.output.columns.iter().copied().all(is_known);
    if is_whole { Ok(block) } else { Err(Decline::ReadsUngroupedColumn) }
}

/// A subquery that has moved from the block `old` to the block `new`.
pub fn reading_from(plan: &Plan, old: BlockId, new: BlockId, read: &impl Fn(&Scalar) -> Option<Scalar>) -> Plan {
    plan.with_outer_columns(&|block, column| match read(&Scalar::Column(column)).and_then(|it| it.as_column()) {
        Some(column) if block == old => Scalar::Outer { block: new, column },
        _ => Scalar::Outer { block, column },
    })
}

/// The columns that the clauses after FROM read, and that the block does not compute in them.
pub fn columns_needed(upper: &Block) -> Vec<Column> {
    let clauses = Block { from: vec![Plan::one_row(upper.id)], hidden: Vec::new(), ..upper.clone() };
    let read = clauses.scalars().iter().flat_map(Scalar::columns).collect::<Vec<_>>();
    let columns = BTreeSet::from_iter(read.into_iter().chain(upper.output.columns.iter().copied()));
    columns.into_iter().filter(|&column| upper.definition_of(column).is_none()).collect()
}

/// What the FROM item `source` calls the value, if it is among those that the item returns.
pub fn as_result(value: &Scalar, results: &[Scalar], source: Source) -> Option<Scalar> {
    results.iter().position(|result| result == value).map(|index| Scalar::Column(source.column(index + 1)))
}

/// Has a block that aggregates return its keys and then its aggregates. Returns those values.
pub fn return_groups(block: &mut Block) -> Vec<Scalar> {
    let keys = block.aggregate.iter().flat_map(|it| &it.keys).map(|key| key.value.clone());
    let calls = block.aggregate.iter().flat_map(|it| &it.calls).map(|call| Scalar::Column(call.definition.column));
    let values: Vec<_> = keys.chain(calls).collect();
    block.output.columns = values.iter().map(|value| block.column_for(value.clone())).collect();
    values
}

/// The clauses after GROUP BY, with HAVING as their WHERE.
pub fn above_groups(block: &Block) -> Block {
    Block { filter: block.having.clone(), having: Vec::new(), aggregate: None, ..block.clone() }
}
