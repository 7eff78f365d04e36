//! Living with other extensions and other parts of PostgreSQL.

use winnow_tests::cluster::Cluster;
use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};
use winnow_tests::session::Session;

use crate::fixture::*;

/// Costly enough for trial plans, one of which wins: the reader with the filter can use the index.
pub const TRIED: &str =
    "WITH c AS (SELECT * FROM sorted) SELECT count(*) FROM c a JOIN c b USING (g, v) WHERE a.g = 1 AND a.v = 5";
pub const ROWS_FOR_TRIALS: usize = 100_000;

#[test]
fn pg_stat_statements_keeps_one_entry_and_counts_no_trial_plan() {
    for libraries in ["pg_stat_statements,pg_winnow", "pg_winnow,pg_stat_statements"] {
        let preload = format!("shared_preload_libraries={libraries}");
        let cluster =
            Cluster::start(&[&preload, "pg_stat_statements.track=all", "pg_stat_statements.track_planning=on"]);
        let mut session =
            cluster.create_database("test", &(tables(ROWS_FOR_TRIALS) + "CREATE EXTENSION pg_stat_statements"));
        assert!(session.plan(TRIED).contains("sorted_rank"), "{}", session.plan(TRIED));
        for query in NODES.map(|node| query_using(node, "true")).into_iter().chain([TRIED.into()]) {
            session.run("SELECT pg_stat_statements_reset()");
            for mode in [Mode::Stock, Mode::Default, Mode::Forced] {
                session.run(&format!("{} {query}; COMMIT", mode.begin()));
            }
            let entries = "SELECT plans || ' plans, ' || calls || ' calls' FROM pg_stat_statements
                           WHERE query !~ '^(BEGIN|SET|COMMIT)|pg_stat_statements'";
            assert_eq!(session.text(entries), "3 plans, 3 calls", "{libraries}: {query}");
        }
    }
}

#[test]
fn auto_explain_logs_each_query_once_with_our_nodes() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    session.run("LOAD 'auto_explain'");
    for setting in ["level = notice", "min_duration = 0", "analyze = on", "verbose = on", "nested_statements = on"] {
        session.run(&format!("SET auto_explain.log_{setting}"));
    }
    for node in NODES {
        let name = if node == Feature::KeyedScan { "SharedCteScan" } else { "PartitionTopN" };
        session.run(&query_using(node, "true"));
        let notices = session.notices();
        assert!(matches!(&notices[..], [plan] if plan.message().contains(name)), "{notices:?}");
    }
}

#[test]
fn answers_hold_with_jit() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    session.run("SET jit = on; SET jit_above_cost = 0");
    // Not every build of the server has a JIT provider.
    let available = session.text("SELECT pg_jit_available()") == "t";
    for node in NODES {
        let plan = Plan::of(&mut session, "ANALYZE", &query_using(node, "id % 7 > 0"));
        assert!(plan.shows(node) && plan.0["JIT"].is_object() == available, "{plan:?}");
        assert_stock_answer(&mut session, &query_using(node, "id % 7 > 0"));
    }
}

#[test]
fn it_works_on_a_hot_standby() {
    let primary = Cluster::start(&[]);
    primary.create_database("test", &tables(10_000));
    let standby = primary.start_standby();
    let mut session = standby.connect("test");
    assert_eq!(session.text("SELECT pg_is_in_recovery()"), "t");
    assert_nodes_work(&mut session);
    session.enter(Mode::LowMemory);
    assert_stock_answer(&mut session, &query_using(Feature::KeyedScan, "true"));
    let verify = format!("SELECT same_result FROM winnow.verify($${}$$)", top_two("sorted"));
    assert_eq!(session.text(&verify), "t");
}

#[test]
fn foreign_shards_work_as_partitions() {
    let shards = Database::with_tables(
        "CREATE VIEW shard_0 AS SELECT * FROM heap WHERE id % 3 = 0;
         CREATE VIEW shard_1 AS SELECT * FROM heap WHERE id % 3 = 1",
    );
    let mut session = Database::with_tables(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER shards FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', port '5432', dbname '{}');
         CREATE USER MAPPING FOR postgres SERVER shards;
         CREATE TABLE sharded (LIKE heap) PARTITION BY LIST ((id % 3));
         CREATE FOREIGN TABLE shard_0 PARTITION OF sharded FOR VALUES IN (0) SERVER shards;
         CREATE FOREIGN TABLE shard_1 PARTITION OF sharded FOR VALUES IN (1) SERVER shards;
         CREATE TABLE here PARTITION OF sharded DEFAULT;
         INSERT INTO here SELECT * FROM heap WHERE id % 3 = 2;
         ANALYZE sharded",
        CLUSTER.host, shards.name
    ))
    .connect(Mode::Forced);
    for option in ["fetch_size '50'", "async_capable 'true'", "use_remote_estimate 'true'"] {
        session.run(&format!("ALTER SERVER shards OPTIONS ({option})"));
        for node in [Feature::HashTopN, Feature::KeyedScan] {
            let local = query_using(node, "v > 3");
            let remote = local.replace("heap", "sharded");
            assert_shows(&mut session, &remote, node);
            assert_eq!(session.run(&remote).sorted(), session.run(&local).sorted());
        }
    }
}

#[test]
fn a_foreign_partition_at_any_depth_keeps_a_table_from_being_read_once_for_each_key() {
    let mut session = Database::new(
        "CREATE EXTENSION file_fdw;
         CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE TABLE few AS SELECT 1 AS g;
         CREATE TABLE parted (g int, v int) PARTITION BY RANGE (g);
         CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10) PARTITION BY LIST (g);
         CREATE TABLE here PARTITION OF low DEFAULT;
         CREATE INDEX ON parted (g, v)",
    )
    .connect(Mode::Forced);
    let passes_keys = |session: &mut Session| {
        let query =
            "SELECT * FROM few JOIN (SELECT g, rank() OVER (PARTITION BY g ORDER BY v) FROM parted) r USING (g)";
        session.plan(query).contains("(g = few.g)")
    };
    assert!(passes_keys(&mut session));
    session.run(
        "CREATE FOREIGN TABLE there PARTITION OF low FOR VALUES IN (1) SERVER files OPTIONS (filename '/dev/null')",
    );
    assert!(!passes_keys(&mut session));
    session.run("DROP FOREIGN TABLE there");
    assert!(passes_keys(&mut session));
}
