//! The planner hook. Whatever goes wrong with a rewrite, the statement is planned again from its untouched tree.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, ParamListInfo, PlannedStmt, Query};

use super::cursor::{self, Fit};
use super::guard::boundary;
use super::lower::Purpose;
use super::memory::{in_context, new_context};
use super::next_planner::{PREVIOUS_HOOK, Request, THROUGH_ALL_HOOKS};
use super::node::{Node, c_string, rust_string};
use super::pipeline::{Optimized, optimize};
use super::precheck::{is_worth_lifting, may_gain};
use super::setback::{Setback, record_fallback};
use super::survey::Survey;
use super::trial::TrialPlan;
use super::{counters, gucs, subtransaction};
use crate::optimizer::Settings;
use crate::optimizer::edit::Edit;

pub fn install() {
    // SAFETY: the backend's only thread swaps the hook while it loads the library.
    PREVIOUS_HOOK.set(unsafe { (&raw mut pg_sys::planner_hook).replace(Some(plan)) });
}

/// What came of trying to rewrite a query. It has no destructor, since an error of the next planner jumps over it.
#[derive(Clone, Copy)]
enum Outcome {
    Planned(Node<PlannedStmt>),
    LeftAlone,
    /// With the cause, as a C string.
    Broken(*const c_char),
}

unsafe extern "C-unwind" fn plan(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    values: ParamListInfo,
) -> *mut PlannedStmt {
    // SAFETY: the server passes a live query. This frame holds nothing, so an error of the next planner passes unchanged.
    unsafe {
        let request = Request { text, options: options & !THROUGH_ALL_HOOKS, values, is_traced: false };
        let is_ours_to_rewrite = gucs::ENABLED.get() && options == request.options;
        let candidate = Node::from_ptr(query).filter(|&query| is_ours_to_rewrite && may_gain(query));
        match candidate.map_or(Outcome::LeftAlone, |query| boundary(|| try_rewriting(query, request))) {
            Outcome::Planned(statement) => statement.as_ptr(),
            Outcome::LeftAlone => request.plan_raw(query),
            // An error that the untouched query raises too was not our fault, and is not counted.
            Outcome::Broken(cause) => {
                let statement = request.plan_raw(query);
                boundary(|| record_fallback(&rust_string(cause).unwrap_or_default()));
                statement
            }
        }
    }
}

fn try_rewriting(query: Node<Query>, request: Request) -> Outcome {
    let settings = gucs::settings();
    let Some(survey) = Survey::of(query).filter(|survey| is_worth_lifting(survey, &settings)) else {
        return Outcome::LeftAlone;
    };
    let memory = new_context(c"pg_winnow planning");
    let rewrite = || plan_rewritten(query, survey, &settings, request);
    let planned = in_context(memory, || match subtransaction::is_possible() {
        // PostgreSQL alone may need less memory than we do.
        // SAFETY: the closure makes no raw call outside `protect`.
        true => unsafe { subtransaction::run(&["53200"], rewrite) }?,
        false => rewrite(),
    });
    if let Ok(Some(statement)) = planned {
        return Outcome::Planned(statement);
    }
    // SAFETY: no plan came of it, and a setback owns its text.
    unsafe { pg_sys::MemoryContextDelete(memory) };
    if let Err(Setback::Broken(cause)) = planned { Outcome::Broken(c_string(&cause)) } else { Outcome::LeftAlone }
}

/// `None` leaves the query to be planned as it is.
fn plan_rewritten(
    query: Node<Query>,
    survey: Survey,
    settings: &Settings,
    mut request: Request,
) -> Result<Option<Node<PlannedStmt>>, Setback> {
    let mut optimized = optimize(query, survey, settings, request, Purpose::Planning)?;
    let is_edited = optimized.all_steps().any(|step| !step.edits.is_empty());
    if !subtransaction::is_possible() && may_fail_to_plan(&optimized, settings) {
        return Ok(None);
    }
    let mut trial = optimized.plan.take();
    if is_edited && cursor::is_declared(request.options) {
        let ours = trial.map_or_else(|| TrialPlan::new(request, || optimized.query(Purpose::Planning)), Ok)?;
        let stock = TrialPlan::new(request, || Ok(query.deep_copy()))?;
        trial = match cursor::fit(request.options, &ours, &stock) {
            Fit::AsPlanned => Some(ours),
            Fit::WithScroll => {
                request.options |= pg_sys::CURSOR_OPT_SCROLL as c_int;
                None
            }
            Fit::Never => return Ok(None),
        };
    }
    // Another hook must see the plan that runs being made, with the query's own id.
    let statement = match trial.filter(|_| PREVIOUS_HOOK.get().is_none()) {
        Some(trial) => Some(trial.adopt(query)),
        None if is_edited => Some(request.plan(optimized.query(Purpose::Planning)?)),
        None => None,
    };
    optimized.all_steps().flat_map(|step| &step.report.fired).for_each(|&(rule, _)| counters::count(rule));
    Ok(statement)
}

/// A copy of a CTE that PostgreSQL would store brings constants together, and folding those can raise. A path hook
/// raises if it cannot make a cut that is required.
fn may_fail_to_plan(optimized: &Optimized, settings: &Settings) -> bool {
    let mut edits = optimized.all_steps().flat_map(|step| &step.edits);
    edits.any(|edit| edit.relies_on_exact_cut() || settings.inline_threshold > 1 && matches!(edit, Edit::Inline { .. }))
}
