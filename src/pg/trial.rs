//! Trial plans: made by PostgreSQL's own planner, unseen by other hooks, and harmless if they fail.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, MemoryContext, ParamListInfo, PlannedStmt, Query};

use super::memory::new_context;
use super::node::Node;
use super::trace::{self, TopNNote};
use super::{plan_cost, subtransaction};

unsafe extern "C-unwind" {
    pub fn standard_planner(
        query: *mut Query,
        text: *const c_char,
        options: c_int,
        values: ParamListInfo,
    ) -> *mut PlannedStmt;
}

/// The planner's arguments, apart from the query. They stay valid while the statement is planned.
#[derive(Clone, Copy)]
pub struct Request {
    pub text: *const c_char,
    pub options: c_int,
    pub values: ParamListInfo,
    /// Whether trials record what the path hooks did.
    pub is_traced: bool,
}

/// A plan in a memory context of its own, below the one that was current.
pub struct TrialPlan {
    pub statement: Node<PlannedStmt>,
    pub cost: f64,
    pub notes: Vec<TopNNote>,
    memory: MemoryContext,
}

impl Request {
    /// Plans the query that `make` returns, or gives `None` if that raises an error. `make` runs in the plan's context.
    pub fn try_plan(self, make: impl FnOnce() -> Option<Node<Query>>) -> Option<TrialPlan> {
        // SAFETY: the new context is current only until it is switched back below. If unwinding skips that, the error
        // handler that ends it switches to a context of its own. The closure given to `attempt` holds nothing.
        unsafe {
            let (outer, memory) = (pg_sys::CurrentMemoryContext, new_context(c"pg_winnow trial plan"));
            pg_sys::CurrentMemoryContext = memory;
            let (statement, notes) = trace::with_notes(self.is_traced, || {
                let query = make()?;
                Node::from_ptr(subtransaction::attempt(|| {
                    standard_planner(query.as_ptr(), self.text, self.options, self.values)
                })?)
            });
            pg_sys::CurrentMemoryContext = outer;
            let plan = statement
                .and_then(|statement| Some(TrialPlan { statement, cost: plan_cost::of(statement)?, notes, memory }));
            if plan.is_none() {
                pg_sys::MemoryContextDelete(memory);
            }
            plan
        }
    }
}

impl TrialPlan {
    pub fn can_run_backward(&self) -> bool {
        // SAFETY: the plan is finished and alive.
        unsafe { pg_sys::ExecSupportsBackwardScan(self.statement.planTree) }
    }

    /// Frees the plan. One that is dropped instead lives as long as the context that it was made under.
    pub fn discard(self) {
        // SAFETY: nothing outside the context points into it.
        unsafe { pg_sys::MemoryContextDelete(self.memory) }
    }
}
