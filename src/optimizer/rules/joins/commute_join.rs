//! `commute_join`
//!
//! `a JOIN b` equals `b JOIN a`, and `a LEFT JOIN b` equals `b RIGHT JOIN a`. PostgreSQL picks the join order itself.
//! The rule is here to put both spellings in one group, so that subqueries which differ only in this are found equal.

use crate::optimizer::plan::{Join, JoinKind, Logical, Plan};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule =
    Rule { name: "commute_join", phase: Phase::Explore, family: Family::Cte, pattern: operator!(Join), apply };

fn apply(plan: &Plan, _: &Context) -> Outcome {
    let (Some(Logical::Join(join)), [left, right]) = (plan.logical(), plan.children()) else {
        return Err(Decline::NotApplicable);
    };
    let kind = match join.kind {
        JoinKind::Left => JoinKind::Right,
        JoinKind::Right => JoinKind::Left,
        symmetric => symmetric,
    };
    Ok(Plan::new(Logical::Join(Join { kind, ..join.clone() }), vec![right.clone(), left.clone()], plan.origin()))
}
