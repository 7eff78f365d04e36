//! Correlated subqueries of one block that run as one.

use super::case::cases;
use crate::optimizer::report::Decline::*;

const LAST: &str = "FROM t WHERE g = u.k ORDER BY id DESC LIMIT 1";
const MERGED: [&str; 1] = ["merge_twin_subqueries in main"];

fn both(first: &str, second: &str) -> String {
    format!("SELECT (SELECT {first}), (SELECT {second}) FROM u")
}

cases! {
    merge_twin_subqueries {
        one_row_for_two_columns: becomes(
            both(&format!("v {LAST}"), &format!("n {LAST}")),
            &format!("SELECT v, n FROM u LEFT JOIN LATERAL (SELECT v, n {LAST}) twins ON true"),
        );
        pasted_into_where: becomes(
            format!("SELECT (SELECT v {LAST}) FROM u WHERE (SELECT v {LAST}) > 3"),
            &format!("SELECT v FROM u LEFT JOIN LATERAL (SELECT v {LAST}) twins ON true WHERE v > 3"),
        );
        after_the_limit: becomes(
            format!("SELECT (SELECT v {LAST}), (SELECT n {LAST}) FROM u ORDER BY u.id LIMIT 20"),
            &format!("SELECT v, n FROM (SELECT id, k FROM u ORDER BY id LIMIT 20) u LEFT JOIN LATERAL (SELECT v, n {LAST}) twins ON true ORDER BY u.id"),
        );
        aggregates_with_other_filters: becomes(
            both("count(*) FROM t WHERE g = u.k", "sum(v) FROM t WHERE g = u.k AND v > 0"),
            "SELECT a, b FROM u LEFT JOIN LATERAL (SELECT count(*) AS a, sum(v) FILTER (WHERE v > 0) AS b FROM t WHERE g = u.k) twins ON true",
        );
        grouped_by_the_key: becomes(
            both("count(*) FROM t WHERE g = u.k AND v > 0 GROUP BY g", "sum(v) FROM t WHERE g = u.k GROUP BY g"),
            "SELECT a, b FROM u LEFT JOIN LATERAL (
               SELECT sum(v) AS b, CASE WHEN count(*) FILTER (WHERE v > 0) > 0 THEN count(*) FILTER (WHERE v > 0) END AS a
               FROM t WHERE g = u.k GROUP BY g) twins ON true",
        );
        by_a_unique_key: fires(both("v FROM t WHERE id = u.k", "n FROM t WHERE id = u.k"), MERGED);
        raising_results_of_the_statement: becomes(
            format!("SELECT (SELECT raises(v) {LAST}), (SELECT n {LAST}) FROM u WHERE u.id > 0"),
            &format!("SELECT x, n FROM (SELECT k FROM u WHERE id > 0 OFFSET 0) u LEFT JOIN LATERAL (SELECT raises(v) AS x, n {LAST}) twins ON true"),
        );
        raising_under_case: declines(format!("SELECT CASE WHEN k > 0 THEN (SELECT raises(v) {LAST}) END, (SELECT n {LAST}) FROM u"), EvaluatesMore);
        raising_in_a_subquery: declines(format!("SELECT * FROM ({}) s", both(&format!("raises(v) {LAST}"), &format!("n {LAST}"))), EvaluatesMore);
        a_second_row_is_an_error: declines(both("v FROM t WHERE g = u.k", "n FROM t WHERE g = u.k"), MayReturnSeveralRows);
        several_groups: declines(both("count(*) FROM t WHERE g = u.k GROUP BY v", "sum(g) FROM t WHERE g = u.k GROUP BY v"), MayReturnSeveralRows);
        volatile: declines(both(&format!("volatile(v) {LAST}"), &format!("n {LAST}")), Volatile);
        other_order: ignores(both(&format!("v {LAST}"), "v FROM t WHERE g = u.k ORDER BY id LIMIT 1"));
        other_offset: ignores(both(&format!("v {LAST}"), &format!("v {LAST} OFFSET 1")));
        other_key: ignores(both("count(*) FROM t WHERE g = u.k", "count(*) FROM t WHERE g = u.id"));
        in_an_on_clause: ignores(format!("SELECT (SELECT v {LAST}) FROM u LEFT JOIN w ON w.k = (SELECT n {LAST})"));
    }
}
