//! Finds expressions that could raise an error for a row which a condition is yet to reject.
//!
//! PostgreSQL tests conditions, and computes the results of a subquery that it has pulled up, as early as it likes. A
//! rewrite that changes what a subquery gives for such a row, or lets it give more rows, is safe only if none of those
//! can raise.

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Column, CteKind, Logical, Plan, Scalar};

/// Whether one of these nested blocks, the statement first, could raise an error early on a value that comes from a
/// subquery or from the nullable side of a join.
pub fn derived_value_can_raise(blocks: &[Plan]) -> bool {
    blocks.iter().enumerate().any(|(depth, plan)| {
        let Some(block) = Block::of(plan) else { return true };
        let items = block.from.iter().flat_map(Plan::non_nullable_items);
        let tables: Vec<_> =
            items.filter(|it| matches!(it.logical(), Some(Logical::Scan(_)))).filter_map(Plan::source).collect();
        // The statement's own results, aggregates and window functions wait for every condition.
        let is_early =
            |operator: &&Logical| operator.tests_rows() || depth > 0 && matches!(operator, Logical::Project(_));
        let mut early = plan.own_subplans().filter_map(Plan::logical).filter(is_early).flat_map(Logical::scalars);
        early.any(|value| raises_on(value, &|column| tables.contains(&column.source)))
            || blocks.get(depth + 1).is_some_and(|inner| is_inlined_cte(inner, &block))
    })
}

fn raises_on(value: &Scalar, is_of_table: &impl Fn(Column) -> bool) -> bool {
    let is_derived = |argument: &Scalar| argument.facts().any(Facts::SUBLINK) || !argument.reads_only(is_of_table);
    matches!(value, Scalar::Call(call) if call.facts.any(Facts::CAN_RAISE) && call.arguments.iter().any(is_derived))
        || value.arguments().iter().any(|argument| raises_on(argument, is_of_table))
}

/// Such a body meets the conditions of its readers, which may stand anywhere.
fn is_inlined_cte(body: &Plan, owner: &Block) -> bool {
    let mut producers =
        owner.ctes.iter().filter(|producer| producer.input().is_some_and(|it| it.origin() == body.origin()));
    producers.any(
        |it| matches!(it.logical(), Some(Logical::CteProducer(cte)) if matches!(cte.kind, CteKind::Inlined { .. })),
    )
}
