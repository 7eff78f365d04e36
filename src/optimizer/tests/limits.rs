//! Bounds that come from a LIMIT.

use super::case::cases;
use crate::optimizer::report::Decline::*;

const RANK: &str = "rank() OVER (PARTITION BY g ORDER BY v) AS r";

/// `rest` follows the FROM clause of the block that ranks.
fn ranked(rest: &str) -> String {
    format!("SELECT id, {RANK} FROM t {rest}")
}

fn beside(other: &str, rest: &str) -> String {
    format!("SELECT {RANK}, {other} FROM t {rest}")
}

/// `rest` follows a subquery that ranks.
fn outside(rest: &str) -> String {
    format!("SELECT * FROM ({}) x {rest}", ranked(""))
}

cases! {
    limit_through_window {
        count: fires(ranked("LIMIT 10"), ["cut main: rank to 10"]);
        count_and_offset: fires(ranked("LIMIT $1 OFFSET 5"), ["cut main: rank to $1 + 5"]);
        filter_below_the_window: fires(ranked("WHERE v > 0 LIMIT 10"), ["cut main: rank to 10"]);
        offset_alone: declines(ranked("OFFSET 5"), NoBound);
        count_from_a_subquery: declines(ranked("LIMIT (SELECT max(k) FROM u)"), LimitNotKnown);
        volatile_offset: declines(ranked("LIMIT 10 OFFSET volatile()"), LimitNotKnown);
        count_from_an_outer_row:
            declines(format!("SELECT * FROM u, LATERAL ({}) x", ranked("LIMIT u.k")), LimitNotKnown);
        no_rank: declines("SELECT sum(v) OVER (PARTITION BY g ORDER BY v) FROM t LIMIT 10", NoRankFunction);
        beside_lead:
            declines(beside("lead(v) OVER (PARTITION BY g ORDER BY v)", "LIMIT 10"), NeedsLaterRows("lead".into()));
        a_second_sort:
            declines(beside("rank() OVER (PARTITION BY id ORDER BY v)", "LIMIT 10"), OtherWindow("rank".into()));
        distinct_drops_rows: declines(format!("SELECT DISTINCT {RANK} FROM t LIMIT 10"), NoBound);
    }

    limit_through_project_and_window {
        projection: fires(beside("v + 1", "LIMIT 10"), ["cut main: rank to 10, exactly"]);
        subquery: fires(outside("LIMIT 10 OFFSET 5"), ["cut x: rank to 10 + 5"]);
        filter_drops_rows: declines(outside("WHERE id > 0 LIMIT 10"), NoBound);
        join_drops_rows: declines(outside("JOIN u ON u.id = x.id LIMIT 10"), NoBound);
        set_function_multiplies_rows: declines(beside("generate_series(1, v)", "LIMIT 10"), NoBound);
        volatile_projection: declines(beside("volatile()", "LIMIT 10"), Volatile);
        sort_moves_rows: declines(format!("SELECT * FROM ({}) x LIMIT 10", ranked("ORDER BY id")), NoBound);
    }

    topn_through_window {
        by_rank: fires(ranked("ORDER BY r LIMIT 10"), ["cut main: rank to 10"]);
        by_rank_and_more: fires(ranked("ORDER BY r, id DESC LIMIT 10 OFFSET 5"), ["cut main: rank to 10 + 5"]);
        with_ties: fires(ranked("ORDER BY r FETCH FIRST 10 ROWS WITH TIES"), ["cut main: rank to 10"]);
        the_leading_rank_is_the_one_bounded: fires(
            beside("dense_rank() OVER (PARTITION BY g ORDER BY v) AS d", "ORDER BY d LIMIT 10"),
            ["cut main: dense_rank to 10"],
        );
        descending: declines(ranked("ORDER BY r DESC LIMIT 10"), NoBound);
        rank_comes_second: declines(ranked("ORDER BY id, r LIMIT 10"), NoBound);
        no_limit: declines(ranked("ORDER BY r"), NoBound);
        count_from_a_subquery: declines(ranked("ORDER BY r LIMIT (SELECT max(k) FROM u)"), LimitNotKnown);
        beside_lead: declines(
            beside("lead(v) OVER (PARTITION BY g ORDER BY v)", "ORDER BY r LIMIT 10"),
            NeedsLaterRows("lead".into()),
        );
    }

    topn_through_project_and_window {
        projection: fires(beside("v + 1", "ORDER BY r LIMIT 10"), ["cut main: rank to 10, exactly"]);
        subquery: fires(outside("ORDER BY r LIMIT 10"), ["cut x: rank to 10"]);
        cast_of_the_rank: fires(outside("ORDER BY r::int LIMIT 10"), ["cut x: rank to 10, exactly"]);
        sort_between:
            fires(format!("SELECT * FROM ({}) x ORDER BY r LIMIT 10", ranked("ORDER BY id")), ["cut x: rank to 10"]);
        function_of_the_rank: declines(outside("ORDER BY harmless(r) LIMIT 10"), NoBound);
        cast_to_text: declines(outside("ORDER BY r::text LIMIT 10"), NoBound);
        filter_drops_rows: declines(outside("WHERE id > 0 ORDER BY r LIMIT 10"), NoBound);
        set_function_multiplies_rows: declines(beside("generate_series(1, v)", "ORDER BY r LIMIT 10"), NoBound);
    }
}
