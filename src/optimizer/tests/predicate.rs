//! Whatever is derived from conditions must pass every row that they pass, under three-valued logic.

use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::optimizer::analysis::predicate::{either, implied, implied_where, with_equal_columns};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Call, Column, Compare, Comparison, Handle, Meaning, Scalar, Source};

/// Boolean columns. `None` is NULL.
type Row = [Option<bool>; 4];

const EQUALS: Meaning = Meaning::Compare(Compare {
    test: Comparison::Equal,
    numbers: false,
    standard: true,
    interchangeable: true,
    transitive: true,
});

fn all_rows() -> impl Iterator<Item = Row> {
    (0..81).map(|number| [1, 3, 9, 27].map(|unit| [None, Some(false), Some(true)][number / unit % 3]))
}

fn evaluate(scalar: &Scalar, row: &Row) -> Option<bool> {
    let parts: Vec<_> = scalar.arguments().iter().map(|part| evaluate(part, row)).collect();
    let decided_by = |value| match parts.contains(&Some(value)) {
        true => Some(value),
        false => (!parts.contains(&None)).then_some(!value),
    };
    match (scalar, scalar.meaning()) {
        (Scalar::Column(column), _) => row[column.index().unwrap()],
        (Scalar::And(_), _) => decided_by(false),
        (Scalar::Or(_), _) => decided_by(true),
        (_, Meaning::Not) => parts[0].map(|value| !value),
        (_, Meaning::IsNull) => Some(parts[0].is_none()),
        (_, Meaning::IsNotNull) => Some(parts[0].is_some()),
        (_, Meaning::IsTrue) => Some(parts[0] == Some(true)),
        (_, EQUALS) => Some(parts[0]? == parts[1]?),
        _ => panic!("{scalar:?}"),
    }
}

fn passes(conditions: &[Scalar], row: &Row) -> bool {
    conditions.iter().all(|condition| evaluate(condition, row) == Some(true))
}

fn call(meaning: Meaning, arguments: Vec<Scalar>) -> Scalar {
    let strict = matches!(meaning, Meaning::Not | EQUALS);
    Scalar::Call(Rc::new(Call { template: Handle(0), meaning, facts: Facts::NONE, strict, arguments }))
}

fn condition() -> impl Strategy<Value = Scalar> {
    let column = (1..=4usize).prop_map(|position| Scalar::Column(Source::OUTPUT.column(position)));
    let leaf = prop_oneof![3 => column.clone(), 1 => vec(column, 2).prop_map(|pair| call(EQUALS, pair))];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let test = prop::sample::select(vec![Meaning::Not, Meaning::IsNull, Meaning::IsNotNull, Meaning::IsTrue]);
        prop_oneof![
            vec(inner.clone(), 2..4).prop_map(Scalar::And),
            vec(inner.clone(), 2..4).prop_map(Scalar::Or),
            (test, inner).prop_map(|(meaning, operand)| call(meaning, vec![operand])),
        ]
    })
}

fn conditions() -> impl Strategy<Value = Vec<Scalar>> {
    vec(condition(), 0..4)
}

/// Drawn from one small pool, so that arms often have conditions in common.
fn overlapping_arms() -> impl Strategy<Value = Vec<Vec<Scalar>>> {
    vec(condition(), 5).prop_flat_map(|pool| vec(prop::sample::subsequence(pool, 1..4), 1..6))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_implied_about_some_columns_follows_and_reads_no_other(given in conditions(), last in 0..=4) {
        let is_kept = |column: Column| column.position <= last;
        let derived = implied_where(&given, |test| test.reads_only(&is_kept));
        prop_assert!(derived.iter().all(|condition| condition.reads_only(&is_kept)));
        prop_assert!(all_rows().all(|row| !passes(&given, &row) || passes(&derived, &row)));
    }

    #[test]
    fn nothing_is_lost_if_every_test_is_accepted(given in conditions()) {
        let derived = implied(&given, &|test| Some(test.clone()));
        prop_assert!(all_rows().all(|row| passes(&given, &row) == passes(&derived, &row)));
    }

    #[test]
    fn either_passes_the_rows_that_some_arm_passes(arms in overlapping_arms()) {
        let derived = either(arms.clone());
        prop_assert!(all_rows().all(|row| arms.iter().any(|arm| passes(arm, &row)) == passes(&derived, &row)));
    }

    #[test]
    fn tests_copied_to_equal_columns_pass_the_same_rows(given in conditions()) {
        let derived = with_equal_columns(given.clone());
        prop_assert!(all_rows().all(|row| passes(&given, &row) == passes(&derived, &row)));
    }

    #[test]
    fn a_condition_said_to_reject_nulls_fails_on_a_null_extended_row(condition in condition()) {
        prop_assert!(!condition.rejects_nulls() || evaluate(&condition, &[None; 4]) != Some(true));
    }
}

#[test]
fn an_or_that_is_too_large_is_dropped_whole() {
    let arms = (1..=5000).map(|position| vec![Scalar::Column(Source::OUTPUT.column(position))]);
    assert_eq!(either(arms.collect()), []);
}
