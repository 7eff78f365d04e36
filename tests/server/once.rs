//! What only a server can show of computing once: what cost chooses, workers, memory, newer rows, and the printed SQL.

use winnow_tests::mode::Mode;
use winnow_tests::plan::Plan;
use winnow_tests::regret::work;
use winnow_tests::session::Session;

use crate::fixture::*;

/// Only `item.owner` has an index, of the columns that join.
const SHOP: &str = "
    CREATE TABLE owner AS SELECT i AS id, i % 50 AS kind, hashint4(i) AS since FROM generate_series(1, 2000) i;
    CREATE TABLE item AS SELECT i AS id, 1 + i / 100 AS owner, 1 + i % 2000 AS buyer, i % 5 AS state, i % 997 AS price
      FROM generate_series(0, 199999) i;
    ALTER TABLE owner ADD PRIMARY KEY (id);
    CREATE INDEX ON item (owner);
    ANALYZE owner, item";

const TILES: &str = "SELECT (SELECT count(*) FROM item WHERE state = 1), (SELECT sum(price) FROM item WHERE state = 2),
                            (SELECT max(price) FROM item)";
const BOUGHT: &str = "SELECT id, (SELECT count(*) FROM item WHERE buyer = o.id) FROM owner o WHERE kind = 7";

/// A query for each rule that SQL can say.
const REWRITTEN: [(&str, &str); 6] = [
    ("merge_sibling_aggregates", TILES),
    ("group_subquery_once", BOUGHT),
    ("store_subquery_rows", "SELECT id, (SELECT array_agg(price ORDER BY id) FROM item WHERE buyer = o.id) FROM owner o WHERE kind = 7"),
    (
        "merge_twin_subqueries",
        "SELECT id, (SELECT price FROM item WHERE owner = o.id ORDER BY id LIMIT 1), (SELECT state FROM item WHERE owner = o.id ORDER BY id LIMIT 1),
                (SELECT buyer FROM item WHERE owner = o.id ORDER BY id LIMIT 1) FROM owner o ORDER BY since LIMIT 500",
    ),
    (
        "join_keys_into_grouping",
        "SELECT o.id, total FROM owner o LEFT JOIN (SELECT owner, sum(price) AS total FROM item GROUP BY owner) s ON s.owner = o.id
         ORDER BY since LIMIT 10",
    ),
    (
        "join_keys_into_cte",
        "WITH r AS (SELECT owner, price, row_number() OVER (PARTITION BY owner ORDER BY price, id) AS rn FROM item)
         SELECT o.id, a.price, b.price FROM owner o JOIN r a ON a.owner = o.id AND a.rn = 1 JOIN r b ON b.owner = o.id AND b.rn = 2 WHERE kind = 7",
    ),
];

fn connect(setup: &str) -> Session {
    let mut session = Database::new(setup).connect(Mode::Default);
    session.run("SET max_parallel_workers_per_gather = 0");
    session
}

/// The work of stock's plan over that of the plan which runs, and how often the rule has fired for it.
fn gain(session: &mut Session, rule: &str, query: &str) -> (f64, u64) {
    let before = session.rule_counts().unwrap()[rule];
    let [stock, ours] = ["off", "on"].map(|enabled| {
        session.run(&format!("SET winnow.enabled = {enabled}"));
        work(&Plan::of(session, "ANALYZE, BUFFERS, TIMING OFF", query))
    });
    (stock / ours, session.rule_counts().unwrap()[rule] - before)
}

#[test]
fn cost_chooses_each_rule_and_its_sql_gives_the_same_answer() {
    let mut session = connect(SHOP);
    for (rule, query) in REWRITTEN {
        let (gain, fired) = gain(&mut session, rule, query);
        assert!(gain > 2.0 && fired > 0, "{rule} gains {gain:.2}x:\n{}", explain(&mut session, query));
        assert_stock_answer(&mut session, query);
        let printed = session.text(&call("rewrite", query));
        assert_ne!(printed, query, "{rule}");
        let [expected, got] =
            [query, &printed].map(|sql| session.run(&format!("SET LOCAL winnow.enabled = off; {sql}")).sorted());
        assert_eq!(got.rows, expected.rows, "{printed}");
    }
}

#[test]
fn what_an_index_serves_or_runs_once_keeps_stocks_plan() {
    let mut session = connect(SHOP);
    for query in [
        "SELECT (SELECT count(*) FROM item WHERE owner = 1), (SELECT count(*) FROM item WHERE state = 1)",
        "SELECT (SELECT count(*) FROM item WHERE buyer = o.id) FROM owner o WHERE id = 7",
        "SELECT (SELECT price FROM item WHERE buyer = o.id LIMIT 1) FROM owner o WHERE id < 20",
        "SELECT * FROM owner o JOIN (SELECT buyer, sum(price) FROM item GROUP BY buyer) s ON s.buyer = o.id WHERE kind <> 7",
    ] {
        assert_stock_plan(&mut session, query);
    }
}

#[test]
fn one_pass_is_parallel_where_its_siblings_were() {
    let mut session = Database::new(SHOP).connect(Mode::Default);
    session.run("SET min_parallel_table_scan_size = 0; SET parallel_setup_cost = 10");
    let plan = session.plan(TILES);
    assert_eq!((plan.matches("Seq Scan on item").count(), plan.matches("Parallel Seq Scan").count()), (1, 1), "{plan}");
}

#[test]
fn a_cache_runs_each_key_once_and_keeps_within_its_memory() {
    let mut session = connect(SHOP);
    let query = "SELECT sum((SELECT sum(price) FROM item WHERE owner = i.buyer)) FROM item i WHERE id < 20000";
    let cache = |session: &mut Session, figure: &str| {
        let plan = Plan::of(session, "ANALYZE", query);
        plan.nodes().iter().find_map(|node| node[figure].as_u64().filter(|_| node["Node Type"] == "Memoize")).unwrap()
    };
    assert_eq!(cache(&mut session, "Cache Misses"), 2000);
    session.enter(Mode::Forced);
    session.run("SET work_mem = '64kB'; SET hash_mem_multiplier = 1");
    assert!(cache(&mut session, "Cache Evictions") > 0 && cache(&mut session, "Peak Memory Usage") <= 65);
    assert_stock_answer(&mut session, query);
}

#[test]
fn an_update_that_meets_a_newer_row_finds_its_new_key() {
    let database = Database::new(SHOP);
    let (mut session, mut other) = (database.connect(Mode::Forced), database.connect(Mode::Stock));
    other.run("BEGIN; UPDATE owner SET kind = 1999 WHERE id = 7");
    let update =
        "UPDATE owner o SET since = (SELECT count(*) FROM item WHERE buyer = o.kind) WHERE id = 7 RETURNING since";
    let outcome = database.during(&mut session, update, "wait_event_type = 'Lock'", |_| drop(other.run("COMMIT")));
    assert_same(&Ok(other.run("SELECT 100 AS since")), &outcome, update);
    assert_eq!(session.rule_counts().unwrap()["group_subquery_once"], 1);
}

#[test]
fn a_cte_guessed_at_one_row_drives_no_plain_loop() {
    let mut session = connect(SHOP);
    let query = "WITH few AS MATERIALIZED (SELECT id FROM owner WHERE id % 2 = 0 AND id % 4 = 0 AND kind + 0 = kind)
                 SELECT count(*) FROM few, (SELECT max(price) AS top FROM item WHERE owner < 20) m WHERE few.id < m.top";
    let (gain, fired) = gain(&mut session, "cte_guessed_at_one_row", query);
    assert!(gain > 10.0 && fired > 0, "{gain:.2}x:\n{}", explain(&mut session, query));
}

#[test]
fn explain_names_a_subquery_that_two_rules_rewrite() {
    let mut session = Database::new(SHOP).connect(Mode::Default);
    session.run("SET winnow.search_min_cost = 0");
    let query = "SELECT (SELECT max(price + (SELECT kind FROM owner WHERE id = i.owner)) FROM item i
                         WHERE buyer = o.kind AND state = o.kind % 5) FROM owner o";
    assert!(explain(&mut session, query).contains("for all keys at once, run a subquery of the main query once"));
}

#[test]
fn each_rule_says_why_it_declines() {
    let mut session = connect(SHOP);
    for (query, subject, reason) in [
        (
            "SELECT CASE WHEN (SELECT count(*) FROM item) = 0 THEN (SELECT sum(1 / state) FROM item) END",
            "in one pass",
            "raises an error",
        ),
        (
            "SELECT (SELECT price FROM item WHERE owner = o.id), (SELECT state FROM item WHERE owner = o.id) FROM owner o",
            "twin",
            "more than one row",
        ),
        ("SELECT (SELECT sum(price) FROM item WHERE owner = o.id) FROM owner o", "all keys at once", "an index finds"),
        (BOUGHT, "each distinct outer value", "are unique"),
        (
            "SELECT * FROM owner o JOIN (SELECT buyer FROM item GROUP BY buyer) s ON s.buyer = o.id",
            "only the groups",
            "no index",
        ),
    ] {
        assert_reason(&mut session, query, subject, reason);
    }
}
