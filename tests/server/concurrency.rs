//! Two connections at once see what they see on stock.

use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;
use winnow_tests::session::{Answer, Outcome};

use crate::fixture::*;

const BLOCKED: &str = "wait_event_type = 'Lock'";

/// Writes that change the top rows of `sorted`.
const WRITES: [&str; 6] = [
    "INSERT INTO sorted VALUES (-1, 3, -1, 'new best')",
    "INSERT INTO sorted VALUES (-2, 10, 5, 'new last group')",
    "INSERT INTO sorted VALUES (-3, -1, 5, 'new first group')",
    "INSERT INTO sorted VALUES (-4, NULL, 5, 'new null group')",
    "DELETE FROM sorted WHERE (g, v, id) = (SELECT g, v, id FROM sorted WHERE g = 5 ORDER BY v, id LIMIT 1)",
    "UPDATE sorted SET v = -5 WHERE g = 7 AND v = 1000",
];

#[test]
fn the_index_strategy_sees_its_snapshot_under_concurrent_writes() {
    let database = Database::with_tables("");
    let (mut reader, mut writer) = (database.connect(Mode::Forced), database.connect(Mode::Stock));
    let query = top_two("sorted");
    assert_shows(&mut reader, &query, Feature::IndexTopN);
    // The last two split and then empty the pages under the open cursor.
    let bulk = [
        "INSERT INTO sorted SELECT -i, i % 10, -i, '' FROM generate_series(10, 5000) i",
        "DELETE FROM sorted WHERE v < 500",
    ];
    for write in WRITES.into_iter().chain(bulk) {
        writer.run("VACUUM sorted");
        let before = writer.run(&query).sorted();
        let mut fetched = reader.run(&format!("BEGIN; DECLARE open CURSOR FOR {query}; FETCH 3 FROM open")).rows;
        writer.run(&format!("BEGIN; {write}"));
        assert_eq!(reader.run(&query).sorted(), before, "uncommitted: {write}");
        writer.run("COMMIT");
        let after = writer.run(&query).sorted();
        assert_ne!(after, before, "{write}");
        assert_eq!(reader.run(&query).sorted(), after, "committed: {write}");
        fetched.extend(reader.run("FETCH ALL FROM open; COMMIT").rows);
        fetched.sort();
        assert_eq!(fetched, before.rows, "in an open cursor: {write}");
    }
}

#[test]
fn a_write_to_the_top_rows_is_a_serialization_failure_as_on_stock() {
    let database = Database::with_tables("CREATE TABLE report (n int)");
    database.connect(Mode::Stock).run("VACUUM sorted");
    for query in [top_two("sorted"), top_two("sorted WHERE note <> ''")] {
        assert_shows(&mut database.connect(Mode::Forced), &query, Feature::IndexTopN);
        for (write, mode) in WRITES.into_iter().flat_map(|write| [(write, Mode::Stock), (write, Mode::Forced)]) {
            // Each reads what the other writes, so only one may commit.
            let (mut reader, mut writer) = (database.connect(mode), database.connect(Mode::Stock));
            reader.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {query}"));
            writer.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE report; {write}"));
            reader.run("INSERT INTO report VALUES (1); COMMIT");
            assert_eq!(writer.error("COMMIT").code().code(), "40001", "{mode:?}: {write}");
        }
    }
}

#[test]
fn read_committed_rechecks_changed_rows_as_on_stock() {
    let database = Database::with_tables("CREATE TABLE target (id int PRIMARY KEY, g int, n int)");
    let lookup = "(SELECT count(*) FROM c WHERE c.g = t.g AND c.id <= 100 + t.n)";
    let with = "WITH c AS MATERIALIZED (SELECT id, g FROM heap)";
    let join = |table| {
        format!(
            "UPDATE target t SET n = n + r.id FROM ({}) r WHERE r.g = t.g AND r.rn = 2 RETURNING t.*",
            top_two(table)
        )
    };
    let correlated = |table| {
        let best = top_two(&format!("{table} WHERE v > t.n"));
        format!("UPDATE target t SET n = (SELECT sum(id) FROM ({best}) b) RETURNING t.*")
    };
    for (node, statement) in [
        (Feature::HashTopN, join("heap")),
        (Feature::IndexTopN, join("sorted")),
        (Feature::HashTopN, correlated("heap")),
        (Feature::IndexTopN, correlated("sorted")),
        (Feature::HashTopN, format!("SELECT * FROM target t JOIN ({}) r USING (g) FOR UPDATE OF t", top_two("heap"))),
        (Feature::KeyedScan, format!("{with} UPDATE target t SET n = {lookup} RETURNING t.*")),
        (Feature::KeyedScan, format!("{with} DELETE FROM target t WHERE {lookup} < 12 RETURNING t.*")),
        (Feature::KeyedScan, format!("{with} SELECT t.*, {lookup} FROM target t FOR UPDATE")),
    ] {
        assert_shows(&mut database.connect(Mode::Forced), &statement, node);
        let run = |mode| -> Outcome {
            let mut other = database.connect(Mode::Stock);
            other
                .run("TRUNCATE target; INSERT INTO target SELECT i, i, 0 FROM generate_series(0, 9) i; ANALYZE target");
            other.run(
                "BEGIN; UPDATE target SET n = 50 WHERE id IN (2, 6); UPDATE target SET g = 8 WHERE id = 4;
                 DELETE FROM target WHERE id = 7",
            );
            database.during(&mut database.connect(mode), &statement, BLOCKED, |_| drop(other.run("COMMIT")))
        };
        let expected = run(Mode::Stock).unwrap().sorted();
        assert_same(&Ok(expected), &run(Mode::Forced).map(Answer::sorted), &statement);
    }
}

#[test]
fn a_held_cursor_outlives_its_transaction_and_its_tables() {
    let database = Database::with_tables("");
    for node in NODES {
        let query = query_using(node, "true") + if node == Feature::KeyedScan { "" } else { " ORDER BY g, rn" };
        let fetches = |mode| {
            let mut session = database.connect(mode);
            let mut answers = Vec::new();
            for scroll in ["SCROLL", "NO SCROLL"] {
                let name = scroll.replace(' ', "_") + "_cursor";
                answers.push(
                    session
                        .run(&format!("BEGIN; DECLARE {name} {scroll} CURSOR WITH HOLD FOR {query}; FETCH 3 {name}")),
                );
                session.run("COMMIT");
            }
            session.run("BEGIN; DROP TABLE heap, sorted");
            let rest = ["FETCH ALL no_scroll_cursor", "FETCH 4 scroll_cursor", "FETCH BACKWARD ALL scroll_cursor"];
            answers.extend(rest.map(|fetch| session.run(fetch)));
            session.run("ROLLBACK");
            answers
        };
        assert_eq!(fetches(Mode::LowMemory), fetches(Mode::Stock), "{node:?}");
    }
}

#[test]
fn a_cached_plan_follows_ddl_that_it_waited_for() {
    let database = Database::with_tables("");
    let (mut session, mut other) = (database.connect(Mode::Forced), database.connect(Mode::Stock));
    let mut stock = database.connect(Mode::Stock);
    stock.run(&format!("PREPARE cached_1 AS {}", query_using(NODES[1], "true")));
    for (number, node) in NODES.into_iter().enumerate() {
        session.run(&format!("PREPARE cached_{number} AS {}", query_using(node, "true")));
        assert_shows(&mut session, &format!("EXECUTE cached_{number}"), node);
    }
    for ddl in [
        "DROP INDEX sorted_rank",
        "CREATE INDEX sorted_rank ON sorted (g DESC, v DESC, id DESC)",
        "ALTER TABLE heap ALTER v TYPE int USING v + 1; ALTER TABLE sorted ALTER v TYPE int USING -v",
        "ALTER TABLE heap DROP note, ADD note text DEFAULT 'new'; CLUSTER sorted USING sorted_rank",
        "TRUNCATE heap, sorted",
    ] {
        other.run(&format!("BEGIN; LOCK heap, sorted; {ddl}"));
        // A table that was rewritten looks empty to a query that waited, so stock must wait too.
        let mut expected = Ok(Answer::default());
        let waited = database.during(&mut session, "EXECUTE cached_1", BLOCKED, |_| {
            expected = database.during(&mut stock, "EXECUTE cached_1", BLOCKED, |_| drop(other.run("COMMIT")));
        });
        assert_same(&Ok(expected.unwrap().sorted()), &waited.map(Answer::sorted), ddl);
        for (number, node) in NODES.into_iter().enumerate() {
            let expected = other.run(&query_using(node, "true")).sorted();
            assert_eq!(session.run(&format!("EXECUTE cached_{number}")).sorted(), expected, "{node:?} after {ddl}");
        }
    }
}

#[test]
fn a_cached_plan_locks_the_index_that_it_reads() {
    let database = Database::with_tables("");
    let (mut session, mut other) = (database.connect(Mode::Forced), database.connect(Mode::Stock));
    session.run(&format!("PREPARE cached AS {}", top_two("sorted")));
    assert_shows(&mut session, "EXECUTE cached", Feature::IndexTopN);
    session.run("BEGIN; EXECUTE cached");
    let rebuilt = database.during(&mut other, "REINDEX INDEX sorted_rank", BLOCKED, |_| drop(session.run("COMMIT")));
    assert!(rebuilt.is_ok(), "{rebuilt:?}");
    assert_stock_answer(&mut session, "EXECUTE cached");
}
