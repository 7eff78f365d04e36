//! What only a server can show of the rules: the path rules, second names, and the reasons in `winnow.explain`.

use winnow_tests::mode::Mode;
use winnow_tests::session::Session;

use crate::fixture::*;

const STORED: &str = "WITH c AS MATERIALIZED (SELECT id, g, v, v + 1 AS next FROM heap)";
const FEW: &str = "CREATE TABLE few AS SELECT i AS id FROM generate_series(1, 3) i; ANALYZE few";

/// The plan with its estimates, and whether the rule fired while it was made.
fn planned(session: &mut Session, rule: &str, query: &str) -> (String, bool) {
    let before = session.rule_counts().unwrap()[rule];
    let plan = session.text(&format!("EXPLAIN {query}"));
    (plan, session.rule_counts().unwrap()[rule] > before)
}

fn joined_to_few(table: &str, join: &str, condition: &str) -> String {
    format!("SELECT * FROM few {join} ({}) r ON {condition}", top_two(table))
}

#[test]
fn each_path_rule_changes_the_plan_until_it_is_disabled() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    let three_columns = "WITH c AS MATERIALIZED (SELECT h.id FROM heap h JOIN sorted s USING (id, v, note))";
    let union = "WITH c AS MATERIALIZED (TABLE heap UNION ALL TABLE sorted)";
    let misjudged = "h.id + 0 = h.id AND h.v + 0 = h.v";
    for (rule, query) in [
        ("memoize_cte_aggregate", format!("{STORED} SELECT (SELECT sum(b.v) FROM c b WHERE b.g = a.g) FROM c a")),
        ("cte_column_statistics", format!("{union} SELECT * FROM c WHERE g = 3")),
        ("cte_row_estimate", format!("{three_columns} SELECT * FROM c")),
        (
            "cte_guessed_at_one_row",
            "WITH c AS MATERIALIZED (SELECT * FROM heap WHERE v + 0 = 1 AND g + 0 = 1) TABLE c".into(),
        ),
        ("cut_row_estimate", top_two("heap").replace("rn <= 2", "rn IN (1, 2)")),
        (
            "hash_join_for_loop",
            format!("SELECT * FROM heap h JOIN ({}) r ON r.v = h.v WHERE {misjudged}", top_two("heap")),
        ),
    ] {
        session.run("RESET winnow.disabled_rules");
        let (with, fired) = planned(&mut session, rule, &query);
        assert!(fired, "{rule} did not fire:\n{with}");
        assert!(explain(&mut session, &query).lines().any(|line| line.trim() == rule), "{rule} is not listed");
        assert_stock_answer(&mut session, &query);

        session.run(&format!("SET winnow.disabled_rules = {rule}"));
        let (without, fired) = planned(&mut session, rule, &query);
        assert!(!fired && without != with, "{rule} is not off:\n{without}");
        assert_reason(&mut session, &query, rule, "is in winnow.disabled_rules");
    }
}

#[test]
fn a_path_rule_says_why_it_declines() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    for (subquery, reason) in [
        ("SELECT sum(b.v + a.id) FROM c b WHERE b.g = a.g", "an outer value that is no lookup key"),
        ("SELECT sum(b.v) FROM c b WHERE b.id = a.v", "too few rows"),
        ("SELECT sum(b.v) + (SELECT 1 FROM heap LIMIT 1) FROM c b WHERE b.g = a.g", "holds a sublink"),
    ] {
        assert_reason(&mut session, &format!("{STORED} SELECT ({subquery}) FROM c a"), "memoize_cte_aggregate", reason);
    }
    let computed = format!("{STORED} SELECT * FROM c WHERE next = 3");
    assert_reason(&mut session, &computed, "cte_column_statistics", "a table column with statistics");
}

#[test]
fn a_rule_that_makes_no_offer_says_why() {
    let mut session = Database::with_tables(FEW).connect(Mode::Forced);
    for (query, reason) in [
        (joined_to_few("heap", "JOIN", "r.g = few.id"), "no index has one of the keys"),
        (joined_to_few("sorted", "JOIN", "r.v = few.id"), "partitions every window"),
        (joined_to_few("sorted", "RIGHT JOIN", "r.g = few.id"), "an outer join keeps the subquery's rows"),
    ] {
        assert_reason(&mut session, &query, "pass join keys", reason);
    }
    for (output, table, reason) in
        [("t.id", "heap", "no index has one of the keys"), ("t.ctid", "sorted", "a whole row or a system column")]
    {
        let query =
            format!("SELECT DISTINCT ON (f.id) {output} FROM few f JOIN {table} t ON t.g = f.id ORDER BY f.id, t.v");
        assert_reason(&mut session, &query, "cut a table below its join", reason);
    }
}

#[test]
fn a_second_name_counts_and_disables_its_rule() {
    let mut session = Database::with_tables(FEW).connect(Mode::Default);
    session.run("SET winnow.min_plan_cost = 0; SET winnow.search_min_cost = 0");
    let read_twice = "WITH c AS (TABLE sorted) SELECT * FROM c a, c b WHERE (a.g, a.v, b.g, b.v) = (1, 5, 2, 6 + a.id)";
    let keyed = "SELECT * FROM few JOIN (SELECT *, rank() OVER (PARTITION BY g, v ORDER BY id) FROM sorted) r
                 ON r.g = few.id AND r.v = few.id";
    for (name, rule, query) in
        [("inlined_scan", "inline_cte_reader", read_twice), ("keyed_loop", "join_keys_into_window", keyed)]
    {
        assert!(planned(&mut session, name, query).1, "{name} is not counted");
        session.run(&format!("SET winnow.disabled_rules = {name}"));
        assert!(!planned(&mut session, rule, query).1, "{name} does not disable {rule}");
    }
}
