//! What only a server can show of how PartitionTopN reads its input, and of its exact strategy.

use serde_json::Value;
use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};

use crate::fixture::*;

const COPIES: &str =
    "SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY v, g ORDER BY id) AS rn FROM heap) r WHERE rn > 1";
const FIRSTS: &str = "(SELECT DISTINCT ON (v, g) * FROM heap ORDER BY v, g, id) r";

fn node_types(plan: &Plan) -> Vec<&Value> {
    plan.nodes().into_iter().map(|node| &node["Node Type"]).collect()
}

#[test]
fn de_duplication_needs_no_sort_unless_the_order_is_used() {
    let mut session = Database::new(&tables(60_000)).connect(Mode::Default);
    session.run("SET max_parallel_workers_per_gather = 0");
    let first_copies = COPIES.replace("rn > 1", "rn = 1");
    for query in [COPIES, &first_copies, &format!("SELECT sum(id) FROM {FIRSTS}")] {
        let plan = Plan::of(&mut session, "VERBOSE", query);
        let is_replaced = |kind: &&Value| ["Sort", "WindowAgg", "Unique"].iter().any(|replaced| *kind == replaced);
        assert!(plan.shows(Feature::ExactTopN) && !node_types(&plan).iter().any(is_replaced), "{plan:?}");
        assert_stock_answer(&mut session, query);
    }
    session.enter(Mode::Forced);
    let ordered = Plan::of(&mut session, "COSTS OFF", &format!("SELECT array_agg(id) FROM {FIRSTS}"));
    assert!(ordered.shows(Feature::ExactTopN) && node_types(&ordered).contains(&&"Sort".into()), "{ordered:?}");
}

#[test]
fn workers_share_the_partitions_also_under_create_table_as() {
    let mut session = Database::with_tables("").connect(Mode::ExactParallel);
    session.run("SET parallel_leader_participation = off");
    let plan = Plan::of(&mut session, "ANALYZE", &format!("CREATE TABLE copies AS {COPIES}"));
    let node = plan.with(Feature::SharedExactTopN)[0];
    assert_eq!([&node["Rows In"], &node["Rows Removed"], &node["Partitions"]], [10_000, 10_000, 10_000], "{plan:?}");
    assert_eq!(node["Lower Bound"], "1");

    // Stock's plan may need no file, and this one always does.
    session.run("SET temp_file_limit = 0; SET work_mem = '16MB'");
    assert!(!Plan::of(&mut session, "ANALYZE", COPIES).shows(Feature::SharedExactTopN));
}

#[test]
fn a_key_list_tells_how_few_rows_are_kept() {
    let setup = "CREATE TABLE child AS SELECT i AS id, CASE WHEN i % 3 = 0 THEN i % 5 ELSE i END AS parent
                   FROM generate_series(1, 60000) i;
                 ANALYZE child";
    let ranked =
        "SELECT id, row_number() OVER (PARTITION BY parent ORDER BY id) AS rn FROM child WHERE parent IN (1, 2, 3)";
    let query = format!("SELECT * FROM ({ranked}) r WHERE rn <= 5");
    let plan = Plan::of(&mut Database::new(setup).connect(Mode::Default), "COSTS", &query);
    assert_eq!(plan.with(Feature::HashTopN)[0]["Plan Rows"], 15, "{plan:?}");
}

#[test]
fn the_index_strategy_jumps_out_of_medium_groups_whose_rows_are_scattered() {
    let setup =
        "CREATE TABLE price AS SELECT i AS id, i % 1000 AS g, i AS v, md5(i::text) FROM generate_series(1, 40000) i;
                 CREATE INDEX ON price (g, v);
                 ANALYZE price";
    let mut session = Database::new(setup).connect(Mode::Forced);
    let plan = Plan::of(&mut session, "ANALYZE", "SELECT DISTINCT ON (g) * FROM price ORDER BY g, v");
    assert!(plan.with(Feature::IndexTopN)[0]["Rows Read"].as_u64().unwrap() < 2000, "{plan:?}");
}

#[test]
fn rows_that_are_taken_by_the_page_still_count_as_scanned() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    let scanned = "SELECT seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 'heap'";
    // The second query starts near the table's end, and wraps around.
    for order in ["v", "id DESC"] {
        session.run("BEGIN");
        let before: u64 = session.text(scanned).parse().unwrap();
        let plan =
            Plan::of(&mut session, "ANALYZE", &format!("SELECT DISTINCT ON (g) * FROM heap ORDER BY g, {order}"));
        assert_eq!(plan.with(Feature::HashTopN)[0]["Plans"][0]["Actual Rows"].as_f64(), Some(10_000.0), "{plan:?}");
        assert_eq!(session.text(scanned), (before + 10_000).to_string());
        session.run("COMMIT");
    }
}
