//! What the rules allow the path hooks to build. Decisions travel inside the Query as JSON.

use serde::{Deserialize, Serialize};

pub use crate::algo::topn::RankFunction;

/// The largest rank that anything above a window can use. `V` names an expression that reads no row.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bound<V> {
    One,
    /// `rank <= value`, or `rank < value` if strict. An array stands for its largest element.
    Value {
        value: V,
        strict: bool,
    },
    /// `count + offset`. A NULL count is no limit, and a NULL offset is zero.
    Limit {
        count: V,
        offset: Option<V>,
    },
    /// Whatever limit PostgreSQL's own run condition puts on the function, if it derives one.
    RunCondition,
    Least(Vec<Bound<V>>),
    Greatest(Vec<Bound<V>>),
}

/// Bounds from here up count as no bound: a rank cast to `real` is inexact beyond it.
const EXACT_RANKS: f64 = (1 << 23) as f64;

impl<V> Bound<V> {
    /// No limit at all.
    pub const NONE: Self = Self::Least(Vec::new());

    pub fn map<W>(&self, convert: &mut impl FnMut(&V) -> W) -> Bound<W> {
        match self {
            Self::One => Bound::One,
            Self::Value { value, strict } => Bound::Value { value: convert(value), strict: *strict },
            Self::Limit { count, offset } => {
                Bound::Limit { count: convert(count), offset: offset.as_ref().map(convert) }
            }
            Self::RunCondition => Bound::RunCondition,
            Self::Least(parts) => Bound::Least(parts.iter().map(|part| part.map(convert)).collect()),
            Self::Greatest(parts) => Bound::Greatest(parts.iter().map(|part| part.map(convert)).collect()),
        }
    }

    /// The number of ranks to keep, at least 1, or `None` to keep all.
    ///
    /// `value` gives `None` for NULL. It must round a value that `f64` cannot hold upward.
    pub fn evaluate(&self, value: &mut impl FnMut(&V) -> Option<f64>) -> Option<u64> {
        let ranks = self.largest_rank(value);
        (ranks < EXACT_RANKS).then(|| ranks.max(1.0) as u64)
    }

    fn largest_rank(&self, value: &mut impl FnMut(&V) -> Option<f64>) -> f64 {
        match self {
            Self::One => 1.0,
            Self::Value { value: limit, strict } => match value(limit) {
                None => 0.0,
                // PostgreSQL sorts NaN above every number.
                Some(limit) if limit.is_nan() => f64::INFINITY,
                Some(limit) if *strict => limit.ceil() - 1.0,
                Some(limit) => limit.floor(),
            },
            Self::Limit { count, offset } => {
                value(count).unwrap_or(f64::INFINITY) + offset.as_ref().and_then(value).unwrap_or(0.0)
            }
            Self::RunCondition => f64::INFINITY,
            Self::Least(parts) => parts.iter().map(|part| part.largest_rank(value)).fold(f64::INFINITY, f64::min),
            Self::Greatest(parts) => parts.iter().map(|part| part.largest_rank(value)).fold(0.0, f64::max),
        }
    }
}

/// The clause whose input a PartitionTopN may cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TopNClause {
    /// The window with this number in its query. The cut goes below all of that query's windows.
    Window(u32),
    DistinctOn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Strategy {
    Hash,
    Exact,
    Index,
}

/// What the rest of a statement makes of the order in which some rows come, from the least use to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OrderUse {
    /// They are sorted again, counted, summed or looked up.
    Ignored,
    /// It may become the order of the result, or that in which rows are stored.
    #[default]
    Shown,
    /// It decides a value or a choice of rows, as under `array_agg` or a LIMIT.
    Decides,
}

/// A cut changes the window functions of the rows past the bound. These are its duties, so that no expression raises an
/// error on such a wrong value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hazards {
    /// No row past the bound may reach the windows. Its `lag` or rank could be wrong, and PostgreSQL's run condition
    /// may never let it get that far.
    pub needs_exact_cut: bool,
    /// `topn_below_join` has cut a table below, which changes the rows past the bound. So this cut is compulsory.
    pub is_input_cut: bool,
    /// The window functions that the cut gives wrong values. The result does not use them, but something that can
    /// raise does, so the cut is legal only if the planner has dropped them.
    pub spoiled_functions: Vec<FunctionOutline>,
}

/// What stays true of a window function when the planner merges and renumbers windows. Other calls may match it too.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FunctionOutline {
    pub name: String,
    pub order_keys: usize,
}

/// Rows that cannot rank within the bound may be dropped below a window or DISTINCT ON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopNDecision {
    /// The query block, which names this decision in traces.
    pub block: u32,
    pub clause: TopNClause,
    pub function: RankFunction,
    /// Each value is a position in the list of expressions that travels with the decision.
    pub bound: Bound<usize>,
    /// Set if the rows that are wanted are those past this rank. There is then no `bound`.
    pub lower_bound: Option<u64>,
    /// The use of the order in which the window or the DISTINCT ON returns its rows.
    pub order_use: OrderUse,
    /// The windows whose functions all count the rows of a whole partition. They must add up the weights of the kept
    /// rows, each of which stands for some dropped ones.
    pub counting_windows: Vec<u32>,
    pub hazards: Hazards,
    /// Whether computing the input calls a volatile function, so that a rescan must read it again.
    pub has_volatile_input: bool,
    /// The legal strategies. Cost chooses among them and the stock plan.
    pub strategies: Vec<Strategy>,
}

/// A reader of a stored CTE may be run as a SharedCteScan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedReadDecision {
    /// How many different reader filters were ORed into the producer, or zero.
    pub producer_filters: usize,
    /// The columns (from 1) that this reader's arm of that filter tests. The estimate of the stored rows counts those
    /// tests already.
    pub filtered_columns: Vec<usize>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(bound: Bound<Option<f64>>) -> Option<u64> {
        bound.evaluate(&mut |value| *value)
    }

    fn at_most(value: f64) -> Bound<Option<f64>> {
        Bound::Value { value: Some(value), strict: false }
    }

    #[test]
    fn fractions_round_toward_the_ranks_that_pass() {
        assert_eq!(evaluate(at_most(2.5)), Some(2));
        assert_eq!(evaluate(Bound::Value { value: Some(2.4), strict: true }), Some(2));
        assert_eq!(evaluate(Bound::Value { value: Some(3.0), strict: true }), Some(2));
    }

    #[test]
    fn bounds_that_pass_nothing_still_keep_one_rank() {
        assert_eq!(evaluate(at_most(-7.0)), Some(1));
        assert_eq!(evaluate(Bound::Value { value: None, strict: false }), Some(1));
    }

    #[test]
    fn huge_values_and_null_limits_are_no_bound() {
        assert_eq!(evaluate(at_most(f64::NAN)), None);
        assert_eq!(evaluate(at_most(9e18)), None);
        assert_eq!(evaluate(Bound::Limit { count: None, offset: Some(Some(5.0)) }), None);
    }

    #[test]
    fn parts_combine() {
        assert_eq!(evaluate(Bound::Limit { count: Some(2.0), offset: Some(Some(40.0)) }), Some(42));
        assert_eq!(evaluate(Bound::Least(vec![at_most(9.0), Bound::RunCondition, at_most(3.0)])), Some(3));
        assert_eq!(evaluate(Bound::Greatest(vec![at_most(1.0), at_most(5.0)])), Some(5));
        assert_eq!(evaluate(Bound::Greatest(vec![at_most(1.0), Bound::RunCondition])), None);
    }
}
