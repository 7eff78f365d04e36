//! The plainest use of each feature, and how much work the index strategy does.

use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};

use crate::fixture::*;

const FIFTY_GROUPS: &str = "
    CREATE TABLE t AS SELECT i * 7919::bigint % 300007 AS a, i % 50 AS b FROM generate_series(1, 300000) i; ANALYZE t";
const NUMBERED: &str = "row_number() OVER (PARTITION BY b ORDER BY a) AS num";

#[test]
fn a_filter_or_a_limit_on_the_rank_uses_partition_topn_by_default() {
    let mut session = Database::new(FIFTY_GROUPS).connect(Mode::Default);
    for query in [
        format!("SELECT * FROM (SELECT *, {NUMBERED} FROM t) tt WHERE num <= 10"),
        format!("SELECT {NUMBERED} FROM t LIMIT 10"),
        format!("SELECT {NUMBERED} FROM t ORDER BY num LIMIT 10"),
    ] {
        assert_shows(&mut session, &query, Feature::HashTopN);
        assert_stock_answer(&mut session, &query);
    }
}

#[test]
fn a_cte_is_shared_above_the_threshold_and_inlined_at_it() {
    let mut session = Database::new(&FIFTY_GROUPS.replace("300000", "3000")).connect(Mode::Forced);
    let query = "WITH cte AS (SELECT b FROM t) SELECT * FROM t WHERE a IN (SELECT b FROM cte)
                 UNION ALL SELECT * FROM t WHERE a IN (SELECT b FROM cte)";
    let shared = Plan::of(&mut session, "COSTS OFF", query);
    assert_eq!(shared.with(Feature::SharedScan).len(), 2, "{shared:?}");
    assert_eq!(shared.nodes().iter().filter(|node| node["Subplan Name"] == "CTE cte").count(), 1, "{shared:?}");
    assert_stock_answer(&mut session, query);

    session.run("SET winnow.inline_cte_referenced_threshold = 2");
    let inlined = session.plan(query);
    assert!(!inlined.contains("CTE") && !inlined.contains("SharedCteScan"), "{inlined}");
    assert_stock_answer(&mut session, query);

    session.run("SET winnow.inline_cte_referenced_threshold = 0");
    assert_shows(&mut session, "WITH cte AS (SELECT b FROM t) SELECT * FROM cte", Feature::SharedScan);
}

#[test]
fn the_index_strategy_reads_buffers_for_each_group_and_not_for_each_row() {
    let mut session = Database::new("").connect(Mode::Default);
    let mut buffers = |rows: usize, groups: usize| {
        session.run(&format!(
            "DROP TABLE IF EXISTS t;
             CREATE TABLE t AS SELECT i AS id, i % {groups} AS g, -i AS v, 'n' AS note FROM generate_series(1, {rows}) i;
             CREATE INDEX ON t (g, v, id);
             ANALYZE t"
        ));
        let plan = Plan::of(&mut session, "ANALYZE, BUFFERS", &top_two("t WHERE note = 'n'"));
        assert!(plan.shows(Feature::IndexTopN), "{plan:?}");
        ["Shared Hit Blocks", "Shared Read Blocks"].map(|label| plan.0["Plan"][label].as_u64().unwrap()).iter().sum()
    };
    let [base, more_rows, more_groups]: [u64; 3] = [buffers(30_000, 20), buffers(300_000, 20), buffers(300_000, 200)];
    // Ten times the rows add one level to the index.
    assert!(more_rows <= 2 * base, "{base} buffers, and {more_rows} at ten times the rows");
    assert!(more_groups >= 5 * more_rows, "{more_rows} buffers, and {more_groups} at ten times the groups");
}

#[test]
fn a_cte_joined_on_correlated_columns_is_not_taken_for_one_row() {
    let mut session = Database::new(
        "CREATE TABLE sale AS SELECT i AS id, i AS ticket, i AS item FROM generate_series(1, 5000) i;
         CREATE TABLE refund AS SELECT * FROM sale WHERE id % 5 = 0;
         ANALYZE sale, refund",
    )
    .connect(Mode::Forced);
    session.run("SET winnow.disabled_rules = cte_guessed_at_one_row");
    let mut estimate = |clause: &str| {
        let query = format!(
            "WITH c AS MATERIALIZED (SELECT s.id FROM sale s JOIN refund r USING (ticket, item) {clause}) TABLE c"
        );
        Plan::of(&mut session, "COSTS", &query).0["Plan"]["Plan Rows"].as_u64().unwrap()
    };
    // The join has 1,000 rows, and PostgreSQL expects one. Any estimate near enough to rule out a nested loop will do.
    let whole = estimate("");
    assert!((300..=3000).contains(&whole), "{whole}");
    assert_eq!(["WHERE s.id = 5", "LIMIT 1"].map(estimate), [1, 1]);
}

#[test]
fn pricing_a_lookup_calls_no_function_that_stock_leaves_uncalled() {
    let mut session = Database::with_tables(
        "CREATE FUNCTION fails() RETURNS int STABLE LANGUAGE plpgsql AS $$BEGIN RAISE 'called'; END$$",
    )
    .connect(Mode::Forced);
    let query =
        "WITH c AS MATERIALIZED (TABLE heap) SELECT * FROM heap o LEFT JOIN c ON c.id = o.v + fails() WHERE o.id < 0";
    assert_stock_answer(&mut session, query);
}

#[test]
fn estimates_of_computed_keys_do_not_rule_the_cut_out() {
    let mut session = Database::new(&tables(50_000)).connect(Mode::Default);
    for window in [
        "rank() OVER (PARTITION BY id / 1000 ORDER BY v) AS n FROM heap",
        "dense_rank() OVER (PARTITION BY g ORDER BY count(*)) AS n FROM heap GROUP BY g, v",
    ] {
        assert_shows(&mut session, &format!("SELECT * FROM (SELECT {window}) r WHERE n <= 3"), Feature::HashTopN);
    }
}

#[test]
fn a_joined_table_is_read_through_its_index() {
    let setup = tables(50_000) + "CREATE TABLE teams AS SELECT DISTINCT g FROM heap; ANALYZE teams";
    let mut session = Database::new(&setup).connect(Mode::Default);
    let query = "SELECT DISTINCT ON (t.g) s.* FROM teams t JOIN sorted s ON s.g = t.g ORDER BY t.g, s.v, s.id";
    assert_shows(&mut session, query, Feature::IndexTopN);
    assert_stock_answer(&mut session, query);
}
