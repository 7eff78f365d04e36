//! The planner hook. PostgreSQL plans the statement first, and its plan runs unless ours is made without a fault and
//! beats it.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, ParamListInfo, PlannedStmt, Query};

use crate::optimizer::Settings;
use crate::optimizer::rules::cte::inline_cte;
use crate::pg::ffi::errors::{boundary, protect};
use crate::pg::ffi::memory::{in_context, new_context};
use crate::pg::ffi::node::{Node, c_string, rust_string};
use crate::pg::ffi::subtransaction;
use crate::pg::planning::cursor::{self, Fit};
use crate::pg::planning::hazards::check_hazards;
use crate::pg::planning::incumbent::{Incumbent, is_overruled};
use crate::pg::planning::loop_guard;
use crate::pg::planning::next_planner::{PREVIOUS_HOOK, PlannerCall, THROUGH_ALL_HOOKS};
use crate::pg::planning::pipeline::{Optimized, Step, optimize};
use crate::pg::planning::pricing::is_cheaper_throughout;
use crate::pg::planning::trial::TrialPlan;
use crate::pg::report::counters;
use crate::pg::report::setback::{Setback, record_fallback};
use crate::pg::report::trace::traced;
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::lower::Purpose;
use crate::pg::rewrite::precheck::{Features, is_one_block, may_gain};
use crate::pg::settings;

pub fn install() {
    // SAFETY: the backend's only thread swaps the hook while it loads the library.
    PREVIOUS_HOOK.set(unsafe { (&raw mut pg_sys::planner_hook).replace(Some(plan)) });
}

/// What came of trying to rewrite a query. It has no destructor, since an error of the next planner jumps over it.
#[derive(Clone, Copy)]
enum Attempt {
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
    let request =
        PlannerCall { text, options: options & !THROUGH_ALL_HOOKS, values, is_traced: false, guards_loops: false };
    // SAFETY: the server passes a live query. This frame holds nothing, so an error of the next planner passes
    // unchanged.
    unsafe {
        let Some(query) = Node::from_ptr(query).filter(|_| options == request.options) else {
            return request.plan_raw(query);
        };
        // Constant folding may run a function that plans a query of its own, whose joins we must leave alone.
        if loop_guard::is_active() {
            return boundary(|| {
                let _scope = loop_guard::Scope::enter(false);
                protect(|| plan(query.as_ptr(), text, options, values))
            });
        }
        let approach = if settings::ENABLED.get() && may_gain(query) {
            boundary(|| approach(query, request))
        } else {
            Approach::Done(Attempt::LeftAlone)
        };
        let (statement, outcome) = match approach {
            Approach::Done(Attempt::Planned(statement)) => return statement.as_ptr(),
            Approach::Done(outcome) => (request.plan_raw(query.as_ptr()), outcome),
            Approach::StockFirst { copy } => {
                let effort_before = counters::planning_effort();
                let stock = request.plan_raw(query.as_ptr());
                let effort = counters::planning_effort() - effort_before;
                let challenged = |stock| boundary(|| challenge(stock, effort, copy, request));
                (stock, Node::from_ptr(stock).map_or(Attempt::LeftAlone, challenged))
            }
        };
        match outcome {
            Attempt::Planned(ours) => return ours.as_ptr(),
            Attempt::LeftAlone => {}
            // If the untouched query raises the error too, it was not our fault, and planning it has ended this
            // function.
            Attempt::Broken(cause) => boundary(|| record_fallback(&rust_string(cause).unwrap_or_default())),
        }
        statement
    }
}

/// How a statement is planned. Like an [`Attempt`], it has no destructor.
enum Approach {
    Done(Attempt),
    /// The planner scribbles on the query, so the rules get a `copy`.
    StockFirst {
        copy: Node<Query>,
    },
}

fn approach(query: Node<Query>, request: PlannerCall) -> Approach {
    // Copying one block takes less time than testing its triggers, so `challenge` tests them only if stock's plan is dear.
    if is_one_block(query) && !settings::FORCE.get() && subtransaction::is_possible() {
        return Approach::StockFirst { copy: query.deep_copy() };
    }
    let settings = settings::settings();
    match triggering_blocks(query, &settings) {
        Some(blocks) if is_overruled(&blocks, &settings) => {
            Approach::Done(attempt(|| plan_regardless(query, blocks, &settings, request)))
        }
        Some(_) if subtransaction::is_possible() => Approach::StockFirst { copy: query.deep_copy() },
        _ => Approach::Done(Attempt::LeftAlone),
    }
}

fn triggering_blocks(query: Node<Query>, settings: &Settings) -> Option<QueryBlocks> {
    QueryBlocks::of(query).filter(|blocks| Features::of(blocks, settings).is_worth_lifting())
}

/// Runs `rewrite` so that nothing is left of it if it fails or gives no plan.
fn attempt(rewrite: impl FnOnce() -> Result<Option<Node<PlannedStmt>>, Setback>) -> Attempt {
    let memory = new_context(c"pg_winnow planning");
    let planned = in_context(memory, || match subtransaction::is_possible() {
        // Running out of memory ends only our attempt, since PostgreSQL's own plan may need less.
        // SAFETY: the closure makes no raw call outside `protect`.
        true => unsafe { subtransaction::run(&["53200"], rewrite) }?,
        false => rewrite(),
    });
    if let Ok(Some(statement)) = planned {
        return Attempt::Planned(statement);
    }
    // SAFETY: no plan came of it, and a setback owns its text.
    unsafe { pg_sys::MemoryContextDelete(memory) };
    if let Err(Setback::Broken(cause)) = planned { Attempt::Broken(c_string(&cause)) } else { Attempt::LeftAlone }
}

/// Looks for a plan that beats `stock`, whose planning took `effort`.
fn challenge(stock: Node<PlannedStmt>, effort: f64, query: Node<Query>, request: PlannerCall) -> Attempt {
    if is_cheaper_throughout(stock, settings::MIN_PLAN_COST.get())
        || is_one_block(query) && triggering_blocks(query, &settings::settings()).is_none()
    {
        return Attempt::LeftAlone;
    }
    attempt(|| {
        let (settings, incumbent) = (settings::settings(), Incumbent::new(stock, request.options, effort)?);
        let blocks = QueryBlocks::of(query).ok_or(Setback::TooLarge)?;
        if incumbent.is_worth_challenging(&blocks, &settings).is_err() {
            return Ok(None);
        }
        let mut optimized = optimize(blocks, &settings, request, Purpose::Planning, Some(&incumbent))?;
        if !optimized.may_gain() {
            return Ok(None);
        }
        let (ours, price) = optimized.priced_plan()?;
        let ours = if price.beats(&incumbent.price).is_ok() { for_cursor(ours, stock, &optimized)? } else { None };
        Ok(ours.map(|ours| {
            optimized.fired(&ours.trace).for_each(counters::count);
            let ours = ours.adopt(query);
            incumbent.limit_jit(ours);
            optimized.pipeline.functions.add_dependencies(ours);
            ours
        }))
    })
}

/// Plans the rewritten query without a comparison. `None` leaves the query to be planned as it is.
fn plan_regardless(
    query: Node<Query>,
    blocks: QueryBlocks,
    settings: &Settings,
    request: PlannerCall,
) -> Result<Option<Node<PlannedStmt>>, Setback> {
    let mut optimized = optimize(blocks, settings, request, Purpose::Planning, None)?;
    if !optimized.is_changed() || !subtransaction::is_possible() && may_fail_to_plan(&optimized, settings) {
        return Ok(None);
    }
    if cursor::is_declared(request.options) {
        let (ours, _) = optimized.priced_plan()?;
        let stock = TrialPlan::new(request, || Ok(query.deep_copy()))?;
        match ours.inspect(|ours| stock.inspect(|stock| cursor::fit(request.options, ours, stock))) {
            Fit::AsPlanned => {}
            Fit::WithScroll => optimized.pipeline.request.options |= pg_sys::CURSOR_OPT_SCROLL as c_int,
            Fit::Never => return Ok(None),
        }
    }
    // A trial hides the query's id from the other hooks. Stock has not planned this query, so this planning must show
    // it.
    let query = optimized.query()?;
    let (statement, trace) = traced(false, || optimized.pipeline.request.plan(query));
    check_hazards(statement, &trace)?;
    optimized.fired(&trace).for_each(counters::count);
    optimized.pipeline.functions.add_dependencies(statement);
    Ok(Some(statement))
}

/// Our plan, in a form that allows a cursor all that `stock` would.
fn for_cursor(ours: TrialPlan, stock: Node<PlannedStmt>, optimized: &Optimized) -> Result<Option<TrialPlan>, Setback> {
    let options = optimized.pipeline.request.options;
    match cursor::is_declared(options).then(|| ours.inspect(|ours| cursor::fit(options, ours, stock))) {
        None | Some(Fit::AsPlanned) => Ok(Some(ours)),
        Some(Fit::WithScroll) => {
            let request =
                PlannerCall { options: options | pg_sys::CURSOR_OPT_SCROLL as c_int, ..optimized.pipeline.request };
            TrialPlan::new(request, || optimized.query()).map(Some)
        }
        Some(Fit::Never) => Ok(None),
    }
}

/// A copy of a CTE that PostgreSQL would store brings constants together, and folding those can raise. A path hook
/// raises if it cannot make a cut that is required.
fn may_fail_to_plan(optimized: &Optimized, settings: &Settings) -> bool {
    let copies_stored_cte =
        |step: &Step| settings.inline_threshold > 1 && step.report.fired.contains(&inline_cte::RULE.name);
    optimized.all_steps().any(|step| step.result.relies_on_exact_cut() || copies_stored_cte(step))
}
