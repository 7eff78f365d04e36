//! The checks find what a faulty rule, or a faulty lowering, would do.

use super::query::Query;
use super::sql::lift;
use crate::optimizer::analysis::cte_catalog::Ctes;
use crate::optimizer::invariants::{Violation, check_rewrite, check_round_trip};
use crate::optimizer::plan::{Block, BlockId, Logical, Scalar};
use crate::optimizer::rules::{Action, Context, Family, Rule, Trigger, operator};

const JOINED: &str = "SELECT t.v FROM t, u WHERE t.g = u.k AND EXISTS (SELECT 1 FROM w WHERE volatile() > 0)";

fn violation(change: impl FnOnce(&mut Block)) -> Option<Violation> {
    let plan = Query::new(JOINED).plan;
    let mut block = Block::of(&plan).unwrap();
    change(&mut block);
    check_rewrite(&plan, &block.into_plan().unwrap()).err()
}

#[test]
fn each_violation_is_found() {
    assert_eq!(violation(|block| block.from.reverse()), None);
    assert_eq!(violation(|block| block.output.columns.clear()), Some(Violation::OtherColumns));
    assert_eq!(violation(|block| block.from.truncate(1)), Some(Violation::UnknownColumn));
    assert_eq!(violation(|block| block.from.push(block.from[0].clone())), Some(Violation::AmbiguousSource));
    assert_eq!(violation(|block| block.sublinks.clear()), Some(Violation::UnknownSublink));
    assert_eq!(violation(|block| block.from[1] = block.from[1].under(Logical::Sort(vec![]))), Some(Violation::NoBlock));
    let unknown_block = |block: &mut Block| {
        block.filter.push(Scalar::Outer { block: BlockId(7), column: block.output.columns[0] });
    };
    assert_eq!(violation(unknown_block), Some(Violation::UnknownBlock));
    let without_the_sublink = |block: &mut Block| (block.filter, block.sublinks) = Default::default();
    assert_eq!(violation(without_the_sublink), Some(Violation::OtherVolatility));
}

#[test]
fn a_violation_names_the_rule_and_its_plan_is_not_used() {
    const RULE: Rule = Rule {
        name: "drop_a_table",
        family: Family::Either,
        trigger: Trigger::NEVER,
        pattern: operator!(Join),
        action: Action::Explore(|matched, _| matched.leaves().map(|[left, _]| left)),
    };
    let (query, ctes) = (Query::new(JOINED), Ctes::default());
    let (matched, mut session) = (query.plan.descendants().find_map(|it| RULE.pattern.bind(it)), query.session());
    assert!(RULE.rewrite(&matched.unwrap(), &Context::new(&session, &ctes, None), &mut session).is_none());
    let expected = "the rule drop_a_table made a plan in which a result column is missing or added";
    assert_eq!(session.report.broken.as_deref(), Some(expected));
}

#[test]
fn a_round_trip_ignores_names_and_nothing_else() {
    let sql = "SELECT a.k, rank() OVER (ORDER BY a.id) FROM u a LEFT JOIN u b ON a.k = b.id
               WHERE EXISTS (SELECT 1 FROM w WHERE w.k = a.k) LIMIT 5";
    let query = Query::new(sql);
    let check =
        |old: &str, new: &str| check_round_trip(&query.plan, &lift(&sql.replace(old, new), Some(&query.labels)).0);
    assert_eq!(check("u b ON a.k = b.id", "u other ON other.id = a.k"), Ok(()));
    for (old, new) in [
        ("LEFT", "RIGHT"),
        ("SELECT a.k", "SELECT b.k"),
        ("w.k = a.k", "w.k = b.k"),
        ("w.k = a.k", "w.k = w.k"),
        ("w.k = a.k", "w.k < a.k"),
        ("a.id)", "a.id DESC)"),
        ("rank", "dense_rank"),
        ("FROM w", "FROM u w"),
        ("LIMIT", "OFFSET"),
        ("5", "6"),
    ] {
        assert!(check(old, new).is_err(), "{new}");
    }
}
