//! A backend's private memory stays flat. `make leaks` runs the full counts.

use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;
use winnow_tests::session::{Session, literal};

use crate::fixture::*;

const FUNCTIONS: &str = "
    CREATE FUNCTION resident_kb() RETURNS int LANGUAGE sql VOLATILE
      AS $$ SELECT substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\\s*(\\d+)')::int $$;
    -- Raises part of the way through each node's input.
    CREATE FUNCTION pass(id int) RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT 1 / (id % 10 - 9 + id / 140 * 10) < 9';";

/// Room for the allocators to settle. The full counts make it a few bytes for each repetition.
const ALLOWED_KB: i64 = 400;

fn repetitions(full: usize) -> usize {
    if std::env::var_os("WINNOW_FULL_COUNTS").is_some() { full } else { full / 50 }
}

fn connect() -> Session {
    connect_to(150)
}

fn connect_to(rows: usize) -> Session {
    let mut session = Database::new(&(tables(rows) + FUNCTIONS)).connect(Mode::Forced);
    session.run("SET statement_timeout = 0; SET enable_seqscan = off");
    session
}

#[track_caller]
fn assert_flat(what: &str, count: usize, samples: &[String]) {
    let [before, after] = [&samples[0], &samples[1]].map(|sample| sample.parse::<i64>().unwrap());
    println!("{what}: {before} kB, and {after} kB after {count} more");
    assert!(after - before <= ALLOWED_KB, "{what} grew from {before} kB to {after} kB over {count} repetitions");
}

fn assert_executions_are_flat(session: &mut Session, what: &str, mut execute: impl FnMut(&mut Session)) {
    let count = repetitions(100_000);
    let samples = [500, count].map(|times| {
        (0..times).for_each(|_| execute(session));
        session.text("SELECT resident_kb()")
    });
    assert_flat(what, count, &samples);
}

#[test]
fn planning_and_running_leak_nothing() {
    let mut session = connect();
    let rewritten = "WITH c AS (SELECT g, id, sum(v) AS v FROM heap GROUP BY g, id)
                     SELECT * FROM c a JOIN c b USING (id) WHERE a.g = 1 AND b.g < 3";
    let nodes = NODES.map(|node| (node, query_using(node, "true")));
    for (node, query) in nodes.into_iter().chain([(Feature::SharedScan, rewritten.into())]) {
        assert_shows(&mut session, &query, node);
        assert_executions_are_flat(&mut session, &format!("{node:?}"), |session| drop(session.run(&query)));
    }
}

#[test]
fn errors_leak_nothing() {
    let mut session = connect();
    for node in NODES {
        let query = query_using(node, "pass(id)");
        assert_shows(&mut session, &query, node);
        let caught = format!("DO $$ BEGIN EXECUTE {}; EXCEPTION WHEN division_by_zero THEN END $$", literal(&query));
        let in_planning = query_using(node, "id > 1 / 0");
        let mut failing = [&query, &in_planning].into_iter().cycle();
        assert_executions_are_flat(&mut session, &format!("{node:?}, failing"), |session| {
            assert_eq!(session.error(failing.next().unwrap()).code().code(), "22012");
        });
        assert_executions_are_flat(&mut session, &format!("{node:?}, caught"), |session| drop(session.run(&caught)));
    }
}

#[test]
fn rescans_leak_nothing() {
    let mut session = connect();
    // A cache would grow up to its limit, and spare the nodes their rescans.
    session.run("CREATE INDEX ON sorted ((id / 100), v, id); SET winnow.disabled_rules = cache_subquery");
    let count = repetitions(1_000_000);
    let rebuilt = NODES.map(|node| (node, query_using(node, "id <= 30 AND id <> o.i % 7")));
    let probed = (Feature::KeyedScan, "SELECT * FROM stored WHERE stored.id = o.i % 200".to_owned());
    // The first opens its index scan anew on each rescan, and the second sorts a key list.
    let walks = [
        "(SELECT id, id / 100 AS g, v FROM sorted WHERE id <> o.i % 7) s",
        "sorted WHERE g = ANY (ARRAY[o.i % 7, 3, 1])",
    ]
    .map(|from| (Feature::IndexTopN, top_two(from)));
    let replayed = (Feature::HashTopN, top_two("heap").replace("rn <= 2", "rn <= o.i % 3"));
    for (node, inner) in rebuilt.into_iter().chain(walks).chain([probed, replayed]) {
        let query = format!(
            "WITH stored AS MATERIALIZED (TABLE heap)
             SELECT resident_kb() FROM (SELECT generate_series(-2000, {count}) AS i) o
             WHERE CASE WHEN (SELECT count(r::text) FROM ({inner}) r) >= 0 THEN o.i IN (0, {count}) END"
        );
        assert_shows(&mut session, &query, node);
        assert_flat(&format!("{node:?}, rescanned"), count, &session.column(&query));
    }
}

#[test]
fn a_full_node_that_fails_gives_its_memory_back() {
    let mut session = connect_to(10_000);
    let failing = "1 / (id - 9999) < 9";
    let held_by_id = top_two(&format!("(SELECT id, id / 4 AS g, v FROM heap WHERE {failing}) h"));
    for (node, query) in [(Feature::HashTopN, held_by_id), (Feature::KeyedScan, indexing_until(failing))] {
        assert_shows(&mut session, &query, node);
        for work_mem in ["64kB", "4MB"] {
            session.run(&format!("SET work_mem = '{work_mem}'"));
            let samples = [10, 40].map(|times| {
                (0..times).for_each(|_| assert_eq!(session.error(&query).code().code(), "22012"));
                session.text("SELECT resident_kb()")
            });
            assert_flat(&format!("{node:?} in {work_mem}, failing"), 40, &samples);
        }
    }
}

/// Its probes stop at their match, so the last one meets the end of the CTE with nearly every row indexed.
fn indexing_until(condition: &str) -> String {
    format!(
        "WITH c AS MATERIALIZED (SELECT * FROM heap WHERE {condition})
         SELECT (SELECT note FROM c WHERE id = k LIMIT 1) FROM unnest(ARRAY[1, 2, 3, 10000]) k"
    )
}

#[test]
fn an_index_only_walk_leaves_no_page_pinned() {
    let mut session = connect_to(10_000);
    session.run("VACUUM sorted");
    let query = format!(
        "SELECT (SELECT sum(id) FROM ({} LIMIT k) r) FROM unnest(ARRAY[1, 20, 1, 5]) k",
        top_two("sorted WHERE id <> k")
    );
    assert_shows(&mut session, &query, Feature::IndexTopN);
    assert!(session.plan(&query).contains("Index Only Scan"));
    assert_stock_answer(&mut session, &query);
    // The server warns of a pin that outlives its query.
    assert_eq!(session.notices(), []);
}
