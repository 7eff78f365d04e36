//! How often each rule has shaped a plan in this connection.

use std::cell::RefCell;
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
