//! Tables that are cut below their joins.

use super::case::cases;
use super::query::{Query, eager};
use crate::optimizer::report::Decline::*;

const BY_G: [&str; 1] = ["keep 3 by [t.g] on [t.v] where []"];

fn top_three(from: &str) -> String {
    ranked("PARTITION BY u.k ORDER BY t.v", from)
}

fn ranked(window: &str, from: &str) -> String {
    format!("SELECT * FROM (SELECT t.id, rank() OVER ({window}) AS place FROM {from}) r WHERE place <= 3")
}

cases! {
    topn_below_join {
        inner_join: fires(top_three("u JOIN t ON t.g = u.k"), BY_G);
        the_table_becomes_its_best_rows: becomes(
            "SELECT DISTINCT ON (u.k) w.id FROM u JOIN w ON w.id = u.k WHERE w.k > 5 ORDER BY u.k, w.k DESC",
            "SELECT DISTINCT ON (u.k) w.id
             FROM u JOIN (SELECT * FROM (SELECT id, k
                                         FROM (SELECT id, k, row_number() OVER (PARTITION BY id ORDER BY k DESC) AS n
                                               FROM w WHERE k > 5) ranked
                                         WHERE n <= 1) first_rows) w ON w.id = u.k
             ORDER BY u.k, w.k DESC",
        );
        table_of_postgres_fdw_needs_no_index: fires(top_three("u JOIN remote t ON t.g = u.k"), BY_G);
        table_of_another_wrapper: declines(top_three("u JOIN file t ON t.g = u.k"), NoIndex);
        nullable_side: fires(top_three("u LEFT JOIN t ON t.g = u.k"), BY_G);
        any_comparison: fires(top_three("u, t WHERE t.g < u.k"), BY_G);
        order_keys_of_other_tables: fires(ranked("PARTITION BY t.g ORDER BY u.id, t.v", "u JOIN t ON t.g = u.k"), BY_G);
        distinct_on: fires(
            "SELECT DISTINCT ON (u.k) t.id FROM u JOIN t ON t.g = u.k ORDER BY u.k, t.v",
            ["keep 1 by [t.g] on [t.v] where []"],
        );
        own_filter_moves:
            fires(top_three("u JOIN t ON t.g = u.k WHERE t.id > 5"), ["keep 3 by [t.g] on [t.v] where [t.id > 5]"]);
        on_clause_filters_the_nullable_side: fires(
            top_three("u LEFT JOIN t ON t.g = u.k AND t.id > 5"),
            ["keep 3 by [t.g] on [t.v] where [t.id > 5]"],
        );
        on_clause_partitions_the_preserved_side: fires(
            top_three("t LEFT JOIN u ON t.g = u.k AND t.id > 5"),
            ["keep 3 by [t.id, t.g] on [t.v] where []"],
        );
        where_clause_partitions_the_nullable_side: fires(
            top_three("u LEFT JOIN t ON t.g = u.k WHERE t.id IS NULL"),
            ["keep 3 by [t.id, t.g] on [t.v] where []"],
        );

        no_join: ignores(ranked("PARTITION BY t.g ORDER BY t.v", "t"));
        joined_on_the_order_key: declines(top_three("u JOIN t ON t.g = u.k AND t.v = u.id"), NoOrderKeyOfTable);
        bound_that_is_no_integer: declines(top_three("u JOIN t ON t.g = u.k").replace("<= 3", "<= 2.5"), BoundIsNoInteger);
        no_index: declines(ranked("PARTITION BY u.k ORDER BY t.g", "u JOIN t ON t.v = u.k"), NoIndex);
        expression_key: declines(
            "SELECT DISTINCT ON (u.k) t.v, t.id + u.id AS s FROM u JOIN t ON t.g = u.k ORDER BY u.k, t.v, s",
            KeyIsNoColumn,
        );
        volatile_join: ignores(top_three("u JOIN t ON t.g = volatile(u.k)"));
        counted_rows: declines(
            top_three("u JOIN t ON t.g = u.k").replace("t.id,", "count(*) OVER (PARTITION BY u.k),"),
            NeedsDroppedRows,
        );
        no_exact_cut_above_for_rows_that_could_raise: ignores(format!(
            "SET disabled_rules = index_topn; {}",
            top_three("u JOIN t ON t.g = u.k").replace("t.id,", "1 / t.id,")
        ));
        grouped_rows: ignores(top_three("u JOIN t ON t.g = u.k GROUP BY t.id, t.v, u.k"));
    }
}

#[test]
fn a_cut_that_changes_rows_which_could_raise_makes_the_exact_cut_above_compulsory() {
    let is_required = |column: &str| {
        let query = Query::new(top_three("u JOIN t ON t.g = u.k").replace("t.id,", column));
        let (chosen, mut pushed) = (query.choose_after_cuts(eager).result, query.pushed_down());
        pushed.require_exact_cuts();
        assert_eq!(chosen.relies_on_exact_cut(), pushed.cuts[0].0.hazards.is_input_cut);
        (chosen.changes.len(), chosen.relies_on_exact_cut())
    };
    assert_eq!(["t.id,", "1 / t.id,"].map(is_required), [(1, false), (1, true)]);
}

#[test]
fn a_cut_must_win_by_the_margin() {
    let query = Query::new(top_three("u JOIN t ON t.g = u.k"));
    let taken = |cost| query.choose_after_cuts(|it| Some(if it.is_empty() { 1e6 } else { cost })).effects.len();
    assert_eq!([8e5, 9.5e5].map(taken), [1, 0]);
}
