//! Answers equal stock's.

use regex_lite::Regex;
use winnow_tests::{cases, fuzz};

#[test]
fn every_case_passes() {
    assert!(cases::run(&Regex::new("").unwrap()));
}

#[test]
fn generated_queries_agree_and_fire_every_rule() {
    assert!(fuzz::run(&fuzz::Options { seed: 0, queries: 3000, jobs: 1, max_failures: 3, rewrite_every: 5 }));
}
