//! Tables that are cut below their joins.

use super::case::cases;
use super::query::{Query, eager};
use crate::optimizer::edit::Edit;
use crate::optimizer::search::early_cuts::require_exact_cuts;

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
        padded_side: fires(top_three("u LEFT JOIN t ON t.g = u.k"), BY_G);
        any_comparison: fires(top_three("u, t WHERE t.g < u.k"), BY_G);
        order_keys_of_other_tables: fires(ranked("PARTITION BY t.g ORDER BY u.id, t.v", "u JOIN t ON t.g = u.k"), BY_G);
        distinct_on: fires(
            "SELECT DISTINCT ON (u.k) t.id FROM u JOIN t ON t.g = u.k ORDER BY u.k, t.v",
            ["keep 1 by [t.g] on [t.v] where []"],
        );
        own_filter_moves:
            fires(top_three("u JOIN t ON t.g = u.k WHERE t.id > 5"), ["keep 3 by [t.g] on [t.v] where [t.id > 5]"]);
        on_clause_filters_the_padded_side: fires(
            top_three("u LEFT JOIN t ON t.g = u.k AND t.id > 5"),
            ["keep 3 by [t.g] on [t.v] where [t.id > 5]"],
        );
        on_clause_partitions_the_preserved_side: fires(
            top_three("t LEFT JOIN u ON t.g = u.k AND t.id > 5"),
            ["keep 3 by [t.id, t.g] on [t.v] where []"],
        );
        where_clause_partitions_the_padded_side: fires(
            top_three("u LEFT JOIN t ON t.g = u.k WHERE t.id IS NULL"),
            ["keep 3 by [t.id, t.g] on [t.v] where []"],
        );

        no_join: ignores(ranked("PARTITION BY t.g ORDER BY t.v", "t"));
        joined_on_the_order_key: ignores(top_three("u JOIN t ON t.g = u.k AND t.v = u.id"));
        no_index: ignores(ranked("PARTITION BY u.k ORDER BY t.g", "u JOIN t ON t.v = u.k"));
        expression_key:
            ignores("SELECT DISTINCT ON (u.k) t.v, t.id + u.id AS s FROM u JOIN t ON t.g = u.k ORDER BY u.k, t.v, s");
        volatile_join: ignores(top_three("u JOIN t ON t.g = volatile(u.k)"));
        counted_rows: ignores(top_three("u JOIN t ON t.g = u.k").replace("t.id,", "count(*) OVER (PARTITION BY u.k),"));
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
        let (choices, mut edits) = (query.cut_early(eager).edits, query.push_down().edits);
        require_exact_cuts(&choices, &mut edits);
        (
            choices.len(),
            edits.iter().any(|edit| matches!(edit, Edit::TopN { decision, .. } if decision.hazards.is_input_cut)),
        )
    };
    assert_eq!(["t.id,", "1 / t.id,"].map(is_required), [(1, false), (1, true)]);
}

#[test]
fn a_cut_must_win_by_the_margin() {
    let query = Query::new(top_three("u JOIN t ON t.g = u.k"));
    let taken = |cost| query.cut_early(|edits| Some(if edits.is_empty() { 1e6 } else { cost })).edits.len();
    assert_eq!([8e5, 9.5e5].map(taken), [1, 0]);
}
