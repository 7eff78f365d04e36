//! `normalize_inner_joins`
//!
//! ```sql
//! FROM c JOIN b ON q JOIN a ON p WHERE r   -- becomes   FROM a, b, c WHERE p AND q AND r
//! ```
//!
//! with the tables and the conditions each in one fixed order. All spellings of an inner join then meet in one group,
//! without the exponential number of plans that reassociating the joins would add to the Memo.

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Filter, FilterKind, Join, JoinKind, Logical, Plan};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, Context, Family, Match, Outcome, Pattern, Rule, Trigger};

pub const RULE: Rule = Rule {
    name: "normalize_inner_joins",
    family: Family::Cte,
    trigger: Trigger::NEVER,
    pattern: Pattern::Operator(is_inner_join_or_where, &[]),
    action: Action::Explore(apply),
};

fn is_inner_join_or_where(operator: &Logical) -> bool {
    matches!(
        operator,
        Logical::Join(Join { kind: JoinKind::Inner, .. }) | Logical::Filter(Filter { kind: FilterKind::Where, .. })
    )
}

fn apply(matched: &Match, _: &Context) -> Outcome {
    let plan = matched.plan();
    let (joins, filter) = match (plan.logical(), plan.input()) {
        (Some(Logical::Filter(filter)), Some(input)) => (input, filter.conditions.as_slice()),
        _ => (plan, [].as_slice()),
    };
    let (mut inputs, conditions) = joins.inner_join_cluster();
    let mut conditions: Vec<_> = conditions.into_iter().chain(filter).cloned().collect();
    // One condition may guard another that raises, and then their order is part of their meaning.
    if !conditions.iter().any(|condition| condition.facts().any(Facts::CAN_RAISE | Facts::VOLATILE)) {
        conditions.sort();
    }
    inputs.sort_by_cached_key(|input| input.sources().into_iter().min());
    let cross = Logical::Join(Join::CROSS);
    let product =
        inputs.into_iter().cloned().reduce(|left, right| Plan::new(cross.clone(), vec![left, right], plan.origin()));
    let product = product.ok_or(Decline::NotApplicable)?;
    if conditions.is_empty() {
        return Ok(product);
    }
    Ok(product.under(Logical::Filter(Filter { kind: FilterKind::Where, conditions })))
}
