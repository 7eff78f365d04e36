//! Calls PostgreSQL's planner. Every plan, a trial too, goes through the other extensions' planner hooks, since their
//! path hooks may need what those set up.

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, ParamListInfo, PlannedStmt, Query};

use super::cursor::RUNS_TO_END;
use super::loop_guard;
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::raw::{planner, standard_planner};

thread_local! {
    /// The hook that was installed before ours.
    pub static PREVIOUS_HOOK: Cell<pg_sys::planner_hook_type> = const { Cell::new(None) };
}

/// A cursor option that PostgreSQL does not use. A call with it starts at `planner()`, above all hooks, and our own
/// hook passes the query on unchanged. The `winnow.*` SQL functions need that, since no hook has run for their
/// statement.
pub const THROUGH_ALL_HOOKS: c_int = 1 << 30;

/// The planner's arguments, apart from the query. The methods trust that both pointers stay valid, or null, while they
/// run.
#[derive(Clone, Copy)]
pub struct PlannerCall {
    pub text: *const c_char,
    pub options: c_int,
    pub values: ParamListInfo,
    /// Whether `winnow.explain` wants to know what the rules and the path hooks did.
    pub is_traced: bool,
    /// Whether [`super::loop_guard`] replaces nested loops. It never does in stock's plan.
    pub guards_loops: bool,
}

impl PlannerCall {
    /// Plans `query`, which the planner scribbles on.
    pub fn plan(self, query: Node<Query>) -> Node<PlannedStmt> {
        let _scope = loop_guard::Scope::enter(self.guards_loops);
        // SAFETY: the closure has nothing to drop, and a planner returns a finished plan.
        unsafe { Node::from_ptr(protect(|| self.plan_raw(query.as_ptr()))) }
            .unwrap_or_else(|| pgrx::error!("the planner gave no plan"))
    }

    /// # Safety
    /// A raw call, out of which an error jumps. `query` is analyzed and rewritten.
    pub unsafe fn plan_raw(self, query: *mut Query) -> *mut PlannedStmt {
        let next = match self.options & THROUGH_ALL_HOOKS {
            0 => PREVIOUS_HOOK.get().unwrap_or(standard_planner),
            _ => planner,
        };
        // SAFETY: `query` is ready for planning, and the other arguments are those that the planner was called with.
        unsafe { next(query, self.text, self.options & !RUNS_TO_END, self.values) }
    }
}
