//! Correlated subqueries that are computed for all keys at once, or cached.

use super::case::cases;
use crate::optimizer::report::Decline::*;

/// `t.v` has no index.
fn for_each(subquery: &str) -> String {
    format!("SELECT (SELECT {subquery}) FROM u")
}

fn cached(sql: &str) -> String {
    format!("SET disabled_rules = group_subquery_once, store_subquery_rows; {sql}")
}

cases! {
    group_subquery_once {
        a_count_of_nothing_is_zero: becomes(
            for_each("harmless(count(*), sum(g)) FROM t WHERE v = u.k AND g > 0"),
            "WITH groups AS MATERIALIZED (SELECT v, count(*) AS c, sum(g) AS s FROM t WHERE g > 0 GROUP BY v)
             SELECT (SELECT harmless(coalesce(c, 0), s) FROM (SELECT *) one LEFT JOIN groups ON v = u.k) FROM u",
        );
        its_own_groups_stay_absent: becomes(
            for_each("count(*) FROM t WHERE v = u.k GROUP BY g HAVING g > 1"),
            "WITH groups AS MATERIALIZED (SELECT g, v, count(*) AS c FROM t GROUP BY g, v)
             SELECT (SELECT c FROM groups WHERE v = u.k AND g > 1) FROM u",
        );
        only_the_keys_asked_for: becomes(
            "SELECT (SELECT sum(g) FROM t WHERE v = u.k) FROM u WHERE u.id = 7",
            "WITH groups AS MATERIALIZED (SELECT v, sum(g) AS s FROM t WHERE v IN (SELECT k FROM u WHERE id = 7) GROUP BY v)
             SELECT (SELECT s FROM (SELECT *) one LEFT JOIN groups ON v = u.k) FROM u WHERE u.id = 7",
        );
        all_keys_if_a_missing_one_could_raise: becomes(
            "SELECT 1 FROM u WHERE u.id = 7 AND raises((SELECT sum(g) FROM t WHERE v = u.k)) > 1",
            "WITH groups AS MATERIALIZED (SELECT v, sum(g) AS s FROM t GROUP BY v)
             SELECT 1 FROM u WHERE u.id = 7 AND raises((SELECT s FROM (SELECT *) one LEFT JOIN groups ON v = u.k)) > 1",
        );
        lateral: fires("SELECT s FROM u, LATERAL (SELECT sum(g) AS s FROM t WHERE v = u.k) l", ["group_subquery_once in l"]);
        index: declines(for_each("count(*) FROM t WHERE g = u.k"), IndexServesIt);
        raising_argument: declines(for_each("sum(raises(g)) FROM t WHERE v = u.k"), EvaluatesMore);
        raising_condition: declines(for_each("sum(g) FROM t WHERE v = u.k AND raises(g) = 1"), EvaluatesMore);
        outer_value_in_an_argument: declines(for_each("sum(harmless(g, u.id)) FROM t WHERE v = u.k"), OuterValueIsNoKey);
        outer_value_in_a_range: declines(for_each("sum(g) FROM t WHERE v = u.k AND g > u.id"), OuterValueIsNoKey);
        unknown_aggregate: declines(for_each("own_aggregate(g) FROM t WHERE v = u.k"), UnknownOverNoRows("own_aggregate".into()));
        volatile: declines(for_each("volatile(count(*)) FROM t WHERE v = u.k"), Volatile);
        table_of_postgres_fdw: declines(for_each("count(*) FROM remote WHERE v = u.k"), WidensRemoteScan);
        no_equality: ignores(for_each("count(*) FROM t WHERE v < u.k"));
    }

    store_subquery_rows {
        the_rest_stays_in_the_subquery: becomes(
            for_each("sum(raises(g)) FROM t WHERE v = u.k AND g > u.id AND id > 5"),
            "WITH stored AS MATERIALIZED (SELECT g, v FROM t WHERE id > 5)
             SELECT (SELECT sum(raises(g)) FROM stored WHERE v = u.k AND g > u.id) FROM u",
        );
        a_plain_lookup: fires(for_each("g FROM t WHERE v = u.k"), ["store_subquery_rows in sublink"]);
        a_subquery_of_the_aggregate: fires(for_each("array_agg(g) FROM (SELECT g FROM t WHERE v = u.k) s"), ["store_subquery_rows in s"]);
        groups_are_better: ignores(for_each("count(*) FROM t WHERE v = u.k"));
        raising_condition_above_a_join: declines(for_each("w.k FROM t JOIN w ON w.id = g WHERE v = u.k AND raises(w.k) = 1"), EvaluatesMore);
        raising_input: declines(for_each("x FROM (SELECT v, raises(g) AS x FROM t) s WHERE v = u.k"), EvaluatesMore);
        exists_becomes_a_join: ignores("SELECT 1 FROM u WHERE EXISTS (SELECT 1 FROM t WHERE v = u.k LIMIT 1)");
    }

    cache_subquery {
        with_an_index: fires(for_each("sum(raises(v)) FROM t WHERE g = u.k"), ["cache_subquery in sublink"]);
        without_an_equality: fires(for_each("count(*) FROM t WHERE v < u.k"), ["cache_subquery in sublink"]);
        its_own_sublinks_go_one_level_down: becomes(
            cached(&for_each("v FROM t WHERE g = (SELECT max(id) FROM w WHERE k = u.k)")),
            "SELECT (SELECT * FROM (SELECT v FROM t WHERE g = (SELECT max(id) FROM w WHERE k = u.k) OFFSET 0) s) FROM u",
        );
        unique_values: declines(for_each("sum(v) FROM t WHERE g = u.id"), OuterValuesAreUnique);
        volatile: declines(for_each("sum(volatile(v)) FROM t WHERE g = u.k"), Volatile);
        uncorrelated: ignores(for_each("sum(v) FROM t"));
        no_table: ignores(for_each("harmless(u.k)"));
    }
}
