//! Plans a query on trial. A trial that fails has no effect. It waits for no lock, and keeps none unless its plan is
//! adopted.

use std::mem::ManuallyDrop;

use pgrx::pg_sys::{self, MemoryContext, PlannedStmt, Query, ResourceOwner, ResourceReleasePhase};

use super::next_planner::PlannerCall;
use crate::pg::ffi::errors::check_interrupts;
use crate::pg::ffi::memory::{in_context, new_context};
use crate::pg::ffi::node::Node;
use crate::pg::ffi::subtransaction;
use crate::pg::report::counters::planning_effort;
use crate::pg::report::setback::Setback;
use crate::pg::report::trace::{self, Trace};
use crate::pg::settings;

/// `lock_not_available` and `deadlock_detected`, which only end the trial. It may lock partitions that stock's plan
/// never needs.
const LOCK_ERRORS: &[&str] = &["55P03", "40P01"];

/// A plan with a memory context and a resource owner of its own, below those that were current. Dropping it frees the
/// plan and releases the locks that planning took.
pub struct TrialPlan {
    statement: Node<PlannedStmt>,
    pub trace: Trace,
    /// What it took to plan, in the units of a plan's cost.
    pub effort: f64,
    memory: MemoryContext,
    locks: ResourceOwner,
    /// Whether a function that the planner called has written rows. Its locks must then last until the transaction
    /// ends.
    has_written: bool,
}

impl TrialPlan {
    /// Plans the query that `make` returns. `make` runs in the plan's memory context.
    pub fn new(request: PlannerCall, make: impl FnOnce() -> Result<Node<Query>, Setback>) -> Result<Self, Setback> {
        if !subtransaction::is_possible() {
            return Err(Setback::Unsupported("a choice to make during a parallel operation"));
        }
        let (memory, effort_before) = (new_context(c"pg_winnow trial plan"), planning_effort());
        let (planned, trace) =
            trace::traced(request.is_traced, || in_context(memory, || plan_without_waiting(request, make()?)));
        match planned {
            Ok((statement, locks, has_written)) => {
                Ok(Self { statement, trace, effort: planning_effort() - effort_before, memory, locks, has_written })
            }
            Err(setback) => {
                // SAFETY: a setback owns its text, and nothing else outside the context points into it.
                unsafe { pg_sys::MemoryContextDelete(memory) };
                Err(setback)
            }
        }
    }

    /// Calls `look` with the plan. This trusts `look` not to keep the handle, which dangles once the trial is dropped.
    pub fn inspect<R>(&self, look: impl FnOnce(Node<PlannedStmt>) -> R) -> R {
        look(self.statement)
    }

    /// Makes this the plan of `query`. Its memory and its locks pass to their parents.
    pub fn adopt(mut self, query: Node<Query>) -> Node<PlannedStmt> {
        self.trace = Trace::default();
        let plan = ManuallyDrop::new(self);
        plan.end_owner(true);
        plan.statement.edit(|statement| statement.queryId = query.queryId);
        plan.statement
    }

    /// Passes the locks to the owner's parent, or releases them. Call it once.
    fn end_owner(&self, keeps_locks: bool) {
        use ResourceReleasePhase::{
            RESOURCE_RELEASE_AFTER_LOCKS, RESOURCE_RELEASE_BEFORE_LOCKS, RESOURCE_RELEASE_LOCKS,
        };
        // SAFETY: the owner is live and not current, and it is released in the three phases before it is deleted.
        unsafe {
            for phase in [RESOURCE_RELEASE_BEFORE_LOCKS, RESOURCE_RELEASE_LOCKS, RESOURCE_RELEASE_AFTER_LOCKS] {
                pg_sys::ResourceOwnerRelease(self.locks, phase, keeps_locks, false);
            }
            pg_sys::ResourceOwnerDelete(self.locks);
        }
    }
}

impl Drop for TrialPlan {
    fn drop(&mut self) {
        // After an error, the abort frees the context and the owner along with their parents.
        if !std::thread::panicking() {
            self.end_owner(self.has_written);
            // SAFETY: nothing outside the context points into it.
            unsafe { pg_sys::MemoryContextDelete(self.memory) };
        }
    }
}

/// The plan, the resource owner that holds its locks, and whether planning wrote anything.
fn plan_without_waiting(
    request: PlannerCall,
    query: Node<Query>,
) -> Result<(Node<PlannedStmt>, ResourceOwner, bool), Setback> {
    // pg_stat_statements counts no planning of a query without an id.
    query.edit(|query| query.queryId = 0);
    // SAFETY: the closure makes no raw call. The new owner starts as a child of the subtransaction's, whose abort
    // releases it, and moves to the caller's only once nothing can fail. The end of the subtransaction restores the
    // current owner and the setting.
    unsafe {
        let caller = pg_sys::CurrentResourceOwner;
        Ok(subtransaction::run(LOCK_ERRORS, || {
            let locks = pg_sys::ResourceOwnerCreate(pg_sys::CurrentResourceOwner, c"pg_winnow trial plan".as_ptr());
            pg_sys::CurrentResourceOwner = locks;
            // The shortest timeout: zero would mean no limit.
            settings::set_for_nest_level(c"lock_timeout", c"1ms");
            let statement = request.plan(query);
            // The timeout may have fired just as a lock was granted.
            check_interrupts();
            pg_sys::ResourceOwnerNewParent(locks, caller);
            (statement, locks, pg_sys::GetCurrentTransactionIdIfAny() != pg_sys::InvalidTransactionId)
        })?)
    }
}
