//! `winnow.explain` tells the truth: of the plan that runs, of parameters, and of the indexes that it advises.

use serde_json::Value;
use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};
use winnow_tests::session::{Session, literal};
use winnow_tests::sql_files;

use crate::fixture::*;

fn explained(session: &mut Session, query: &str) -> Value {
    serde_json::from_str(&session.text(&format!("SELECT winnow.explain({}, 'json')", literal(query)))).unwrap()
}

fn advised(session: &mut Session, query: &str) -> Vec<String> {
    serde_json::from_value(explained(session, query)["indexes"].take()).unwrap()
}

#[test]
fn it_describes_the_plan_that_runs() {
    let mut session = CLUSTER.create_workload("explained", 100_000);
    let cursor = (
        "cursor".into(),
        "DECLARE c CURSOR FOR SELECT DISTINCT ON (store_id) * FROM orders ORDER BY store_id, amount".into(),
    );
    for (name, query) in sql_files("bench/workload/queries").into_iter().chain([cursor]) {
        let stock = session.text(&format!("SET LOCAL winnow.enabled = off; EXPLAIN {query}"));
        let (plan, explanation) = (Plan::of(&mut session, "COSTS OFF", &query), explained(&mut session, &query));
        let is_changed = session.text(&format!("EXPLAIN {query}")) != stock;
        assert_eq!(explanation["changed"], is_changed, "{name}");
        assert!(
            explain(&mut session, &query).starts_with(if is_changed { "Changed: " } else { "Not changed: " }),
            "{name}"
        );
        let costs = explanation["costs"].as_array().unwrap().iter();
        let chosen = Vec::from_iter(
            costs
                .filter(|it| it["chosen"] == true && !it["instead_of"].is_null())
                .map(|it| it["plan"].as_str().unwrap()),
        );
        for (word, feature) in [
            ("index in", Feature::IndexTopN),
            ("hash", Feature::HashTopN),
            ("exact in", Feature::ExactTopN),
            ("parallel hash", Feature::PartialTopN),
        ] {
            let is_chosen = chosen.iter().any(|path| path.contains(word));
            let is_part_of_index_path = plan.shows(Feature::IndexTopN) && !is_chosen;
            assert!(
                is_chosen == plan.shows(feature) || word.contains("hash") && is_part_of_index_path,
                "{name}: {chosen:?}, {word}"
            );
        }
    }
}

#[test]
fn what_a_rule_has_rewritten_is_not_left_alone() {
    let few = "CREATE TABLE few AS SELECT 5 AS v; CREATE INDEX ON sorted (v); ANALYZE few";
    let mut session = Database::new(&(tables(100_000) + few)).connect(Mode::Default);
    for query in [
        "SELECT * FROM few JOIN (SELECT *, rank() OVER (PARTITION BY v ORDER BY id) FROM sorted) r USING (v)",
        "SELECT s.* FROM sorted s JOIN (SELECT g, max(v) AS v FROM sorted GROUP BY g) m USING (g, v)",
    ] {
        let text = explain(&mut session, query);
        assert!(text.starts_with("Changed") && !text.contains("Left alone"), "{text}");
    }
}

#[test]
fn parameters_get_values_and_a_guessed_bound_is_told() {
    let mut session = Database::with_tables("").connect(Mode::Default);
    let query = literal(&top_two("heap WHERE note <> $2 OR $3::date IS NULL").replace("<= 2", "<= $1"));
    let mut text = |arguments: &str| session.text(&format!("SELECT winnow.explain({query}{arguments})"));
    assert!(text("").contains("Assumed:\n  a bound of 10 for row_number()") && text("") == text(", params => NULL"));
    for arguments in [", params => '{3,x,NULL}'", ", ARRAY['3', 'x', '2020-01-01']"] {
        assert!(text(arguments).starts_with("Changed") && !text(arguments).contains("Assumed"), "{}", text(arguments));
    }
    assert!(!text(", params => '{60000,x,NULL}'").contains("PartitionTopN"));
    for arguments in [
        ", 'json', params => '{3,x,NULL}'",
        ", params => '{3,x,NULL}', format => 'json'",
        ", 'json'",
        ", format => 'json'",
    ] {
        assert!(text(arguments).contains(r#""changed": true"#), "{arguments}");
    }
    let verify =
        |values: &str| format!("SELECT same_result || ' ' || rows_on FROM winnow.verify({query}, params => {values})");
    assert_eq!(session.text(&verify("'{3,x,NULL}'")), "true 30");
    for (values, sqlstate) in
        [("NULL", "42P02"), ("'{3}'", "42P02"), ("'{3,x,NULL,4}'", "22023"), ("'{three,x,NULL}'", "22P02")]
    {
        assert_eq!(session.error(&verify(values)).code().code(), sqlstate, "{values}");
    }
}

#[test]
fn an_advised_index_is_used_and_has_about_the_stated_size() {
    let parted = r#"CREATE TABLE "Parted" (LIKE heap) PARTITION BY LIST (g); CREATE TABLE rest (note text, v int, g int, id int);
                    CREATE TABLE one PARTITION OF "Parted" FOR VALUES IN (1); ALTER TABLE "Parted" ATTACH PARTITION rest DEFAULT;
                    INSERT INTO "Parted" TABLE heap"#;
    let mut session = Database::new(&(tables(100_000) + parted)).connect(Mode::Default);
    session.run("VACUUM ANALYZE");
    for (query, expected) in [
        (top_two("heap"), "CONCURRENTLY ON public.heap (g, v, id)"),
        (top_two("\"Parted\""), "ON public.\"Parted\" (g, v, id)"),
        (
            "SELECT DISTINCT ON (g) * FROM heap WHERE v = 7 ORDER BY g, id DESC".into(),
            "CONCURRENTLY ON public.heap (v, g, id DESC)",
        ),
        (
            "SELECT DISTINCT ON (g % 5) * FROM heap ORDER BY g % 5, note COLLATE \"C\" DESC NULLS LAST".into(),
            "CONCURRENTLY ON public.heap (((g % 5)), note COLLATE \"C\" DESC NULLS LAST)",
        ),
        ("SELECT DISTINCT g FROM heap".into(), "CONCURRENTLY ON public.heap (g)"),
    ] {
        let advice = explained(&mut session, &query)["index_advice"][0].clone();
        assert_eq!(advice["statements"][0], format!("CREATE INDEX {expected};"), "{}", explain(&mut session, &query));
        let size = "SELECT sum(pg_relation_size(indexrelid)) FROM pg_index";
        let before: f64 = session.text(&format!("BEGIN; {size}")).parse().unwrap();
        session.run(&format!("CREATE INDEX advised {}", expected.replace("CONCURRENTLY", "")));
        let ratio = (session.text(size).parse::<f64>().unwrap() - before) / advice["bytes"].as_f64().unwrap();
        assert!((0.6..1.5).contains(&ratio) && advice["expected_gain"].as_f64() > Some(2.0), "{ratio}: {advice}");
        assert!(["advised", "_idx"].iter().any(|name| session.plan(&query).contains(name)), "{}", session.plan(&query));
        assert_eq!(advised(&mut session, &query), [""; 0]);
        session.run("ROLLBACK");
    }
}

#[test]
fn no_index_is_advised_that_would_not_pay() {
    let more = "CREATE INDEX ON sorted (v); CREATE TABLE unanalyzed AS TABLE heap;
                CREATE FUNCTION least_v() RETURNS int IMMUTABLE LANGUAGE plpgsql
                  AS 'DECLARE v int; BEGIN EXECUTE $$SELECT min(v) FROM heap WHERE g = 1$$ INTO v; RETURN v; END'";
    let mut session = Database::new(&(tables(100_000) + more)).connect(Mode::Default);
    for query in [
        "SELECT DISTINCT ON (id) * FROM heap ORDER BY id, v",
        "SELECT DISTINCT note FROM heap",
        "SELECT DISTINCT ON (g) * FROM heap WHERE g <> 0 ORDER BY g, v / g",
        "SELECT DISTINCT ON (id) * FROM unanalyzed ORDER BY id, v",
        "SELECT DISTINCT ON (id / 2) * FROM heap ORDER BY id / 2, v",
        "SELECT DISTINCT ON (g) * FROM sorted WHERE v = 7 ORDER BY g, note",
    ] {
        assert_eq!(advised(&mut session, query), [""; 0], "{query}");
    }
    let by_expression = advised(&mut session, "SELECT DISTINCT ON (g) * FROM heap WHERE v % 2 = 1 ORDER BY g, id");
    assert!(by_expression.iter().all(|index| !index.contains('%')), "{by_expression:?}");
    // A query that runs while the advice is priced must not see the index.
    assert_eq!(advised(&mut session, &top_two("heap WHERE v >= least_v()")).len(), 1);
}
