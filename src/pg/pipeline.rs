//! Takes one statement through the optimizer's steps, lifting it again after each that changes it.

use std::rc::Rc;

use pgrx::pg_sys::Query;

use super::counters::joins_considered;
use super::guard::check_recursion;
use super::lift::{Lifted, lift};
use super::lower::{Purpose, edited};
use super::node::Node;
use super::survey::Survey;
use super::templates::Templates;
use super::trial::{Request, TrialPlan};
use crate::optimizer::edit::Edit;
use crate::optimizer::plan::Plan;
use crate::optimizer::report::Report;
use crate::optimizer::search::{self, CostOracle, early_cuts};
use crate::optimizer::{Session, Settings, push_down, settle_ctes};

/// First the CTEs that PostgreSQL would inline, then those that the threshold adds.
const SETTLING_ROUNDS: usize = 2;

/// Considering one join takes about 4 microseconds, and running one unit of cost about 10.
const JOIN_EFFORT: f64 = 0.4;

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

pub struct Optimized {
    /// All but the last.
    pub steps: Vec<Step>,
    pub finished: Finished,
    pub templates: Templates,
    /// The plan of the final query, if the search has made it.
    pub plan: Option<TrialPlan>,
}

impl Optimized {
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().chain([&self.finished.step])
    }

    /// A new copy of the final query.
    pub fn query(&self, purpose: Purpose) -> Option<Node<Query>> {
        edited(self.finished.source, &self.finished.step.edits, &self.templates, purpose)
    }
}

/// `None` if the statement is too large, or holds something that we do not understand.
pub fn optimize(
    query: Node<Query>,
    survey: Survey,
    settings: &Settings,
    request: Request,
    purpose: Purpose,
) -> Option<Optimized> {
    let mut templates = Templates::default();
    let (mut query, mut lifted) = (query, Rc::new(lift(survey, &mut templates)?));
    let mut steps = Vec::new();
    for _ in 0..SETTLING_ROUNDS {
        let mut session = Session::new(settings, &check_recursion);
        let edits = settle_ctes(&lifted.plan, &mut session);
        let step = Step { lifted: lifted.clone(), report: session.report, edits };
        let is_settled = step.edits.is_empty();
        if !is_settled {
            query = edited(query, &step.edits, &templates, purpose)?;
            lifted = Rc::new(lift(Survey::of(query)?, &mut templates)?);
        }
        steps.push(step);
        if is_settled {
            break;
        }
    }

    let mut oracle =
        Oracle { query, lifted: lifted.clone(), templates, settings, request, purpose, tried: Vec::new(), effort: 0.0 };
    let mut session = Session::new(settings, &check_recursion);
    let has_choices = lifted.survey.blocks.len() > 1;
    let edits = if has_choices { search::choose(&lifted.plan, &mut oracle, &mut session) } else { Vec::new() };
    let (mut finished, mut plan) = oracle.conclude(&edits)?;
    steps.push(Step { lifted, report: session.report, edits });

    let mut session = Session::new(settings, &check_recursion);
    let offers = early_cuts::offers(&finished.plan, &mut session);
    if !offers.is_empty() {
        plan.into_iter().for_each(TrialPlan::discard);
        (oracle.query, oracle.lifted) = (finished.source, finished.step.lifted);
        let edits = early_cuts::choose(offers, &mut oracle, &mut session);
        (finished, plan) = oracle.conclude(&edits)?;
        steps.push(Step { lifted: oracle.lifted, report: session.report, edits });
    }
    Some(Optimized { steps, finished, templates: oracle.templates, plan })
}

/// Prices edits by planning the query with them.
struct Oracle<'a> {
    query: Node<Query>,
    lifted: Rc<Lifted>,
    templates: Templates,
    settings: &'a Settings,
    request: Request,
    /// SQL for another server is priced without our nodes.
    purpose: Purpose,
    /// The trials that could still win. The first is the query as it is.
    tried: Vec<(Vec<Edit>, Finished, TrialPlan)>,
    effort: f64,
}

impl Oracle<'_> {
    /// The query with the chosen edits, and its plan if a trial has made it. The other trials are freed.
    fn conclude(&mut self, chosen: &[Edit]) -> Option<(Finished, Option<TrialPlan>)> {
        let winner =
            self.tried.iter().position(|(tried, ..)| tried == chosen).map(|index| self.tried.swap_remove(index));
        self.tried.drain(..).for_each(|(.., plan)| plan.discard());
        match winner {
            Some((_, finished, plan)) => Some((finished, Some(plan))),
            None => Some((self.finish(chosen)?, None)),
        }
    }

    fn finish(&mut self, choices: &[Edit]) -> Option<Finished> {
        let (mut source, mut lifted) = (self.query, self.lifted.clone());
        if !choices.is_empty() {
            source = edited(source, choices, &self.templates, self.purpose)?;
            lifted = Rc::new(lift(Survey::of(source)?, &mut self.templates)?);
        }
        let mut session = Session::new(self.settings, &check_recursion);
        let (plan, edits) = push_down(&lifted.plan, &mut session);
        Some(Finished { step: Step { lifted, report: session.report, edits }, plan, source })
    }
}

impl CostOracle for Oracle<'_> {
    fn cost(&mut self, edits: &[Edit]) -> Option<f64> {
        if self.lifted.folds_user_function {
            return None;
        }
        let finished = self.finish(edits)?;
        let joins_before = joins_considered();
        let plan =
            self.request.try_plan(|| edited(finished.source, &finished.step.edits, &self.templates, self.purpose))?;
        self.effort = self.effort.max((joins_considered() - joins_before) as f64 * JOIN_EFFORT);
        let cost = plan.cost;
        match self.tried.first() {
            Some((.., first)) if cost >= first.cost => plan.discard(),
            _ => self.tried.push((edits.to_vec(), finished, plan)),
        }
        Some(cost)
    }

    fn effort(&self) -> f64 {
        self.effort
    }
}
