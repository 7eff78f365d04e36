//! What a rule does to a query, found by running the query with the rule and without it.

use super::query::{Query, Run, eager};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Phase, RULES};

/// Makes a module for each rule and a test for each case, and lists the cases as `CASES`.
/// A case calls [`fires`], [`declines`] or [`ignores`], and leaves out the first argument.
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

/// The runs of the steps that try the rule, and the effects that go away when it is disabled.
fn effects_of(rule: &str, sql: &str) -> (Vec<Run>, Vec<String>) {
    let phase = RULES.iter().find(|known| known.name == rule).expect("a rule's name").phase;
    let run = |query: Query| match phase {
        Phase::Settle => vec![query.settle()],
        Phase::Explore | Phase::Offer => vec![query.choose(eager)],
        Phase::PushDown => vec![query.push_down()],
        Phase::OfferCut => vec![query.cut_early(eager)],
        Phase::Implement => vec![query.choose(eager), query.push_down()],
    };
    let (with, without) = (run(Query::new(sql)), run(Query::new(format!("SET disabled_rules = {rule}; {sql}"))));
    assert!(!without.iter().any(|run| run.fired(rule)), "{rule} fired though disabled");
    let mut effects: Vec<_> = with.iter().flat_map(|run| run.effects.clone()).collect();
    effects.retain(|effect| !without.iter().any(|run| run.effects.contains(effect)));
    // Strategies follow from any cut, and the implementation rules have their own cases.
    effects.retain(|effect| phase == Phase::Implement || !effect.starts_with("strategy"));
    effects.sort();
    (with, effects)
}

/// The rule has exactly these effects, given in alphabetical order.
pub fn fires<const N: usize>(rule: &str, sql: impl AsRef<str>, expected: [&str; N]) {
    let (runs, effects) = effects_of(rule, sql.as_ref());
    assert_eq!(effects, expected, "{}", sql.as_ref());
    assert!(runs.iter().any(|run| run.fired(rule)), "the report lacks {rule}");
}

/// The rule does nothing.
pub fn ignores(rule: &str, sql: impl AsRef<str>) -> Vec<Run> {
    let (runs, effects) = effects_of(rule, sql.as_ref());
    assert_eq!(effects, [""; 0], "{}", sql.as_ref());
    assert!(!runs.iter().any(|run| run.fired(rule)), "the report has {rule}");
    runs
}

/// The rule does nothing, and the user is told this reason.
pub fn declines(rule: &str, sql: impl AsRef<str>, reason: Decline) {
    let reasons: Vec<_> = ignores(rule, &sql).iter().flat_map(Run::reasons).collect();
    assert!(reasons.contains(&reason), "{reasons:?} for {}", sql.as_ref());
}
