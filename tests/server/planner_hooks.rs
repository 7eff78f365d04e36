//! Planning beside another planner hook, for which `neighbour.c` stands, and what happens when planning fails.

use std::sync::LazyLock;

use winnow_tests::cluster::{Cluster, compile_module};
use winnow_tests::mode::Mode;
use winnow_tests::project_path;
use winnow_tests::session::{FALLBACK, Failure, Session, literal};

use crate::fixture::*;
use crate::loading::NOT_PRELOADED;
use crate::neighbours::{ROWS_FOR_TRIALS, TRIED};

const PLAIN: &str = "SELECT count(*) FROM heap";
const REPEATED: &str = "SELECT * FROM (SELECT max(v) FROM heap) a, (SELECT max(v) FROM heap) b";

static NEIGHBOUR: LazyLock<String> = LazyLock::new(|| {
    let library = format!("{}/neighbour.so", NOT_PRELOADED.host);
    compile_module(&project_path("tests/server/neighbour.c"), library.as_ref());
    let more = "CREATE EXTENSION pg_winnow; CREATE DOMAIN present AS int NOT NULL;
                CREATE TABLE few AS SELECT i AS g FROM generate_series(1, 2) i; ANALYZE few";
    NOT_PRELOADED.create_plain_database("neighbour").run(&(tables(ROWS_FOR_TRIALS) + more));
    library
});

/// The library that is loaded last has the outer hook.
fn connect(neighbour_is_inner: bool) -> Session {
    let [first, second] = if neighbour_is_inner { [&NEIGHBOUR, "pg_winnow"] } else { ["pg_winnow", &NEIGHBOUR] };
    let mut session = NOT_PRELOADED.connect("neighbour");
    session.run(&format!("LOAD '{first}'; LOAD '{second}'; SET compute_query_id = on"));
    session
}

#[test]
fn every_plan_goes_through_the_other_hook_whether_loaded_before_or_after() {
    for neighbour_is_inner in [true, false] {
        let mut session = connect(neighbour_is_inner);
        for query in [PLAIN, TRIED, &top_two("heap")] {
            session.notices();
            session.run(query);
            let plannings = session.notices();
            let count = |kind| plannings.iter().filter(|notice| notice.message() == kind).count();
            assert_eq!((count("plan"), count("trial") > 0), (1, query != PLAIN && neighbour_is_inner), "{query}");
            assert!(plannings.iter().all(|notice| notice.hint() != Some("0")), "no path hook ran: {query}");

            assert_eq!(session.text(&format!("SELECT same_result FROM winnow.verify({})", literal(query))), "t");
            session.run(&format!("SELECT winnow.explain({0}), winnow.rewrite({0})", literal(query)));
        }
        assert!(session.plan(TRIED).contains("sorted_rank"));
        assert_nodes_work(&mut session);
    }
}

#[test]
fn tables_that_an_outer_hook_has_marked_are_rewritten() {
    let mut session = connect(false);
    let query = "/* number */ SELECT * FROM (SELECT g, (array_agg(id ORDER BY v, id))[1] FROM heap GROUP BY g) x";
    assert!(session.plan(query).contains("PartitionTopN"));
    assert_stock_answer(&mut session, query);
}

#[test]
fn the_query_that_is_handed_on_prints_as_sql_with_the_same_answer() {
    let ranked = "(SELECT id, g, rank() OVER (PARTITION BY g ORDER BY v, id) AS place FROM sorted) r";
    let queries = [
        top_two("heap"),
        "SELECT DISTINCT ON (g) id FROM sorted ORDER BY g, v, id".into(),
        "SELECT DISTINCT ON (f.g) s.id FROM few f JOIN sorted s ON s.g = f.g ORDER BY f.g, s.v, s.id".into(),
        query_using(NODES[2], "id < 500"),
        REPEATED.into(),
        // A LATERAL subquery may refer only to what is written before it.
        format!("SELECT r.id FROM {ranked}, few f WHERE f.g = r.g AND place = 1"),
        format!("SELECT g, r.id FROM {ranked} JOIN few f USING (g) WHERE place = 1"),
        format!("SELECT g, r.id FROM {ranked} JOIN few f USING (g) JOIN few h USING (g) WHERE place = 1"),
        format!(
            "SELECT j.id FROM (few f (k) JOIN few h ON h.g = f.k) i JOIN {} ON j.g = i.k WHERE place = 1",
            ranked.replace(") r", ") j")
        ),
        // A pruned column of a domain that forbids NULL.
        "WITH c AS (SELECT g, g::present AS p FROM few) SELECT count(*) FROM c a, c b".into(),
        // The copy of `b` lands inside a WITH that hides the `a` which it reads.
        "WITH a AS MATERIALIZED (TABLE few), b AS (SELECT g FROM a)
         SELECT g, rank() OVER (ORDER BY g) FROM (WITH a AS MATERIALIZED (SELECT 7 AS k) SELECT g FROM a, b) s"
            .into(),
        // What is left of an inlined CTE, and one that nothing reads.
        "SELECT DISTINCT ON (x) x FROM (WITH c (x) AS (TABLE few) TABLE c) s".into(),
        "WITH c AS (TABLE few), unread AS (TABLE c) SELECT count(*) FROM c a, c b".into(),
    ];
    for mode in [Mode::Default, Mode::Forced, Mode::Inlined, Mode::Stored] {
        let mut session = connect(true);
        session.enter(mode);
        for query in &queries {
            session.notices();
            let expected = session.run(query).sorted();
            for planning in session.notices() {
                let sql = planning.detail().unwrap_or_else(|| panic!("{planning}"));
                let answer = session.run(&format!("SET LOCAL winnow.enabled = off; {sql}")).sorted();
                assert_eq!(answer.rows, expected.rows, "{mode:?}: {sql}");
                assert_eq!(session.notices().len(), 1, "a notice of the parser's: {sql}");
                assert!(!sql.contains("winnow"), "{sql}");
            }
        }
    }
}

#[test]
fn a_rewrite_that_the_next_planner_refuses_is_dropped_silently() {
    let mut session = connect(true);
    session.enter(Mode::Forced);
    assert!(session.plan(REPEATED).contains("shared_1"));
    assert!(!session.plan(&format!("{REPEATED} /* refuse */")).contains("shared_1"));
    assert_stock_answer(&mut session, &format!("{REPEATED} /* refuse */"));
    assert_eq!(session.text("SELECT value FROM winnow.status() WHERE name = 'internal_fallbacks'"), "0");
}

#[test]
fn an_internal_error_falls_back_to_stock_and_is_counted_and_logged_once() {
    // Under force it strikes the final planning, and otherwise a trial.
    for mode in [Mode::Forced, Mode::Searched] {
        let mut session = connect(true);
        session.enter(mode);
        let pid = session.text("SELECT pg_backend_pid()");
        let store = format!("CREATE TEMP TABLE answer (a, b) AS {REPEATED} /* break */");
        for statement in [store, format!("INSERT INTO answer {REPEATED} /* break */")] {
            let outcome = session.try_run(&statement);
            assert!(
                matches!(&outcome, Err(Failure::Fallback(report)) if report.contains("neighbour broke")),
                "{outcome:?}"
            );
        }
        assert_eq!(session.column("SELECT a + b FROM answer"), ["2016", "2016"]);
        assert_eq!(session.text("SELECT value FROM winnow.status() WHERE name = 'internal_fallbacks'"), "2");
        assert_eq!(NOT_PRELOADED.log().matches(&format!("[{pid}] LOG:  {FALLBACK}")).count(), 1);
    }
}

#[test]
fn the_view_counts_a_fallback_and_the_run_of_the_plan_that_stood_in() {
    let cluster = Cluster::start(&[&format!("shared_preload_libraries={},pg_winnow", *NEIGHBOUR)]);
    let mut session = cluster.create_database("test", &tables(1_000));
    session.enter(Mode::Forced);
    assert!(matches!(session.try_run(&format!("{REPEATED} /* break */")), Err(Failure::Fallback(_))));
    assert_eq!(session.text("SELECT concat(fallbacks, stock_calls, winnow_calls) FROM winnow.statements"), "110");
}

#[test]
fn a_statement_that_is_cheap_or_dear_to_plan_is_planned_once() {
    let mut session = connect(true);
    session.run(
        "CREATE TEMP TABLE parted (k int, g int) PARTITION BY LIST (k);
         DO $$ BEGIN FOR k IN 1..100 LOOP
           EXECUTE format('CREATE TEMP TABLE parted_%s PARTITION OF parted FOR VALUES IN (%1$s)', k);
         END LOOP; END $$;
         INSERT INTO parted SELECT 1 + i % 100, i FROM generate_series(1, 50000) i; ANALYZE parted",
    );
    let mut plannings = |settings: &str, query: &str| {
        session.notices();
        session.run(&format!("{settings}; EXPLAIN {query}"));
        session.notices().iter().filter(|notice| notice.message() == "trial").count() + 1
    };
    let short = top_two("sorted WHERE g = 1 AND v = 5");
    for query in [
        &short,
        "SELECT * FROM (SELECT row_number() OVER (ORDER BY g, v) AS rn FROM sorted) s WHERE rn <= 20",
        "WITH c AS (TABLE heap) SELECT EXISTS (SELECT FROM c WHERE g = 1), EXISTS (SELECT FROM c WHERE g = 2)",
        "WITH RECURSIVE r AS (SELECT 1 AS v UNION SELECT s.v FROM r JOIN sorted s ON s.g = 1 AND s.v = r.v) TABLE r",
        "WITH u AS (UPDATE heap SET v = 0 WHERE id = 1 RETURNING g) SELECT * FROM u",
        "WITH c AS (SELECT g FROM parted WHERE k = length(current_user))
         SELECT (SELECT count(*) FROM c WHERE g < 9), (SELECT max(g) FROM c)",
    ] {
        assert_eq!(plannings("", query), 1, "{query}");
    }
    assert_eq!(plannings("SET LOCAL winnow.min_plan_cost = 0", &short), 2);
}
