//! Answers equal stock's.

use regex_lite::Regex;
use winnow_tests::cases;

#[test]
fn every_case_passes() {
    assert!(cases::run(&Regex::new("").unwrap()));
}
