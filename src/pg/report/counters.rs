//! Per-connection counters: how often each rule has fired, and how much work the planner has done.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

thread_local! {
    static COUNTS: RefCell<BTreeMap<&'static str, u64>> = const { RefCell::new(BTreeMap::new()) };
}

pub fn count(rule: &'static str) {
    COUNTS.with_borrow_mut(|counts| *counts.entry(rule).or_default() += 1);
}

pub fn count_of(rule: &str) -> u64 {
    COUNTS.with_borrow(|counts| counts.get(rule).copied().unwrap_or(0))
}

thread_local! {
    static EFFORT: Cell<u64> = const { Cell::new(0) };
}

/// Nominal microseconds of planning for each pair of relations to join, each table or partition, and each index. They
/// only set the budget for trials: values that are too high give up plans, and values that are too low waste planning
/// time.
const JOIN_EFFORT: u64 = 4;
const RELATION_EFFORT: u64 = 30;
const INDEX_EFFORT: u64 = 10;
/// Nominal microseconds of execution for one unit of plan cost. It makes planning and execution comparable.
const COST_UNIT: f64 = 10.0;

pub fn count_join() {
    EFFORT.set(EFFORT.get() + JOIN_EFFORT);
}

pub fn count_relation(indexes: usize) {
    EFFORT.set(EFFORT.get() + RELATION_EFFORT + indexes as u64 * INDEX_EFFORT);
}

/// The planner's work so far, in units of plan cost. It is counted and not timed, so that a query always gets the same
/// plan.
pub fn planning_effort() -> f64 {
    EFFORT.get() as f64 / COST_UNIT
}
