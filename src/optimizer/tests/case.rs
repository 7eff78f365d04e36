//! What a rule does to a query, found by running the query with the rule and without it.

use super::query::{Query, Run, eager};
use super::sql::lift;
use crate::optimizer::invariants::check_round_trip;
use crate::optimizer::plan::{Logical, Output};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Phase, RULES, Round};

/// Makes a module for each rule and a test for each case, and lists the cases as `CASES`.
/// A case calls [`becomes`], [`fires`], [`declines`] or [`ignores`], and leaves out the first argument.
macro_rules! cases {
    ($($rule:ident { $($name:ident: $check:ident($($argument:expr),+ $(,)?);)+ })+) => {
        pub const CASES: &[(&str, &str)] = &[$($((stringify!($rule), stringify!($check)),)+)+];

        $(mod $rule {
            use super::*;

            $(#[test]
            fn $name() {
                $crate::optimizer::tests::case::$check(stringify!($rule), $($argument),+);
            })+
        })+
    };
}
pub(super) use cases;

fn phase_of(rule: &str) -> Phase {
    RULES.iter().find(|known| known.name == rule).expect("a rule's name").phase()
}

/// Runs the step that tries the rule. The search takes whatever is offered.
fn run(rule: &str, query: &Query) -> Run {
    match phase_of(rule) {
        Phase::Settle => query.settle(),
        Phase::Explore => query.choose(eager),
        Phase::Offer(Round::AfterCuts) => query.choose_after_cuts(eager),
        Phase::Offer(round) => query.search(&query.plan, round, eager),
        Phase::PushDown | Phase::Implement => query.push_down(),
    }
}

/// The run with the rule, and the effects that go away when it is disabled.
fn effects_of(rule: &str, sql: &str) -> (Run, Vec<String>) {
    let [with, without] = [sql, &format!("SET disabled_rules = {rule}; {sql}")].map(|sql| run(rule, &Query::new(sql)));
    assert!(!without.fired(rule), "{rule} fired though disabled");
    let mut effects = with.effects.clone();
    effects.retain(|effect| !without.effects.contains(effect));
    // Strategies follow from any cut, and the implementation rules have their own cases.
    effects.retain(|effect| phase_of(rule) == Phase::Implement || !effect.starts_with("strategy"));
    effects.sort();
    (with, effects)
}

/// The rule fires, and its step leaves the plan that `expected` has, names aside.
pub fn becomes(rule: &str, sql: impl AsRef<str>, expected: &str) {
    assert!(effects_of(rule, sql.as_ref()).0.fired(rule), "{rule} did not fire");
    let query = Query::new(sql);
    // SQL cannot ask for a cache.
    let result = run(rule, &query).result.plan.transformed(&mut |plan| match plan.logical() {
        Some(Logical::Output(output)) => Some(plan.replaced(Logical::Output(Output { cache: None, ..output.clone() }))),
        _ => Some(plan),
    });
    assert_eq!(check_round_trip(&result.unwrap(), &lift(expected, Some(&query.labels)).0), Ok(()));
}

/// The rule has exactly these effects, given in alphabetical order.
pub fn fires<const N: usize>(rule: &str, sql: impl AsRef<str>, expected: [&str; N]) {
    let (run, effects) = effects_of(rule, sql.as_ref());
    assert_eq!(effects, expected, "{}", sql.as_ref());
    assert!(run.fired(rule), "the report lacks {rule}");
}

/// The rule does nothing.
pub fn ignores(rule: &str, sql: impl AsRef<str>) -> Run {
    let (run, effects) = effects_of(rule, sql.as_ref());
    assert_eq!(effects, [""; 0], "{}", sql.as_ref());
    assert!(!run.fired(rule), "the report has {rule}");
    run
}

/// The rule does nothing, and the user is told this reason.
pub fn declines(rule: &str, sql: impl AsRef<str>, reason: Decline) {
    let reasons: Vec<_> = ignores(rule, &sql).reasons();
    assert!(reasons.contains(&reason), "{reasons:?} for {}", sql.as_ref());
}
