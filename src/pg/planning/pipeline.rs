//! Takes one statement through the optimizer's steps, lifting it again after each that changes it.

use std::rc::Rc;

use pgrx::pg_sys::Query;

use super::hazards::check_hazards;
use super::incumbent::{Incumbent, OWN_EFFORT};
use super::next_planner::PlannerCall;
use super::pricing::price;
use super::trial::TrialPlan;
use crate::optimizer::edit::Edit;
use crate::optimizer::plan::Plan;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::pricing::Price;
use crate::optimizer::report::Report;
use crate::optimizer::search::{self, CostOracle, early_cuts};
use crate::optimizer::{Session, Settings, push_down, settle_ctes};
use crate::pg::ffi::errors::check_recursion;
use crate::pg::ffi::node::Node;
use crate::pg::report::counters::planning_effort;
use crate::pg::report::setback::Setback;
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::lift::{Lifted, lift};
use crate::pg::rewrite::lower::{Purpose, edited, spell_out_ctes};
use crate::pg::rewrite::templates::Templates;

/// First the CTEs that PostgreSQL would inline, then those that the threshold adds.
const SETTLING_ROUNDS: usize = 2;

/// One step: the query as it found it, and what it did.
pub struct Step {
    pub lifted: Rc<Lifted>,
    pub report: Report,
    pub edits: Vec<Edit>,
}

/// The last step, on the query with one selection of alternatives.
pub struct Finished {
    pub step: Step,
    /// The logical plan after the step.
    pub plan: Plan,
    /// The query before the step. Planning scribbles on a query, so each use makes its own from this.
    source: Node<Query>,
}

impl Finished {
    /// A new copy of the query after the step, as it is handed on.
    fn query(&self, templates: &Templates, purpose: Purpose) -> Result<Node<Query>, Setback> {
        let query = edited(self.source, &self.step.edits, templates, purpose)?;
        spell_out_ctes(query, purpose)?;
        Ok(query)
    }
}

type PricedPlan = (TrialPlan, Price);

pub struct Optimized {
    /// All but the last.
    pub steps: Vec<Step>,
    pub finished: Finished,
    pub templates: Templates,
    /// How the final query is to be planned.
    pub request: PlannerCall,
    /// The plan of the final query, if the search has made it.
    plan: Option<PricedPlan>,
}

impl Optimized {
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().chain([&self.finished.step])
    }

    /// A new copy of the final query.
    pub fn query(&self, purpose: Purpose) -> Result<Node<Query>, Setback> {
        self.finished.query(&self.templates, purpose)
    }

    pub fn is_edited(&self) -> bool {
        self.all_steps().any(|step| !step.edits.is_empty())
    }

    /// The plan of the final query.
    pub fn priced_plan(&mut self, incumbent: Option<&Incumbent>) -> Result<PricedPlan, Setback> {
        self.plan.take().map_or_else(|| plan_and_price(self.request, incumbent, || self.query(Purpose::Planning)), Ok)
    }
}

fn plan_and_price(
    request: PlannerCall,
    incumbent: Option<&Incumbent>,
    make: impl FnOnce() -> Result<Node<Query>, Setback>,
) -> Result<PricedPlan, Setback> {
    let plan = TrialPlan::new(request, make)?;
    let price = plan.inspect(|statement| {
        check_hazards(statement)?;
        incumbent.iter().for_each(|incumbent| incumbent.limit_jit(statement));
        price(statement, request.options)
    })?;
    Ok((plan, price))
}

pub fn optimize(
    query: Node<Query>,
    blocks: QueryBlocks,
    settings: &Settings,
    mut request: PlannerCall,
    purpose: Purpose,
    incumbent: Option<&Incumbent>,
) -> Result<Optimized, Setback> {
    let mut templates = Templates::default();
    let (mut query, mut lifted) = (query, Rc::new(lift(blocks, &mut templates)?));
    // The method of a join decides how often a volatile function below it runs.
    request.guards_loops = purpose == Purpose::Planning && !lifted.plan.facts().any(Facts::VOLATILE);
    let mut steps = Vec::new();
    for _ in 0..SETTLING_ROUNDS {
        let mut session = new_session(settings, request);
        let edits = settle_ctes(&lifted.plan, &mut session);
        let step = Step { lifted: lifted.clone(), report: session.report, edits };
        let is_settled = step.edits.is_empty();
        if !is_settled {
            query = edited(query, &step.edits, &templates, purpose)?;
            lifted = lift_again(query, &mut templates)?;
        }
        steps.push(step);
        if is_settled {
            break;
        }
    }

    let (tried, effort, broken) = (Vec::new(), 0.0, None);
    let mut oracle = Oracle {
        query,
        lifted: lifted.clone(),
        templates,
        settings,
        request,
        purpose,
        incumbent,
        tried,
        effort,
        broken,
    };
    let mut session = new_session(settings, request);
    let has_choices = lifted.blocks.all.len() > 1;
    let edits = if has_choices { search::choose(&lifted.plan, &mut oracle, &mut session) } else { Vec::new() };
    let (mut finished, mut plan) = oracle.conclude(&edits)?;
    steps.push(Step { lifted, report: session.report, edits });

    let mut session = new_session(settings, request);
    let mut offers = early_cuts::offers(&finished.plan, &mut session);
    offers.retain(|offer| purpose == Purpose::Planning || !offer.relies_on_exact_cut());
    if !offers.is_empty() {
        drop(plan);
        (oracle.query, oracle.lifted) = (finished.source, finished.step.lifted);
        let edits = early_cuts::choose(offers, &mut oracle, &mut session);
        (finished, plan) = oracle.conclude(&edits)?;
        steps.push(Step { lifted: oracle.lifted, report: session.report, edits });
    }
    Ok(Optimized { steps, finished, templates: oracle.templates, request, plan })
}

fn new_session(settings: &Settings, request: PlannerCall) -> Session<'_> {
    Session { explains: request.is_traced, ..Session::new(settings, &check_recursion) }
}

/// Edits may make a query too large, but never put anything into it that we do not model.
fn lift_again(edited: Node<Query>, templates: &mut Templates) -> Result<Rc<Lifted>, Setback> {
    match lift(QueryBlocks::of(edited).ok_or(Setback::TooLarge)?, templates) {
        Err(Setback::Unsupported(what)) => Err(Setback::Broken(format!("an edit made {what}"))),
        lifted => lifted.map(Rc::new),
    }
}

/// Prices edits by planning the query with them.
struct Oracle<'a> {
    query: Node<Query>,
    lifted: Rc<Lifted>,
    templates: Templates,
    settings: &'a Settings,
    request: PlannerCall,
    /// SQL for another server is priced without our nodes.
    purpose: Purpose,
    incumbent: Option<&'a Incumbent>,
    /// The trials that could still win, with their costs. The first is the query without any of the choices.
    tried: Vec<(Vec<Edit>, Finished, PricedPlan, f64)>,
    effort: f64,
    /// The first internal failure of a trial. The search only learns that the trial has no cost.
    broken: Option<Setback>,
}

impl Oracle<'_> {
    /// The query with the chosen edits, and its plan if a trial has made it. The other trials are freed.
    fn conclude(&mut self, chosen: &[Edit]) -> Result<(Finished, Option<PricedPlan>), Setback> {
        self.broken.take().map_or(Ok(()), Err)?;
        let winner = self.tried.drain(..).find(|(tried, ..)| tried == chosen);
        match winner {
            Some((_, finished, plan, _)) => Ok((finished, Some(plan))),
            None => Ok((self.finish(chosen)?, None)),
        }
    }

    fn finish(&mut self, choices: &[Edit]) -> Result<Finished, Setback> {
        let (mut source, mut lifted) = (self.query, self.lifted.clone());
        if !choices.is_empty() {
            source = edited(source, choices, &self.templates, self.purpose)?;
            lifted = lift_again(source, &mut self.templates)?;
        }
        let mut session = new_session(self.settings, self.request);
        let (plan, mut edits) = push_down(&lifted.plan, &mut session);
        early_cuts::require_exact_cuts(choices, &mut edits);
        Ok(Finished { step: Step { lifted, report: session.report, edits }, plan, source })
    }

    fn try_edits(&mut self, edits: &[Edit]) -> Result<f64, Setback> {
        let finished = self.finish(edits)?;
        let effort_before = planning_effort();
        let plan = plan_and_price(self.request, self.incumbent, || finished.query(&self.templates, self.purpose))?;
        if edits.is_empty() {
            self.effort = planning_effort() - effort_before + OWN_EFFORT;
        }
        let as_written = self.tried.first().map_or(&plan.1, |(_, _, (_, price), _)| price);
        let cost = self.incumbent.map_or(plan.1.alone(), |incumbent| plan.1.as_trial(&incumbent.price, as_written));
        if self.tried.first().is_none_or(|&(.., first)| cost < first) {
            self.tried.push((edits.to_vec(), finished, plan, cost));
        }
        Ok(cost)
    }
}

impl CostOracle for Oracle<'_> {
    fn cost(&mut self, edits: &[Edit]) -> Option<f64> {
        match self.try_edits(edits) {
            Err(broken @ Setback::Broken(_)) => {
                self.broken.get_or_insert(broken);
                None
            }
            cost => cost.ok(),
        }
    }

    fn effort(&self) -> f64 {
        self.effort
    }

    fn incumbent_cost(&self) -> f64 {
        self.incumbent.map_or(f64::INFINITY, Incumbent::stake)
    }
}
