//! Subqueries that are written twice.

use super::case::{cases, fires};
use crate::optimizer::report::Decline::*;

const TOTALS: &str = "SELECT g, sum(v) AS total FROM t GROUP BY g";
const SHARED: [&str; 1] = ["share a, b"];

fn pair(first: &str, second: &str) -> String {
    format!("SELECT * FROM ({first}) a, ({second}) b")
}

fn twice(body: &str, rest: &str) -> String {
    format!("{} {rest}", pair(body, body))
}

fn ranked_twice(partition: &str) -> String {
    let ranked = |alias: &str, direction: &str| {
        let ratios = "SELECT g, sum(1 / v) AS q FROM t GROUP BY g";
        format!("SELECT g, rank() OVER ({partition} ORDER BY q {direction}) AS place FROM ({ratios}) {alias}")
    };
    format!("{} WHERE a.g = 1 AND b.g = 1", pair(&ranked("x", "ASC"), &ranked("y", "DESC")))
}

fn joins(first: &str, second: &str) -> String {
    pair(&format!("SELECT t.v, u.k FROM {first}"), &format!("SELECT t.v, u.k FROM {second}"))
}

cases! {
    share_repeated_subquery {
        from_items: fires(twice(TOTALS, ""), SHARED);
        one_copy_becomes_a_cte_of_the_statement: becomes(
            format!("WITH c AS MATERIALIZED ({}) SELECT * FROM c", twice(TOTALS, "")),
            &format!(
                "WITH s AS ({TOTALS}), c AS MATERIALIZED (SELECT * FROM (SELECT * FROM s) a, (SELECT * FROM s) b)
                 SELECT * FROM c"
            ),
        );
        with_a_correlated_sublink_inside:
            fires(twice("SELECT max(k) FROM u WHERE EXISTS (SELECT 1 FROM t WHERE g = u.k)", ""), SHARED);
        whatever_the_aliases: fires(pair(TOTALS, "SELECT x.g, sum(x.v) AS other FROM t x GROUP BY x.g"), SHARED);
        three_copies: fires(twice(TOTALS, &format!(", ({TOTALS}) c")), ["share a, b, c"]);
        union_branches: fires(format!("{TOTALS} UNION ALL {TOTALS}"), ["share left, right"]);
        from_item_and_sublink: fires(
            "SELECT * FROM (SELECT max(v) AS top FROM t) a, u WHERE u.k < (SELECT max(v) FROM t)",
            ["share a, sublink"],
        );
        only_the_outermost_repeat:
            fires(twice(&format!("SELECT max(total) FROM ({TOTALS}) inside"), ""), SHARED);
        every_row_would_raise_anyway: fires(twice("SELECT g, sum(1 / v) FROM t GROUP BY g", ""), SHARED);
        joined_on_an_expression: fires(twice("SELECT g, sum(1 / v) FROM t GROUP BY g", "WHERE a.g = b.g + 1"), SHARED);
        joined_without_a_constant:
            fires(twice("SELECT g, sum(1 / v) AS q FROM t GROUP BY g", ", u WHERE a.g = b.g AND u.id = a.g AND u.k = 1 AND a.q > b.q"), SHARED);
        no_condition_passes_a_window_without_partitions: fires(ranked_twice(""), ["share x, y"]);

        a_condition_passes_a_window_on_its_partition_key: declines(ranked_twice("PARTITION BY g"), SharingCouldRaise);
        its_constant_narrows_what_it_is_joined_to: declines(
            twice("SELECT t.g FROM t JOIN u ON u.id = t.g WHERE u.id = 1", "JOIN w ON w.id = b.g"),
            SharingCouldRaise,
        );
        its_only_use_may_be_folded_away: declines(
            twice("SELECT g, sum(1 / v) AS q FROM t GROUP BY g", "WHERE (a.q > 0 OR true) AND b.q > 0").replace('*', "1"),
            SharingCouldRaise,
        );
        a_constant_reaches_it_through_an_outer_join: declines(
            twice("SELECT g, sum(1 / v) FROM t GROUP BY g", "LEFT JOIN u ON u.id = b.g WHERE u.id = 1"),
            SharingCouldRaise,
        );
        two_of_its_columns_are_equated: declines(
            twice("SELECT g, id, sum(1 / v) FROM t GROUP BY g, id", "WHERE a.g = b.g AND a.g = b.id"),
            SharingCouldRaise,
        );
        a_constant_reaches_it_from_a_merged_subquery: declines(
            twice("SELECT g, sum(1 / v) FROM t GROUP BY g", "JOIN (SELECT id FROM u WHERE id = 1) x ON x.id = b.g"),
            SharingCouldRaise,
        );
        other_constant: ignores(pair("SELECT g FROM t WHERE v = 1", "SELECT g FROM t WHERE v = 2"));
        other_table: ignores(pair("SELECT max(k) FROM u", "SELECT max(k) FROM w"));
        other_column: ignores(pair("SELECT max(g) FROM t", "SELECT max(v) FROM t"));
        other_direction: ignores(pair("SELECT g FROM t ORDER BY v LIMIT 1", "SELECT g FROM t ORDER BY v DESC LIMIT 1"));
        other_cte_of_one_name: ignores(
            "WITH c AS MATERIALIZED (SELECT g FROM t) SELECT * FROM (SELECT max(g) FROM c) a,
             (WITH c AS MATERIALIZED (SELECT v AS g FROM t) SELECT * FROM (SELECT max(g) FROM c) b) x",
        );
        correlated:
            ignores("SELECT (SELECT max(v) FROM t WHERE g = u.k), (SELECT max(v) FROM t WHERE g = u.k) FROM u");
        nothing_to_save: ignores(twice("SELECT g FROM t", ""));
        volatile: declines(twice("SELECT g FROM t WHERE volatile() > 0", ""), SideEffects);
        a_filter_guards_a_column: declines(
            twice("SELECT g, sum(1 / v) FROM t GROUP BY g", "WHERE a.g = 1 AND b.g = 2"),
            SharingCouldRaise,
        );
    }

    commute_join {
        left_and_right: fires(joins("t LEFT JOIN u ON t.g = u.id", "u RIGHT JOIN t ON t.g = u.id"), SHARED);
        full: fires(joins("t FULL JOIN u ON t.g = u.id", "u FULL JOIN t ON u.id = t.g"), SHARED);
        left_in_the_other_order: ignores(joins("t LEFT JOIN u ON t.g = u.id", "u LEFT JOIN t ON t.g = u.id"));
        left_and_inner: ignores(joins("t LEFT JOIN u ON t.g = u.id", "u JOIN t ON t.g = u.id"));
    }

    normalize_inner_joins {
        three_tables: fires(
            joins("t JOIN u ON t.g = u.id JOIN w ON w.id = u.k", "w JOIN u ON w.id = u.k JOIN t ON t.g = u.id"),
            SHARED,
        );
        order_of_conditions: fires(joins("t, u WHERE t.g = 1 AND u.k = 2", "t, u WHERE u.k = 2 AND t.g = 1"), SHARED);
        a_guard_keeps_its_place: ignores(pair(
            "SELECT max(g) FROM t WHERE v <> 0 AND 1 / v > 0",
            "SELECT max(g) FROM t WHERE 1 / v > 0 AND v <> 0",
        ));
        on_of_an_outer_join_is_not_where:
            ignores(joins("t LEFT JOIN u ON t.g = u.id AND u.k = 1", "t LEFT JOIN u ON t.g = u.id WHERE u.k = 1"));
    }
}

#[test]
fn copies_with_different_numbers_of_operators_are_shared() {
    fires("normalize_inner_joins", joins("t JOIN u ON t.g = u.id", "u, t WHERE u.id = t.g"), SHARED);
}
