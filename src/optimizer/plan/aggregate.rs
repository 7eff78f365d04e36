//! GROUP BY, and which rows of its group each aggregate depends on.

use super::operator::{Definition, Key};
use super::scalar::{Handle, Scalar};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Aggregate {
    pub keys: Vec<Key>,
    pub grouping_sets: Option<Handle>,
    pub calls: Vec<AggregateCall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AggregateCall {
    pub name: String,
    /// The operands of its value are the aggregate's arguments, any further ORDER BY keys, and then any FILTER.
    pub definition: Definition,
    pub reach: GroupReach,
    pub has_filter: bool,
    /// A row whose first argument is NULL changes nothing.
    pub skips_nulls: bool,
    /// It has ORDER BY or DISTINCT, and so cannot be computed in parallel.
    pub is_sorted: bool,
    /// `None` if that is not known.
    pub over_no_rows: Option<EmptyValue>,
}

/// What an aggregate gives over no rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EmptyValue {
    Null,
    /// As a bigint.
    Zero,
}

/// What an aggregate's value depends on. Values are sorted and compared as their types do by default.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GroupReach {
    /// The least value of the argument, or if `descending` the greatest, as for `min` and `max`.
    Extreme {
        descending: bool,
    },
    /// Each different combination of the arguments, as under DISTINCT.
    DistinctValues,
    /// Every row, of which the n-th in this order gives the n-th element of an array.
    OrderedArray(Vec<OperandOrder>),
    EveryRow,
}

/// One key of an aggregate's ORDER BY.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperandOrder {
    /// An index into [`AggregateCall::operands`].
    pub operand: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl AggregateCall {
    /// The arguments, and any further ORDER BY keys.
    pub fn operands(&self) -> &[Scalar] {
        let all = self.definition.value.arguments();
        &all[..all.len().saturating_sub(self.has_filter.into())]
    }

    pub fn filter(&self) -> Option<&Scalar> {
        self.definition.value.arguments().last().filter(|_| self.has_filter)
    }
}
