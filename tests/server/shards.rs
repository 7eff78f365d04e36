//! Cuts that postgres_fdw sends to other clusters. One of those has never loaded the library.

use std::sync::LazyLock;

use winnow_tests::cluster::Cluster;
use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};
use winnow_tests::session::Session;

use crate::fixture::*;

static PLAIN: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(&["shared_preload_libraries="]));
static WITH_LIBRARY: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(&[]));

/// With the NULL key.
const GROUPS: u64 = 20;
const COLUMNS: &str = r#"id int, g int, v int, note text, name text COLLATE "C", tag citext, "Odd ""one"" ASC" int"#;

/// `sharded` has a third of its rows on each shard, and the rest here. `local` has them all.
struct Shards {
    home: Database,
    plain: Session,
    with_library: Session,
}

/// Every column but `id` has NULLs and ties.
fn rows(count: u64, part: &str) -> String {
    format!(
        "SELECT i, nullif(i % {GROUPS}, 0), nullif(i * 37 % 101, 0), nullif(md5((i % 53)::text), md5('0')),
                ('{{a,B,_,é,NULL}}'::text[])[i % 7], ('{{x,X,y}}'::citext[])[i % 4], i % 11
         FROM generate_series(1, {count}) i WHERE {part}"
    )
}

impl Shards {
    fn new(count: u64) -> Self {
        let home = Database::new("CREATE EXTENSION citext; CREATE EXTENSION postgres_fdw");
        let mut session = home.connect(Mode::Stock);
        session.run(&format!(
            "CREATE TABLE local ({COLUMNS}); INSERT INTO local {};
             CREATE TABLE sharded ({COLUMNS}) PARTITION BY RANGE (id);
             CREATE TABLE here PARTITION OF sharded DEFAULT; INSERT INTO here {}; CREATE INDEX ON here (g, v, id)",
            rows(count, "true"),
            rows(count, &format!("i > {}", count / 3 * 2)),
        ));
        let [plain, with_library] = [("plain", &*PLAIN, 0), ("winnowed", &*WITH_LIBRARY, 1)].map(|(name, cluster, n)| {
            let (from, to) = (count / 3 * n + 1, count / 3 * (n + 1) + 1);
            let mut shard = cluster.create_plain_database(&home.name);
            shard.run(&format!(
                r#"CREATE EXTENSION citext; CREATE SCHEMA "a b"; CREATE TABLE "a b"."order" ({COLUMNS});
                   INSERT INTO "a b"."order" {}; CREATE INDEX ON "a b"."order" (g, v, id);
                   ALTER TABLE "a b"."order" RENAME v TO rank; ALTER TABLE "a b"."order" RENAME note TO "c1, FROM"; ANALYZE"#,
                rows(count, &format!("i >= {from} AND i < {to}")),
            ));
            session.run(&format!(
                "CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', port '5432', dbname '{}');
                 CREATE USER MAPPING FOR postgres SERVER {name};
                 CREATE FOREIGN TABLE {name} PARTITION OF sharded FOR VALUES FROM ({from}) TO ({to})
                   SERVER {name} OPTIONS (schema_name 'a b', table_name 'order');
                 ALTER FOREIGN TABLE {name} ALTER v OPTIONS (column_name 'rank'), ALTER note OPTIONS (column_name 'c1, FROM')",
                cluster.host, home.name
            ));
            shard
        });
        session.run("ANALYZE local, sharded");
        Self { home, plain, with_library }
    }
}

fn ranked(function: &str, window: &str, from: &str, bound: &str) -> String {
    format!("SELECT * FROM (SELECT *, {function}() OVER ({window}) AS rn FROM {from}) r WHERE {bound}")
}

fn first_two(from: &str) -> String {
    ranked("row_number", "PARTITION BY g ORDER BY v, id", from, "rn <= 2")
}

fn verbose(session: &mut Session, options: &str, query: &str) -> Plan {
    Plan::of(session, &format!("VERBOSE, {options}"), query)
}

/// So many foreign scans are cut, and the answer is stock's.
#[track_caller]
fn assert_sent(session: &mut Session, query: &str, scans: usize) {
    let sent = verbose(session, "COSTS OFF", query).with(Feature::RemoteTopN).len();
    assert_eq!(
        sent,
        scans,
        "{query}\n{}\n{}",
        session.text(&format!("EXPLAIN VERBOSE {query}")),
        explain(session, query)
    );
    assert_stock_answer(session, query);
}

#[track_caller]
fn assert_stays(session: &mut Session, query: &str, reason: &str) {
    assert_sent(session, query, 0);
    assert_reason(session, query, "remote_topn", reason);
}

fn rows_received(session: &mut Session, query: &str) -> u64 {
    let plan = verbose(session, "ANALYZE", query);
    let scans = plan.nodes().into_iter().filter(|node| node["Node Type"] == "Foreign Scan");
    scans.map(|scan| scan["Actual Rows"].as_f64().unwrap() as u64).sum()
}

#[test]
fn the_rows_received_follow_groups_times_bound() {
    for count in [6_000, 60_000] {
        let mut session = Shards::new(count).home.connect(Mode::Default);
        let latest = "SELECT DISTINCT ON (g) * FROM sharded ORDER BY g, v DESC, id";
        for (query, rows) in [(first_two("sharded"), 2 * 2), (first_two("plain"), 2), (latest.into(), 2)] {
            session.run("SET winnow.min_plan_cost = 0");
            assert_eq!(rows_received(&mut session, &query), rows * GROUPS, "{query}");
            assert_stock_answer(&mut session, &query);
        }
        session.run("SET winnow.disabled_rules = remote_topn");
        assert_eq!(rows_received(&mut session, latest), count / 3 * 2);
        assert_reason(&mut session, latest, "remote_topn", "is in winnow.disabled_rules");
    }
}

#[test]
fn every_function_and_key_gives_the_answer_of_a_local_table() {
    let shards = Shards::new(3_000);
    let windows = [
        "PARTITION BY g ORDER BY v DESC",
        "PARTITION BY g, name ORDER BY v NULLS FIRST, note DESC NULLS LAST",
        r#"PARTITION BY "Odd ""one"" ASC" ORDER BY name"#,
        "PARTITION BY abs(g % 3), v > 50 ORDER BY lower(note) || 'it''s \\ $1', -v",
        "PARTITION BY note ORDER BY note USING ~>~, name USING ~<~",
        "ORDER BY v",
    ];
    let queries = windows.iter().flat_map(|window| {
        let by_id = format!("{window}, id");
        [("row_number", &*by_id), ("rank", window), ("dense_rank", window)]
            .map(|(function, window)| ranked(function, window, "sharded WHERE v IS DISTINCT FROM 7", "rn < 4"))
    });
    let distinct = ["g DESC, v DESC, id", "g NULLS FIRST, note, id"];
    let distinct = distinct.map(|order| format!("SELECT DISTINCT ON (g) * FROM sharded ORDER BY {order}"));
    let queries = Vec::from_iter(queries.chain(distinct));
    let mut session = shards.home.connect(Mode::Forced);
    // Without statistics, the rows are asked for in order.
    for change in
        ["", "DELETE FROM pg_statistic", "ALTER SERVER plain OPTIONS (use_remote_estimate 'on', fetch_size '3')"]
    {
        session.run(change);
        for query in &queries {
            assert_sent(&mut session, query, 2);
            assert_eq!(
                session.run(query).sorted(),
                session.run(&query.replace("sharded", "local")).sorted(),
                "{query}"
            );
        }
    }
}

#[test]
fn other_spellings_are_sent_too() {
    let mut session = Shards::new(600).home.connect(Mode::Forced);
    session.run("CREATE TABLE few AS SELECT generate_series(1, 5) AS g");
    for query in [
        "SELECT s.* FROM sharded s JOIN (SELECT g, max(v) AS v FROM sharded GROUP BY g) m USING (g, v)",
        "SELECT * FROM sharded s WHERE v = (SELECT max(v) FROM sharded WHERE g = s.g)",
        "SELECT * FROM sharded s WHERE NOT EXISTS (SELECT FROM sharded WHERE g = s.g AND v > s.v)",
        "SELECT * FROM (SELECT *, max(v) OVER (PARTITION BY g) AS top FROM sharded) s WHERE v = top",
        "SELECT g, (array_agg(id ORDER BY v, id))[1] FROM sharded GROUP BY g",
        "SELECT DISTINCT g, first_value(id) OVER (PARTITION BY g ORDER BY v, id) FROM sharded",
        "SELECT DISTINCT ON (few.g) id FROM few JOIN sharded USING (g) ORDER BY few.g, v, id",
        "SELECT g, max(id) FILTER (WHERE rn = 2)
         FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v, id) AS rn FROM sharded) s GROUP BY g",
    ] {
        assert_sent(&mut session, query, 2);
    }
    for (query, reason) in [
        ("SELECT g, max(v) FROM sharded GROUP BY g", "the indexes of a foreign table are not known"),
        ("SELECT * FROM sharded s WHERE NOT EXISTS (SELECT FROM sharded WHERE g = s.g AND note > s.note)", "sort text"),
        ("SELECT * FROM sharded s WHERE v = (SELECT max(v) FROM sharded WHERE note = s.note)", "sort text"),
        (
            "SELECT * FROM (SELECT *, max(note) OVER (PARTITION BY g) AS top FROM sharded) s WHERE note = top",
            "sort text",
        ),
        ("SELECT * FROM sharded s WHERE id < 9 AND v = (SELECT max(v) FROM sharded WHERE g = s.g)", "now spare it"),
        (
            "SELECT * FROM few, LATERAL (SELECT id FROM sharded WHERE g = few.g ORDER BY v, id LIMIT 2) s",
            "now spare it",
        ),
    ] {
        assert_sent(&mut session, query, 0);
        assert_reason(&mut session, query, "", reason);
    }
}

#[test]
fn a_join_is_cut_where_it_is_sent_whole() {
    let mut session = Shards::new(3_000).home.connect(Mode::Forced);
    session.run("SET winnow.disabled_rules = topn_below_join; SET enable_partitionwise_join = on");
    session.run("SET enable_hashjoin = off; SET enable_mergejoin = off");
    let over = |join: &str| {
        format!(
            "SELECT * FROM (SELECT a.id, b.note, rank() OVER (PARTITION BY a.g ORDER BY a.v + b.v) AS rn FROM {join}) r
             WHERE rn <= 2"
        )
    };
    assert_sent(&mut session, &over("plain a JOIN plain b ON a.id = b.id + 1"), 1);
    assert_sent(&mut session, &over("plain a LEFT JOIN plain b ON a.id = b.id + 1 AND b.v > 5"), 1);
    let [left, right] = [5, 9].map(|least| format!("(SELECT * FROM plain WHERE v > {least})"));
    assert_sent(&mut session, &over(&format!("{left} a FULL JOIN {right} b ON a.id = b.id + 1")), 1);
    assert_sent(&mut session, &over("sharded a JOIN sharded b USING (id)"), 2);
    session.run("RESET enable_hashjoin");
    assert_sent(&mut session, &over("plain a JOIN winnowed b ON a.id = b.id - 1000"), 0);
    assert_stays(&mut session, &over("plain a JOIN plain b ON a.id = b.id AND a.tag = b.tag"), "");
}

#[test]
fn parameters_pruning_and_asynchronous_appends_keep_working() {
    let mut session = Shards::new(3_000).home.connect(Mode::Forced);
    session.run("ALTER SERVER plain OPTIONS (async_capable 'on'); ALTER SERVER winnowed OPTIONS (async_capable 'on')");
    session.run("SET plan_cache_mode = force_generic_plan");
    let window = "PARTITION BY g ORDER BY abs(v - $1 % 7), id";
    for (types, bound, arguments) in [
        ("int, int", "rn <= $2", &["3", "0", "-5", "NULL", "2147483647"][..]),
        ("int, numeric", "rn < $2 OR rn = 2", &["3.5", "0.5", "'NaN'", "1e30"]),
        ("int, float8", "rn <= $2 AND rn <= 9", &["2.9", "'Infinity'"]),
        ("int, bigint", "true ORDER BY rn, id LIMIT $2 OFFSET 3", &["0"]),
    ] {
        let query = ranked("row_number", window, "sharded WHERE id > $1", bound).replace("rn, id LIMIT", "rn LIMIT");
        session.run(&format!("DEALLOCATE ALL; PREPARE q ({types}) AS {query}"));
        for argument in arguments {
            let plan = verbose(&mut session, "ANALYZE", &format!("EXECUTE q (1500, {argument})"));
            assert_eq!(plan.with(Feature::RemoteTopN).len(), 1, "{query}");
            assert_stock_answer(&mut session, &format!("EXECUTE q (1500, {argument})"));
            assert_stock_answer(&mut session, &format!("EXECUTE q (10, {argument})"));
        }
    }
    let plan = verbose(&mut session, "COSTS OFF", &first_two("sharded"));
    assert!(
        plan.with(Feature::RemoteTopN).iter().filter(|scan| scan["Async Capable"] == true).count() == 2,
        "{plan:?}"
    );
    assert_sent(&mut session, &first_two("sharded WHERE id < 100"), 1);
    let for_each_row =
        format!("SELECT * FROM (VALUES (1), (2)) p (k), LATERAL ({}) r", first_two("sharded WHERE v > k"));
    assert_sent(&mut session, &for_each_row, 2);
}

#[test]
fn what_the_shard_might_do_otherwise_stays_here() {
    let mut session = Shards::new(3_000).home.connect(Mode::Forced);
    session.run("CREATE FUNCTION own(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1; END'");
    let by = |window: &str| ranked("rank", window, "sharded", "rn <= 2");
    for window in [
        r#"PARTITION BY g ORDER BY note COLLATE "C""#,
        r#"PARTITION BY g ORDER BY name COLLATE "default""#,
        "PARTITION BY g ORDER BY own(v)",
        "PARTITION BY tag ORDER BY v",
    ] {
        assert_stays(&mut session, &by(window), "does not send this ORDER BY");
    }
    assert_stays(&mut session, &first_two("sharded WHERE own(v) > 50"), "a condition below the cut is not sent");
    assert_stays(&mut session, &first_two("sharded WHERE random() < 2"), "volatile");
    assert_stays(&mut session, &first_two("sharded").replace("<= 2", "> 2"), "needs the rows");
    let with_total = first_two("sharded").replace("SELECT *, ", "SELECT *, count(*) OVER (PARTITION BY g), ");
    assert_stays(&mut session, &with_total, "needs the rows");
    let from_a_row = format!("SELECT * FROM (VALUES (1), (2)) p (k), LATERAL ({} OFFSET 0) r", first_two("sharded"));
    assert_stays(&mut session, &from_a_row.replace("<= 2", "<= k"), "an outer row");

    session.run("ALTER SERVER plain OPTIONS (extensions 'citext')");
    assert_sent(&mut session, &by("PARTITION BY tag ORDER BY v"), 1);
    assert_sent(&mut session, &first_two("sharded WHERE tag = 'X'"), 1);
    // postgres_fdw would print the other side of the equality, without its relabelling.
    for equal in [r#"name COLLATE "default""#, "tag::text"] {
        let query = ranked("rank", "PARTITION BY g ORDER BY note", &format!("plain WHERE {equal} = note"), "rn = 1");
        assert_stays(&mut session, &query, "does not send this ORDER BY");
    }

    session.run(
        "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE FOREIGN TABLE file (id int, g int, v int) SERVER files OPTIONS (filename '/dev/null')",
    );
    assert_stays(&mut session, &first_two("file"), "its wrapper is not postgres_fdw");
}

#[test]
fn rows_that_the_statement_locks_or_changes_are_not_cut() {
    let mut session = Shards::new(600).home.connect(Mode::Forced);
    let firsts = format!("SELECT id FROM ({}) f", first_two("sharded"));
    for (statement, is_sent) in [
        (format!("UPDATE plain SET v = 0 WHERE id IN ({firsts})"), false),
        (format!("DELETE FROM sharded USING ({firsts}) f WHERE sharded.id = f.id"), false),
        (format!("WITH gone AS (DELETE FROM plain WHERE id = 1) {firsts}"), false),
        (format!("SELECT * FROM plain JOIN ({firsts}) f USING (id) FOR UPDATE OF plain"), false),
        (format!("UPDATE local SET v = 0 WHERE id IN ({firsts})"), true),
        (format!("INSERT INTO local (id) {firsts}"), true),
    ] {
        assert_eq!(verbose(&mut session, "COSTS OFF", &statement).shows(Feature::RemoteTopN), is_sent, "{statement}");
        if !is_sent {
            assert_reason(&mut session, &statement, "remote_topn", "locks or changes rows of a foreign table");
        }
    }
}

#[test]
fn user_mappings_remote_privileges_and_remote_policies_hold() {
    let mut shards = Shards::new(3_000);
    shards.plain.run(
        r#"CREATE ROLE tenant LOGIN; GRANT USAGE ON SCHEMA "a b" TO tenant; GRANT SELECT (id, g, rank) ON "a b"."order" TO tenant;
           ALTER TABLE "a b"."order" ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON "a b"."order" USING (rank BETWEEN 40 AND 60)"#,
    );
    let mut session = shards.home.connect(Mode::Forced);
    session.run(
        "CREATE ROLE shard_reader; CREATE USER MAPPING FOR shard_reader SERVER plain OPTIONS (user 'tenant', password_required 'false');
         CREATE VIEW maxima AS SELECT g, max(v) AS v FROM plain GROUP BY g;
         GRANT SELECT ON plain, maxima TO shard_reader; SET ROLE shard_reader",
    );
    assert_sent(&mut session, &top_two("plain"), 1);
    assert_eq!(session.text(&format!("SELECT min(v) FROM ({}) r", top_two("plain"))), "40");
    let denied = session.error(&first_two("plain"));
    assert!(denied.code().code() == "42501" && denied.where_().unwrap().contains("remote SQL command"), "{denied:?}");
    // The view reads the table as its owner, who sees other rows.
    assert_sent(&mut session, "SELECT p.id FROM plain p JOIN maxima USING (g, v)", 0);
}

#[test]
fn a_shard_that_fails_or_is_cancelled_gives_the_wrappers_own_error() {
    let mut shards = Shards::new(600);
    let mut session = shards.home.connect(Mode::Forced);
    let query = first_two("sharded");
    assert_sent(&mut session, &query, 2);
    let waiting = format!("FROM pg_stat_activity WHERE datname = '{}' AND wait_event_type = 'Lock'", shards.home.name);
    shards.plain.run(r#"BEGIN; LOCK "a b"."order""#);
    for (function, sqlstate) in [("pg_cancel_backend", "57014"), ("pg_terminate_backend", "57P01")] {
        let outcome = shards.home.during(&mut session, &query, "wait_event_type = 'Extension'", |_| {
            let mut observer = PLAIN.connect("postgres");
            let signal = format!("SELECT {function}(pid) {waiting}");
            winnow_tests::cluster::wait_for("the shard to wait", || (observer.run(&signal).count > 0).then_some(()));
        });
        let failure = outcome.unwrap_err();
        assert!([sqlstate, "08006"].contains(&failure.sqlstate()), "{failure}");
    }
    session.run("SET statement_timeout = '200ms'");
    assert_eq!(session.error(&query).code().code(), "57014");
    session.run("SET statement_timeout = '120s'");
    shards.plain.run("COMMIT");
    assert_stock_answer(&mut session, &query);
    shards.with_library.run(r#"DROP TABLE "a b"."order""#);
    assert_eq!(session.error(&query).code().code(), "42P01");
}

#[test]
fn a_shard_with_the_library_uses_its_own_strategies() {
    let mut shards = Shards::new(150_000);
    let mut session = shards.home.connect(Mode::Default);
    for (window, strategy) in [("ORDER BY v, id", Feature::IndexTopN), ("ORDER BY note, id", Feature::HashTopN)] {
        let query = ranked("row_number", &format!("PARTITION BY g {window}"), "winnowed", "rn <= 2");
        let plan = verbose(&mut session, "COSTS OFF", &query);
        let sql = plan.with(Feature::RemoteTopN)[0]["Remote SQL"].as_str().unwrap();
        assert_shows(&mut shards.with_library, &format!("DECLARE c CURSOR FOR {sql}"), strategy);
    }
}

#[test]
fn cost_decides_and_a_table_without_statistics_is_not_taken_for_tiny() {
    let mut session = Shards::new(60_000).home.connect(Mode::Default);
    let unique = ranked("row_number", "PARTITION BY id ORDER BY v", "sharded", "rn = 1");
    assert_stays(&mut session, &unique, "too few rows are estimated to stay");
    // The shard may have an index for a few lookups.
    let lookup = "SELECT * FROM plain p WHERE id IN (1, 2) AND v = (SELECT max(v) FROM plain WHERE g = p.g)";
    assert_stock_plan(&mut session, lookup);
    session.run(
        "CREATE FOREIGN TABLE new (id int, g int, rank int) SERVER plain OPTIONS (schema_name 'a b', table_name 'order')",
    );
    assert_sent(&mut session, "SELECT DISTINCT ON (g) * FROM new ORDER BY g, rank, id", 1);
}
