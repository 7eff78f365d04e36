//! Work that a statement does more than once, although it is not written the same each time: aggregates over the same
//! rows, and subqueries that run for each outer row.

pub mod cache_subquery;
pub mod merge_sibling_aggregates;
pub mod merge_twin_subqueries;
mod one_pass;
pub mod read_once;
mod reading;

use crate::optimizer::plan::{Logical, Plan, Use};

/// Whether PostgreSQL plans the block apart from `parent`, and so runs it anew whenever its outer values change. It
/// turns other subqueries into joins or hashes them, where it can.
fn is_planned_apart(plan: &Plan, parent: &Plan) -> bool {
    let usage_in = |apply: &Plan| {
        let Logical::Apply(of) = apply.logical()? else { return None };
        let mut sublinks = apply.children().iter().skip(1).zip(&of.sublinks);
        sublinks.find(|(sublink, _)| sublink.origin() == plan.origin()).map(|(_, &(_, usage))| usage)
    };
    let has = |clause: fn(&Logical) -> bool| plan.own_subplans().filter_map(Plan::logical).any(clause);
    match parent.own_subplans().find_map(usage_in) {
        Some(Some(Use::Read)) => true,
        // EXISTS drops a LIMIT.
        Some(None) => has(|it| matches!(it, Logical::Aggregate(_))),
        _ => has(|it| matches!(it, Logical::Aggregate(_) | Logical::Limit(_) | Logical::TopN(..))),
    }
}

/// Adds the member to the first family whose first member it belongs with, or to a new one.
fn add_to_family<T>(families: &mut Vec<Vec<T>>, member: T, belong_together: impl Fn(&T, &T) -> bool) {
    match families.iter_mut().find(|family| family.first().is_some_and(|first| belong_together(first, &member))) {
        Some(family) => family.push(member),
        None => families.push(vec![member]),
    }
}
