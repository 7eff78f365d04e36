//! The Memo's groups, and what it costs to fill them.

use super::query::Query;
use crate::optimizer::analysis::cte_catalog::Ctes;
use crate::optimizer::memo::Memo;
use crate::optimizer::plan::{Logical, Plan};

const ONLY_COMMUTE: &str = "SET disabled_rules = normalize_inner_joins;";

fn copied_in(query: &Query) -> Memo {
    let mut memo = Memo::default();
    memo.copy_in(&query.plan);
    memo
}

fn explore(memo: &mut Memo, query: &Query) {
    memo.explore(&Ctes::default(), &mut query.session());
}

/// The top of the block with this name.
fn block<'a>(query: &'a Query, name: &str) -> &'a Plan {
    query.plan.descendants().find(|plan| query.labels.block(plan.origin().block) == name).unwrap()
}

fn share_a_group(memo: &Memo, first: &Plan, second: &Plan) -> bool {
    memo.group_of(first).unwrap() == memo.group_of(second).unwrap()
}

/// Whether two join trees share a group, before commutation and after it.
fn joins_meet(first: &str, second: &str) -> (bool, bool) {
    let query =
        Query::new(format!("{ONLY_COMMUTE} SELECT * FROM (SELECT 1 FROM {first}) a, (SELECT 2 FROM {second}) b"));
    let is_join = |plan: &&Plan| matches!(plan.logical(), Some(Logical::Join(_)));
    let [first, second] = ["a", "b"].map(|name| block(&query, name).descendants().find(is_join).unwrap());
    let mut memo = copied_in(&query);
    let before = share_a_group(&memo, first, second);
    explore(&mut memo, &query);
    (before, share_a_group(&memo, first, second))
}

#[test]
fn a_rules_result_costs_the_same_whatever_the_depth_below_it() {
    let lookups = |depth: usize| {
        let mut query = Query::new("SELECT * FROM u JOIN w ON u.k = w.k");
        let deepened = |scan: &Plan| (0..depth).fold(scan.clone(), |plan, _| plan.under(Logical::Sort(Vec::new())));
        let join = query.plan.input().unwrap();
        query.plan = join.with_children(join.children().iter().map(deepened).collect());
        let mut memo = copied_in(&query);
        let for_the_query = memo.lookups();
        assert_eq!(for_the_query, query.plan.size());
        explore(&mut memo, &query);
        memo.lookups() - for_the_query
    };
    assert!(lookups(1) > 0);
    assert_eq!([lookups(10), lookups(200)], [lookups(1); 2]);
}

#[test]
fn an_equal_plan_adds_nothing() {
    let sql = "SELECT g, sum(v) FROM t JOIN u ON t.g = u.k GROUP BY g";
    let (query, twin) = (Query::new(sql), Query::new(sql));
    let mut memo = copied_in(&query);
    let size = memo.size();
    assert_eq!(Some(memo.copy_in(&twin.plan)), memo.group_of(&query.plan));
    assert_eq!(memo.size(), size);
}

fn joins(count: usize) -> String {
    let join = |i| format!(" {} JOIN u u{i} ON u{i}.id = u{}.k", ["", "", "LEFT"][i % 3], i - 1);
    format!("SELECT 1 FROM u u0{}", (1..=count).map(join).collect::<String>())
}

#[test]
fn commutation_adds_one_expression_for_each_join_and_then_stops() {
    let query = Query::new(format!("{ONLY_COMMUTE} {}", joins(12)));
    let mut memo = copied_in(&query);
    let size = memo.size();
    for _ in 0..2 {
        explore(&mut memo, &query);
        assert_eq!(memo.size(), size + 12);
    }
}

#[test]
fn all_exploration_reaches_a_fixed_point() {
    let query = Query::new(joins(12));
    let mut memo = copied_in(&query);
    explore(&mut memo, &query);
    let size = memo.size();
    explore(&mut memo, &query);
    assert_eq!(memo.size(), size);
}

#[test]
fn inner_joins_in_either_order_share_a_group() {
    assert_eq!(joins_meet("t JOIN u ON t.g = u.k", "u JOIN t ON u.k = t.g"), (false, true));
}

#[test]
fn a_left_join_shares_a_group_with_its_mirror_image_alone() {
    let left = "t LEFT JOIN u ON t.g = u.k";
    assert_eq!(joins_meet(left, "u RIGHT JOIN t ON t.g = u.k"), (false, true));
    assert_eq!(joins_meet(left, "u LEFT JOIN t ON t.g = u.k"), (false, false));
    assert_eq!(joins_meet(left, "t RIGHT JOIN u ON t.g = u.k"), (false, false));
}

#[test]
fn a_merge_reaches_every_parent_that_it_makes_equal() {
    let query = Query::new(
        "SELECT * FROM (SELECT max(g) FROM (SELECT g FROM t WHERE v > 0) a0) a,
                       (SELECT max(g) FROM (SELECT g FROM t WHERE 0 < v) b0) b,
                       (SELECT sum(g) FROM (SELECT g FROM t WHERE 0 < v) c0) c",
    );
    let [a, b, c, a0, b0, c0] = ["a", "b", "c", "a0", "b0", "c0"].map(|name| block(&query, name));
    let mut memo = copied_in(&query);
    assert!(!share_a_group(&memo, a0, b0) && !share_a_group(&memo, a, b));
    let size = memo.size();

    let filter_of_a = memo.group_of(a0.input().unwrap()).unwrap();
    memo.add_to_group(b0.input().unwrap(), filter_of_a);
    assert!(share_a_group(&memo, a0, b0) && share_a_group(&memo, a0, c0) && share_a_group(&memo, a, b));
    assert!(!share_a_group(&memo, a, c));
    // Output, Subquery, Aggregate and Output above the two filters are now stored once.
    assert_eq!(memo.size(), size - 4);
}
