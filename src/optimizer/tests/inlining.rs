//! When a reader may get its own copy of a CTE, and when a CTE read once may be stored.

use super::case::cases;

use crate::optimizer::report::Decline::*;

const TABLE: &str = "SELECT g, v FROM t";
const BOTH: [&str; 2] = ["inline a", "inline b"];
const RECURSIVE: &str =
    "WITH RECURSIVE c(g) AS (SELECT g FROM t UNION ALL SELECT g FROM c WHERE g > 0) SELECT * FROM c a, c b";

fn read_twice(body: &str, rest: &str) -> String {
    format!("WITH c AS ({body}) SELECT * FROM c a, c b {rest}")
}

fn at_threshold(threshold: usize, sql: impl AsRef<str>) -> String {
    format!("SET inline_threshold = {threshold}; {}", sql.as_ref())
}

cases! {
    inline_cte {
        read_once: fires("WITH c AS (SELECT g FROM t) SELECT * FROM c", ["inline c"]);
        a_body_gets_its_copies_before_it_is_copied: becomes(
            "WITH c AS (SELECT g FROM t), d AS (SELECT g FROM c), e AS (SELECT g FROM d) SELECT * FROM e",
            "SELECT * FROM (SELECT g FROM (SELECT g FROM (SELECT g FROM t) c) d) e",
        );
        a_correlated_body_reads_the_same_block_from_further_in: becomes(
            "SELECT (WITH c AS (SELECT v FROM t WHERE g = u.k) SELECT max(v) FROM (SELECT v FROM c) x) FROM u",
            "SELECT (SELECT max(v) FROM (SELECT v FROM (SELECT v FROM t WHERE g = u.k) c) x) FROM u",
        );
        read_once_needs_no_fence:
            fires("WITH c AS (SELECT v FROM t WHERE v <> 0) SELECT * FROM c WHERE 1 / v > 0", ["inline c"]);
        not_materialized: fires("WITH c AS NOT MATERIALIZED (SELECT g FROM t LIMIT 5) SELECT * FROM c a, c b", BOTH);
        within_the_threshold: fires(at_threshold(2, read_twice(TABLE, "")), BOTH);
        fence_around_a_guard: fires(
            at_threshold(2, read_twice("SELECT g, v FROM t WHERE v <> 0", "WHERE 1 / a.v > 0 AND a.g = 1")),
            ["inline a fenced [g = 1]", "inline b"],
        );
        above_the_threshold: ignores(read_twice(TABLE, ""));
        materialized: declines("WITH c AS MATERIALIZED (SELECT g FROM t) SELECT * FROM c", Materialized);
        recursive: declines(at_threshold(2, RECURSIVE), Recursive);
        volatile: declines("WITH c AS NOT MATERIALIZED (SELECT volatile() FROM t) SELECT * FROM c", SideEffects);
        copies_could_differ: declines(at_threshold(2, read_twice("SELECT g FROM t LIMIT 5", "")), Unrepeatable);
    }

    share_cte {
        threshold_zero: fires(at_threshold(0, "WITH c AS (SELECT g FROM t) SELECT * FROM c WHERE g = 1"), ["store c"]);
        every_row_would_raise_anyway:
            fires(at_threshold(0, "WITH c AS (SELECT 1 / v AS q FROM t) SELECT * FROM c"), ["store c"]);
        unused_column_that_can_raise:
            fires(at_threshold(0, "WITH c AS (SELECT g, 1 / v FROM t) SELECT g FROM c WHERE g = 1"), ["store c"]);
        default_threshold: ignores("WITH c AS (SELECT g FROM t) SELECT * FROM c");
        not_materialized: ignores(at_threshold(0, "WITH c AS NOT MATERIALIZED (SELECT g FROM t) SELECT * FROM c"));
        the_reader_guards_a_column: declines(
            at_threshold(0, "WITH c AS (SELECT v, 1 / v AS q FROM t) SELECT q FROM c WHERE v <> 0"),
            SharingCouldRaise,
        );
        a_join_guards_a_column: declines(
            at_threshold(0, "WITH c AS (SELECT id, 1 / v AS q FROM t) SELECT q FROM c JOIN u ON u.id = c.id"),
            SharingCouldRaise,
        );
    }

    inline_cte_reader {
        table: fires(read_twice(TABLE, "WHERE a.g = 1"), BOTH);
        the_unread_cte_goes: becomes(
            read_twice("SELECT v FROM t WHERE v <> 0", "WHERE 1 / a.v > 0 AND a.v < 9"),
            "SELECT * FROM (SELECT * FROM (SELECT v FROM t WHERE v <> 0) c WHERE v < 9 OFFSET 0) a,
                           (SELECT v FROM t WHERE v <> 0) b
             WHERE 1 / a.v > 0 AND a.v < 9",
        );
        inside_a_shared_subquery_no_outer_condition_passes_the_fence: becomes(
            "WITH c AS (SELECT g, costly(v) AS s FROM t)
             SELECT 1 FROM (SELECT g FROM c WHERE s > 0) a, (SELECT g FROM c WHERE s > 0) b WHERE a.g = 1 AND b.g = 2",
            "WITH shared AS (SELECT g FROM (SELECT * FROM (SELECT g, costly(v) AS s FROM t) c OFFSET 0) c WHERE s > 0)
             SELECT 1 FROM (SELECT * FROM shared) a, (SELECT * FROM shared) b WHERE a.g = 1 AND b.g = 2",
        );
        exact_aggregate: fires(read_twice("SELECT g, sum(v) FROM t GROUP BY g", ""), BOTH);
        rank_gives_ties_one_value: fires(read_twice("SELECT g, rank() OVER (ORDER BY v) FROM t", ""), BOTH);
        condition_that_can_raise_is_fenced_out: fires(
            read_twice("SELECT g, v FROM t WHERE v <> 0", "WHERE 1 / a.v > 0 AND a.g = 1"),
            ["inline a fenced [g = 1]", "inline b"],
        );
        column_that_can_raise_is_fenced_in: fires(
            read_twice("SELECT 1 / v AS q FROM t WHERE v <> 0", "WHERE b.q = 1"),
            ["inline a", "inline b fenced []"],
        );
        a_condition_must_not_split_a_partition: fires(
            read_twice("SELECT n, rank() OVER (PARTITION BY n ORDER BY v) FROM t", "WHERE harmless(a.n) = 1"),
            ["inline a fenced []", "inline b"],
        );
        limit: declines(read_twice("SELECT g FROM t ORDER BY v LIMIT 5", ""), Unrepeatable);
        distinct_on: declines(read_twice("SELECT DISTINCT ON (g) g, v FROM t", ""), Unrepeatable);
        row_number_breaks_ties:
            declines(read_twice("SELECT id, row_number() OVER (ORDER BY v) FROM t", ""), Unrepeatable);
        aggregate_that_depends_on_order: declines(read_twice("SELECT array_agg(v) FROM t", ""), Unrepeatable);
        group_key_with_several_spellings: declines(read_twice("SELECT n FROM t GROUP BY n", ""), Unrepeatable);
        foreign_table: declines(read_twice("SELECT g FROM remote", ""), Unrepeatable);
        unrepeatable_sublink:
            declines(read_twice("SELECT g FROM t WHERE g IN (SELECT k FROM u LIMIT 5)", ""), Unrepeatable);
        sublink_column: declines(read_twice("SELECT g, (SELECT max(k) FROM u) FROM t", ""), SublinkColumn);
        materialized: declines("WITH c AS MATERIALIZED (SELECT g FROM t) SELECT * FROM c a, c b", Materialized);
        recursive: declines(RECURSIVE, Recursive);
        volatile_body: declines(read_twice("SELECT volatile() FROM t", ""), SideEffects);
        volatile_condition_above: ignores(read_twice(TABLE, "WHERE volatile(a.g) > 0"));
    }
}
