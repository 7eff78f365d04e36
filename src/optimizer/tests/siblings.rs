//! Aggregates over the same rows that become one pass.

use super::case::cases;
use crate::optimizer::report::Decline::*;

const MERGED: [&str; 1] = ["merge_sibling_aggregates in sublink"];

/// Both run on stock.
fn tiles(first: &str, second: &str) -> String {
    format!("SELECT (SELECT {first}), (SELECT {second})")
}

/// Neither need run on stock.
fn tiles_under_case(first: &str, second: &str) -> String {
    format!("SELECT CASE WHEN k = 1 THEN (SELECT {first}) ELSE (SELECT {second}) END FROM u")
}

cases! {
    merge_sibling_aggregates {
        scalar_subqueries: becomes(
            tiles("count(*) FROM t WHERE g = 1 AND v = 2", "sum(v) FROM t WHERE v = 3 AND g = 1"),
            "WITH pass AS MATERIALIZED (SELECT count(*) FILTER (WHERE v = 2) AS a, sum(v) FILTER (WHERE v = 3) AS b
                                        FROM t WHERE g = 1 AND (v = 2 OR v = 3))
             SELECT (SELECT a FROM pass), (SELECT b FROM pass)",
        );
        buckets_without_a_gap: becomes(
            tiles("count(*) FROM t WHERE v >= 11 AND v < 20", "sum(g) FROM t WHERE 0 < v AND v <= 10"),
            "WITH pass AS MATERIALIZED (SELECT count(*) FILTER (WHERE v >= 11 AND v < 20) AS a, sum(g) FILTER (WHERE 0 < v AND v <= 10) AS b
                                        FROM t WHERE 0 < v AND v < 20)
             SELECT (SELECT a FROM pass), (SELECT b FROM pass)",
        );
        buckets_with_a_gap: becomes(
            tiles("count(*) FROM t WHERE v < 10", "sum(g) FROM t WHERE v > 900"),
            "WITH pass AS MATERIALIZED (SELECT count(*) FILTER (WHERE v < 10) AS a, sum(g) FILTER (WHERE v > 900) AS b FROM t WHERE v < 10 OR v > 900)
             SELECT (SELECT a FROM pass), (SELECT b FROM pass)",
        );
        a_union_with_having: becomes(
            "SELECT count(*) FROM t UNION ALL SELECT sum(v) FROM t WHERE v = 3 HAVING count(*) > 5",
            "WITH pass AS MATERIALIZED (SELECT count(*) AS a, sum(v) FILTER (WHERE v = 3) AS b, count(*) FILTER (WHERE v = 3) AS c FROM t)
             SELECT a FROM pass UNION ALL SELECT b FROM pass WHERE c > 5",
        );
        a_group_that_one_lacks: becomes(
            "SELECT a.s, b.m FROM (SELECT g, sum(v) AS s FROM t GROUP BY g) a JOIN (SELECT g, max(v) AS m FROM t WHERE v = 3 GROUP BY g) b ON a.g = b.g",
            "WITH pass AS MATERIALIZED (SELECT g, sum(v) AS s, max(v) FILTER (WHERE v = 3) AS m, count(*) FILTER (WHERE v = 3) AS c FROM t GROUP BY g)
             SELECT a.s, b.m FROM (SELECT g, s FROM pass) a JOIN (SELECT g, m FROM pass WHERE c > 0) b ON a.g = b.g",
        );
        a_raising_result_waits_for_its_group: becomes(
            "SELECT raises(count(*)) FROM t WHERE v = 3 GROUP BY g UNION ALL SELECT sum(v) FROM t GROUP BY g",
            "WITH pass AS MATERIALIZED (SELECT g, count(*) FILTER (WHERE v = 3) AS c, sum(v) AS s FROM t GROUP BY g)
             SELECT raises(c) FROM (SELECT * FROM pass WHERE c > 0 OFFSET 0) own UNION ALL SELECT s FROM pass",
        );
        a_raising_condition_comes_last: becomes(
            tiles("count(*) FROM t WHERE raises(v) = 1 AND g = 1", "sum(v) FROM t"),
            "WITH pass AS MATERIALIZED (SELECT count(*) FILTER (WHERE (g = 1) IS TRUE AND raises(v) = 1) AS a, sum(v) AS b FROM t)
             SELECT (SELECT a FROM pass), (SELECT b FROM pass)",
        );
        over_a_join: fires(tiles("count(*) FROM t JOIN u ON u.id = t.g AND k = 1", "count(*) FROM t, u WHERE t.g = u.id AND k = 2"), MERGED);
        raising_arguments_that_stock_computes: fires(tiles("sum(raises(v)) FROM t WHERE g = 1", "sum(v) FROM t"), MERGED);
        under_case: fires(tiles_under_case("count(*) FROM t WHERE g = 1", "raises(sum(v)) FROM t"), MERGED);
        raising_argument_under_case: declines(tiles_under_case("sum(raises(v)) FROM t", "count(*) FROM t"), EvaluatesMore);
        raising_branch_under_limit: declines("SELECT * FROM (SELECT count(*) AS c FROM t UNION ALL SELECT sum(raises(v)) FROM t) s LIMIT 1", EvaluatesMore);
        two_raising_conditions: declines(tiles("count(*) FROM t WHERE raises(g) = 1 AND raises(v) = 1", "count(*) FROM t"), EvaluatesMore);
        a_raising_column_of_the_input: declines(
            tiles("sum(x) FROM (SELECT g, raises(v) AS x FROM t) s WHERE g = 1", "count(*) FROM (SELECT g, raises(v) AS x FROM t) s"),
            EvaluatesMore,
        );
        keys_with_several_spellings: declines("SELECT n, count(*) FROM t GROUP BY n UNION ALL SELECT n, sum(v) FROM t WHERE g = 1 GROUP BY n", KeysHaveSpellings);
        volatile: declines(tiles("sum(volatile(v)) FROM t", "count(*) FROM t"), Volatile);
        other_tables: ignores(tiles("count(*) FROM u", "count(*) FROM w"));
        other_joins: ignores(tiles("count(*) FROM t JOIN u ON u.id = t.g", "count(*) FROM t JOIN u ON u.id = t.v"));
        on_is_not_where: ignores(tiles("count(*) FROM t LEFT JOIN u ON u.id = t.g AND k = 1", "count(*) FROM t LEFT JOIN u ON u.id = t.g WHERE k = 1"));
        other_sublinks: ignores(tiles("count(*) FROM t WHERE g IN (SELECT k FROM u)", "count(*) FROM t WHERE g IN (SELECT k FROM w)"));
        other_keys: ignores("SELECT count(*) FROM t GROUP BY g UNION ALL SELECT count(*) FROM t GROUP BY v");
        foreign_table: ignores(tiles("count(*) FROM remote", "sum(v) FROM remote"));
        the_end_of_an_index: ignores(tiles("max(id) FROM t", "count(*) FROM t"));
    }
}
