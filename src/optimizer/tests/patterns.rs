//! What patterns bind, in a plan and in the Memo.

use super::query::Query;
use crate::optimizer::analysis::cte_catalog::Ctes;
use crate::optimizer::memo::Memo;
use crate::optimizer::plan::{Join, JoinKind, Logical, Plan, Scan};
use crate::optimizer::rules::Pattern::{Any, Chain};
use crate::optimizer::rules::{Pattern, operator};

const SUBQUERY_ON_THE_RIGHT: Pattern = operator!(Join, [operator!(Scan), operator!(Subquery, [Any])]);

fn join_of(query: &Query) -> &Plan {
    query.plan.descendants().find(|plan| matches!(plan.logical(), Some(Logical::Join(_)))).unwrap()
}

#[test]
fn a_pattern_binds_the_operators_and_the_leaves_of_each_child() {
    let query = Query::new("SELECT 1 FROM u LEFT JOIN (SELECT g FROM t) x ON x.g = u.k");
    let matched = SUBQUERY_ON_THE_RIGHT.bind(join_of(&query)).unwrap();
    assert_eq!(matched.operator::<Join>().unwrap().kind, JoinKind::Left);
    assert_eq!(matched.operator::<Scan>().unwrap().relation.width, 2);
    let [body] = matched.leaves().unwrap();
    assert_eq!(query.labels.block(body.origin().block), "x");
    assert!(matched.leaves::<2>().is_err());
}

#[test]
fn a_chain_takes_one_operator_or_more() {
    const PATTERN: Pattern = operator!(Output, [Chain(|it| !matches!(it, Logical::Scan(_)), &operator!(Scan))]);
    let length = |sql: &str| PATTERN.bind(&Query::new(sql).plan).map(|matched| matched.above_last().len() - 1);
    assert_eq!(length("SELECT g FROM t"), None);
    assert_eq!(length("SELECT g FROM t WHERE v > 0"), Some(1));
    assert_eq!(length("SELECT g + 1 FROM t WHERE v > 0 ORDER BY v"), Some(3));
}

#[test]
fn in_the_memo_a_pattern_finds_any_member_of_a_group_and_its_leaves_are_placeholders() {
    let query = Query::new("SELECT 1 FROM (SELECT g FROM t) x LEFT JOIN u ON x.g = u.k");
    let (mut memo, join) = (Memo::default(), join_of(&query));
    memo.copy_in(&query.plan);
    assert!(memo.plans_matching(join, SUBQUERY_ON_THE_RIGHT).is_empty());
    memo.explore(&Ctes::default(), &mut query.session());
    let [commuted] = &memo.plans_matching(join, SUBQUERY_ON_THE_RIGHT)[..] else { panic!("not one match") };
    let matched = SUBQUERY_ON_THE_RIGHT.bind(commuted).unwrap();
    assert_eq!(matched.operator::<Join>().unwrap().kind, JoinKind::Right);
    let [body] = matched.leaves().unwrap();
    assert_eq!(body.group(), Some(memo.group_of(join.children()[0].input().unwrap()).unwrap()));
}
