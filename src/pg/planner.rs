//! The planner hook.

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, ParamListInfo, PlannedStmt, Query};

use super::guard::boundary;
use super::lower::Purpose;
use super::node::Node;
use super::pipeline::{Optimized, optimize};
use super::precheck::{is_worth_lifting, may_gain};
use super::survey::Survey;
use super::trial::{Request, standard_planner};
use super::{counters, gucs};
use crate::optimizer::Settings;
use crate::optimizer::edit::Edit;

thread_local! {
    static PREVIOUS: Cell<pg_sys::planner_hook_type> = const { Cell::new(None) };
}

pub fn install() {
    // SAFETY: the backend's only thread swaps the hook while it loads the library.
    PREVIOUS.set(unsafe { (&raw mut pg_sys::planner_hook).replace(Some(plan)) });
}

#[derive(Clone, Copy)]
enum Outcome {
    /// The query to plan, and the cursor options to plan it with.
    Plan(Node<Query>, c_int),
    Planned(Node<PlannedStmt>),
}

unsafe extern "C-unwind" fn plan(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    values: ParamListInfo,
) -> *mut PlannedStmt {
    // SAFETY: the server passes a live query. This frame holds nothing, so an error of the next planner passes unchanged.
    unsafe {
        let request = Request { text, options, values, is_traced: false };
        let candidate = Node::from_ptr(query).filter(|&query| gucs::ENABLED.get() && may_gain(query));
        let (query, options) = match candidate.and_then(|query| boundary(|| rewrite(query, request))) {
            Some(Outcome::Planned(statement)) => return statement.as_ptr(),
            Some(Outcome::Plan(rewritten, options)) => (rewritten.as_ptr(), options),
            None => (query, options),
        };
        PREVIOUS.get().unwrap_or(standard_planner)(query, text, options, values)
    }
}

/// `None` leaves the query as it is.
fn rewrite(query: Node<Query>, mut request: Request) -> Option<Outcome> {
    let (survey, settings) = (Survey::of(query)?, gucs::settings());
    if !is_worth_lifting(&survey, &settings) {
        return None;
    }
    let mut optimized = optimize(query, survey, &settings, request, Purpose::Planning)?;
    let is_edited = optimized.all_steps().any(|step| !step.edits.is_empty());
    let mut trial = optimized.plan.take();
    let is_open_cursor = request.options as u32
        & (pg_sys::CURSOR_OPT_FAST_PLAN | pg_sys::CURSOR_OPT_SCROLL | pg_sys::CURSOR_OPT_NO_SCROLL)
        == pg_sys::CURSOR_OPT_FAST_PLAN;
    if is_edited && trial.is_none() && (is_open_cursor || may_fail_to_plan(&optimized, &settings)) {
        trial = Some(request.try_plan(|| optimized.query(Purpose::Planning))?);
    }
    // A cursor that says neither SCROLL nor NO SCROLL may go backward if its plan can, so ours must if stock's does.
    if is_edited && is_open_cursor && trial.as_ref().is_some_and(|trial| !trial.can_run_backward()) {
        let stock = request.try_plan(|| Some(query.deep_copy()))?;
        if stock.can_run_backward() {
            request.options |= pg_sys::CURSOR_OPT_SCROLL as c_int;
            trial.take()?.discard();
        }
        stock.discard();
    }
    optimized.all_steps().flat_map(|step| &step.report.fired).for_each(|&(rule, _)| counters::count(rule));
    match trial {
        Some(trial) if PREVIOUS.get().is_none() => Some(Outcome::Planned(trial.statement)),
        _ => {
            trial.into_iter().for_each(super::trial::TrialPlan::discard);
            Some(Outcome::Plan(is_edited.then(|| optimized.query(Purpose::Planning))??, request.options))
        }
    }
}

/// A copy of a CTE that PostgreSQL would store brings constants together, and folding those can raise.
fn may_fail_to_plan(optimized: &Optimized, settings: &Settings) -> bool {
    let mut edits = optimized.all_steps().flat_map(|step| &step.edits);
    settings.inline_threshold > 1 && edits.any(|edit| matches!(edit, Edit::Inline { .. }))
}
