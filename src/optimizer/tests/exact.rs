//! The exact strategy, the rows past a bound, and the uses of an order that decide over both.

use super::case::cases;
use crate::optimizer::report::Decline::*;

const RANKED: &str = "(SELECT *, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM t) x";
const FIRSTS: &str = "(SELECT DISTINCT ON (g) * FROM t ORDER BY g, v) x";
const IGNORED: [&str; 1] = ["strategy of x: Exact, order Ignored"];
const SHOWN: [&str; 1] = ["strategy of x: Exact, order Shown"];

fn query(sql: &str) -> String {
    sql.replace("ranked", RANKED).replace("firsts", FIRSTS)
}

fn filtered(condition: &str) -> String {
    format!("SELECT * FROM {RANKED} WHERE {condition}")
}

fn copies(functions: &str) -> String {
    format!("SELECT * FROM (SELECT *, {functions} AS rn FROM t) x WHERE rn > 1")
}

cases! {
    rows_past_bound {
        greater: fires(filtered("rn > 1"), ["cut x: row_number past 1"]);
        at_least: fires(filtered("3 <= rn"), ["cut x: row_number past 2"]);
        not_the_first: fires(filtered("rn <> 1"), ["cut x: row_number past 1"]);
        negated: fires(filtered("NOT (rn <= 3)"), ["cut x: row_number past 3"]);
        the_larger_of_two: fires(filtered("rn > 1 AND v > 0 AND rn > 4"), ["cut x: row_number past 4"]);
        parameter_drops_nothing: fires(filtered("rn > $1"), ["cut x: row_number past 0"]);
        dense_rank: fires(copies("dense_rank() OVER (PARTITION BY g ORDER BY v)"), ["cut x: dense_rank past 1"]);

        an_upper_bound_comes_first: ignores(filtered("rn > 1 AND rn < 4"));
        another_rank_is_left_out: ignores(filtered("rn <> 2"));
        one_arm_of_an_or: ignores(filtered("rn > 1 OR v = 0"));
        another_column: ignores(filtered("rn > v"));
        no_partitions: declines(copies("row_number() OVER (ORDER BY v)"), NoPartitions);
        unhashable: declines(copies("row_number() OVER (PARTITION BY bits ORDER BY v)"), Unhashable);
        another_function: declines(
            copies("count(*) OVER (PARTITION BY g) AS n, row_number() OVER (PARTITION BY g ORDER BY v)"),
            NotOnlyRanks("count".into()),
        );
        under_a_limit: declines(filtered("rn > 1 LIMIT 5"), OrderDecides);
        switched_off:
            declines(format!("SET disabled_rules = hash_topn; {}", filtered("rn > 1")), RuleDisabled("hash_topn"));
    }

    exact_topn {
        window_in_the_result: fires(filtered("rn <= 3"), SHOWN);
        window_that_is_sorted_again: fires(filtered("rn <= 3 ORDER BY v LIMIT 5"), IGNORED);
        distinct_on_in_the_result: fires(query("SELECT * FROM firsts"), SHOWN);
        distinct_on_that_is_counted: fires(query("SELECT count(*), sum(v) FROM firsts"), IGNORED);
        distinct_on_in_a_list: fires(query("SELECT * FROM u WHERE k IN (SELECT v FROM firsts)"), IGNORED);
        order_by_is_kept_for_a_limit: fires(query("SELECT * FROM firsts LIMIT 5"), SHOWN);
        order_by_is_kept_for_an_array: fires(query("SELECT array_agg(v) FROM firsts"), SHOWN);
        order_by_is_kept_for_its_first_key: fires(query("SELECT * FROM firsts ORDER BY g"), SHOWN);
        order_by_goes_for_another_key: fires(query("SELECT * FROM firsts ORDER BY v"), IGNORED);
        order_by_is_kept_for_numbering: fires(query("SELECT row_number() OVER () FROM firsts"), SHOWN);
        array_with_its_own_order: fires(query("SELECT array_agg(v ORDER BY v) FROM firsts"), IGNORED);

        window_under_a_limit: ignores(filtered("rn <= 3 LIMIT 5"));
        window_sorted_by_its_partitions: ignores(filtered("rn <= 3 ORDER BY g"));
        volatile_input: ignores("SELECT DISTINCT ON (g) * FROM t WHERE volatile() > 0 ORDER BY g, v");
        window_under_an_array: ignores(query("SELECT array_agg(v) FROM ranked WHERE rn <= 3"));
        window_under_exists: ignores(query("SELECT * FROM u WHERE EXISTS (SELECT 1 FROM ranked WHERE rn <= 3)"));
        window_that_is_numbered: ignores(query("SELECT row_number() OVER () FROM ranked WHERE rn <= 3"));
        no_partitions: ignores("SELECT * FROM (SELECT *, rank() OVER (ORDER BY v) AS rn FROM t) x WHERE rn <= 3");
    }
}
