//! What SharedCteScan does under default settings, which comparing answers cannot show.

use winnow_tests::cluster::Cluster;
use winnow_tests::mode::Mode;
use winnow_tests::session::Session;

const SETUP: &str = "
    CREATE TABLE sale AS SELECT i AS id, i % 7 AS store, i % 2000 AS buyer, md5(i::text) AS note
    FROM generate_series(1, 20000) i;
    ANALYZE sale";
const STORED: &str = "WITH c AS MATERIALIZED (SELECT * FROM sale)";

fn with_sales(test: impl FnOnce(&mut Session)) {
    let cluster = Cluster::start(&[]);
    test(&mut cluster.create_database("sales", SETUP));
}

fn analyze(session: &mut Session, query: &str) -> String {
    session.text(&format!("EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF) {query}"))
}

/// The first number after `label`.
#[track_caller]
fn figure(plan: &str, label: &str) -> u64 {
    let (_, rest) = plan.split_once(label).unwrap_or_else(|| panic!("no {label} in\n{plan}"));
    rest.split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok()).expect("a number")
}

#[test]
fn a_lookup_indexes_the_filtered_rows_once_and_within_its_memory() {
    with_sales(|session| {
        session.run("SET work_mem = '64kB'; SET hash_mem_multiplier = 1");
        let lookups = "SELECT (SELECT note FROM c WHERE id = g AND buyer < 1000) FROM generate_series(1, 2000) g";
        let plan = analyze(session, &format!("{STORED} {lookups}"));
        assert_eq!(["Probes: ", "Hits: ", "Rows Indexed: "].map(|label| figure(&plan, label)), [2000, 1000, 10000]);
        assert!(figure(&plan, "Peak Memory Usage: ") <= 64 && figure(&plan, "Disk Usage: ") > 64, "{plan}");
    });
}

#[test]
fn a_few_probes_build_no_index_and_a_group_is_aggregated_once() {
    with_sales(|session| {
        let few = format!("{STORED} SELECT (SELECT note FROM c WHERE id = g) FROM generate_series(1, 2) g");
        assert_eq!(figure(&analyze(session, &few), "Rows Indexed: "), 0);
        let grouped = format!("{STORED} SELECT (SELECT avg(id) FROM c b WHERE b.store = a.store) FROM c a");
        assert_eq!(figure(&analyze(session, &grouped), "Probes: "), 7);
    });
}

#[test]
fn a_reader_misjudged_at_one_row_is_looked_up_but_a_hash_join_stays() {
    with_sales(|session| {
        session.run("CREATE TABLE few AS SELECT * FROM sale LIMIT 20; ANALYZE few");
        let misjudged = "a.id + 0 = a.id AND a.buyer + 0 = a.buyer";
        for join in [
            format!("FROM c a JOIN c b ON b.id = a.buyer WHERE {misjudged} AND b.id + 0 = b.id"),
            format!("FROM c a WHERE {misjudged} AND NOT EXISTS (SELECT FROM c b WHERE b.id = a.buyer)"),
            format!("FROM c a JOIN few ON few.id = a.buyer WHERE {misjudged}"),
        ] {
            let plan = session.plan(&format!("{STORED} SELECT count(*) {join}"));
            assert!(!plan.contains("Join Filter"), "{plan}");
        }
        let plan = session.plan(&format!("{STORED} SELECT count(*) FROM c a JOIN c b ON b.id = a.buyer"));
        assert!(plan.contains("Hash Join") && !plan.contains("SharedCteScan"), "{plan}");
    });
}

#[test]
fn statistics_pass_through_grouping_and_unions_but_not_a_barrier() {
    with_sales(|session| {
        session.run("CREATE VIEW guarded WITH (security_barrier) AS SELECT * FROM sale WHERE id > 0");
        // Otherwise stock's plan would stay, since other estimates make this one no better.
        session.enter(Mode::Forced);
        let mut groups = |producer: &str| {
            let query = format!("EXPLAIN WITH c(k) AS MATERIALIZED ({producer}) SELECT k FROM c GROUP BY k");
            figure(&session.text(&query), "rows=")
        };
        assert_eq!(groups("SELECT store, sum(id) FROM sale GROUP BY store, buyer"), 7);
        assert_eq!(groups("SELECT buyer FROM sale UNION ALL SELECT store FROM sale"), 2000);
        assert_eq!(groups("SELECT 'a'::text FROM sale UNION ALL SELECT 'b' FROM sale"), 2);
        // The planner's guess for a column of which it knows nothing.
        assert_eq!(groups("SELECT store FROM guarded"), 200);
    });
}

#[test]
fn errors_below_the_node_and_in_its_files_reach_the_client() {
    with_sales(|session| {
        session.run(
            "CREATE FUNCTION checked(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
               IF n = 50 THEN RAISE 'refused' USING ERRCODE = 'WN001', CONSTRAINT = 'fifty'; END IF; RETURN n; END $$",
        );
        let lookups = "SELECT (SELECT id FROM c WHERE checked(id) = g LIMIT 1) FROM generate_series(1, 60) g";
        let error = session.error(&format!("{STORED} {lookups}"));
        assert_eq!((error.code().code(), error.constraint()), ("WN001", Some("fifty")));
        assert!(error.where_().is_some_and(|context| context.contains("checked")));

        // The stored rows fit within the limit, and a second copy of them does not.
        session.run("SET work_mem = '64kB'; SET temp_file_limit = '2MB'");
        session.run(&format!("{STORED} SELECT count(*) FROM c"));
        let lookups = "SELECT (SELECT note FROM c WHERE id = g) FROM generate_series(1, 60) g";
        assert_eq!(session.error(&format!("{STORED} {lookups}")).code().code(), "53400");
    });
}
