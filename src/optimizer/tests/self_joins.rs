//! A table that is read a second time, to find the first row of each group.

use super::case::cases;
use crate::optimizer::report::Decline::*;

const NEWEST: [&str; 1] = ["rank 1 by [g DESC] on [at DESC] where [g IS NOT NULL]"];
const JOINED_NEWEST: [&str; 1] = ["rank 1 by [a.g DESC] on [a.at DESC] where [a.g IS NOT NULL]"];
const NEWEST_OR_NULL: [&str; 1] = ["rank 1 by [g DESC] on [at DESC] where [g IS NOT NULL] + all where [(g IS NULL)]"];
const WITH_TIE_BREAK: [&str; 1] =
    ["first by [g] on [at DESC, id DESC] where [g IS NOT NULL] + all where [(g IS NULL)]"];

fn joined_back(results: &str, subquery: &str, rest: &str) -> String {
    format!("SELECT {results} FROM log a JOIN (SELECT g, max(at) AS top FROM log {subquery}) m ON {rest}")
}

fn rows_where(condition: &str) -> String {
    format!("SELECT id FROM log a WHERE {condition}")
}

fn none_with(condition: &str) -> String {
    rows_where(&format!("NOT EXISTS (SELECT 1 FROM log b WHERE b.g = a.g AND {condition})"))
}

fn anti_join(results: &str, tested: &str) -> String {
    format!("SELECT {results} FROM log a LEFT JOIN log b ON b.g = a.g AND b.at > a.at WHERE {tested} IS NULL")
}

cases! {
    max_joined_back {
        the_table_stands_for_the_subquery: becomes(
            "SELECT m.top FROM w JOIN (SELECT k, max(id) AS top FROM w GROUP BY k) m ON m.top = w.id",
            "SELECT id FROM (SELECT id, NULL AS k FROM (SELECT DISTINCT ON (k) id FROM w ORDER BY k, id DESC) first_rows) w",
        );
        join: fires(joined_back("a.id", "GROUP BY g", "m.g = a.g AND m.top = a.at"), JOINED_NEWEST);
        table_of_postgres_fdw: fires(
            "SELECT id FROM remote a WHERE v = (SELECT min(v) FROM remote b WHERE b.g = a.g)",
            ["rank 1 by [g] on [v] where [g IS NOT NULL, v IS NOT NULL]"],
        );
        table_of_another_wrapper: declines("SELECT id FROM file a WHERE v = (SELECT min(v) FROM file b WHERE b.g = a.g)", NoTable);
        filter_that_a_foreign_server_would_lose: declines(
            "SELECT id FROM remote a WHERE id < 9 AND v = (SELECT min(v) FROM remote b WHERE b.g = a.g)",
            WidensRemoteScan,
        );
        in_test: fires(rows_where("(g, at) IN (SELECT g, max(at) FROM log GROUP BY g)"), NEWEST);
        correlated: fires(rows_where("at = (SELECT max(at) FROM log b WHERE b.g = a.g)"), NEWEST);
        correlated_and_grouped: fires(rows_where("at >= (SELECT max(at) FROM log b WHERE b.g = a.g GROUP BY g)"), NEWEST);
        nullable_minimum: fires(
            rows_where("v = (SELECT min(v) FROM log b WHERE b.g = a.g)"),
            ["rank 1 by [g] on [v] where [g IS NOT NULL, v IS NOT NULL]"],
        );
        unique_value_needs_no_keys_or_filters: fires(
            rows_where("id IN (SELECT max(id) FROM log WHERE x > 5 GROUP BY g)"),
            ["first by [g] on [id DESC] where [x > 5]"],
        );
        first_ids: fires(
            rows_where("id IN (SELECT id FROM log b WHERE b.g = a.g ORDER BY x LIMIT 2)"),
            ["row_number 2 by [g] on [x] where [g IS NOT NULL]"],
        );
        first_value: fires(rows_where("at = (SELECT at FROM log b WHERE b.g = a.g ORDER BY at DESC LIMIT 1)"), NEWEST);
        key_of_a_parent_in_on: fires(
            "SELECT a.id FROM u LEFT JOIN log a ON a.g = u.id AND a.at = (SELECT max(at) FROM log b WHERE b.g = u.id)",
            JOINED_NEWEST,
        );
        filter_of_the_table_stays_above:
            fires(rows_where("x > 5 AND at = (SELECT max(at) FROM log b WHERE b.g = a.g)"), NEWEST);
        filter_of_both: fires(
            rows_where("x > 5 AND at = (SELECT max(at) FROM log b WHERE b.g = a.g AND x > 5)"),
            ["rank 1 by [g DESC] on [at DESC] where [x > 5, g IS NOT NULL]"],
        );
        filter_on_the_key: fires(
            joined_back("a.id", "WHERE g > 5 GROUP BY g", "m.g = a.g AND m.top = a.at"),
            ["rank 1 by [a.g DESC] on [a.at DESC] where [a.g > 5]"],
        );
        filter_of_the_subquery_alone:
            declines(rows_where("at = (SELECT max(at) FROM log b WHERE b.g = a.g AND x > 5)"), OtherFilters);
        raising_test_of_the_key_could_overtake_its_guard: declines(
            rows_where("x > 5 AND raises(g) AND at = (SELECT max(at) FROM log b WHERE b.g = a.g)"),
            CouldRaise,
        );
        also_from_another_block: declines(
            "SELECT g FROM (SELECT g FROM log WHERE x > 5 AND id IN (SELECT max(id) FROM log GROUP BY g)) s WHERE raises(g)",
            CouldRaise,
        );
        filter_of_the_aggregate_picks_no_group: declines(
            rows_where("at = (SELECT max(at) FILTER (WHERE b.g = a.g) FROM log b GROUP BY g LIMIT 1)"),
            OuterValueIsNoKey,
        );
        key_left_out: declines(rows_where("at IN (SELECT max(at) FROM log GROUP BY g)"), NotJoinedOnKeys);
        another_column: declines(rows_where("v = (SELECT max(at) FROM log b WHERE b.g = a.g)"), NotJoinedOnKeys);
        below_the_maximum: declines(rows_where("at <= (SELECT max(at) FROM log b WHERE b.g = a.g)"), NotJoinedOnKeys);
        running_maximum:
            declines(rows_where("at = (SELECT max(at) FROM log b WHERE b.g = a.g AND b.id <= a.id)"), OuterValueIsNoKey);
        null_is_first: declines(
            rows_where("v = (SELECT v FROM log b WHERE b.g = a.g ORDER BY v DESC LIMIT 1)"),
            NullsComeFirst,
        );
        having: declines(
            joined_back("a.id", "GROUP BY g HAVING count(*) > 1", "m.g = a.g AND m.top = a.at"),
            SubqueryDoesMore,
        );
        count_is_read: declines(
            "SELECT m.rows FROM w JOIN (SELECT max(id) AS top, count(*) AS rows FROM w GROUP BY k) m ON m.top = w.id",
            SubqueryIsRead,
        );
        subquery_is_preserved: declines(
            "SELECT w.id FROM (SELECT max(id) AS top FROM w GROUP BY k) m LEFT JOIN w ON m.top = w.id",
            PreservedSide,
        );
        table_is_preserved:
            ignores("SELECT w.id FROM w LEFT JOIN (SELECT max(id) AS top FROM w GROUP BY k) m ON m.top = w.id");
        one_maximum: ignores(rows_where("at = (SELECT max(at) FROM log)"));
        under_or: ignores(rows_where("x > 5 OR at = (SELECT max(at) FROM log b WHERE b.g = a.g)"));
    }

    no_newer_row {
        the_join_goes: becomes(
            "SELECT a.id FROM w a LEFT JOIN w b ON b.k = a.k AND b.id > a.id WHERE b.id IS NULL AND a.k > 0",
            "SELECT id
             FROM (SELECT * FROM (SELECT DISTINCT ON (k) * FROM w WHERE k IS NOT NULL ORDER BY k, id DESC) first_rows) a
             WHERE k > 0",
        );
        a_null_key_has_no_newer_row: fires(none_with("b.at > a.at"), NEWEST_OR_NULL);
        nor_has_a_null_value: fires(
            none_with("a.v > b.v"),
            ["rank 1 by [g] on [v] where [g IS NOT NULL, v IS NOT NULL] + all where [(g IS NULL OR v IS NULL)]"],
        );
        another_row_is_implied: fires(none_with("b.at > a.at AND b.id <> a.id"), NEWEST_OR_NULL);
        tie_break_by_or: fires(none_with("(b.at > a.at OR b.at = a.at AND b.id > a.id)"), WITH_TIE_BREAK);
        tie_break_by_and: fires(none_with("b.at >= a.at AND (b.at > a.at OR NOT b.id <= a.id)"), WITH_TIE_BREAK);
        tie_break_by_rows: fires(none_with("(a.at, a.id) < (b.at, b.id)"), WITH_TIE_BREAK);
        nulls_of_the_partner_are_read: fires(
            anti_join("a.id, b.x", "b.at"),
            ["rank 1 by [a.g DESC] on [a.at DESC] where [a.g IS NOT NULL] + all where [(a.g IS NULL)]"],
        );
        key_of_a_parent: fires(
            "SELECT a.id FROM u LEFT JOIN log a ON a.g = u.id LEFT JOIN log b ON b.g = u.id AND b.at > a.at
             WHERE b.id IS NULL",
            JOINED_NEWEST,
        );
        a_parent_could_lose_its_rows: declines(
            "SELECT a.id FROM u LEFT JOIN log a ON a.g = u.id AND a.x > 5
             WHERE NOT EXISTS (SELECT 1 FROM log b WHERE b.g = a.g AND b.at > a.at)",
            PreservedSide,
        );
        raising_test_of_the_key: declines(none_with("b.at > a.at") + " AND raises(g)", CouldRaise);
        ties_beat_each_other: declines(none_with("b.at >= a.at AND b.id <> a.id"), NoOrder);
        better_in_both: declines(none_with("b.at > a.at AND b.id > a.id"), NoOrder);
        nullable_tie_break: declines(none_with("(b.at, b.v) > (a.at, a.v)"), NullableTieBreak);
        filter_of_the_partner_alone: declines(none_with("b.at > a.at AND b.x > 5"), OtherFilters);
        nullable_column_is_tested: declines(anti_join("a.id", "b.x"), TestedColumnIsNullable);
        exists: ignores(rows_where("EXISTS (SELECT 1 FROM log b WHERE b.g = a.g AND b.at > a.at)"));
        another_table: ignores(rows_where("NOT EXISTS (SELECT 1 FROM t b WHERE b.g = a.g AND b.v > a.v)"));
    }
}
