//! Join keys that are passed below a GROUP BY, and into a stored CTE.

use super::case::cases;
use crate::optimizer::report::Decline::*;

/// `g` has an index, and `v` has none.
const BY_G: &str = "SELECT g, sum(v) AS s FROM t GROUP BY g";
const BY_V: &str = "SELECT v, sum(g) AS s FROM t GROUP BY v";

fn stored(body: &str, query: &str) -> String {
    format!("SET disabled_rules = inline_cte_reader; WITH c AS ({body}) {query}")
}

cases! {
    join_keys_into_grouping {
        looks_each_key_up: becomes(
            format!("SELECT s FROM u LEFT JOIN ({BY_G}) r ON r.g = u.k"),
            "SELECT s FROM u LEFT JOIN LATERAL (SELECT g, sum(v) AS s FROM t WHERE g = u.k GROUP BY g) r ON r.g = u.k",
        );
        any_aggregate: fires(
            "SELECT s FROM u JOIN (SELECT g, array_agg(raises(v)) AS s FROM t GROUP BY g) r ON r.g = u.k",
            ["join_keys_into_grouping in r"],
        );
        distinct: fires("SELECT 1 FROM u JOIN (SELECT DISTINCT g, v FROM t) r ON r.g = u.k", ["join_keys_into_grouping in r"]);
        takes_the_page_first: becomes(
            format!("SELECT u.id, s FROM u LEFT JOIN ({BY_G}) r ON r.g = u.k WHERE u.id > 3 ORDER BY u.k LIMIT 10"),
            "SELECT u.id, s FROM (SELECT id, k FROM u WHERE id > 3 ORDER BY k LIMIT 10) u
             LEFT JOIN LATERAL (SELECT g, sum(v) AS s FROM t WHERE g = u.k GROUP BY g) r ON r.g = u.k ORDER BY u.k",
        );
        an_aggregate_decides_the_page: becomes(
            format!("SELECT u.id FROM u LEFT JOIN ({BY_G}) r ON r.g = u.k ORDER BY s LIMIT 10"),
            "SELECT u.id FROM u LEFT JOIN LATERAL (SELECT g, sum(v) AS s FROM t WHERE g = u.k GROUP BY g) r ON r.g = u.k
             ORDER BY s LIMIT 10",
        );
        several_groups_repeat_a_row_of_the_page: becomes(
            "SELECT u.id FROM u LEFT JOIN (SELECT g FROM t GROUP BY g, v) r ON r.g = u.k LIMIT 10",
            "SELECT u.id FROM u LEFT JOIN LATERAL (SELECT g FROM t WHERE g = u.k GROUP BY g, v) r ON r.g = u.k LIMIT 10",
        );
        key_set_without_an_index: becomes(
            format!("SELECT s FROM u JOIN w ON w.id = u.id JOIN ({BY_V}) r ON r.v = u.k WHERE w.k = 1 AND raises(u.k) = 2"),
            "SELECT s FROM u JOIN w ON w.id = u.id
             JOIN (SELECT v, sum(g) AS s FROM t WHERE v IN (SELECT u.k FROM u, w WHERE w.id = u.id AND w.k = 1) GROUP BY v) r ON r.v = u.k
             WHERE w.k = 1 AND raises(u.k) = 2",
        );
        a_test_of_the_key_itself_is_copied: becomes(
            format!("SELECT s FROM u JOIN ({BY_V}) r ON r.v = u.k WHERE u.k IN (1, 2)"),
            "SELECT s FROM u JOIN (SELECT v, sum(g) AS s FROM t WHERE v IN (1, 2) GROUP BY v) r ON r.v = u.k WHERE u.k IN (1, 2)",
        );
        no_index_and_no_condition: declines(format!("SELECT s FROM u JOIN ({BY_V}) r ON r.v = u.k"), NoIndex);
        a_missing_group_could_raise: ignores(
            format!("SELECT 1 FROM u LEFT JOIN ({BY_V}) r ON r.v = u.k WHERE u.id = 1 AND raises(coalesce(s, 0)) = 1"),
        );
        joined_on_an_aggregate: declines(format!("SELECT 1 FROM u JOIN ({BY_G}) r ON r.s = u.k"), NoGroupingKey);
        preserved_side: declines(format!("SELECT 1 FROM ({BY_G}) r LEFT JOIN u ON r.g = u.k"), PreservedSide);
        limit_above_the_groups: declines(format!("SELECT 1 FROM u JOIN ({BY_G} LIMIT 5) r ON r.g = u.k"), NoGroupingKey);
        barrier: declines(format!("SELECT 1 FROM u JOIN ({BY_G}) barrier ON barrier.g = u.k WHERE u.id = 1"), SecurityBarrier);
        volatile: declines("SELECT 1 FROM u JOIN (SELECT g, sum(volatile(v)) FROM t GROUP BY g) r ON r.g = u.k", Volatile);
    }

    join_keys_into_cte {
        each_reader_brings_its_keys: becomes(
            stored(BY_V, "SELECT 1 FROM u, w, c a, c b WHERE a.v = u.k AND b.v = w.k AND u.id = 1 AND w.id = 2"),
            "WITH c AS (SELECT v, sum(g) AS s FROM t WHERE v IN (SELECT k FROM u WHERE id = 1 UNION ALL SELECT k FROM w WHERE id = 2) GROUP BY v)
             SELECT 1 FROM u, w, c a, c b WHERE a.v = u.k AND b.v = w.k AND u.id = 1 AND w.id = 2",
        );
        one_reader_follows_the_other: fires(
            stored(
                "SELECT g, row_number() OVER (PARTITION BY g ORDER BY v) AS place FROM t",
                "SELECT 1 FROM u JOIN c a ON a.g = u.k JOIN c b ON b.g = a.g WHERE u.id = 1",
            ),
            ["join_keys_into_cte in c"],
        );
        a_reader_needs_all_keys: declines(
            stored(BY_V, "SELECT (SELECT max(s) FROM c) FROM u JOIN c ON c.v = u.k WHERE u.id = 1"),
            ReaderWithoutKeys,
        );
        a_preserved_reader: declines(
            stored(BY_V, "SELECT 1 FROM u JOIN c a ON a.v = u.k RIGHT JOIN c b ON b.v = u.k AND u.id = 1"),
            ReaderWithoutKeys,
        );
        readers_joined_only_to_each_other: declines(stored(BY_V, "SELECT 1 FROM c a JOIN c b ON a.v = b.v"), ReaderWithoutKeys);
        materialized: declines(
            format!("WITH c AS MATERIALIZED ({BY_V}) SELECT 1 FROM u JOIN c ON c.v = u.k WHERE u.id = 1"),
            Materialized,
        );
    }
}
