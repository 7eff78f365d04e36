//! The functions in the schema `winnow`.

use std::collections::BTreeSet;

use winnow_tests::mode::Mode;
use winnow_tests::session::{Answer, Session, literal};
use winnow_tests::sql_files;

use crate::fixture::*;

const TAKING_A_QUERY: [&str; 3] = ["explain", "rewrite", "verify"];

/// `winnow.status` also counts two rules under these names.
const SECOND_NAMES: [&str; 2] = ["inlined_scan", "keyed_loop"];

fn same_result(session: &mut Session, query: &str) -> String {
    session.text(&format!("SELECT same_result FROM winnow.verify({})", literal(query)))
}

/// The rules that `winnow.explain` lists as fired.
fn rules_explained(session: &mut Session, query: &str) -> BTreeSet<String> {
    let lines = session.column(&call("explain", query));
    let section = lines.iter().skip_while(|line| *line != "Rules fired:").skip(1);
    section.map_while(|line| line.strip_prefix("  ")).map(Into::into).collect()
}

#[test]
fn the_workload_and_its_rewrites_give_stock_answers() {
    let mut stock = CLUSTER.create_workload("workload", 100_000);
    stock.enter(Mode::Stock);
    let mut rewritten = 0;
    for (name, query) in sql_files("bench/workload/queries") {
        let expected = Ok(stock.run(&query).sorted());
        let untouched = stock.text(&call("rewrite", &query));
        for mode in [Mode::Default, Mode::Forced] {
            let mut session = CLUSTER.connect("workload");
            session.enter(mode);
            assert_same(&expected, &session.try_run(&query).map(Answer::sorted), &name);
            let fired: BTreeSet<_> = session
                .rule_counts()
                .unwrap()
                .into_iter()
                .filter(|(rule, count)| *count > 0 && !SECOND_NAMES.contains(&rule.as_str()))
                .map(|(rule, _)| rule)
                .collect();
            let explained = rules_explained(&mut session, &query);
            // It also lists the rules of a plan that lost to PostgreSQL's, which `winnow.status` does not count.
            assert!(fired.is_empty() || explained == fired, "{name}, {mode:?}: {explained:?}, but {fired:?} fired");
            assert!(name.starts_with("guard_") || mode != Mode::Forced || !fired.is_empty(), "{name}: no rule fired");
            let sql = session.text(&call("rewrite", &query));
            assert_same(&expected, &stock.try_run(&sql).map(Answer::sorted), &format!("{name} rewritten: {sql}"));
            rewritten += usize::from(sql != untouched);
        }
    }
    assert!(rewritten > 0, "winnow.rewrite changed no query");
}

#[test]
fn a_rewritten_statement_writes_what_the_original_does() {
    let setup = "CREATE TABLE target (id int GENERATED ALWAYS AS IDENTITY, a int UNIQUE, b int, list int[]);
                 INSERT INTO target (a, b) VALUES (1, 1)";
    let mut session = Database::with_tables(setup).connect(Mode::Default);
    let stored = "WITH c AS (SELECT g, count(*) AS n, max(v) AS top FROM heap GROUP BY g)";
    let pair = "FROM c x, c y WHERE x.g = 1 AND y.g = 2";
    let mut rewritten = 0;
    for statement in [
        format!("{stored} INSERT INTO target (b, a) SELECT x.n, y.g {pair}"),
        format!("{stored} INSERT INTO target (b, a) VALUES ((SELECT x.n {pair}), 7), (8, 9)"),
        format!("{stored} UPDATE target SET b = (SELECT x.n {pair}), a = 5"),
        format!("{stored} UPDATE target SET (b, a) = (SELECT x.n, y.g {pair})"),
        format!("{stored} UPDATE target SET list[1] = x.n, list[2] = y.g {pair}"),
        format!("{stored}, done AS (INSERT INTO target (b, a) SELECT x.n, y.g {pair}) SELECT 1"),
    ] {
        let sql = session.text(&call("rewrite", &statement));
        rewritten += usize::from(sql != statement);
        let [expected, got] = [&statement, &sql].map(|statement| {
            let written = format!("BEGIN; SET LOCAL winnow.enabled = off; {statement}; SELECT a, b, list FROM target");
            let answer = session.run(&written).sorted();
            session.run("ROLLBACK");
            answer
        });
        assert_eq!(got, expected, "{sql}");
    }
    assert_eq!(rewritten, 3);
}

#[test]
fn a_rewritten_query_sorts_by_the_same_columns_when_outputs_take_their_names() {
    let mut session = Database::with_tables("").connect(Mode::Default);
    let stored = "WITH c AS (SELECT g, count(*) AS n, max(v) AS top, min(v) AS low FROM heap GROUP BY g)";
    let pairs = "(SELECT x.g / 2 AS a, 9 - y.g AS b FROM c x JOIN c y USING (g)) pairs";
    let full = "FROM c x FULL JOIN c y USING (g)";
    for (query, is_rewritten) in [
        (format!("SELECT a AS b, b AS a FROM {pairs} ORDER BY 2"), true),
        (format!("SELECT a AS b FROM {pairs} ORDER BY pairs.b"), true),
        (format!("SELECT DISTINCT ON (pairs.a) a AS b, b AS a FROM {pairs} ORDER BY 1, 2"), true),
        (format!("SELECT g, -x.g AS other {full} ORDER BY g"), true),
        (format!("SELECT g, sum(x.n) {full} GROUP BY 1 ORDER BY 1"), true),
        (format!("SELECT g AS other, -x.g AS g {full} ORDER BY other"), false),
        (format!("SELECT g AS other, -sum(x.g) AS g {full} GROUP BY 1 ORDER BY other"), false),
    ] {
        let query = format!("{stored} {query}");
        let sql = session.text(&call("rewrite", &query));
        assert_eq!(session.run(&sql), session.run(&query), "{sql}");
        assert_eq!(sql != query, is_rewritten, "{sql}");
    }
}

#[test]
fn a_rewritten_query_reads_a_column_through_the_alias_of_its_join() {
    let few = "CREATE TABLE few AS SELECT i AS k FROM generate_series(1, 3) i; ANALYZE few";
    let mut session = Database::with_tables(few).connect(Mode::Forced);
    let ranked = |from: &str| format!("(SELECT g, id, rank() OVER (PARTITION BY g ORDER BY v, id) AS n FROM {from}) r");
    let (plain, hidden) = (ranked("sorted"), ranked("(sorted JOIN few ON k = v % 4) j"));
    for query in [
        format!("SELECT (SELECT id FROM {plain} WHERE g = j.k AND n = 1) FROM (few a JOIN few b USING (k)) j"),
        format!("SELECT id FROM few f JOIN {hidden} ON g = f.k WHERE n = 1"),
        format!("SELECT id FROM (few a JOIN few b (l) ON k IN (SELECT g FROM {plain} WHERE g = l AND n = 1)) j, heap"),
        format!("SELECT k FROM (few a JOIN few b (l) ON k = l) j WHERE l IN (SELECT g FROM {plain} WHERE n = 1)"),
    ] {
        let sql = session.text(&call("rewrite", &query));
        assert_ne!(sql, query);
        assert_eq!(session.run(&sql).sorted(), session.run(&query).sorted(), "{sql}");
    }
}

#[test]
fn bad_sql_gets_postgresql_s_own_error_and_position() {
    let mut session = Database::with_tables("").connect(Mode::Default);
    for (function, query) in
        TAKING_A_QUERY.into_iter().flat_map(|f| [(f, "SELECT FROM WHERE"), (f, "SELECT nope FROM heap")])
    {
        let (direct, inside) = (session.error(query), session.error(&call(function, query)));
        assert_eq!((inside.code(), inside.message()), (direct.code(), direct.message()));
        let Some(&postgres::error::ErrorPosition::Original(position)) = direct.position() else { panic!("{direct}") };
        assert_eq!(
            inside.position(),
            Some(&postgres::error::ErrorPosition::Internal { position, query: query.into() })
        );
    }
}

#[test]
fn each_takes_exactly_one_statement() {
    let mut session = Database::with_tables("").connect(Mode::Default);
    for function in TAKING_A_QUERY {
        assert!(session.run(&call(function, "-- first\nSELECT 1; /* last */")).count > 0);
        for (query, sqlstate, message) in [
            ("", "42601", "expected exactly one statement"),
            ("SELECT 1; SELECT 2", "42601", "expected exactly one statement"),
            ("DROP TABLE heap", "0A000", "the statement is not a query"),
        ] {
            let error = session.error(&call(function, query));
            assert_eq!((error.code().code(), error.message()), (sqlstate, message), "{function}: {query}");
        }
    }
    assert_eq!(session.text("SELECT count(*) FROM heap"), "10000");
}

#[test]
fn each_checks_the_caller_s_privileges() {
    let mut session = Database::with_tables("CREATE VIEW hidden AS TABLE sorted").connect(Mode::Default);
    session.run(
        "CREATE ROLE function_caller; GRANT SELECT (id, g, v) ON heap TO function_caller; SET ROLE function_caller",
    );
    for function in TAKING_A_QUERY {
        session.run(&call(function, &top_two("heap")));
        for query in [&top_two("sorted"), "SELECT note FROM heap", "TABLE hidden"] {
            assert_eq!(session.error(&call(function, query)).code().code(), "42501", "{function}: {query}");
        }
    }
}

#[test]
fn explain_and_rewrite_execute_nothing_and_verify_refuses_to_write() {
    let mut session = Database::with_tables("CREATE SEQUENCE calls").connect(Mode::Default);
    for function in ["explain", "rewrite"] {
        session.run(&call(function, "SELECT nextval('calls') FROM heap"));
        session.run(&call(function, "DELETE FROM heap"));
    }
    for query in
        ["DELETE FROM heap", "WITH gone AS (DELETE FROM heap RETURNING id) TABLE gone", "SELECT nextval('calls')"]
    {
        assert_eq!(session.error(&call("verify", query)).code().code(), "25006", "{query}");
    }
    assert_eq!(session.text("SELECT count(*) || ' ' || nextval('calls') FROM heap"), "10000 1");
}

#[test]
fn explain_names_the_node_the_reason_and_the_index() {
    let mut session = Database::with_tables("").connect(Mode::Default);
    let declined = top_two("heap").replace("SELECT id,", "SELECT lead(id) OVER (PARTITION BY g ORDER BY v, id),");
    for (query, words) in [(top_two("heap"), &["PartitionTopN", "CREATE INDEX"][..]), (declined, &["lead()"])] {
        let text = session.text(&call("explain", &query));
        let json = session.text(&format!("SELECT * FROM winnow.explain({}, 'json')", literal(&query)));
        assert!(serde_json::from_str::<serde_json::Value>(&json).is_ok(), "{json}");
        assert!(words.iter().all(|word| text.contains(word) && json.contains(word)), "{text}\n{json}");
    }
    let advice = session.text(&call("explain", &top_two("heap")));
    session.run(regex_lite::Regex::new("CREATE INDEX.*").unwrap().find(&advice).unwrap().as_str());
    assert_shows(&mut session, &top_two("heap"), winnow_tests::plan::Feature::IndexTopN);
}

#[test]
fn explain_prints_every_kind_of_expression() {
    let mut session = Database::with_tables("").connect(Mode::Default);
    for (value, printed) in [
        ("extract(year FROM to_timestamp(v))", "to_timestamp"),
        ("note IS NFC NORMALIZED", "is_normalized"),
        ("xmlparse(content note) IS NULL", "expression(note"),
        ("CASE g WHEN 1 THEN (ARRAY[v])[1] END", "ARRAY[v]"),
        ("g IN (SELECT v FROM sorted)", "subquery 1"),
        ("(heap).v + $1", "$1"),
    ] {
        let text = session.text(&call("explain", &top_two(&format!("heap WHERE ({value})::text <> ''"))));
        assert!(text.contains(printed), "{text}");
    }
}

#[test]
fn verify_tells_equal_answers_from_different_ones() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    for node in NODES {
        assert_eq!(same_result(&mut session, &query_using(node, "true")), "t");
    }
    assert_eq!(same_result(&mut session, "SELECT current_setting('winnow.enabled')"), "f");
    assert_eq!(session.text("SHOW winnow.enabled"), "on");
}

#[test]
fn status_gives_the_version_and_this_connection_s_counts() {
    let database = Database::with_tables("");
    let mut session = database.connect(Mode::Default);
    let version = session.text("SELECT extversion FROM pg_extension WHERE extname = 'pg_winnow'");
    assert!(session.column("SELECT value FROM winnow.status()").contains(&version));
    let total = |session: &mut Session| session.rule_counts().unwrap().values().sum::<u64>();
    assert_eq!(total(&mut session), 0);
    session.run(&top_two("heap"));
    assert!(total(&mut session) > 0);
    assert_eq!(total(&mut database.connect(Mode::Default)), 0);
}
