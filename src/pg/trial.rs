//! Trial plans. One is harmless if it fails, waits for no lock, and leaves none behind unless it is the plan that runs.

use std::mem::ManuallyDrop;

use pgrx::pg_sys::{self, MemoryContext, PlannedStmt, Query};

use super::guard::check_interrupts;
use super::locks::PlanningLocks;
use super::memory::{in_context, new_context};
use super::next_planner::Request;
use super::node::Node;
use super::setback::Setback;
use super::trace::{self, TopNNote};
use super::{gucs, subtransaction};

/// `lock_not_available` and `deadlock_detected`. A trial may reach partitions that the final plan never needs.
const LOCK_ERRORS: &[&str] = &["55P03", "40P01"];

/// A plan with a memory context and a resource owner of its own, below those that were current. Dropping it frees the
/// plan and releases the locks that planning took.
pub struct TrialPlan {
    statement: Node<PlannedStmt>,
    pub notes: Vec<TopNNote>,
    memory: MemoryContext,
    locks: PlanningLocks,
}

impl TrialPlan {
    /// Plans the query that `make` returns. `make` runs in the plan's memory context.
    pub fn new(request: Request, make: impl FnOnce() -> Result<Node<Query>, Setback>) -> Result<Self, Setback> {
        if !subtransaction::is_possible() {
            return Err(Setback::Unsupported("a choice to make during a parallel operation"));
        }
        let memory = new_context(c"pg_winnow trial plan");
        let (planned, notes) =
            trace::with_notes(request.is_traced, || in_context(memory, || plan_without_waiting(request, make()?)));
        match planned {
            Ok((statement, locks)) => Ok(Self { statement, notes, memory, locks }),
            Err(setback) => {
                // SAFETY: a setback owns its text, and nothing else outside the context points into it.
                unsafe { pg_sys::MemoryContextDelete(memory) };
                Err(setback)
            }
        }
    }

    /// Looks at the plan, which must not be kept.
    pub fn inspect<R>(&self, look: impl FnOnce(Node<PlannedStmt>) -> R) -> R {
        look(self.statement)
    }

    /// Makes it the plan of `query`, whose transaction keeps its locks.
    pub fn adopt(mut self, query: Node<Query>) -> Node<PlannedStmt> {
        self.notes = Vec::new();
        let plan = ManuallyDrop::new(self);
        // SAFETY: the plan will not be dropped.
        unsafe { plan.locks.end(true) };
        plan.statement.edit(|statement| statement.queryId = query.queryId);
        plan.statement
    }
}

impl Drop for TrialPlan {
    fn drop(&mut self) {
        // After an error, the abort frees both along with their parents.
        if !std::thread::panicking() {
            // SAFETY: the locks are the plan's alone, and nothing outside the context points into it.
            unsafe {
                self.locks.end(false);
                pg_sys::MemoryContextDelete(self.memory);
            }
        }
    }
}

/// The plan, and the resource owner that holds its locks.
fn plan_without_waiting(request: Request, query: Node<Query>) -> Result<(Node<PlannedStmt>, PlanningLocks), Setback> {
    // pg_stat_statements counts no planning of a query without an id.
    query.edit(|query| query.queryId = 0);
    // SAFETY: the closure makes no raw call. The new owner starts as a child of the subtransaction's, whose abort
    // releases it, and moves to the caller's only once nothing can fail. The end of the subtransaction restores the
    // current owner and the setting.
    unsafe {
        let caller = pg_sys::CurrentResourceOwner;
        Ok(subtransaction::run(LOCK_ERRORS, || {
            let (locks, _) = PlanningLocks::begin();
            // The shortest that there is: zero would mean no limit.
            gucs::set_for_nest_level(c"lock_timeout", c"1ms");
            let statement = request.plan(query);
            // The timeout may have fired just as a lock was granted.
            check_interrupts();
            locks.move_to(caller);
            (statement, locks)
        })?)
    }
}
