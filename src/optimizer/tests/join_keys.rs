//! Join keys that are passed below a window.

use super::case::cases;

const RANKED: &str = "SELECT *, rank() OVER (PARTITION BY g ORDER BY v) AS place FROM t";
const PASSED: [&str; 1] = ["pass r.g = u.k into r (Lateral)"];

fn from(rest: &str) -> String {
    format!("SELECT * FROM {}", rest.replace("ranked", &format!("({RANKED}) r")))
}

fn joined_to(body: &str) -> String {
    format!("SELECT * FROM u JOIN ({body}) r ON r.g = u.k")
}

cases! {
    join_keys_into_window {
        inner_join: fires(joined_to(RANKED), PASSED);
        where_clause: fires(from("u, ranked WHERE r.g = u.k"), PASSED);
        padded_side: fires(from("u LEFT JOIN ranked ON r.g = u.k AND r.place <= 3"), PASSED);
        nested_left_join:
            fires(from("u LEFT JOIN (SELECT r.g FROM ranked LEFT JOIN w ON w.k = r.v) r ON r.g = u.k"), PASSED);
        only_partition_keys: fires(from("u JOIN ranked ON r.v = u.id AND r.g = u.k"), PASSED);
        distinct_on: fires(joined_to("SELECT DISTINCT ON (g) * FROM t ORDER BY g, v"), PASSED);
        through_a_filter_on_the_rank: fires(joined_to(&from("ranked WHERE place <= 3")), PASSED);
        semi_join:
            fires(from("ranked WHERE g IN (SELECT k FROM u)"), ["pass ANY (subquery 1) into r (SemiJoin)"]);
        outer_row: fires(
            format!("SELECT (SELECT max(v) FROM ({RANKED}) r WHERE g = u.k) FROM u"),
            ["pass g = outer.k into r (Correlated)"],
        );

        preserved_side: ignores(from("ranked LEFT JOIN u ON r.g = u.k"));
        full_join: ignores(from("u FULL JOIN ranked ON r.g = u.k"));
        not_a_partition_key: ignores(from("u JOIN ranked ON r.id = u.k"));
        not_an_equality: ignores(from("u JOIN ranked ON r.g < u.k"));
        key_that_can_raise: ignores(from("u JOIN ranked ON r.g = 1 / u.k"));
        nested_left_join_that_can_raise:
            ignores(from("u LEFT JOIN (SELECT r.g FROM ranked LEFT JOIN w ON w.k = 1 / r.v) r ON r.g = u.k"));
        nested_right_join_that_can_raise:
            ignores(from("u LEFT JOIN (SELECT r.g FROM w RIGHT JOIN ranked ON w.k = 1 / r.v) r ON r.g = u.k"));
        volatile_key: ignores(from("u JOIN ranked ON r.g = volatile(u.k)"));
        outer_row_into_a_subquery_that_can_raise:
            ignores(format!("SELECT (SELECT max(v) FROM ({RANKED} WHERE 1 / v > 0) r WHERE g = u.k) FROM u"));
        outer_row_beside_a_key_test_that_can_raise:
            ignores(format!("SELECT (SELECT max(v) FROM ({RANKED}) r WHERE g = u.k AND 1 / g > 0) FROM u"));
        no_index:
            ignores("SELECT * FROM u JOIN (SELECT v, rank() OVER (PARTITION BY v ORDER BY g) FROM t) r ON r.v = u.k");
        a_window_over_other_partitions:
            ignores(joined_to("SELECT g, rank() OVER (PARTITION BY g ORDER BY v), count(*) OVER () FROM t"));
        limit_above_the_window: ignores(joined_to(&format!("{RANKED} LIMIT 10")));
        input_that_could_change: ignores(joined_to(&format!("{RANKED} WHERE id IN (SELECT k FROM w LIMIT 5)")));
        volatile_subquery: ignores(joined_to(&format!("{RANKED} WHERE volatile() > 0")));
        security_barrier: ignores(format!("SELECT * FROM u JOIN ({RANKED}) barrier ON barrier.g = u.k"));
        beside_a_lateral_item: ignores(from("u JOIN ranked ON r.g = u.k, LATERAL (SELECT r.v) x"));
    }

    keyed_loop {
        passed_keys: fires(joined_to(RANKED), PASSED);
        plain_join: ignores(joined_to("SELECT g FROM t"));
    }
}
