//! No plan does much more work than stock's, and the benchmark's queries keep their gains. Work is counted, not timed.

use serde_json::Value;
use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};
use winnow_tests::regret::{hunt, scenarios, work};
use winnow_tests::session::Session;
use winnow_tests::sql_files;

use crate::fixture::*;

/// The scenarios in which nothing beats stock's plan, or in which looking for a better one is the loss.
const LEFT_ALONE: [&str; 8] = [
    "early_exists_over_cte",
    "early_first_page_of_view",
    "early_page_by_row_number",
    "planning_100_partitions",
    "planning_exists",
    "planning_short_query",
    "price_large_bound",
    "repeat_detoasting",
];

/// The workload's queries that gain from workers and from narrower rows.
const GAINS_UNCOUNTED: [&str; 2] = ["cte_heavy_readers", "cte_import_twice"];

fn costed_plans(session: &mut Session, settings: &str, query: &str) -> [String; 2] {
    [Mode::Stock, Mode::Default].map(|mode| {
        let plan = session.text(&format!("{} {settings} EXPLAIN {query}", mode.begin()));
        session.run("ROLLBACK");
        plan
    })
}

/// Stock's plan and ours, after running each without workers. The answers must agree.
fn run_both(session: &mut Session, settings: &str, query: &str) -> [Plan; 2] {
    let [(expected, stock), (got, ours)] = [Mode::Stock, Mode::Default].map(|mode| {
        session.run(&format!("{} SET LOCAL max_parallel_workers_per_gather = 0; {settings}", mode.begin()));
        let outcome = (session.run(query).sorted(), Plan::of(session, "ANALYZE, BUFFERS, TIMING OFF", query));
        session.run("ROLLBACK");
        outcome
    });
    assert_same(&Ok(expected), &Ok(got), query);
    [stock, ours]
}

#[test]
fn no_scenario_does_more_work_than_on_stock() {
    for scenario in scenarios("regret") {
        let (mut session, name) = (scenario.load(&CLUSTER), scenario.name.as_str());
        let [stock_plan, our_plan] = costed_plans(&mut session, &scenario.settings, &scenario.query);
        if LEFT_ALONE.contains(&name) {
            assert_eq!(our_plan, stock_plan, "{name}");
            continue;
        }
        assert!(!our_plan.contains("JIT") || stock_plan.contains("JIT"), "{name}: {our_plan}");
        let [stock, ours] = run_both(&mut session, &scenario.settings, &scenario.query);
        assert!(work(&ours) <= 1.3 * work(&stock), "{name}: {} against {}\n{our_plan}", work(&ours), work(&stock));
        match name {
            "price_dropped_column" => assert!(ours.nodes().iter().any(|node| node["Storage"] == "keys"), "{our_plan}"),
            "repeat_ilike" => assert_eq!(our_plan.matches("~~*").count(), 1, "{our_plan}"),
            "price_index_under_filter" => assert!(!ours.shows(Feature::IndexTopN), "{our_plan}"),
            _ => {}
        }
    }
}

#[test]
fn generated_queries_on_misleading_statistics_gain_often_and_hardly_ever_lose() {
    let summary = hunt(0, 150);
    assert!(summary.failures.is_empty() && !summary.crashed, "{summary}");
    // Stock's plan can be lucky, as when the side of a hash join that it reads first proves empty.
    assert!(summary.regret_count() <= 1 && summary.gains >= summary.compared / 4, "{summary}");
}

#[test]
fn the_workload_keeps_its_fast_plans() {
    let mut session = CLUSTER.create_workload("fast_plans", 300_000);
    for (name, query) in sql_files("bench/workload/queries") {
        let [stock, ours] = run_both(&mut session, "", &query);
        let (least_gain, nodes) = match name.split('_').next() {
            _ if GAINS_UNCOUNTED.contains(&name.as_str()) => {
                let [stock_plan, our_plan] = costed_plans(&mut session, "", &query);
                assert_ne!(our_plan, stock_plan, "{name}");
                continue;
            }
            Some("topn") => (2.0, &[Feature::HashTopN, Feature::ExactTopN][..]),
            Some("dedupe") => (2.0, &[Feature::ExactTopN][..]),
            Some("skip") => (20.0, &[][..]),
            Some("cte" | "latest") => (2.0, &[][..]),
            Some("once") => (1.5, &[][..]),
            _ => (0.9, &[][..]),
        };
        let gain = work(&stock) / work(&ours);
        let has_node = nodes.is_empty() || nodes.iter().any(|node| ours.shows(*node));
        assert!(gain >= least_gain && has_node, "{name} gains {gain:.2}x: {ours:?}");
    }
}

/// Groups of 100 rows, with an index on the partition key alone.
const KEYED: &str = "
    CREATE TABLE keyed AS SELECT i AS id, i / 100 AS g, hashint4(i) AS v FROM generate_series(0, 199999) i;
    CREATE INDEX ON keyed (g);
    CREATE TABLE asked AS SELECT i AS id, i % 3 AS g, i % 10 AS a, i % 10 AS b, i % 10 AS c FROM generate_series(1, 3000) i;
    ANALYZE keyed, asked";

#[test]
fn ordered_input_is_cut_a_partition_at_a_time_for_a_page_and_for_a_cursor() {
    let mut session = Database::new(KEYED).connect(Mode::Default);
    let first = "SELECT DISTINCT ON (g) id FROM keyed ORDER BY g, v";
    let page = Plan::of(&mut session, "ANALYZE", &format!("{first} LIMIT 300"));
    assert!(page.with(Feature::StreamedTopN)[0]["Rows In"].as_u64().unwrap() < 40_000, "{page:?}");
    session.run("BEGIN");
    assert_shows(&mut session, &format!("DECLARE c NO SCROLL CURSOR FOR {first}"), Feature::StreamedTopN);
}

#[test]
fn a_passed_key_is_ranked_once_however_often_it_comes() {
    let mut session = Database::new(KEYED).connect(Mode::Default);
    // The planner expects three rows of `asked`, and 300 come.
    let asked = "asked o WHERE a = 1 AND b = 1 AND c = 1";
    let ranked = top_two("keyed");
    for query in [
        format!("SELECT r.id FROM ({ranked}) r, {asked} AND r.g = o.g"),
        format!("SELECT r.id FROM (SELECT DISTINCT ON (g) * FROM keyed ORDER BY g, v) r, {asked} AND r.g = o.g"),
        format!(
            "SELECT w FROM (SELECT DISTINCT ON (g) g, v::int8 * 2 AS w FROM keyed ORDER BY g, v) r, {asked} AND r.g = o.g"
        ),
        format!(
            "SELECT (WITH c AS MATERIALIZED (SELECT) SELECT sum(r.id) FROM c, ({ranked}) r, {asked} AND r.g = o.g AND o.g >= lowest) FROM (SELECT min(g) AS lowest FROM asked) m"
        ),
    ] {
        let [_, ours] = run_both(&mut session, "", &query);
        let scans: Vec<_> = ours.nodes().into_iter().filter(|node| node["Relation Name"] == "keyed").collect();
        let rows = |scan: &Value| ["Actual Rows", "Actual Loops"].map(|label| scan[label].as_f64().unwrap());
        assert!(matches!(scans[..], [scan] if rows(scan).iter().product::<f64>() <= 500.0), "{ours:?}");
    }
}

#[test]
fn a_held_cursor_is_planned_for_all_rows_only_if_it_commits_before_a_fetch() {
    let mut session = Database::new(&(tables(100_000) + "CREATE INDEX ON heap (g)")).connect(Mode::Default);
    let declare = format!("DECLARE c NO SCROLL CURSOR WITH HOLD FOR {}", top_two("heap"));
    session.run("LOAD 'auto_explain'; SET auto_explain.log_level = notice; SET auto_explain.log_min_duration = 0");
    for (before, starts_fast) in [("", false), ("BEGIN", true)] {
        session.run(before);
        session.run(&declare);
        session.run("CLOSE c; COMMIT");
        let plans: String = session.notices().iter().map(|notice| notice.message()).collect();
        assert_eq!(plans.contains("Index Scan"), starts_fast, "{plans}");
    }
}
