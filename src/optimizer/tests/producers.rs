//! What a stored CTE's readers tell its producer.

use super::case::cases;
use super::query::Query;

use crate::optimizer::report::Decline::*;

const TABLE: &str = "SELECT id, g, v FROM t";
const GROUPED: &str = "SELECT g, sum(v) AS total FROM t GROUP BY g";
const RANKED: &str = "SELECT g, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM t";
const RECURSIVE: &str = "WITH RECURSIVE c(g, v) AS (SELECT g, v FROM t UNION ALL SELECT g, v FROM c WHERE g > 0)";

fn read_twice(body: &str, condition: &str) -> String {
    format!("WITH c AS ({body}) SELECT * FROM c a, c b WHERE {condition}")
}

fn with(body: &str, query: &str) -> String {
    format!("WITH c AS ({body}) {query}")
}

cases! {
    filter_into_producer {
        an_arm_for_each_reader: fires(read_twice(TABLE, "a.g = 1 AND b.g = 2"), ["filter c: (g = 1 OR g = 2)"]);
        common_part_is_factored_out: fires(
            read_twice(TABLE, "a.v > 0 AND a.g = 1 AND b.v > 0 AND b.g = 2"),
            ["filter c: v > 0 AND (g = 1 OR g = 2)"],
        );
        the_weaker_arm_covers_the_other:
            fires(read_twice(TABLE, "a.g = 1 AND b.g = 1 AND b.v > 0"), ["filter c: g = 1"]);
        through_an_equality: fires(read_twice(TABLE, "a.g = b.g AND a.g = 1"), ["filter c: g = 1"]);
        keys_are_filtered_apart_from_aggregates: fires(
            read_twice(GROUPED, "a.g = 1 AND a.total > 0 AND b.g = 2"),
            ["filter c: (g = 1 OR g = 2) AND (g = 2 OR (g = 1 AND total > 0))"],
        );
        only_the_safe_part_moves: fires(
            read_twice(TABLE, "a.g = 1 AND raises(a.v) > 0 AND b.g = 1 AND raises(b.v) > 0"),
            ["filter c: g = 1"],
        );
        numeric_comparison: fires(read_twice("SELECT n FROM t GROUP BY n", "a.n > 1 AND b.n > 1"), ["filter c: n > 1"]);
        reader_in_a_sublink: fires(
            with(TABLE, "SELECT * FROM c a WHERE a.g = 1 AND EXISTS (SELECT 1 FROM c b WHERE b.g = 2 AND b.id = a.id)"),
            ["filter c: (g = 1 OR g = 2)"],
        );
        along_a_chain: fires(
            with(TABLE, ", d AS (SELECT g FROM c UNION ALL SELECT g FROM c)
                         SELECT * FROM d a, d b WHERE a.g = 1 AND b.g = 1"),
            ["filter c: g = 1", "filter d: g = 1"],
        );

        leakproof_through_a_barrier: fires(
            "SELECT * FROM (WITH c AS (SELECT g FROM t) SELECT a.g FROM c a JOIN c b ON a.g = b.g) barrier WHERE g = 1",
            ["filter c: g = 1"],
        );

        leaky_behind_a_barrier: declines(
            "SELECT * FROM (WITH c AS (SELECT g FROM t) SELECT a.g FROM c a JOIN c b ON a.g = b.g) barrier
             WHERE leaks(g) = 1",
            UnfilteredReader,
        );
        unfiltered_reader: declines(read_twice(TABLE, "a.g = 1"), UnfilteredReader);
        unfiltered_reader_in_a_limit:
            declines(with(TABLE, "SELECT * FROM c WHERE g = 1 LIMIT (SELECT max(v) FROM c)"), UnfilteredReader);
        unfiltered_reader_in_another_cte: declines(
            with(TABLE, ", d AS MATERIALIZED (SELECT g FROM c) SELECT * FROM c, d WHERE c.g = 1 AND d.g = 1"),
            UnfilteredReader,
        );
        filter_above_a_limit: declines(
            with(TABLE, "SELECT * FROM c a, (SELECT g FROM c LIMIT 5) b WHERE a.g = 1 AND b.g = 1"),
            UnfilteredReader,
        );
        on_spares_the_preserved_side:
            declines(with(TABLE, "SELECT * FROM c a LEFT JOIN c b ON a.g = 1 AND b.g = 2"), UnfilteredReader);
        where_that_accepts_null: declines(
            with(TABLE, "SELECT * FROM c a LEFT JOIN c b ON a.id = b.id WHERE a.g = 1 AND b.g IS NULL"),
            UnfilteredReader,
        );
        condition_that_can_raise: declines(read_twice(TABLE, "a.g = 1 AND raises(b.g) = 2"), UnfilteredReader);
        costly_condition: declines(read_twice(TABLE, "a.g = 1 AND costly(b.g) = 2"), UnfilteredReader);
        volatile_condition: declines(read_twice(TABLE, "a.g = 1 AND b.g = 2 AND volatile() > 0"), UnfilteredReader);
        condition_with_a_sublink: declines(read_twice(TABLE, "a.g = 1 AND b.g IN (SELECT k FROM u)"), UnfilteredReader);
        outer_reference: declines(
            with(TABLE, "SELECT * FROM c a WHERE a.g = 1 AND EXISTS (SELECT 1 FROM c b WHERE b.id = a.id)"),
            UnfilteredReader,
        );
        column_that_the_body_guards:
            declines(read_twice("SELECT 1 / v AS q FROM t WHERE v <> 0", "a.q = 1 AND b.q = 2"), UnfilteredReader);
        condition_that_splits_a_group: declines(
            read_twice("SELECT n FROM t GROUP BY n", "harmless(a.n) = 1 AND harmless(b.n) = 1"),
            UnfilteredReader,
        );
        materialized: declines(
            "WITH c AS MATERIALIZED (SELECT g FROM t) SELECT * FROM c a, c b WHERE a.g = 1 AND b.g = 2",
            Materialized,
        );
        recursive: declines(format!("{RECURSIVE} SELECT * FROM c a, c b WHERE a.g = 1 AND b.g = 2"), Recursive);
        volatile_body: declines(read_twice("SELECT g, volatile() FROM t", "a.g = 1 AND b.g = 2"), SideEffects);
    }

    bounds_into_producer {
        tests_that_cannot_move:
            fires(read_twice(RANKED, "a.rn::int = 1 AND b.rn::int <= 5"), ["cut c: row_number to greatest(1, 5), exactly"]);
        unbounded_reader: ignores(read_twice(RANKED, "a.rn = 1 AND b.g = 2"));
        no_rank: ignores(read_twice(TABLE, "a.g = 1 AND b.g = 2"));
        materialized: declines(
            format!("WITH c AS MATERIALIZED ({RANKED}) SELECT * FROM c a, c b WHERE a.rn = 1 AND b.rn = 2"),
            Materialized,
        );
    }

    prune_producer_columns {
        the_body_becomes_a_subquery: becomes(
            with(TABLE, "SELECT a.g FROM c a, c b WHERE a.v = 1 AND b.v = 1"),
            "WITH c AS (SELECT NULL AS id, g, v FROM (SELECT id, g, v FROM t) c WHERE v = 1)
             SELECT a.g FROM c a, c b WHERE a.v = 1 AND b.v = 1",
        );
        unused_columns: fires(with(TABLE, "SELECT a.g, b.g FROM c a, c b"), ["prune c: id, v"]);
        each_reader_keeps_its_own: fires(with(TABLE, "SELECT a.g FROM c a, c b WHERE b.v > 0"), ["prune c: id"]);
        sort_keys_are_kept: fires(with(TABLE, "SELECT a.g FROM c a, c b ORDER BY b.v"), ["prune c: id"]);
        outer_references_are_kept:
            fires(with(TABLE, "SELECT 1 FROM c a WHERE EXISTS (SELECT * FROM c b WHERE b.g = a.v)"), ["prune c: id"]);
        a_sublink_keeps_its_privilege_check: fires(
            with("SELECT g, v, (SELECT max(k) FROM u) AS secret FROM t", "SELECT a.g FROM c a, c b"),
            ["prune c: v"],
        );
        an_unused_expression_that_can_raise_keeps_its_input: fires(
            with(TABLE, "SELECT a.g FROM c a, (SELECT 1 / y FROM (SELECT coalesce(v, 0) AS y FROM c) x) b"),
            ["prune c: id"],
        );
        all_are_used: ignores(with(TABLE, "SELECT a.id, a.g, b.v FROM c a, c b"));
        distinct_uses_all: ignores(with(TABLE, "SELECT a.g FROM c a, (SELECT DISTINCT * FROM c) b"));
        union_uses_all: ignores(with(TABLE, "SELECT g FROM (SELECT * FROM c UNION SELECT * FROM c) x"));
        materialized: declines("WITH c AS MATERIALIZED (SELECT g, v FROM t) SELECT a.g FROM c a, c b", Materialized);
        recursive: declines(format!("{RECURSIVE} SELECT a.g FROM c a, c b"), Recursive);
        volatile_body: declines(with("SELECT g, volatile() FROM t", "SELECT a.g FROM c a, c b"), SideEffects);
    }

    shared_cte_scan {
        each_reader: fires(read_twice(TABLE, "a.id = b.id"), ["read a", "read b"]);
        materialized: fires("WITH c AS MATERIALIZED (SELECT g FROM t) SELECT * FROM c", ["read c"]);
        volatile_body: fires(with("SELECT g, volatile() FROM t", "SELECT * FROM c"), ["read c"]);
        volatile_condition_in_a_body:
            fires(with("SELECT g FROM t WHERE volatile() > 0", "SELECT * FROM c"), ["read c"]);
        beside_a_volatile_condition: ignores(read_twice(TABLE, "a.id = b.id AND volatile(b.g) > 0"));
        beside_a_volatile_sublink: ignores(with(TABLE, "SELECT (SELECT volatile(a.g)) FROM c a, c b"));
        read_once: ignores(with(TABLE, "SELECT * FROM c"));
        not_materialized: ignores("WITH c AS NOT MATERIALIZED (SELECT g FROM t) SELECT * FROM c a, c b");
    }
}

#[test]
fn a_reader_learns_which_of_its_columns_the_producer_filters() {
    let query = Query::new(read_twice(TABLE, "a.g = 1 AND b.v = 2"));
    let reads = query.pushed_down().shared_reads.into_iter();
    let reads = reads.map(|(reader, it)| (query.labels.alias(reader), it.producer_filters, it.filtered_columns));
    assert_eq!(reads.collect::<Vec<_>>(), [("a", 2, vec![2]), ("b", 2, vec![3])]);
}
