//! Refuses a plan whose rescans would go wrong through a fault of PostgreSQL 15 and 16.
//!
//! Those overlook that a window depends on the parameters of its run condition. A hash table, a sort or a cache above it
//! then keeps stale rows. Stock's plan may have none of those, and so be right.

use pgrx::pg_sys::{self, Bitmapset, PlannedStmt, WindowAgg};

use super::node::{Node, cells};
use super::plan_tree::{all_nodes, subplan};
use super::scan::shared_cte::parameters_in;
use super::setback::Setback;

pub fn check_rescans(statement: Node<PlannedStmt>) -> Result<(), Setback> {
    // SAFETY: a set may be null, and no parameter's id is negative.
    let has = |set, parameter| unsafe { pg_sys::bms_is_member(parameter, set) };
    let overlooked_by = |window: Node<WindowAgg>| {
        let parameters = window.run_conditions().into_iter().flat_map(parameters_in);
        parameters.map(|parameter| parameter.paramid).filter(move |&id| !has(window.plan.allParam, id))
    };
    let mut overlooked = all_nodes(statement).filter_map(Node::cast).flat_map(overlooked_by).peekable();
    let unchanging = if overlooked.peek().is_some() { unchanging_parameters(statement) } else { return Ok(()) };
    match overlooked.all(|parameter| has(unchanging, parameter)) {
        true => Ok(()),
        false => Err(Setback::Unsupported("a window that stops at a value from an outer row")),
    }
}

/// The results of the InitPlans that run only once.
fn unchanging_parameters(statement: Node<PlannedStmt>) -> *mut Bitmapset {
    let mut calls: Vec<_> = all_nodes(statement).flat_map(|plan| plan.init_plans()).collect();
    // A subplan is numbered after those that it reads.
    calls.sort_by_key(|call| call.plan_id);
    // SAFETY: a set may be null, and `setParam` lists ids of parameters.
    calls.into_iter().fold(std::ptr::null_mut(), |known, call| unsafe {
        let plan = subplan(statement, call.plan_id as usize);
        let runs_once = plan.is_some_and(|plan| pg_sys::bms_is_subset(plan.extParam, known));
        let results = cells(call.setParam).iter().filter(|_| runs_once);
        results.fold(known, |known, result| pg_sys::bms_add_member(known, result.int_value))
    })
}
