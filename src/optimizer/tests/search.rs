//! The search, with made-up costs.

use super::query::{Query, eager};
use crate::optimizer::memo::Memo;
use crate::optimizer::report::{Change, Decline, Trial};
use crate::optimizer::{Session, producer_changes, settle_ctes};

const THREE_READERS: &str = "WITH c AS (SELECT id, g FROM t) SELECT * FROM c a, c b, c x WHERE b.id = 7";
const NOTHING: [&str; 0] = [];
const STOCK: f64 = 1e6;

/// The stock plan costs [`STOCK`], and any other this fraction of it.
fn changed_costs(fraction: f64) -> impl Fn(&[String]) -> Option<f64> {
    move |effects| Some(if effects.is_empty() { STOCK } else { STOCK * fraction })
}

/// Inlining `b` saves half, and any other copy costs a scan more.
fn only_b_gains(effects: &[String]) -> Option<f64> {
    Some(STOCK + effects.iter().map(|effect| if effect == "inline b" { -STOCK / 2.0 } else { STOCK }).sum::<f64>())
}

#[test]
fn one_reader_is_inlined_while_the_others_share() {
    let run = Query::new(THREE_READERS).choose(only_b_gains);
    assert_eq!(run.effects, ["inline b"]);
    let chosen: Vec<_> = run.report.trials.iter().filter(|trial| trial.chosen).collect();
    assert_eq!(chosen.iter().map(|it| (it.changes.len(), it.cost)).collect::<Vec<_>>(), [(1, Some(STOCK / 2.0))]);
}

#[test]
fn all_readers_are_inlined_when_only_that_saves_the_producer() {
    let run = Query::new(THREE_READERS).choose(|effects| Some(STOCK * [1.0, 1.2, 1.4, 0.3][effects.len()]));
    assert_eq!(run.effects, ["inline a", "inline b", "inline x"]);
}

#[test]
fn a_dearer_alternative_is_declined_with_its_reason() {
    let run = Query::new(THREE_READERS).choose(changed_costs(2.0));
    assert_eq!((run.reasons(), run.effects), (vec![Decline::SharingIsCheaper], Vec::new()));
    let run = Query::new("SELECT (SELECT max(v) FROM t), (SELECT max(v) FROM t)").choose(changed_costs(2.0));
    assert_eq!((run.reasons(), run.effects), (vec![Decline::CopiesAreCheaper], Vec::new()));
}

#[test]
fn a_twin_whose_own_filter_pays_stays_apart() {
    let totals = "(SELECT g, sum(v) FROM t GROUP BY g)";
    let query = Query::new(format!("SELECT * FROM {totals} a, {totals} b, {totals} c WHERE b.g = 7"));
    let run = query.choose(|effects| Some(if effects == ["share a, c"] { STOCK / 2.0 } else { STOCK }));
    assert_eq!(run.effects, ["share a, c"]);
}

#[test]
fn a_change_must_win_by_the_margin() {
    let changes = |margin: f64, fraction: f64| {
        let query = Query::new(format!("SET search_margin = {margin}; {THREE_READERS}"));
        !query.choose(changed_costs(fraction)).effects.is_empty()
    };
    assert_eq!([changes(0.1, 0.91), changes(0.1, 0.89)], [false, true]);
    assert_eq!([changes(0.5, 0.51), changes(0.5, 0.49)], [false, true]);
    assert_eq!([changes(0.0, 1.0), changes(0.0, 0.99)], [false, true]);
}

#[test]
fn a_cheap_plan_gets_no_trial() {
    let run =
        |least: f64| Query::new(format!("SET search_min_cost = {least}; {THREE_READERS}")).choose(changed_costs(0.1));
    let skipped = run(STOCK * 1.01);
    assert!(skipped.report.trials.iter().all(|trial| trial.changes.is_empty()));
    assert_eq!((skipped.reasons(), skipped.effects), (vec![Decline::NotTried], Vec::new()));
    assert!(!run(STOCK / 10.0).effects.is_empty());
}

#[test]
fn a_query_without_alternatives_is_never_priced() {
    assert_eq!(Query::new("SELECT * FROM (SELECT g FROM t) a, u").choose(|_| panic!("a trial")).effects, NOTHING);
}

#[test]
fn trials_stop_at_the_limit_and_none_is_made_twice() {
    for most in [0, 1, 3] {
        let query = Query::new(format!("SET search_max_trials = {most}; {}", independent_ctes(5)));
        let trials = query.choose(changed_costs(2.0)).report.trials;
        assert_eq!(trials.iter().filter(|trial| !trial.changes.is_empty()).count(), most);
    }
    let trials = Query::new(THREE_READERS).choose(only_b_gains).report.trials;
    let places = |changes: &[Change]| Vec::from_iter(changes.iter().map(|change| change.before.origin()));
    for (index, trial) in trials.iter().enumerate() {
        assert!(trials[..index].iter().all(|earlier| places(&earlier.changes) != places(&trial.changes)));
    }
}

#[test]
fn a_failing_trial_loses_and_the_search_goes_on() {
    let a_fails = |effects: &[String]| only_b_gains(effects).filter(|_| !effects.contains(&"inline a".to_owned()));
    let run = Query::new(THREE_READERS).choose(a_fails);
    assert_eq!(run.effects, ["inline b"]);
    assert!(run.report.trials.iter().any(|trial| trial.cost.is_none() && !trial.chosen));
}

#[test]
fn nothing_changes_if_the_stock_plan_has_no_price() {
    assert_eq!(Query::new(THREE_READERS).choose(|effects| (!effects.is_empty()).then_some(1.0)).effects, NOTHING);
}

#[test]
fn costly_functions_keep_sharing_unless_far_fewer_rows_reach_them() {
    let inlined = |body: &str, columns: &str, fraction: f64| {
        let query = Query::new(format!("WITH c AS ({body}) SELECT {columns} FROM c a, c b"));
        query.choose(changed_costs(fraction)).effects.len()
    };
    let column = "SELECT id, costly(v) AS score FROM t";
    assert_eq!(inlined("SELECT id, harmless(v) FROM t", "*", 0.5), 2);
    assert_eq!(inlined(column, "*", 0.5), 0);
    assert_eq!(inlined("SELECT id FROM t WHERE costly(v) > 0", "*", 0.5), 0);
    assert_eq!(inlined(column, "*", 0.001), 2);
    // With one user of the column, copies compute it no more often.
    assert_eq!(inlined(column, "a.score, b.id", 0.5), 2);
}

fn independent_ctes(count: usize) -> String {
    let ctes: Vec<_> = (0..count).map(|i| format!("c{i} AS (SELECT g FROM t WHERE v = {i})")).collect();
    let readers: Vec<_> = (0..count).map(|i| format!("c{i} a{i}, c{i} b{i}")).collect();
    format!("WITH {} SELECT 1 FROM {}", ctes.join(", "), readers.join(", "))
}

/// Thirty CTEs, each of which reads the one before it twice, under filters of its own.
fn chain(modifier: &str) -> String {
    let link = |i: usize| {
        let from = format!("c{0} a, c{0} b WHERE a.v <> {i} AND b.g <> {i}", i - 1);
        format!(", c{i} AS {modifier} (SELECT a.g, b.v FROM {from})")
    };
    let links: String = (1..=30).map(link).collect();
    format!("WITH c0 AS (SELECT g, v FROM t){links} SELECT * FROM c30 a, c30 b WHERE a.g = 1 AND b.v = 2")
}

/// The number of operators that a trial has planned.
fn size_of(trial: &Trial, query: &Query) -> usize {
    let mut memo = Memo::default();
    trial.changes.iter().for_each(|change| memo.add_offer(change.clone(), &[]));
    memo.extract(&query.plan, &(0..trial.changes.len()).collect(), usize::MAX, &mut |_| None).0.plan.size()
}

#[test]
fn trials_on_large_queries_stay_few_and_small() {
    for (sql, most) in [(independent_ctes(50), 12), (independent_ctes(50), 1000), (chain(""), 12), (chain(""), 1000)] {
        let query = Query::new(format!("SET search_max_trials = {most}; SET search_min_cost = 0; {sql}"));
        let run = query.choose(eager);
        assert!(!run.effects.is_empty());
        assert!(run.report.trials.len() <= most + 1);
        let planned: usize = run.report.trials.iter().map(|trial| size_of(trial, &query)).sum();
        assert!(planned <= 10 * query.plan.size(), "{planned} operators for a query of {}", query.plan.size());
    }
}

#[test]
fn inlining_by_count_does_not_double_a_chain_at_each_link() {
    for sql in [format!("SET inline_threshold = 2; {}", chain("")), chain("NOT MATERIALIZED")] {
        let query = Query::new(sql);
        let run = query.settle();
        assert!(!run.effects.is_empty() && run.reasons().contains(&Decline::TooLarge));
        assert!(run.result.plan.size() < 50_000);
    }
}

#[test]
fn inlining_makes_no_plan_deeper_than_the_limit() {
    let links: String = (1..=20).map(|i| format!(", c{i} AS (SELECT g FROM c{} WHERE g <> {i})", i - 1)).collect();
    let query = Query::new(format!("WITH c0 AS (SELECT g FROM t){links} SELECT g FROM c20"));
    let settled = |deepest_plan| settle_ctes(&query.plan, &mut Session { deepest_plan, ..query.session() });
    let inlined = settled(usize::MAX).plan.depth();
    assert!(inlined > query.plan.depth());
    // The way down also passes the WITH clause that inlining removes.
    assert_eq!(settled(inlined + query.plan.depth()).plan.depth(), inlined);
    assert!(settled(inlined - 1).changes.is_empty());
}

#[test]
fn filters_do_not_double_along_a_chain() {
    let plan = Query::new(chain("")).pushed_down().plan;
    let sizes = plan.descendants().map(|part| producer_changes(part).0.iter().map(|it| it.size()).sum::<usize>());
    assert!((1..10_000).contains(&sizes.max().unwrap()));
}

#[test]
fn a_query_that_is_dear_to_plan_gets_fewer_trials() {
    let trials = |effort| {
        let query = Query::new("WITH c AS (SELECT * FROM t) SELECT * FROM c a, c b WHERE a.id = 1 AND b.id = 2");
        Query { effort, ..query }.choose(|_| Some(1e5)).report.trials.len() - 1
    };
    assert_eq!([0.0, 4e3, 6e3].map(trials), [3, 1, 0]);
}
