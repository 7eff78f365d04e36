//! Whether anything could notice the order in which an operator returns its rows.
//!
//! SQL promises no order without an ORDER BY at the very top. Yet PostgreSQL keeps that of a sorted subquery, and
//! queries rely on it, as in `SELECT array_agg(x) FROM (... ORDER BY x) s`. So rows get a new order only where that
//! changes no value, and a written ORDER BY goes only where its order ends unseen.

use crate::optimizer::decision::OrderUse;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{AggregateCall, Logical, Plan, Use};

/// The built-in aggregates that may round differently in another order, and otherwise ignore it, as in a parallel plan.
const ROUNDING_AGGREGATES: [&str; 9] =
    ["sum", "avg", "min", "max", "stddev", "stddev_pop", "stddev_samp", "variance", "var_samp"];

/// The use of the order of the child at `index`, given that of `plan`'s own.
pub fn of_child(plan: &Plan, index: usize, above: OrderUse) -> OrderUse {
    let Some(operator) = plan.logical() else { return above };
    let decides_if = |condition| if condition { OrderUse::Decides } else { OrderUse::Ignored };
    match operator {
        _ if operator.facts().any(Facts::VOLATILE) => OrderUse::Decides,
        // PostgreSQL sorts once for DISTINCT ON and its ORDER BY, so the DISTINCT ON must know if that order is needed.
        Logical::Sort(_) if is_over_distinct(plan) => above.min(OrderUse::Shown),
        Logical::TopN(..) if is_over_distinct(plan) => OrderUse::Shown,
        Logical::Sort(_) | Logical::TopN(..) => OrderUse::Ignored,
        Logical::Limit(_) => OrderUse::Decides,
        Logical::Aggregate(aggregate) => decides_if(aggregate.calls.iter().any(follows_input_order)),
        Logical::Window(windows) => decides_if(windows.iter().any(|window| window.order.is_empty())),
        Logical::Distinct(distinct) => decides_if(distinct.first_by.as_ref().is_some_and(Vec::is_empty)),
        Logical::Union(union) if !union.only_appends() => OrderUse::Ignored,
        // Only IN is known to need no first row, as EXISTS does, and to build no array.
        Logical::Apply(apply) if index > 0 => {
            decides_if(apply.sublinks.get(index - 1).is_none_or(|&(_, usage)| usage != Some(Use::Tested)))
        }
        Logical::Opaque(_) => above.max(OrderUse::Shown),
        _ => above,
    }
}

fn is_over_distinct(plan: &Plan) -> bool {
    let mut inputs = std::iter::successors(plan.input(), |input| input.input()).map(Plan::logical);
    matches!(inputs.find(|input| !matches!(input, Some(Logical::Project(_)))), Some(Some(Logical::Distinct(_))))
}

fn follows_input_order(call: &AggregateCall) -> bool {
    call.definition.value.facts().any(Facts::UNREPEATABLE)
        && !call.is_sorted
        && !ROUNDING_AGGREGATES.contains(&call.name.as_str())
}
