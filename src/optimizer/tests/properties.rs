//! The logical properties of a whole SELECT.

use super::query::Query;
use crate::optimizer::plan::print::Names;
use crate::optimizer::plan::{BlockId, Column, Logical};

fn names<'a>(query: &Query, columns: impl IntoIterator<Item = &'a Column>) -> String {
    Vec::from_iter(columns.into_iter().map(|&column| query.labels.column(BlockId(0), column))).join(" ")
}

fn not_null(sql: &str) -> String {
    let query = Query::new(sql);
    names(&query, &query.plan.properties().not_null)
}

fn keys(sql: &str) -> Vec<String> {
    let query = Query::new(sql);
    query.plan.properties().keys.iter().map(|key| names(&query, key)).collect()
}

#[test]
fn constraints_and_strict_conditions_keep_nulls_out() {
    assert_eq!(not_null("SELECT id, g, v FROM t"), "id");
    assert_eq!(not_null("SELECT id, g, v FROM t WHERE g > 0"), "id g");
    assert_eq!(not_null("SELECT id, g, v FROM t WHERE g > 0 OR v > 0"), "id");
    assert_eq!(not_null("SELECT id, g, v FROM t WHERE coalesce(g, 0) = v"), "id");
    assert_eq!(not_null("SELECT g, k FROM t JOIN u ON g = k"), "g k");
    assert_eq!(not_null("SELECT g, rank() OVER (ORDER BY v) AS place FROM t"), "place");
}

#[test]
fn outer_joins_aggregates_and_unions_bring_nulls_back() {
    assert_eq!(not_null("SELECT t.id AS a, g, u.id, k FROM t LEFT JOIN u ON g = k"), "a");
    assert_eq!(not_null("SELECT t.id, u.id FROM t FULL JOIN u ON g = k"), "");
    assert_eq!(not_null("SELECT id, max(id) AS top FROM t GROUP BY id"), "id");
    assert_eq!(not_null("SELECT id, id AS again FROM t UNION ALL SELECT id, k FROM u"), "id");
}

#[test]
fn keys_come_from_indexes_groups_and_row_numbers() {
    assert_eq!(keys("SELECT id, g FROM t"), ["id"]);
    assert_eq!(keys("SELECT g FROM t"), [""; 0]);
    assert_eq!(keys("SELECT g, max(v) FROM t GROUP BY g"), ["g"]);
    assert_eq!(keys("SELECT max(v) FROM t"), [""]);
    assert_eq!(keys("SELECT DISTINCT ON (g) g, v FROM t"), ["g"]);
    assert_eq!(keys("SELECT g, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM t"), ["g rn"]);
    assert_eq!(keys("SELECT g, rank() OVER (PARTITION BY g ORDER BY v) FROM t"), [""; 0]);
    assert_eq!(keys("SELECT id, generate_series(1, v) FROM t"), [""; 0]);
    assert_eq!(keys("SELECT DISTINCT ON (g) g, generate_series(1, v) FROM t"), [""; 0]);
}

#[test]
fn a_key_survives_a_join_that_finds_at_most_one_partner() {
    assert_eq!(keys("SELECT t.id FROM t LEFT JOIN u ON u.id = t.g"), ["id"]);
    assert_eq!(keys("SELECT t.id FROM t JOIN u ON u.k = t.g"), [""; 0]);
    assert_eq!(keys("SELECT t.id FROM t RIGHT JOIN u ON u.id = t.g"), [""; 0]);
    assert_eq!(keys("SELECT t.id AS a, u.id AS b FROM t JOIN u ON u.k = t.g"), ["a b"]);
}

#[test]
fn a_lateral_subquery_has_its_key_only_for_one_outer_row() {
    let joined =
        |condition| format!("SELECT x.id FROM t JOIN LATERAL (SELECT id, k FROM u {condition}) x ON x.k = t.id");
    assert_eq!(keys(&joined("")), ["id"]);
    assert_eq!(keys(&joined("WHERE k > t.g")), [""; 0]);
}

#[test]
fn outer_columns_end_at_the_block_that_has_them() {
    let query =
        Query::new("SELECT (SELECT max(v) FROM t WHERE EXISTS (SELECT 1 FROM w WHERE k = t.g AND id = u.k)) FROM u");
    let blocks = query.plan.descendants().filter(|plan| matches!(plan.logical(), Some(Logical::Output(_))));
    assert_eq!(Vec::from_iter(blocks.map(|block| block.properties().outer.len())), [0, 1, 2]);
}
