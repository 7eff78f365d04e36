//! Checks that our plan allows a cursor all that stock's would. Both backward scans and `WHERE CURRENT OF` depend on
//! the plan's shape.

use std::collections::HashMap;
use std::ffi::c_int;

use pgrx::pg_sys::{self, NodeTag, Oid, PlannedStmt};

use crate::pg::ffi::guc;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::plan_tree::{children, scanned_table};

/// Whether our plan can serve the cursor.
pub enum Fit {
    AsPlanned,
    /// Only if it is planned again with `CURSOR_OPT_SCROLL`, which puts a Materialize on top.
    WithScroll,
    Never,
}

/// Whether the statement is a cursor's. DECLARE and PL/pgSQL's OPEN both set `CURSOR_OPT_FAST_PLAN`.
pub fn is_declared(options: c_int) -> bool {
    options as u32 & pg_sys::CURSOR_OPT_FAST_PLAN != 0 || runs_to_end(options)
}

/// A cursor option that PostgreSQL does not use, and that no other planner sees.
pub const RUNS_TO_END: c_int = 1 << 29;

/// Adds [`RUNS_TO_END`] for a cursor WITH HOLD that a client declares outside a transaction block. The commit stores
/// all of its rows before the first fetch. Call it outside our subtransactions.
pub fn noting_hold(options: c_int, is_top_level: impl FnOnce() -> bool) -> c_int {
    // SAFETY: it only reads the transaction's state.
    let commits_at_once = || !unsafe { pg_sys::IsTransactionBlock() } && is_top_level();
    if options as u32 & pg_sys::CURSOR_OPT_HOLD != 0 && commits_at_once() { options | RUNS_TO_END } else { options }
}

fn runs_to_end(options: c_int) -> bool {
    options & RUNS_TO_END != 0
}

/// The options with which to make our plans.
pub fn for_our_plans(options: c_int) -> c_int {
    if runs_to_end(options) { options & !(pg_sys::CURSOR_OPT_FAST_PLAN as c_int) } else { options }
}

/// The share of the rows that a cursor is expected to fetch, or `None` if all are certain to be. A PL/pgSQL `FOR` loop
/// has a NO SCROLL cursor that is planned to be read to its end, but the loop may exit at any row.
pub fn expected_share(options: c_int) -> Option<f64> {
    if runs_to_end(options) {
        return None;
    }
    if is_declared(options) {
        return Some(guc::cursor_tuple_fraction().max(1e-10));
    }
    (options as u32 & pg_sys::CURSOR_OPT_NO_SCROLL != 0).then_some(1.0)
}

pub fn fit(options: c_int, ours: Node<PlannedStmt>, stock: Node<PlannedStmt>) -> Fit {
    // A cursor that says neither SCROLL nor NO SCROLL may go backward if its plan can.
    let leaves_scroll_open = options as u32 & (pg_sys::CURSOR_OPT_SCROLL | pg_sys::CURSOR_OPT_NO_SCROLL) == 0;
    let needs_scroll = leaves_scroll_open && can_run_backward(stock) && !can_run_backward(ours);
    let updatable = if needs_scroll { Vec::new() } else { updatable_tables(ours) };
    if !updatable_tables(stock).iter().all(|table| updatable.contains(table)) {
        Fit::Never
    } else if needs_scroll {
        Fit::WithScroll
    } else {
        Fit::AsPlanned
    }
}

fn can_run_backward(statement: Node<PlannedStmt>) -> bool {
    // SAFETY: the plan is finished and alive.
    unsafe { pg_sys::ExecSupportsBackwardScan(statement.planTree) }
}

/// The tables whose current row `WHERE CURRENT OF` can find. This mirrors `search_plan_tree` in execCurrent.c.
fn updatable_tables(statement: Node<PlannedStmt>) -> Vec<Oid> {
    let (mut tables, mut pending) = (Vec::new(), Vec::from_iter(statement.top()));
    while let Some(plan) = pending.pop() {
        match plan.type_ {
            NodeTag::T_Append | NodeTag::T_Result | NodeTag::T_Limit | NodeTag::T_SubqueryScan => {
                pending.extend(children(plan));
            }
            _ => tables.extend(scanned_table(statement, plan)),
        }
    }
    // `search_plan_tree` refuses a table that is scanned twice.
    let mut scans = HashMap::<Oid, usize>::new();
    tables.into_iter().for_each(|table| *scans.entry(table).or_default() += 1);
    scans.into_iter().filter(|&(_, count)| count == 1).map(|(table, _)| table).collect()
}
