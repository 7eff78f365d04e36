//! Spells a block's joins so that more of their conditions can pass.

use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Comparison, Plan, Scalar};
use crate::optimizer::rules::first_rows::clauses::{reduce_outer_joins, revise_clauses};

/// The block with inner joins where its WHERE clause makes them of outer ones, and with keys that cannot overflow.
pub fn normalized(plan: &Plan, factory: &dyn Factory) -> Plan {
    let Some(mut block) = Block::of(plan).filter(|block| block.items().nth(1).is_some()) else { return plan.clone() };
    let non_nullable = |block: &Block| block.from.iter().flat_map(Plan::non_nullable_items).count();
    let (before, mut is_widened) = (non_nullable(&block), false);
    let items: Vec<_> = block.items().cloned().collect();
    for (item, source) in items.iter().filter_map(|item| Some((item, item.source()?))) {
        reduce_outer_joins(&mut block, source);
        if item.input().is_none() || plan.facts().any(Facts::IMMOVABLE) {
            continue;
        }
        revise_clauses(&mut block, source, &mut |conditions, _| {
            for condition in conditions.iter_mut().filter(|it| it.facts().any(Facts::CAN_RAISE) && it.reads(source)) {
                if let Some(safe) = without_overflow(condition, plan, factory) {
                    (*condition, is_widened) = (safe, true);
                }
            }
        });
    }
    let is_changed = is_widened || non_nullable(&block) > before;
    is_changed.then(|| block.into_plan()).flatten().unwrap_or_else(|| plan.clone())
}

/// `key = a::bigint * b` for `key = a * b`. A passed condition may meet rows that it did not meet before, and so must
/// not raise an error.
fn without_overflow(condition: &Scalar, input: &Plan, factory: &dyn Factory) -> Option<Scalar> {
    let (key, _, value) = condition.equalities().find(|(key, ..)| key.as_column().is_some())?;
    let widened =
        factory.expression(NewExpression::InBigint(value), input).filter(|it| !it.facts().any(Facts::CAN_RAISE))?;
    factory.expression(NewExpression::Compare(key, Comparison::Equal, &widened), input)
}
