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
    static JOINS: Cell<u64> = const { Cell::new(0) };
}

pub fn count_join() {
    JOINS.set(JOINS.get() + 1);
}

/// How many pairs of relations the planner has tried to join. Unlike a clock, it gives the same plan on every run.
pub fn joins_considered() -> u64 {
    JOINS.get()
}
