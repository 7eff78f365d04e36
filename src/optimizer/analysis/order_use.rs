//! Whether anything could notice the order in which an operator returns its rows.
//!
//! SQL promises no order without an ORDER BY at the very top. Yet PostgreSQL keeps that of a sorted subquery, and
//! queries rely on it, as in `SELECT array_agg(x) FROM (... ORDER BY x) s`. So rows get a new order only where that
//! changes no value, and a written ORDER BY goes only where its order ends unseen.

use crate::optimizer::decision::OrderUse;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{AggregateCall, Column, Key, Logical, Plan, Use};

/// The built-in aggregates that may round differently in another order, and otherwise ignore it, as in a parallel plan.
const ROUNDING_AGGREGATES: [&str; 9] =
    ["sum", "avg", "min", "max", "stddev", "stddev_pop", "stddev_samp", "variance", "var_samp"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OrderDemand {
    pub usage: OrderUse,
    /// The first key of an ORDER BY further up, whose order is seen. PostgreSQL does not sort rows that come in that
    /// order already, so the order among its ties is seen too.
    pub sorted_by: Option<Column>,
}

impl OrderDemand {
    pub const IGNORED: Self = Self { usage: OrderUse::Ignored, sorted_by: None };
    pub const DECIDES: Self = Self { usage: OrderUse::Decides, sorted_by: None };

    /// The use of the order of rows that PostgreSQL returns sorted by these keys, and then by others.
    pub fn of_partitions(self, keys: &[Key]) -> OrderUse {
        let is_kept = self.sorted_by.is_some() && keys.iter().any(|key| key.value.as_column() == self.sorted_by);
        if is_kept { OrderUse::Decides } else { self.usage }
    }

    /// The demand of two readers together.
    pub fn and(self, other: Self) -> Self {
        Self { usage: self.usage.max(other.usage), sorted_by: self.sorted_by.or(other.sorted_by) }
    }

    /// The demand on the child of `plan` at `index`. `renamed` is `sorted_by` in terms of that child's columns.
    pub fn on_child(self, plan: &Plan, index: usize, renamed: Option<Column>) -> Self {
        let (passed, only) = (Self { sorted_by: renamed, ..self }, |usage| Self { usage, sorted_by: None });
        let decides_if = |condition| if condition { Self::DECIDES } else { Self::IGNORED };
        let Some(operator) = plan.logical() else { return passed };
        match operator {
            // A statement that writes counts as volatile, but the order only decides where each row is stored.
            Logical::Opaque(_) => only(self.usage.max(OrderUse::Shown)),
            _ if operator.facts().any(Facts::VOLATILE) => Self::DECIDES,
            // PostgreSQL sorts once for DISTINCT ON and its ORDER BY, so the DISTINCT ON must know if that order is
            // needed.
            Logical::Sort(keys) if is_over_distinct(plan) => {
                only(self.of_partitions(keys.get(..1).unwrap_or_default()).min(OrderUse::Shown))
            }
            Logical::TopN(..) if is_over_distinct(plan) => only(OrderUse::Shown),
            Logical::Sort(keys) if self.of_partitions(keys) == OrderUse::Ignored => Self::IGNORED,
            Logical::Sort(keys) | Logical::TopN(keys, _) => {
                Self { sorted_by: keys.first().and_then(|key| key.value.as_column()), ..Self::IGNORED }
            }
            Logical::Limit(_) => Self::DECIDES,
            Logical::Aggregate(aggregate) => decides_if(aggregate.calls.iter().any(follows_input_order)),
            Logical::Window(windows) => decides_if(windows.iter().any(|window| has_no_order(plan, &window.order))),
            Logical::Distinct(distinct) => decides_if(distinct.first_by.as_ref().is_some_and(Vec::is_empty)),
            Logical::Union(union) if !union.only_appends() => Self::IGNORED,
            // Only IN is known to need no first row, as EXISTS does, and to build no array.
            Logical::Apply(apply) if index > 0 => {
                decides_if(apply.sublinks.get(index - 1).is_none_or(|&(_, usage)| usage != Some(Use::Tested)))
            }
            _ => passed,
        }
    }
}

fn is_over_distinct(plan: &Plan) -> bool {
    let mut inputs = std::iter::successors(plan.input(), |input| input.input()).map(Plan::logical);
    matches!(inputs.find(|input| !matches!(input, Some(Logical::Project(_)))), Some(Some(Logical::Distinct(_))))
}

/// Whether no key of `plan` tells rows apart, as in `OVER (ORDER BY (SELECT NULL))`, which numbers them as they come.
fn has_no_order(plan: &Plan, keys: &[Key]) -> bool {
    let below = if let Some(Logical::Project(it)) = plan.input().and_then(Plan::logical) { &it[..] } else { &[] };
    keys.iter().all(|key| key.value_among(below).reads_no_column())
}

/// A user's aggregate counts as costly, whatever its name.
fn follows_input_order(call: &AggregateCall) -> bool {
    let facts = call.definition.value.facts();
    let only_rounds = ROUNDING_AGGREGATES.contains(&call.name.as_str()) && !facts.any(Facts::COSTLY);
    facts.any(Facts::UNREPEATABLE) && !call.is_sorted && !only_rounds
}
