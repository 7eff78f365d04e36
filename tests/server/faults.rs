//! A query that is stopped inside a node ends with the right error and leaves nothing behind.

use std::time::{Duration, Instant};

use winnow_tests::cluster::wait_for;
use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;
use winnow_tests::session::Failure;

use crate::fixture::*;

const STALL: &str = "CREATE FUNCTION stall(int) RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE
                     AS 'BEGIN PERFORM pg_sleep(600); RETURN true; END'";
const UNDER_WAY: &str = "clock_timestamp() > query_start + '200 ms'";
/// Far more than it takes, and far less than any of the queries would run. `make bench` measures the real delay.
const PATIENCE: Duration = Duration::from_secs(20);

const ENDLESS_INPUT: &str = "(SELECT a.id, a.g + b.id * 10 AS g, c.v FROM heap a, heap b, heap c) input";

/// Queries that would run for hours: asleep below each node, and busy in it.
fn endless_queries() -> Vec<(Feature, String)> {
    let mut queries: Vec<_> = NODES.map(|node| (node, query_using(node, "stall(id)"))).into();
    let rescanned = |inner: &str| format!("SELECT sum((SELECT count(*) FROM {inner})) FROM heap a, heap b");
    queries.extend([
        (Feature::HashTopN, top_two(ENDLESS_INPUT)),
        (Feature::ExactTopN, past_two(ENDLESS_INPUT)),
        (Feature::IndexTopN, rescanned(&format!("({}) r", top_two("sorted WHERE note < '01' AND id <> a.id + b.id")))),
        (
            Feature::KeyedScan,
            format!("WITH c AS MATERIALIZED (TABLE heap) {}", rescanned("c WHERE g = (a.g + b.g) % 10")),
        ),
        (Feature::KeyedScan, endless_lookup()),
    ]);
    queries
}

fn endless_lookup() -> String {
    format!(
        "WITH c AS MATERIALIZED (SELECT * FROM {ENDLESS_INPUT}) SELECT (SELECT count(*) FROM c WHERE c.g = o.id) FROM heap o"
    )
}

/// Temporary files have the id of the leading process in their names.
fn assert_no_files_are_left(pid: &str) {
    let folder = format!("{}/data/base/pgsql_tmp", CLUSTER.host);
    wait_for("temporary files to go", || {
        let mut files = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        let own = format!("pgsql_tmp{pid}.");
        (!files.any(|file| file.file_name().to_string_lossy().starts_with(&own))).then_some(())
    });
}

fn signal_each_query(function: &str, sqlstate: &str, logged: &str) {
    let database = Database::with_tables(STALL);
    for (node, query) in endless_queries() {
        let mut session = database.connect(Mode::LowMemory);
        assert_shows(&mut session, &query, node);
        let (mut sent, mut backend) = (Instant::now(), String::new());
        let outcome = database.during(&mut session, &query, UNDER_WAY, |pid| {
            database.connect(Mode::Stock).run(&format!("SELECT {function}({pid})"));
            (sent, backend) = (Instant::now(), pid.to_owned());
        });
        // The client library may report a closed connection ahead of the last message on it.
        let failure = outcome.expect_err(&query);
        assert!(failure.sqlstate() == sqlstate || logged.starts_with("FATAL") && failure == Failure::Lost, "{failure}");
        assert!(CLUSTER.log().contains(&format!("[{backend}] {logged}")), "{query}");
        assert!(sent.elapsed() < PATIENCE, "{query}");
        assert_no_files_are_left(&backend);
    }
}

#[test]
fn cancel_stops_every_node() {
    signal_each_query("pg_cancel_backend", "57014", "ERROR:  canceling statement due to user request");
}

#[test]
fn terminate_stops_every_node() {
    signal_each_query("pg_terminate_backend", "57P01", "FATAL:  terminating connection due to administrator command");
    assert!(CLUSTER.report_crashes());
}

#[test]
fn statement_timeout_stops_every_node_and_the_connection_goes_on() {
    let mut session = Database::with_tables(STALL).connect(Mode::Forced);
    for (_, query) in endless_queries() {
        let started = Instant::now();
        let error = session.error(&format!("SET LOCAL statement_timeout = '150ms'; {query}"));
        assert_eq!(error.message(), "canceling statement due to statement timeout");
        assert!(started.elapsed() < PATIENCE, "{query}");
    }
    assert_eq!(session.notices(), []);
    assert_nodes_work(&mut session);
}

#[test]
fn temp_file_limit_is_a_clean_error() {
    let mut session = Database::with_tables("").connect(Mode::LowMemory);
    let pid = session.text("SELECT pg_backend_pid()");
    // Each limit is reached at another point of spilling.
    for limit in ["0", "100kB", "1MB", "5MB"] {
        for (node, query) in [
            (Feature::HashTopN, top_two(ENDLESS_INPUT)),
            (Feature::ExactTopN, past_two(ENDLESS_INPUT)),
            (Feature::KeyedScan, endless_lookup()),
        ] {
            assert_shows(&mut session, &query, node);
            let error = session.error(&format!("SET LOCAL temp_file_limit = '{limit}'; {query}"));
            assert_eq!(error.code().code(), "53400", "{error}");
            assert_no_files_are_left(&pid);
        }
    }
    assert_eq!(session.notices(), []);
    assert_nodes_work(&mut session);
}

#[test]
fn a_killed_worker_is_a_clean_error() {
    let database = Database::with_tables("");
    let mut other = database.connect(Mode::Stock);
    let input =
        "(SELECT id, g + b * 10 AS g, c AS v FROM heap, generate_series(1, 9999) b, generate_series(1, 9999) c) i";
    for (mode, node) in [(Mode::Parallel, Feature::PartialTopN), (Mode::ExactParallel, Feature::SharedExactTopN)] {
        let (mut session, query) = (database.connect(mode), top_two(input));
        session.run("SET work_mem = '64kB'");
        assert_shows(&mut session, &query, node);
        let outcome = database.during(&mut session, &query, UNDER_WAY, |pid| {
        let kill = format!(
            "SELECT pg_terminate_backend(pid) FROM (SELECT pid FROM pg_stat_activity WHERE leader_pid = {pid} LIMIT 1) w"
        );
        wait_for("a worker", || (other.text(&kill) == "t").then_some(()));
    });
        assert_eq!(outcome.as_ref().map_err(Failure::sqlstate).err(), Some("57P01"));
        assert_no_files_are_left(&session.text("SELECT pg_backend_pid()"));
        assert_stock_answer(&mut session, &top_two("heap"));
    }
    assert!(CLUSTER.report_crashes());
}
