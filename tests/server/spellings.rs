//! What only a server can show of the other spellings of the first rows, and of inlined SQL functions.

use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;

use crate::fixture::*;

const JOINED_BACK: &str = "SELECT h.* FROM heap h JOIN (SELECT g, max(v) AS v FROM heap GROUP BY g) m USING (g, v)";

fn ranking_function(table: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION ranked() RETURNS TABLE (id int, n bigint) STABLE LANGUAGE sql
         AS 'SELECT id, row_number() OVER (PARTITION BY g ORDER BY v, id) FROM {table}'"
    )
}

#[test]
fn each_rule_says_why_it_leaves_a_query_alone() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    let ranked = "(SELECT *, rank() OVER (PARTITION BY g ORDER BY v) AS n FROM heap) r";
    for (query, reason) in [
        ("SELECT g, max(v) FROM heap GROUP BY g", "no index starts with the keys"),
        ("SELECT g, max(v), count(*) FROM sorted GROUP BY g", "count() needs every row"),
        ("SELECT DISTINCT note FROM sorted", "no index starts with the keys"),
        (&JOINED_BACK.replace("GROUP BY", "WHERE id > 5 GROUP BY"), "a filter or a row policy that the first lacks"),
        ("SELECT * FROM heap h WHERE NOT EXISTS (SELECT FROM heap n WHERE n.g = h.g AND n.v >= h.v)", "strictly first"),
        (
            "SELECT * FROM (SELECT v, max(v) OVER w AS m, sum(v) OVER w FROM heap WINDOW w AS (PARTITION BY g)) x WHERE v = m",
            "sum() needs rows",
        ),
        ("SELECT (array_agg(id ORDER BY v))[1], sum(v) FROM heap GROUP BY g", "sum() needs every row"),
        ("SELECT DISTINCT v, first_value(id) OVER (PARTITION BY g ORDER BY v) FROM heap", "differs among the rows"),
        (&format!("SELECT max(id) FILTER (WHERE n = 1) FROM {ranked} GROUP BY v"), "a group could vanish"),
        (
            "SELECT * FROM heap h, LATERAL (SELECT id FROM sorted WHERE g = h.g ORDER BY v LIMIT 1) s",
            "an index finds the rows of each key already",
        ),
    ] {
        assert_reason(&mut session, query, "", reason);
    }
}

#[test]
fn the_advised_index_gives_the_index_strategy() {
    let mut session = Database::new(&tables(50_000)).connect(Mode::Default);
    for query in ["SELECT g, min(v), max(v) FROM heap GROUP BY g", "SELECT count(DISTINCT g) FROM heap"] {
        assert_stock_plan(&mut session, query);
        let explanation = explain(&mut session, query);
        let advice = explanation.lines().find(|line| line.contains("CREATE INDEX")).expect(&explanation);
        session.run(&format!("BEGIN; {}", advice.replace("CONCURRENTLY", "")));
        assert_shows(&mut session, query, Feature::IndexTopN);
        session.run("ROLLBACK");
    }
}

#[test]
fn rewrite_prints_the_rank_unless_the_rule_is_disabled() {
    let mut session = Database::new(&tables(50_000)).connect(Mode::Default);
    let sql = session.text(&call("rewrite", JOINED_BACK));
    assert!(sql.contains("rank() OVER") && !sql.contains("max("), "{sql}");
    assert_eq!(session.run(&sql).sorted(), session.run(JOINED_BACK).sorted(), "{sql}");
    session.run("SET winnow.disabled_rules = max_joined_back");
    assert_eq!(session.text(&call("rewrite", JOINED_BACK)), JOINED_BACK);
}

#[test]
fn rewrite_keeps_the_columns_and_the_field_names_of_a_join() {
    let setup = "CREATE TABLE few AS SELECT i AS g FROM generate_series(1, 3) i; ALTER TABLE sorted DROP id;
                 CREATE INDEX ON sorted (g, v); ANALYZE few";
    let mut session = Database::with_tables(setup).connect(Mode::Forced);
    for (query, is_rewritten) in [
        ("SELECT j.g, max(j.v) FROM (sorted JOIN few USING (g)) j GROUP BY 1", true),
        ("SELECT to_json(u), v FROM heap JOIN (SELECT g, max(v) AS v FROM heap GROUP BY g) m USING (g, v) AS u", false),
    ] {
        let sql = session.text(&call("rewrite", query));
        assert_eq!(session.run(&sql).sorted(), session.run(query).sorted(), "{sql}");
        assert_eq!(sql != query, is_rewritten, "{sql}");
    }
}

#[test]
fn a_bound_reaches_into_a_function_until_the_rule_is_disabled() {
    let mut session = Database::with_tables(&ranking_function("heap")).connect(Mode::Forced);
    let query = "SELECT * FROM ranked() WHERE n <= 2";
    assert_shows(&mut session, query, Feature::HashTopN);
    session.run("SET winnow.disabled_rules = inline_sql_function");
    assert_stock_plan(&mut session, query);
    assert_reason(&mut session, query, "inline_sql_function", "is in winnow.disabled_rules");
}

#[test]
fn a_cached_plan_follows_the_function_that_it_has_inlined() {
    let mut session = Database::new(&(tables(50_000) + &ranking_function("heap"))).connect(Mode::Default);
    session.run("PREPARE p AS SELECT count(*) FROM ranked() WHERE n <= 2");
    assert_shows(&mut session, "EXECUTE p", Feature::HashTopN);
    assert_eq!(session.text("EXECUTE p"), "20");
    session.run(&ranking_function("heap WHERE g < 3"));
    assert_eq!(session.text("EXECUTE p"), "6");
}

#[test]
fn a_function_in_dead_code_waits_for_no_lock() {
    let database = Database::new(&(tables(50_000) + &ranking_function("sorted")));
    let (mut holder, mut session) = (database.connect(Mode::Stock), database.connect(Mode::Default));
    holder.run("BEGIN; LOCK sorted");
    session.run("SET statement_timeout = '20s'");
    let dead = "CASE WHEN false THEN (SELECT count(*) FROM ranked()) END";
    let query = format!("SELECT {dead}, * FROM ({}) r", top_two("heap"));
    assert_stock_answer(&mut session, &query);
}
