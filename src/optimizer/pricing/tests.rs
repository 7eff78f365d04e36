//! Prices outlines of the plans that a plain comparison of costs gets wrong.

use super::outline::{
    Access, Estimate, FilterCalls, Kind, Matches, Outline, Rows, Selection, Step, Subplan, SubplanRole,
};
use super::{Loss, Price};

const TABLE_ROWS: f64 = 100_000.0;
const SCAN_COST: f64 = 2000.0;

fn scan(rows: f64, access: Access) -> Step {
    scan_with(Selection::default(), access, SCAN_COST, rows)
}

fn scan_with(selection: Selection, access: Access, total: f64, rows: f64) -> Step {
    Step::new(Kind::Scan { source: TABLE_ROWS, access, selection }, Estimate { startup: 0.0, total, rows }, vec![])
}

fn whole_scan() -> Step {
    scan(TABLE_ROWS, Access::Whole)
}

/// A step that adds `cost` as it passes rows on.
fn flowing(kind: Kind, cost: f64, input: Step) -> Step {
    Step::new(kind, Estimate { total: input.estimate.total + cost, ..input.estimate }, vec![input])
}

/// A step that reads all of its input, and adds `cost`, before its first row.
fn blocking(cost: f64, input: Step) -> Step {
    let total = input.estimate.total + cost;
    Step::new(Kind::Other, Estimate { startup: total, total, ..input.estimate }, vec![input])
}

fn join(kind: Kind, cost: f64, outer: Step, inner: Step) -> Step {
    let total = outer.estimate.total + inner.estimate.total + cost;
    Step::new(kind, Estimate { startup: 0.0, total, rows: outer.estimate.rows }, vec![outer, inner])
}

fn plain_loop(outer: Step) -> Step {
    join(Kind::NestedLoop { is_parameterized: false, matches: Matches::TestOnly }, 0.0, outer, whole_scan())
}

fn hash_join(cost: f64, outer: Step) -> Step {
    join(Kind::Join { matches: Matches::TestOnly, may_be_left: [false; 2] }, cost, outer, whole_scan())
}

fn limit(count: f64, input: Step) -> Step {
    let total = input.estimate.of_share(count / input.estimate.rows);
    let estimate = Estimate { total, rows: count, ..input.estimate };
    Step::new(Kind::Limit { count: Some(count), offset: 0.0 }, estimate, vec![input])
}

fn outline(top: Step) -> Outline {
    Outline { top, other_subplans: Vec::new(), compilation: 0.0 }
}

fn price(top: Step) -> Price {
    Price::of(&outline(top), None)
}

#[test]
fn a_plan_that_runs_to_its_end_costs_what_the_planner_says() {
    let top = blocking(500.0, hash_join(300.0, flowing(Kind::Other, 100.0, whole_scan())));
    let total = top.estimate.total;
    assert_eq!(price(top), Price { expected: total, sparse: total, brief: total, cached: total, ..Price::default() });
}

#[test]
fn a_run_condition_without_partitions_ends_the_scan_unless_a_step_below_reads_it_all() {
    let ranked = |stops, input| price(flowing(Kind::Ranking { keeps: 20.0, has_ties: false, stops }, 3000.0, input));
    let cut = ranked(true, blocking(100.0, whole_scan()));
    assert!(ranked(true, whole_scan()).expected < 2.0);
    assert_eq!(cut.beats(&ranked(true, whole_scan())), Err(Loss::SlowStart));
    assert_eq!(cut.beats(&ranked(false, whole_scan())), Ok(()));
}

#[test]
fn a_limit_counts_the_rows_that_the_rank_keeps() {
    let ranked = flowing(Kind::Ranking { keeps: 1000.0, has_ties: false, stops: false }, 0.0, whole_scan());
    assert_eq!(price(limit(100.0, ranked)).expected, SCAN_COST / 10.0);
}

#[test]
fn a_cte_runs_as_far_as_its_hungriest_reader_asks() {
    let with_readers = |counts: &[f64]| {
        let source = Rows { likely: TABLE_ROWS, fewest: TABLE_ROWS, most: TABLE_ROWS, shortfall: 1.0 };
        let estimate = Estimate { startup: 0.0, total: 0.0, rows: TABLE_ROWS };
        let kind = Kind::CteScan { cte: 1, source, access: Access::Whole, selection: Selection::default() };
        let reader = || Step::new(kind, estimate, vec![]);
        let readers = counts.iter().map(|&count| limit(count, reader())).collect();
        let mut top = Step::new(Kind::Other, Estimate { startup: SCAN_COST, total: SCAN_COST, rows: 1.0 }, readers);
        top.subplans.push(Subplan {
            role: SubplanRole::Cte(1),
            stops_at_first: false,
            in_filter: None,
            plan: whole_scan(),
        });
        price(top).expected
    };
    assert_eq!(with_readers(&[]), 0.0);
    assert_eq!(with_readers(&[10.0, TABLE_ROWS / 4.0]), SCAN_COST / 4.0);
}

#[test]
fn partitions_that_will_be_pruned_cost_nothing() {
    let append = |prunes| {
        let inputs = vec![scan(1.0, Access::Whole), scan(1.0, Access::Whole), whole_scan()];
        let estimate = Estimate { startup: 0.0, total: 3.0 * SCAN_COST, rows: TABLE_ROWS + 2.0 };
        price(Step::new(Kind::Append { in_turn: true, prunes }, estimate, inputs)).expected
    };
    assert_eq!([append(true), append(false)], [SCAN_COST, 3.0 * SCAN_COST]);
}

#[test]
fn a_new_loop_without_an_index_needs_a_proven_outer_side() {
    let guess = || scan(1.0, Access::Guessed);
    let stock = price(hash_join(50_000.0, guess()));
    assert_eq!(price(plain_loop(guess())).beats(&stock), Err(Loss::Gamble));
    assert_eq!(price(plain_loop(limit(1.0, guess()))).beats(&stock), Ok(()));
}

#[test]
fn a_gamble_that_stock_takes_too_counts_for_neither() {
    let looped = |cost| price(blocking(cost, plain_loop(scan(1.0, Access::Guessed))));
    assert_eq!(looped(0.0).beats(&looped(9000.0)), Ok(()));
}

#[test]
fn a_saving_must_survive_more_loops_than_expected() {
    let probe = || scan_with(Selection::default(), Access::Keyed, 1000.0, 1.0);
    let kind = Kind::NestedLoop { is_parameterized: true, matches: Matches::Any };
    let ours = price(join(kind, 0.0, scan(1.0, Access::Whole), probe()));
    assert_eq!(ours.beats(&price(blocking(2000.0, whole_scan()))), Err(Loss::Fragile));
    assert_eq!(ours.beats(&price(blocking(20_000.0, whole_scan()))), Ok(()));
}

#[test]
fn a_cursor_must_not_wait_longer_for_its_first_row() {
    let cursor = |top| Price::of(&outline(top), Some(1.0));
    let (ours, stock) = (|| blocking(0.0, whole_scan()), || flowing(Kind::Other, 50_000.0, whole_scan()));
    assert_eq!(cursor(ours()).beats(&cursor(stock())), Err(Loss::SlowStart));
    assert_eq!(price(ours()).beats(&price(stock())), Ok(()));
}

#[test]
fn a_risk_of_stocks_excuses_no_trial_if_the_query_as_written_is_safe() {
    let risky = |expected| Price { expected, risk: 1e5, ..Price::default() };
    let (stock, safe) = (risky(1000.0), Price { expected: 900.0, ..Price::default() });
    assert!(risky(500.0).as_trial(&stock, &safe) > safe.as_trial(&stock, &safe));
    assert_eq!(risky(500.0).as_trial(&stock, &stock), 500.0);
}

#[test]
fn a_walk_that_is_to_end_at_its_first_matches_may_meet_them_last() {
    let walk = |rejects| {
        let selection = Selection { rejects, ..Selection::default() };
        price(limit(10.0, scan_with(selection, Access::Keyed, 5.0 * SCAN_COST, TABLE_ROWS * (1.0 - rejects))))
    };
    let stock = price(blocking(100.0, whole_scan()));
    assert_eq!([walk(0.9).beats(&stock), walk(0.1).beats(&stock)], [Err(Loss::Fragile), Ok(())]);
}

#[test]
fn workers_are_not_started_where_a_blind_condition_may_find_nothing() {
    let plans = |has_blind_keys| {
        let found = || scan_with(Selection { has_blind_keys, ..Selection::default() }, Access::Keyed, 3000.0, 3e4);
        price(flowing(Kind::Gather { setup: 1000.0 }, 1000.0, found())).beats(&price(blocking(9000.0, found())))
    };
    assert_eq!([plans(true), plans(false)], [Err(Loss::Overhead), Ok(())]);
}

#[test]
fn a_merge_join_with_few_rows_may_leave_most_of_its_other_side_unread() {
    let plans = |rows| {
        let kind = Kind::Join { matches: Matches::AtMostOne, may_be_left: [true; 2] };
        let merged = |side| price(join(kind, 0.0, scan_with(Selection::default(), Access::Keyed, 10.0, rows), side));
        merged(blocking(0.0, whole_scan())).beats(&merged(flowing(Kind::Other, 9000.0, whole_scan())))
    };
    assert_eq!([plans(10.0), plans(TABLE_ROWS)], [Err(Loss::SlowStart), Ok(())]);
}

#[test]
fn a_loop_over_a_cte_whose_estimate_has_collapsed_runs_for_each_likely_row() {
    let kind = Kind::Join { matches: Matches::Any, may_be_left: [false; 2] };
    let source = join(kind, 0.0, scan(1.0, Access::Whole), whole_scan());
    assert_eq!(source.rows_if_keys_match(), source.rows);

    let sides = vec![scan(500.0, Access::Whole), whole_scan()];
    let source = Step::new(kind, Estimate { startup: 0.0, total: 0.0, rows: 1.0 }, sides).rows_if_keys_match();
    let kind = Kind::CteScan { cte: 1, source, access: Access::Whole, selection: Selection::default() };
    let reader = Step::new(kind, Estimate { startup: 0.0, total: 0.0, rows: 1.0 }, vec![]);
    let probe = scan_with(Selection::default(), Access::Keyed, 8.0, 1.0);
    let looped = join(Kind::NestedLoop { is_parameterized: true, matches: Matches::Any }, 0.0, reader, probe);
    assert_eq!(price(looped).expected, 500.0 * 8.0);
}

#[test]
fn a_join_with_a_unique_side_returns_no_more_rows_than_it_reads_whichever_side_is_kept() {
    let likely_rows = |matches| {
        let sides = vec![scan(500.0, Access::Whole), scan(300.0, Access::Whole)];
        let estimate = Estimate { startup: 0.0, total: 0.0, rows: 50_000.0 };
        Step::new(Kind::Join { matches, may_be_left: [false; 2] }, estimate, sides).rows.likely
    };
    let kinds = [Matches::Any, Matches::AtMostOne, Matches::AtMostOneAndUnmatched];
    assert_eq!(kinds.map(likely_rows), [50_000.0, 500.0, 800.0]);
}

#[test]
fn a_subplan_in_a_filter_is_charged_for_the_rows_that_reach_it() {
    let filtered = |likely, is_blind| {
        let mut top = scan_with(Selection::default(), Access::Whole, SCAN_COST + TABLE_ROWS * SCAN_COST, 1.0);
        let in_filter = Some(FilterCalls { charged: TABLE_ROWS, likely, is_blind });
        top.subplans.push(Subplan { role: SubplanRole::PerRow, stops_at_first: false, in_filter, plan: whole_scan() });
        price(top)
    };
    assert_eq!(filtered(TABLE_ROWS, false).expected, (TABLE_ROWS + 1.0) * SCAN_COST);
    assert_eq!((filtered(9.0, false).expected, filtered(9.0, false).sparse), (10.0 * SCAN_COST, 10.0 * SCAN_COST));
    assert_eq!(filtered(9.0, true).sparse, 2.0 * SCAN_COST);
}

#[test]
fn a_small_gain_over_index_lookups_is_given_up_since_their_pages_may_be_cached() {
    let lookups = price(scan_with(Selection::default(), Access::Keyed, 2.0 * SCAN_COST, 1000.0));
    assert_eq!(price(whole_scan()).beats(&lookups), Err(Loss::CachedLookups));
}

#[test]
fn a_plan_that_is_priced_only_in_part_neither_wins_nor_loses() {
    let (cheap, dear) = (price(whole_scan()), price(blocking(1e6, whole_scan())));
    let incomplete = |price: &Price| Price { is_incomplete: true, ..price.clone() };
    assert_eq!(cheap.beats(&dear), Ok(()));
    assert_eq!(incomplete(&cheap).beats(&dear), Err(Loss::Unpriced));
    assert_eq!(cheap.beats(&incomplete(&dear)), Err(Loss::Unpriced));
}
