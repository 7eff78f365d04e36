//! Filters on a rank, DISTINCT ON, and the strategies that run a cut.

use super::case::{cases, declines};
use crate::optimizer::report::Decline::*;

const OVER: &str = "OVER (PARTITION BY g ORDER BY v)";
const RANKED: &str = "(SELECT *, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM t) x";
const ONE: [&str; 1] = ["cut main: row_number to 1"];
const THREE: [&str; 1] = ["cut x: row_number to 3"];
const HASHED: [&str; 2] = ["strategy of x: Exact, order Shown", "strategy of x: Hash"];
const EXACTLY_THREE: [&str; 1] = ["cut x: row_number to 3, exactly"];

fn filtered(condition: &str) -> String {
    format!("SELECT * FROM {RANKED} WHERE {condition}")
}

fn top_three(rank: &str) -> String {
    format!("SELECT * FROM (SELECT *, {rank} AS rn FROM t) x WHERE rn <= 3")
}

fn beside(rank: &str, other: &str) -> String {
    top_three(&format!("{other} AS other, {rank}() {OVER}"))
}

fn joined(rest: &str) -> String {
    format!("SELECT * FROM {}", rest.replace("ranked", RANKED))
}

fn above(middle: &str) -> String {
    format!("SELECT * FROM ({}) y WHERE rn <= 3", middle.replace("ranked", RANKED))
}

cases! {
    filter_through_window {
        at_most: fires(filtered("rn <= 3"), THREE);
        less_than: fires(filtered("rn < 4"), ["cut x: row_number to below 4"]);
        equal: fires(filtered("rn = 3"), THREE);
        commuted: fires(filtered("3 >= rn"), THREE);
        negated: fires(filtered("NOT (rn > 3)"), THREE);
        negated_or: fires(filtered("NOT (rn > 3 OR v = 0)"), THREE);
        is_true: fires(filtered("(rn <= 3) IS TRUE"), THREE);
        cast_to_a_number: fires(filtered("rn::int <= 3"), EXACTLY_THREE);
        parameter: fires(filtered("rn <= $1"), ["cut x: row_number to $1"]);
        list: fires(filtered("rn IN (1, 3)"), ["cut x: row_number to [1, 3]"]);
        among_other_conditions: fires(filtered("v > 0 AND rn >= 2 AND rn <= 3"), THREE);
        two_bounds: fires(filtered("rn <= 3 AND rn <= $1"), ["cut x: row_number to least(3, $1)"]);
        a_bound_in_each_arm: fires(filtered("rn = 1 OR rn = 5 AND v > 0"), ["cut x: row_number to greatest(1, 5)"]);
        bound_from_a_subquery:
            fires(filtered("rn <= (SELECT max(k) FROM u)"), ["cut x: row_number to the run condition, exactly"]);
        bound_that_can_raise: fires(filtered("rn <= 10 / $1"), ["cut x: row_number to the run condition, exactly"]);
        rank: fires(top_three(&format!("rank() {OVER}")), ["cut x: rank to 3"]);
        dense_rank: fires(top_three(&format!("dense_rank() {OVER}")), ["cut x: dense_rank to 3"]);
        no_partition: fires(top_three("row_number() OVER (ORDER BY v)"), THREE);
        no_order: fires(top_three("row_number() OVER (PARTITION BY g)"), THREE);

        no_filter: declines(joined("ranked"), NoBound);
        lower_bound: ignores(filtered("rn >= 3"));
        not_equal: declines(filtered("rn <> 3"), NoBound);
        negated_bound: ignores(filtered("NOT (rn <= 3)"));
        negated_and: declines(filtered("NOT (rn > 3 AND v = 0)"), NoBound);
        not_true_accepts_more: declines(filtered("NOT ((rn > $1) IS TRUE)"), NoBound);
        not_in_list: declines(filtered("rn NOT IN (1, 3)"), NoBound);
        an_arm_without_a_bound: declines(filtered("rn <= 3 OR v = 0"), NoBound);
        an_arm_known_only_at_run_time: declines(filtered("rn = 1 OR rn <= (SELECT max(k) FROM u)"), NoBound);
        bound_from_the_row: declines(filtered("rn <= v"), NoBound);
        function_of_the_rank: declines(filtered("harmless(rn) <= 3"), NoBound);
        cast_to_text: declines(filtered("rn::text <= '3'"), NoBound);
        no_rank: declines(top_three(&format!("sum(v) {OVER}")), NoRankFunction);
        all_rows_tie: declines(top_three("rank() OVER (PARTITION BY g)"), AllRowsTie);
        nothing_to_sort: declines(top_three("row_number() OVER ()"), NothingToSort);
        volatile_condition: declines(filtered("volatile() > 0 AND rn <= 3"), Volatile);
        volatile_column: declines(beside("row_number", "volatile()"), Volatile);
        volatile_argument: declines(beside("row_number", &format!("lag(volatile()) {OVER}")), Volatile);

        beside_lag: fires(beside("row_number", &format!("lag(v) {OVER}")), THREE);
        beside_a_running_sum_of_rows:
            fires(beside("row_number", "sum(v) OVER (PARTITION BY g ORDER BY v ROWS UNBOUNDED PRECEDING)"), THREE);
        rank_keeps_the_peers_that_a_sum_needs: fires(beside("rank", &format!("sum(v) {OVER}")), ["cut x: rank to 3"]);
        beside_a_count_of_the_partition:
            fires(beside("row_number", "count(*) OVER (PARTITION BY g)"), ["cut x: row_number to 3, counting"]);
        beside_an_unused_lead: fires(
            format!("SELECT id FROM (SELECT id, lead(v) {OVER}, row_number() {OVER} AS rn FROM t) x WHERE rn <= 3"),
            THREE,
        );
        beside_lead: declines(beside("row_number", &format!("lead(v) {OVER}")), NeedsLaterRows("lead".into()));
        beside_ntile: declines(beside("row_number", &format!("ntile(4) {OVER}")), NeedsLaterRows("ntile".into()));
        row_number_drops_the_peers_that_a_sum_needs:
            declines(beside("row_number", &format!("sum(v) {OVER}")), NeedsLaterRows("sum".into()));
        beside_a_frame_that_looks_ahead: declines(
            beside("rank", "sum(v) OVER (PARTITION BY g ORDER BY v ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING)"),
            NeedsLaterRows("sum".into()),
        );
        beside_a_count_of_other_partitions:
            declines(beside("row_number", "count(*) OVER (PARTITION BY id)"), NeedsLaterRows("count".into()));
        beside_another_partition:
            declines(beside("row_number", "rank() OVER (PARTITION BY id ORDER BY v)"), OtherWindow("rank".into()));
        beside_another_order:
            declines(beside("row_number", "rank() OVER (PARTITION BY g ORDER BY v DESC)"), OtherWindow("rank".into()));
        lead_used_only_by_the_filter: declines(
            format!("SELECT id FROM (SELECT id, lead(v) {OVER} AS next, row_number() {OVER} AS rn FROM t) x
                     WHERE rn <= 3 AND next > 0"),
            NeedsLaterRows("lead".into()),
        );

        a_column_that_can_raise: fires(beside("row_number", "1 / v"), EXACTLY_THREE);
        an_argument_that_can_raise: fires(beside("row_number", &format!("lag(1 / v) {OVER}")), EXACTLY_THREE);
        another_condition_that_can_raise: fires(filtered("rn <= 3 AND raises(v) > 0"), EXACTLY_THREE);
        raising_between_the_window_and_the_filter: fires(above("SELECT rn, 1 / v FROM ranked"), EXACTLY_THREE);
        raising_only_after_the_filter: fires(format!("SELECT 1 / v FROM {RANKED} WHERE rn <= 3"), THREE);
        an_unused_column_that_can_raise_on_a_spoiled_value: fires(
            format!("SELECT id FROM (SELECT id, 1 / lead(v) {OVER}, row_number() {OVER} AS rn FROM t) x WHERE rn <= 3"),
            ["cut x: row_number to 3, exactly, unless lead"],
        );
        a_null_extended_row_could_raise:
            declines(above("SELECT rn, 1 / coalesce(v, 0) FROM u LEFT JOIN ranked ON x.g = u.k"), NoBound);
        a_strict_expression_cannot_raise_on_one:
            fires(above("SELECT rn, 1 / v FROM u LEFT JOIN ranked ON x.g = u.k"), EXACTLY_THREE);
        a_partial_group_could_raise: declines(above("SELECT rn, 1 / sum(v) FROM ranked GROUP BY rn"), NoBound);

        on_of_an_inner_join: fires(joined("u JOIN ranked ON x.g = u.k AND rn <= 3"), THREE);
        on_restricts_the_nullable_side: fires(joined("u LEFT JOIN ranked ON x.g = u.k AND rn <= 3"), THREE);
        where_restricts_the_preserved_side: fires(joined("ranked LEFT JOIN u ON x.g = u.k WHERE rn <= 3"), THREE);
        where_that_rejects_null: fires(joined("u LEFT JOIN ranked ON x.g = u.k WHERE rn <= 3"), THREE);
        through_an_equality: fires(joined("u JOIN ranked ON rn = u.k WHERE u.k <= 3"), THREE);
        on_spares_the_left_side: declines(joined("ranked LEFT JOIN u ON x.g = u.k AND rn <= 3"), NoBound);
        on_spares_the_right_side: declines(joined("u RIGHT JOIN ranked ON x.g = u.k AND rn <= 3"), NoBound);
        on_spares_both_sides: declines(joined("u FULL JOIN ranked ON x.g = u.k AND rn <= 3"), NoBound);
        where_that_accepts_null:
            declines(joined("u LEFT JOIN ranked ON x.g = u.k WHERE rn <= 3 OR rn IS NULL"), NoBound);
        where_that_replaces_null:
            declines(joined("u LEFT JOIN ranked ON x.g = u.k WHERE coalesce(rn, 0) <= 3"), NoBound);

        through_a_subquery: fires(above("SELECT v, rn FROM ranked ORDER BY v"), THREE);
        through_a_group_key: fires(above("SELECT rn, sum(v) FROM ranked GROUP BY rn"), THREE);
        through_union_all: fires(above("SELECT rn FROM ranked UNION ALL SELECT k FROM u"), THREE);
        not_through_a_limit: ignores(above("SELECT rn FROM ranked ORDER BY v LIMIT 10"));
        not_through_an_aggregate: declines(above("SELECT max(rn) AS rn FROM ranked GROUP BY g"), NoBound);
        not_through_distinct_on: declines(above("SELECT DISTINCT ON (g) rn FROM ranked ORDER BY g, id"), NoBound);
        not_through_another_window: ignores(above("SELECT rn, count(*) OVER (PARTITION BY g) FROM ranked"));
    }

    distinct_on_as_topn {
        first_of_each_group: fires("SELECT DISTINCT ON (g) * FROM t ORDER BY g, v DESC", ONE);
        any_of_each_group: fires("SELECT DISTINCT ON (g) * FROM t", ONE);
        plain_distinct: ignores("SELECT DISTINCT g, v FROM t ORDER BY g, v");
    }

    hash_topn {
        hashable_keys: fires(filtered("rn <= 3"), HASHED);
        only_partition_keys_are_hashed:
            fires(top_three("rank() OVER (PARTITION BY g ORDER BY bits)"), HASHED);
        unhashable_window_key: ignores(top_three("rank() OVER (PARTITION BY g, bits ORDER BY v)"));
        unhashable_distinct_key: declines("SELECT DISTINCT ON (bits) * FROM t ORDER BY bits, v", Unhashable);
    }

    index_topn {
        over_a_table: fires(filtered("rn <= 3"), ["strategy of x: Index"]);
        needs_no_hashing: fires(
            top_three("rank() OVER (PARTITION BY bits ORDER BY v)"),
            ["cut x: rank to 3", "strategy of x: Index"],
        );
        skipped_rows_are_not_counted: ignores(beside("row_number", "count(*) OVER (PARTITION BY g)"));
        skipped_rows_miss_a_volatile_call:
            ignores("SELECT DISTINCT ON (g) * FROM t WHERE volatile() > 0 ORDER BY g, v");
        no_table: ignores("WITH c AS MATERIALIZED (SELECT * FROM t) SELECT DISTINCT ON (g) * FROM c ORDER BY g, v");
    }
}

#[test]
fn a_bounded_window_without_a_strategy_gives_the_strategys_reason() {
    let functions = "count(*) OVER (PARTITION BY bits), rank() OVER (PARTITION BY bits ORDER BY v)";
    declines("hash_topn", top_three(functions), Unhashable);
}
