//! Windows whose first rows are asked for without a filter on a rank.

use super::case::cases;
use crate::optimizer::report::Decline::*;

fn beside(function: &str, condition: &str) -> String {
    format!("SELECT id FROM (SELECT id, v, {function} AS m FROM t) x WHERE {condition}")
}

fn distinct(results: &str) -> String {
    format!("SELECT DISTINCT {results}, first_value(id) OVER (PARTITION BY g ORDER BY v) AS f FROM t")
}

fn pivot(function: &str, results: &str, rest: &str) -> String {
    format!("SELECT {results} FROM (SELECT g, v, {function}() OVER (PARTITION BY g ORDER BY v) AS r FROM t) x {rest}")
}

fn by_g(results: &str) -> String {
    pivot("row_number", results, "GROUP BY g")
}

cases! {
    window_max_as_rank {
        the_window_gets_an_order_and_a_rank: becomes(
            beside("max(v) OVER (PARTITION BY g)", "v = m"),
            "SELECT id FROM (
               SELECT id, v, m FROM (
                 SELECT id, v, max(v) OVER (PARTITION BY g ORDER BY v DESC) AS m,
                        rank() OVER (PARTITION BY g ORDER BY v DESC) AS r
                 FROM t WHERE v IS NOT NULL) ranked
               WHERE r <= 1) x
             WHERE v = m",
        );
        minimum: fires(beside("min(v) OVER (PARTITION BY g)", "m >= v"), ["keep 1"]);
        flag: fires(beside("v = max(v) OVER (PARTITION BY g)", "m"), ["keep 1"]);
        beside_a_count: fires(beside("count(*) OVER (PARTITION BY g) AS c, max(v) OVER (PARTITION BY g)", "v = m"), ["keep 1"]);
        beside_a_sum: declines(
            beside("sum(v) OVER (PARTITION BY g) AS s, max(v) OVER (PARTITION BY g)", "v = m"),
            NeedsLaterRows("sum".into()),
        );
        running_maximum: ignores(beside("max(v) OVER (PARTITION BY g ORDER BY id)", "v = m"));
        another_column: ignores(beside("max(v) OVER (PARTITION BY g)", "id = m"));
        below_the_maximum: ignores(beside("max(v) OVER (PARTITION BY g)", "v <= m"));
    }

    distinct_first_value {
        a_result_that_raises_on_null_waits_for_the_bound: becomes(
            "SELECT DISTINCT g, raises(coalesce(first_value(id) OVER (PARTITION BY g ORDER BY v), 0)) AS f FROM t",
            "SELECT DISTINCT g, f FROM (
               SELECT g, raises(coalesce(f, 0)) AS f FROM (
                 SELECT first_value(id) OVER (PARTITION BY g ORDER BY v) AS f, row_number() OVER (PARTITION BY g ORDER BY v) AS r, g FROM t) ranked
               WHERE r <= 1) best",
        );
        one_row_of_each_partition: becomes(
            distinct("g") + " ORDER BY f LIMIT 5",
            "SELECT DISTINCT g, f FROM (
               SELECT g, first_value(id) OVER (PARTITION BY g ORDER BY v) AS f,
                      row_number() OVER (PARTITION BY g ORDER BY v) AS r
               FROM t) ranked
             WHERE r <= 1 ORDER BY f LIMIT 5",
        );
        function_of_the_key: fires(distinct("harmless(g)"), ["keep 1"]);
        beside_a_count: fires(distinct("count(*) OVER (PARTITION BY g)"), ["keep 1"]);
        another_column: declines(distinct("g, v"), DiffersWithinPartition);
        spelling_of_an_equal_key: declines(
            "SELECT DISTINCT harmless(n), first_value(id) OVER (PARTITION BY n ORDER BY v) FROM t",
            DiffersWithinPartition,
        );
        another_order: declines(
            distinct("first_value(id) OVER (PARTITION BY g ORDER BY v DESC)"),
            OtherWindow("first_value".into()),
        );
        without_distinct: ignores("SELECT g, first_value(id) OVER (PARTITION BY g ORDER BY v) FROM t");
    }

    pivot_of_ranks {
        largest_rank: fires(by_g("max(CASE WHEN r = 2 THEN v END), sum(v) FILTER (WHERE r < 4)"), ["keep 3"]);
        several_branches: fires(by_g("sum(CASE WHEN r = 4 THEN v WHEN r = 1 THEN g END)"), ["keep 4"]);
        one_more_row_gives_the_else: fires(by_g("sum(CASE WHEN r = 2 THEN v ELSE 0 END)"), ["keep 3"]);
        extreme_of_a_key: fires(by_g("max(g), max(CASE WHEN r = 1 THEN v END)"), ["keep 1"]);
        joined_by_its_key: fires(
            pivot("rank", "max(CASE WHEN r = 2 THEN v END)", "RIGHT JOIN u ON g = u.id GROUP BY u.k"),
            ["keep 2"],
        );
        rank_may_skip_the_next: ignores(pivot("rank", "max(CASE WHEN r = 2 THEN v ELSE 0 END)", "GROUP BY g"));
        else_is_counted: ignores(by_g("count(CASE WHEN r = 2 THEN v ELSE 0 END)"));
        nulls_are_collected: ignores(by_g("array_agg(CASE WHEN r = 2 THEN v END)"));
        beside_a_count: declines(by_g("max(CASE WHEN r = 1 THEN v END), count(*)"), NeedsEveryRow("count".into()));
        other_groups: declines(pivot("row_number", "max(CASE WHEN r = 1 THEN g END)", "GROUP BY v"), GroupCouldVanish);
        first_row_may_be_dropped:
            declines(pivot("row_number", "max(CASE WHEN r = 1 THEN v END)", "WHERE v > 5 GROUP BY g"), GroupCouldVanish);
        bounded_already: ignores(pivot("row_number", "max(CASE WHEN r = 1 THEN v END)", "WHERE r < 5 GROUP BY g"));
    }
}
