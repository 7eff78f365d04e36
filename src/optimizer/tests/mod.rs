//! The optimizer's tests, written as SQL. They need no server.

mod case;
mod effects;
mod query;
mod sql;

mod correlated;
mod early_cuts;
mod exact;
mod grouped_keys;
mod groups;
mod inlining;
mod invariants;
mod join_keys;
mod limits;
mod memo;
mod patterns;
mod plans;
mod predicate;
mod producers;
mod properties;
mod remote_sql;
mod repeats;
mod search;
mod self_joins;
mod settings;
mod siblings;
mod twins;
mod window_spellings;
mod windows;

use super::rules::RULES;

#[test]
fn every_rule_has_a_case_where_it_fires_and_one_where_it_must_not() {
    let cases = [
        correlated::CASES,
        early_cuts::CASES,
        exact::CASES,
        grouped_keys::CASES,
        groups::CASES,
        inlining::CASES,
        join_keys::CASES,
        limits::CASES,
        producers::CASES,
        repeats::CASES,
        self_joins::CASES,
        siblings::CASES,
        twins::CASES,
        window_spellings::CASES,
        windows::CASES,
    ]
    .concat();
    for rule in RULES.iter().map(|rule| rule.name) {
        let has = |check| cases.contains(&(rule, check));
        assert!(has("fires") || has("becomes"), "{rule} has no case where it fires");
        assert!(has("declines") || has("ignores"), "{rule} has no case where it must not fire");
    }
}
