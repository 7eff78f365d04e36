//! The planner hook. PostgreSQL plans the statement first, and its plan runs unless ours is made without a fault and
//! beats it.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, ParamListInfo, PlannedStmt, Query};

use crate::optimizer::Settings;
use crate::optimizer::rules::RuleSet;
use crate::optimizer::rules::cte::inline_cte;
use crate::pg::catalog::hypothetical;
use crate::pg::ffi::errors::{boundary, protect};
use crate::pg::ffi::memory::{in_context, new_context};
use crate::pg::ffi::node::{Node, c_string, or_null, rust_string};
use crate::pg::ffi::subtransaction;
use crate::pg::planning::cursor::{self, Fit};
use crate::pg::planning::hazards::check_hazards;
use crate::pg::planning::incumbent::{Incumbent, is_overruled};
use crate::pg::planning::loop_guard;
use crate::pg::planning::next_planner::{PREVIOUS_HOOK, PlannerCall, THROUGH_ALL_HOOKS};
use crate::pg::planning::pipeline::{Optimized, Step, optimize};
use crate::pg::planning::pricing::is_cheaper_throughout;
use crate::pg::planning::rollout::{Permit, QueryIds, is_enclosed_by_command};
use crate::pg::planning::trial::TrialPlan;
use crate::pg::report::counters;
use crate::pg::report::setback::{Setback, record_fallback};
use crate::pg::report::statements::{self, Label, Summary};
use crate::pg::report::trace::traced;
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::lower::Purpose;
use crate::pg::rewrite::precheck::{Features, is_one_block, may_gain};
use crate::pg::settings;
use crate::pg::settings::replanning::{SWITCHES, TUNING, of_query_id};

pub fn install() {
    // SAFETY: the backend's only thread swaps the hook while it loads the library.
    PREVIOUS_HOOK.set(unsafe { (&raw mut pg_sys::planner_hook).replace(Some(plan)) });
}

/// What came of trying to rewrite a query. It has no destructor, since an error of the next planner jumps over it.
#[derive(Clone, Copy)]
enum Attempt {
    Planned(Node<PlannedStmt>, Summary),
    /// Our plan has won, but `winnow.rollout` holds it back.
    Observed(Summary),
    /// No rule has run, since the user allows none.
    Forbidden,
    LeftAlone,
    /// No setting could make a rule apply.
    Irrelevant,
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
        // Constant folding may run a function that plans a query of its own. We must leave its joins alone, and show it
        // only real indexes.
        if loop_guard::is_active() || hypothetical::are_assumed() {
            return boundary(|| {
                let _scope = loop_guard::Scope::enter(false);
                hypothetical::suspending(|| protect(|| plan(query.as_ptr(), text, options, values)))
            });
        }
        if !may_gain(query) {
            return request.plan_raw(query.as_ptr());
        }
        let (request, ids, permit, approach) = boundary(|| {
            let request =
                PlannerCall { options: cursor::noting_hold(options, || is_enclosed_by_command(text)), ..request };
            let ids = QueryIds::while_planning(query, text);
            let permit = Permit::draw(ids);
            (request, ids, permit, approach(query, request, permit))
        });
        let (stock, outcome) = match approach {
            Approach::Done(outcome @ Attempt::Planned(..)) => (None, outcome),
            Approach::Done(outcome) => (Node::from_ptr(request.plan_raw(query.as_ptr())), outcome),
            Approach::StockFirst { copy } => {
                let effort_before = counters::planning_effort();
                let stock = Node::from_ptr(request.plan_raw(query.as_ptr()));
                let effort = counters::planning_effort() - effort_before;
                let challenged = |stock| boundary(|| challenge(stock, effort, copy, request, permit));
                (stock, stock.map_or(Attempt::LeftAlone, challenged))
            }
        };
        let statement = if let Attempt::Planned(ours, _) = outcome { Some(ours) } else { stock };
        or_null(statement.inspect(|&statement| boundary(|| record(statement, outcome, ids, permit))))
    }
}

/// Notes on the plan which settings could change it, and whether `winnow.statements` counts its runs.
fn record(statement: Node<PlannedStmt>, outcome: Attempt, ids: QueryIds, permit: Permit) {
    let label = |is_ours, summary| Label { query_id: ids.shown(), is_ours, summary };
    match outcome {
        Attempt::Irrelevant => return,
        // An order to rewrite holds only where our plan is allowed.
        Attempt::LeftAlone if permit == Permit::Observe && settings::settings().may_overrule() => {}
        Attempt::LeftAlone => return TUNING.add_to(statement),
        // A cheap plan would have run anyway, and its time would flatter stock's.
        Attempt::Forbidden
            if permit == Permit::Skipped && !is_cheaper_throughout(statement, settings::MIN_PLAN_COST.get()) =>
        {
            label(false, None).attach(statement, false);
        }
        Attempt::Forbidden => {}
        Attempt::Planned(_, summary) => label(true, Some(summary)).attach(statement, false),
        Attempt::Observed(summary) => label(false, Some(summary)).attach(statement, false),
        // If the untouched query raised the error too, it was not our fault, and we did not get here.
        Attempt::Broken(cause) => {
            // SAFETY: the cause is a C string.
            record_fallback(&unsafe { rust_string(cause) }.unwrap_or_default());
            label(false, None).attach(statement, true);
        }
    }
    let tuning = (!matches!(outcome, Attempt::Forbidden)).then_some(TUNING);
    ids.all().map(of_query_id).chain([SWITCHES]).chain(tuning).for_each(|dependency| dependency.add_to(statement));
}

/// How a statement is planned. Like an [`Attempt`], it has no destructor.
enum Approach {
    Done(Attempt),
    /// The planner scribbles on the query, so the rules get a `copy`.
    StockFirst {
        copy: Node<Query>,
    },
}

fn approach(query: Node<Query>, request: PlannerCall, permit: Permit) -> Approach {
    // Without the view, nobody would see what is observed.
    if matches!(permit, Permit::Off | Permit::Skipped) || permit == Permit::Observe && statements::table().is_none() {
        return Approach::Done(Attempt::Forbidden);
    }
    // Copying one block takes less time than testing its triggers, so `challenge` tests them only if stock's plan is
    // dear.
    if is_one_block(query) && !settings::FORCE.get() && subtransaction::is_possible() {
        return Approach::StockFirst { copy: query.deep_copy() };
    }
    let settings = settings::settings();
    match triggering_blocks(query, &settings) {
        Err(untriggered) => Approach::Done(untriggered),
        Ok(blocks) if is_overruled(&blocks, &settings) && permit == Permit::Use => {
            Approach::Done(attempt(|| plan_regardless(query, blocks, &settings, request)))
        }
        Ok(_) if subtransaction::is_possible() => Approach::StockFirst { copy: query.deep_copy() },
        Ok(_) => Approach::Done(Attempt::LeftAlone),
    }
}

fn triggering_blocks(query: Node<Query>, settings: &Settings) -> Result<QueryBlocks, Attempt> {
    let blocks = QueryBlocks::of(query).ok_or(Attempt::Irrelevant)?;
    if Features::of(&blocks, settings).is_worth_lifting() {
        return Ok(blocks);
    }
    // The threshold decides whether a CTE triggers a rule.
    let depends_on_settings = !settings.allows_every_rule() || blocks.all.iter().any(|block| block.cte.is_some());
    Err(if depends_on_settings { Attempt::LeftAlone } else { Attempt::Irrelevant })
}

/// Runs `rewrite` so that nothing is left of it if it fails or gives no plan.
fn attempt(rewrite: impl FnOnce() -> Result<Attempt, Setback>) -> Attempt {
    let memory = new_context(c"pg_winnow planning");
    let outcome = in_context(memory, || match subtransaction::is_possible() {
        // Running out of memory ends only our attempt, since PostgreSQL's own plan may need less.
        // SAFETY: the closure makes no raw call outside `protect`.
        true => unsafe { subtransaction::run(&["53200"], rewrite) }?,
        false => rewrite(),
    });
    if !matches!(outcome, Ok(Attempt::Planned(..))) {
        // SAFETY: no plan came of it, and a setback owns its text.
        unsafe { pg_sys::MemoryContextDelete(memory) };
    }
    outcome.unwrap_or_else(|it| {
        if let Setback::Broken(cause) = it { Attempt::Broken(c_string(&cause)) } else { Attempt::LeftAlone }
    })
}

/// Looks for a plan that beats `stock`, whose planning took `effort`.
fn challenge(
    stock: Node<PlannedStmt>,
    effort: f64,
    query: Node<Query>,
    request: PlannerCall,
    permit: Permit,
) -> Attempt {
    if is_cheaper_throughout(stock, settings::MIN_PLAN_COST.get()) {
        return Attempt::LeftAlone;
    }
    if is_one_block(query)
        && let Err(untriggered) = triggering_blocks(query, &settings::settings())
    {
        return untriggered;
    }
    attempt(|| {
        let (settings, incumbent) = (settings::settings(), Incumbent::new(stock, request.options, effort)?);
        let blocks = QueryBlocks::of(query).ok_or(Setback::TooLarge)?;
        if incumbent.is_worth_challenging(&blocks, &settings).is_err() {
            return Ok(Attempt::LeftAlone);
        }
        let mut optimized = optimize(blocks, &settings, request, Purpose::Planning, Some(&incumbent))?;
        if !optimized.may_gain() {
            return Ok(Attempt::LeftAlone);
        }
        let (ours, price) = optimized.priced_plan()?;
        let ours = if price.beats(&incumbent.price).is_ok() { for_cursor(ours, stock, &optimized)? } else { None };
        let Some(ours) = ours else { return Ok(Attempt::LeftAlone) };
        let rules = RuleSet::of(optimized.fired(&ours.trace));
        let summary = Summary { rules, cost: price.expected as f32, stock_cost: incumbent.price.expected as f32 };
        if permit == Permit::Observe {
            return Ok(Attempt::Observed(summary));
        }
        optimized.fired(&ours.trace).for_each(counters::count);
        let ours = ours.adopt(query);
        incumbent.limit_jit(ours);
        optimized.pipeline.functions.add_dependencies(ours);
        Ok(Attempt::Planned(ours, summary))
    })
}

/// Plans the rewritten query without a comparison.
fn plan_regardless(
    query: Node<Query>,
    blocks: QueryBlocks,
    settings: &Settings,
    request: PlannerCall,
) -> Result<Attempt, Setback> {
    let mut optimized = optimize(blocks, settings, request, Purpose::Planning, None)?;
    if !optimized.is_changed() || !subtransaction::is_possible() && may_fail_to_plan(&optimized, settings) {
        return Ok(Attempt::LeftAlone);
    }
    if cursor::is_declared(request.options) {
        let (ours, _) = optimized.priced_plan()?;
        let stock = TrialPlan::new(request, || Ok(query.deep_copy()))?;
        match ours.inspect(|ours| stock.inspect(|stock| cursor::fit(request.options, ours, stock))) {
            Fit::AsPlanned => {}
            Fit::WithScroll => optimized.pipeline.request.options |= pg_sys::CURSOR_OPT_SCROLL as c_int,
            Fit::Never => return Ok(Attempt::LeftAlone),
        }
    }
    // A trial hides the query's id from the other hooks. Stock has not planned this query, so this planning must show
    // it.
    let query = optimized.query()?;
    let (statement, trace) = traced(false, || optimized.pipeline.request.plan(query));
    check_hazards(statement, &trace)?;
    optimized.fired(&trace).for_each(counters::count);
    optimized.pipeline.functions.add_dependencies(statement);
    let cost = statement.top().map_or(f32::NAN, |top| top.total_cost as f32);
    Ok(Attempt::Planned(statement, Summary { rules: RuleSet::of(optimized.fired(&trace)), cost, stock_cost: f32::NAN }))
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
