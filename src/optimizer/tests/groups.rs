//! Aggregates, DISTINCT and correlated limits that need only the first rows of each group.
//!
//! `log` has indexes on `(g, at)` and `(g, v)`, and `at` is NOT NULL.

use super::case::cases;
use super::query::{Query, eager};
use crate::optimizer::report::Decline::*;

const LAST: [&str; 1] = ["first by [g DESC] on [at DESC]"];
const JOINED_LAST: [&str; 1] = ["first by [log.g DESC] on [log.at DESC]"];
const KEYS: [&str; 1] = ["first by [g] on []"];

fn lateral(subquery: &str) -> String {
    format!("SELECT u.id, c.id FROM u, LATERAL ({subquery}) c")
}

cases! {
    min_max_by_index {
        the_table_becomes_the_first_rows: becomes(
            "SELECT g, min(at) FROM log WHERE x > 5 GROUP BY g",
            "SELECT g, min(at)
             FROM (SELECT NULL AS id, g, at, NULL AS v, NULL AS x
                   FROM (SELECT DISTINCT ON (g) g, at FROM log WHERE x > 5 ORDER BY g, at) first_rows) log
             GROUP BY g",
        );
        backward: fires("SELECT g, max(at) FROM log GROUP BY g", LAST);
        both_ends: fires(
            "SELECT g, min(at), max(at) FROM log GROUP BY g",
            ["first by [g] on [at] + first by [g DESC] on [at DESC]"],
        );
        nulls_come_last_for_the_minimum: fires("SELECT g, min(v) FROM log GROUP BY g", ["first by [g] on [v]"]);
        a_group_of_nulls_needs_a_walk_of_its_own: fires(
            "SELECT g, max(v) FROM log GROUP BY g",
            ["first by [g DESC] on [v DESC] where [v IS NOT NULL] + first by [g DESC] on [v DESC]"],
        );
        unless_another_walk_finds_it: fires(
            "SELECT g, max(v), min(at) FROM log GROUP BY g",
            ["first by [g DESC] on [v DESC] where [v IS NOT NULL] + first by [g] on [at]"],
        );
        or_where_rejects_nulls: fires(
            "SELECT g, max(v) FROM log WHERE v > 0 GROUP BY g",
            ["first by [g DESC] on [v DESC] where [v > 0]"],
        );
        filter_keeps_the_group: fires(
            "SELECT g, min(at) FILTER (WHERE x > 5) FROM log GROUP BY g",
            ["first by [g] on [at] where [x > 5] + first by [g] on [at]"],
        );
        having: fires("SELECT g FROM log GROUP BY g HAVING max(at) > 5", LAST);
        pinned_column: fires(
            "SELECT at, max(at) FROM log WHERE g = 1 GROUP BY at",
            ["first by [at] on [] where [g = 1]"],
        );
        through_a_subquery: fires(
            "SELECT k, max(a) FROM (SELECT g AS k, at AS a, x FROM log) s WHERE x > 5 GROUP BY k",
            ["first by [g DESC] on [at DESC] where [x > 5]"],
        );
        below_a_join: fires("SELECT u.k, max(at) FROM u JOIN log ON g = u.id GROUP BY u.k", JOINED_LAST);
        on_the_nullable_side: fires("SELECT u.id, max(at) FROM u LEFT JOIN log ON g = u.id GROUP BY u.id", JOINED_LAST);
        raising_filter_on_the_only_table: fires(
            "SELECT g, max(at) FROM log WHERE raises(x) GROUP BY g",
            ["first by [g DESC] on [at DESC] where [raises(x)]"],
        );
        raising_filter_beside_a_join:
            declines("SELECT u.k, max(at) FROM u JOIN log ON g = u.id WHERE raises(x) GROUP BY u.k", CouldRaise);
        raising_filter_behind_an_index:
            declines("SELECT g, max(at) FROM log WHERE id > 5 AND raises(x) GROUP BY g", CouldRaise);
        raising_filter_under_a_limit:
            declines("SELECT g, max(at) FROM log WHERE raises(x) GROUP BY g LIMIT 1", CouldRaise);
        beside_a_count: declines("SELECT g, max(at), count(*) FROM log GROUP BY g", NeedsEveryRow("count".into()));
        unique_key: declines("SELECT id, max(at) FROM log GROUP BY id", GroupsAreRows);
        volatile: declines("SELECT g, max(at) FROM log WHERE volatile(x) GROUP BY g", Volatile);
        behind_a_barrier: declines("SELECT g, max(at) FROM (SELECT * FROM log) barrier GROUP BY g", SecurityBarrier);
        behind_a_limit: declines("SELECT g, max(at) FROM (SELECT * FROM log LIMIT 9) s GROUP BY g", NoTable);
        foreign_table: declines("SELECT g, max(v) FROM file GROUP BY g", NoTable);
        table_of_postgres_fdw: declines("SELECT g, max(v) FROM remote GROUP BY g", UnknownIndexes);
        no_groups: ignores("SELECT max(at) FROM log");
        no_index: ignores("SELECT g, max(x) FROM log GROUP BY g");
    }

    loose_index_scan {
        the_table_becomes_one_row_of_each_value: becomes(
            "SELECT DISTINCT g FROM (SELECT g, v FROM t) s",
            "SELECT DISTINCT g
             FROM (SELECT g, v FROM (SELECT NULL AS id, g, NULL AS v, NULL AS n, NULL AS bits
                                     FROM (SELECT DISTINCT ON (g) g FROM t ORDER BY g) first_rows) t) s",
        );
        keys_in_the_order_of_the_index: fires("SELECT DISTINCT v, g FROM log", ["first by [g, v] on []"]);
        group_by: fires("SELECT g FROM log GROUP BY g", KEYS);
        function_of_a_key: fires("SELECT DISTINCT raises(g) FROM log", KEYS);
        distinct_aggregate: fires("SELECT count(DISTINCT g) FROM log", KEYS);
        within_groups_beside_an_extreme: fires(
            "SELECT g, count(DISTINCT v), min(at) FROM log GROUP BY g",
            ["first by [g, v] on [] + first by [g] on [at]"],
        );
        joined_table: fires("SELECT DISTINCT u.k FROM u JOIN log ON g = u.id", ["first by [log.g] on []"]);
        beside_a_count: declines("SELECT count(DISTINCT g), count(*) FROM log", NeedsEveryRow("count".into()));
        unique_key: declines("SELECT DISTINCT id, g FROM log", GroupsAreRows);
        join_tells_equal_values_apart:
            declines("SELECT DISTINCT t.g FROM t JOIN remote r ON harmless(t.n) = r.v", KeyIsNoColumn);
        above_a_window: ignores("SELECT DISTINCT g, lag(g) OVER (ORDER BY at) FROM log");
        no_index: ignores("SELECT DISTINCT at FROM log");
    }

    first_of_array_agg {
        first_element: fires("SELECT g, (array_agg(v ORDER BY x))[1] FROM log GROUP BY g", ["first by [g] on [x]"]);
        last_element_read: fires(
            "SELECT g, (array_agg(v ORDER BY x))[3], (array_agg(id ORDER BY x))[1] FROM log GROUP BY g",
            ["row_number 3 by [g] on [x]"],
        );
        beside_the_extreme_of_its_order: fires(
            "SELECT g, max(at), (array_agg(v ORDER BY at DESC, id))[2] FROM log GROUP BY g",
            ["row_number 2 by [g] on [at DESC, id]"],
        );
        first_and_last: fires(
            "SELECT g, (array_agg(v ORDER BY x))[1], (array_agg(v ORDER BY x DESC))[1] FROM log GROUP BY g",
            ["first by [g] on [x] + first by [g] on [x DESC]"],
        );
        filter_is_a_partition: fires(
            "SELECT g, (array_agg(v ORDER BY x) FILTER (WHERE v > 0))[1] FROM log GROUP BY g",
            ["first by [g, v > 0] on [x]"],
        );
        no_groups: fires("SELECT (array_agg(v ORDER BY x))[1] FROM log", ["first on [x]"]);
        second_elements_in_two_orders: declines(
            "SELECT g, (array_agg(v ORDER BY x))[2], (array_agg(v ORDER BY at))[1] FROM log GROUP BY g",
            TooManyOrders,
        );
        whole_array_too: declines(
            "SELECT g, (array_agg(v ORDER BY x))[1], array_agg(id ORDER BY x) FROM log GROUP BY g",
            NeedsEveryRow("array_agg".into()),
        );
        beside_a_sum:
            declines("SELECT g, (array_agg(v ORDER BY x))[1], sum(v) FROM log GROUP BY g", NeedsEveryRow("sum".into()));
        no_order: ignores("SELECT g, (array_agg(v))[1] FROM log GROUP BY g");
    }

    lateral_limit {
        the_table_becomes_a_cte: becomes(
            lateral("SELECT id FROM w WHERE k = u.id ORDER BY id DESC LIMIT 1"),
            "WITH first AS MATERIALIZED (SELECT DISTINCT ON (k) * FROM w ORDER BY k, id DESC)
             SELECT u.id, c.id
             FROM u, LATERAL (SELECT id FROM (SELECT * FROM first WHERE k = u.id) w ORDER BY id DESC LIMIT 1) c",
        );
        offset_and_filter: fires(
            lateral("SELECT id FROM log WHERE x = u.id AND v > 0 ORDER BY at LIMIT 2 OFFSET 3"),
            ["row_number 5 by [x] on [at] where [v > 0]"],
        );
        with_ties: fires(
            lateral("SELECT id FROM log WHERE x = u.id ORDER BY at FETCH FIRST 2 ROWS WITH TIES"),
            ["rank 2 by [x] on [at]"],
        );
        scalar: fires(
            "SELECT (SELECT raises(v) FROM log WHERE x = u.id ORDER BY at LIMIT 1) FROM u",
            ["first by [x] on [at]"],
        );
        key_that_raises_on_the_parent: fires(
            lateral("SELECT id FROM log WHERE x = raises(u.id) ORDER BY at LIMIT 1"),
            ["first by [x] on [at]"],
        );
        limit_above_the_correlation: fires(
            lateral("SELECT id FROM (SELECT * FROM log WHERE x = u.id) s ORDER BY at LIMIT 2"),
            ["row_number 2 by [x] on [at]"],
        );
        index_on_the_key: declines(lateral("SELECT id FROM log WHERE g = u.id ORDER BY x LIMIT 2"), IndexServesIt);
        limit_of_the_parent: declines(lateral("SELECT id FROM log WHERE x = u.id ORDER BY at LIMIT u.k"), LimitNotKnown);
        range_of_the_parent:
            declines(lateral("SELECT id FROM log WHERE x = u.id AND at < u.k ORDER BY at LIMIT 2"), OuterValueIsNoKey);
        raising_filter:
            declines(lateral("SELECT id FROM log WHERE x = u.id AND raises(v) ORDER BY at LIMIT 2"), CouldRaise);
        not_correlated: ignores(lateral("SELECT id FROM log ORDER BY x LIMIT 2"));
    }
}

#[test]
fn the_advice_has_pinned_columns_and_keys_before_the_order() {
    let run = Query::new("SELECT g, min(at), max(x) FROM log WHERE v = 1 GROUP BY g").choose(eager);
    let [NoIndexFor(advice)] = &run.reasons()[..] else { panic!("{:?}", run.reasons()) };
    assert_eq!(advice.indexes, [[(4, false), (2, false), (5, true)]]);
}
