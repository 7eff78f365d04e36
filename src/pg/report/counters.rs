//! What planning has done in this connection.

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

/// Microseconds that the planner takes for a pair of relations to join, for a table or a partition, and for an index.
const JOIN_EFFORT: u64 = 4;
const RELATION_EFFORT: u64 = 30;
const INDEX_EFFORT: u64 = 10;
/// Microseconds that one unit of a plan's cost takes to run.
const COST_UNIT: f64 = 10.0;

pub fn count_join() {
    EFFORT.set(EFFORT.get() + JOIN_EFFORT);
}

pub fn count_relation(indexes: usize) {
    EFFORT.set(EFFORT.get() + RELATION_EFFORT + indexes as u64 * INDEX_EFFORT);
}

/// What planning has taken so far, in the units of a plan's cost. Unlike a clock, it gives the same plan on every run.
pub fn planning_effort() -> f64 {
    EFFORT.get() as f64 / COST_UNIT
}
