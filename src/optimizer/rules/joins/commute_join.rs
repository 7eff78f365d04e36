//! `commute_join`
//!
//! `a JOIN b` equals `b JOIN a`, and `a LEFT JOIN b` equals `b RIGHT JOIN a`. PostgreSQL picks the join order itself.
//! The rule is here to put both spellings in one group, so that subqueries which differ only in this are found equal.

use crate::optimizer::plan::{Join, Logical};
use crate::optimizer::rules::Pattern::Any;
use crate::optimizer::rules::{Action, Context, Family, Match, Outcome, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "commute_join",
    family: Family::Cte,
    trigger: Trigger::NEVER,
    pattern: operator!(Join, [Any, Any]),
    action: Action::Explore(apply),
};

fn apply(matched: &Match, _: &Context) -> Outcome {
    let (join, [left, right]) = (matched.operator::<Join>()?, matched.leaves()?);
    Ok(matched.replaced_by(Logical::Join(Join { kind: join.kind.commuted(), ..join.clone() }), [right, left]))
}
