//! Join keys that are passed below a window.

use super::case::cases;
use super::query::{Query, eager};
use crate::optimizer::report::Decline::*;

const RANKED: &str = "SELECT *, rank() OVER (PARTITION BY g ORDER BY v) AS place FROM t";
const PASSED: [&str; 1] = ["pass g = outer.k into r"];

fn from(rest: &str) -> String {
    format!("SELECT * FROM {}", rest.replace("ranked", &format!("({RANKED}) r")))
}

fn joined_to(body: &str) -> String {
    format!("SELECT * FROM u JOIN ({body}) r ON r.g = u.k")
}

cases! {
    join_keys_into_window {
        inner_join: fires(joined_to(RANKED), PASSED);
        left_join_that_where_makes_inner: becomes(
            format!("SELECT r.v FROM ({RANKED}) r LEFT JOIN u ON r.g = u.k WHERE u.id = 7"),
            &format!("SELECT r.v FROM u JOIN LATERAL ({RANKED} WHERE g = u.k) r ON r.g = u.k WHERE u.id = 7"),
        );
        left_join_that_where_leaves_outer: declines(from("ranked LEFT JOIN u ON r.g = u.k WHERE u.id IS NULL"), PreservedSide);
        a_later_item_moves_ahead_of_the_subquery: becomes(
            format!("SELECT r.v FROM ({RANKED}) r JOIN u ON r.g = u.k"),
            &format!("SELECT r.v FROM u JOIN LATERAL ({RANKED} WHERE g = u.k) r ON r.g = u.k"),
        );
        two_subqueries_in_one_clause: becomes(
            format!("SELECT 1 FROM u, ({RANKED}) r, ({RANKED} WHERE v > 0) s WHERE r.g = u.k AND s.g = u.id"),
            &format!(
                "SELECT 1 FROM u, LATERAL ({RANKED} WHERE g = u.k) r, LATERAL ({RANKED} WHERE v > 0 AND g = u.id) s
                 WHERE r.g = u.k AND s.g = u.id"
            ),
        );
        two_subqueries_never_read_each_other: becomes(
            format!("SELECT 1 FROM ({RANKED}) r, ({RANKED} WHERE v > 0) s WHERE r.g = s.g"),
            &format!("SELECT 1 FROM ({RANKED} WHERE v > 0) s, LATERAL ({RANKED} WHERE g = s.g) r WHERE r.g = s.g"),
        );
        an_exists_moves_and_reads_the_key: becomes(
            format!("SELECT v FROM ({RANKED}) r WHERE v > 0 AND EXISTS (SELECT 1 FROM u WHERE k = r.g)"),
            &format!("SELECT v FROM ({RANKED} WHERE EXISTS (SELECT 1 FROM u WHERE k = t.g)) r WHERE v > 0"),
        );
        into_the_subquery_of_an_in_test: becomes(
            "SELECT 1 FROM u WHERE k IN (SELECT DISTINCT ON (g) g FROM t ORDER BY g, v)",
            "SELECT 1 FROM u WHERE k IN (SELECT DISTINCT ON (g) g FROM t WHERE u.k = g ORDER BY g, v)",
        );
        keys_of_another_ranked_subquery_stay_out: fires(
            "SELECT 1 FROM u JOIN (SELECT a.g, b.id FROM (SELECT g, rank() OVER (PARTITION BY g ORDER BY v) FROM t) a,
                                   (SELECT id, rank() OVER (PARTITION BY id ORDER BY k) FROM w) b) r
             ON r.g = u.k AND r.id = u.id",
            PASSED,
        );
        where_clause: fires(from("u, ranked WHERE r.g = u.k"), PASSED);
        nullable_side: fires(from("u LEFT JOIN ranked ON r.g = u.k AND r.place <= 3"), PASSED);
        nested_left_join:
            fires(from("u LEFT JOIN (SELECT r.g FROM ranked LEFT JOIN w ON w.k = r.v) r ON r.g = u.k"), PASSED);
        only_partition_keys: fires(from("u JOIN ranked ON r.v = u.id AND r.g = u.k"), PASSED);
        distinct_on: fires(joined_to("SELECT DISTINCT ON (g) * FROM t ORDER BY g, v"), PASSED);
        through_a_filter_on_the_rank: fires(joined_to(&from("ranked WHERE place <= 3")), PASSED);
        semi_join:
            fires(from("ranked WHERE g IN (SELECT k FROM u)"), ["pass a sublink into r"]);
        outer_row: fires(
            format!("SELECT (SELECT max(v) FROM ({RANKED}) r WHERE g = u.k) FROM u"),
            ["pass g = outer.k into r"],
        );

        preserved_side: declines(from("ranked LEFT JOIN u ON r.g = u.k"), PreservedSide);
        full_join: declines(from("u FULL JOIN ranked ON r.g = u.k"), PreservedSide);
        not_a_partition_key: declines(from("u JOIN ranked ON r.id = u.k"), NoPartitionKey);
        not_an_equality: ignores(from("u JOIN ranked ON r.g < u.k"));
        key_that_can_raise: ignores(from("u JOIN ranked ON r.g = 1 / u.k"));
        nested_left_join_that_can_raise: declines(
            from("u LEFT JOIN (SELECT r.g FROM ranked LEFT JOIN w ON w.k = 1 / r.v) r ON r.g = u.k"),
            CouldRaise,
        );
        nested_right_join_that_can_raise: declines(
            from("u LEFT JOIN (SELECT r.g FROM w RIGHT JOIN ranked ON w.k = 1 / r.v) r ON r.g = u.k"),
            CouldRaise,
        );
        volatile_key: ignores(from("u JOIN ranked ON r.g = volatile(u.k)"));
        outer_row_into_a_subquery_that_can_raise: declines(
            format!("SELECT (SELECT max(v) FROM ({RANKED} WHERE 1 / v > 0) r WHERE g = u.k) FROM u"),
            CouldRaise,
        );
        outer_row_beside_a_key_test_that_can_raise: declines(
            format!("SELECT (SELECT max(v) FROM ({RANKED}) r WHERE g = u.k AND 1 / g > 0) FROM u"),
            CouldRaise,
        );
        no_index: declines(
            "SELECT * FROM u JOIN (SELECT v, rank() OVER (PARTITION BY v ORDER BY g) FROM t) r ON r.v = u.k",
            NoIndex,
        );
        a_window_over_other_partitions: declines(
            joined_to("SELECT g, rank() OVER (PARTITION BY g ORDER BY v), count(*) OVER () FROM t"),
            NoPartitionKey,
        );
        limit_above_the_window: ignores(joined_to(&format!("{RANKED} LIMIT 10")));
        input_that_could_change:
            declines(joined_to(&format!("{RANKED} WHERE id IN (SELECT k FROM w LIMIT 5)")), Unrepeatable);
        volatile_subquery: declines(joined_to(&format!("{RANKED} WHERE volatile() > 0")), Volatile);
        security_barrier:
            declines(format!("SELECT * FROM u JOIN ({RANKED}) barrier ON barrier.g = u.k"), SecurityBarrier);
        beside_a_lateral_item: declines(from("u JOIN ranked ON r.g = u.k, LATERAL (SELECT r.v) x"), CannotBeLateral);
    }
}

#[test]
fn the_old_names_of_the_rules_still_disable_them() {
    let effects =
        |name: &str, sql: &str| Query::new(format!("SET disabled_rules = {name}; {sql}")).choose(eager).effects;
    let read_twice = "WITH c AS (SELECT g FROM t) SELECT * FROM c a, c b";
    assert_eq!([effects("keyed_loop", &joined_to(RANKED)).len(), effects("keyed_loop", read_twice).len()], [0, 2]);
    assert_eq!([effects("inlined_scan", &joined_to(RANKED)).len(), effects("inlined_scan", read_twice).len()], [1, 0]);
}
