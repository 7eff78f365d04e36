//! Takes one statement through the optimizer's steps. After each step that changes the plan, that is lowered to a Query
//! and lifted again.

use std::rc::Rc;

use pgrx::pg_sys::Query;

use super::cursor;
use super::hazards::check_hazards;
use super::incumbent::{Incumbent, OWN_EFFORT};
use super::next_planner::PlannerCall;
use super::pricing::price;
use super::trial::TrialPlan;
use crate::optimizer::invariants::check_round_trip;
use crate::optimizer::plan::Plan;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::pricing::Price;
use crate::optimizer::report::{Report, Rewritten};
use crate::optimizer::rules::spellings::NEED_A_CUT;
use crate::optimizer::rules::{Phase, Round};
use crate::optimizer::search::{self, CostOracle};
use crate::optimizer::{DEEPEST_PLAN, PushedDown, Session, Settings, push_down, settle_ctes};
use crate::pg::ffi::errors::{check_recursion, depth_limit};
use crate::pg::ffi::node::Node;
use crate::pg::report::setback::Setback;
use crate::pg::report::trace::Trace;
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::factory::QueryFactory;
use crate::pg::rewrite::lift::{Lifted, lift};
use crate::pg::rewrite::lower::{Purpose, lower, spell_out_ctes};
use crate::pg::rewrite::precheck::Features;
use crate::pg::rewrite::sql_functions::{InlinedFunctions, inline_functions};
use crate::pg::rewrite::templates::Templates;

/// First the CTEs that PostgreSQL would inline, then those that the threshold adds.
const SETTLING_ROUNDS: usize = 2;

/// One step: the query as it found it, and what it did.
pub struct Step {
    pub lifted: Rc<Lifted>,
    pub report: Report,
    pub result: Rewritten,
}

/// The push-down step, which is the last.
pub struct Finished {
    /// Its result is the plan to lower.
    pub step: Step,
    pub pushed: PushedDown,
}

impl Finished {
    fn has_effect(&self) -> bool {
        let Self { step, pushed } = self;
        !step.result.plan.is(&step.lifted.plan) || !pushed.cuts.is_empty() || !pushed.shared_reads.is_empty()
    }
}

type PricedPlan = (TrialPlan, Price);

pub struct Optimized<'a> {
    /// All but the last.
    pub steps: Vec<Step>,
    pub finished: Finished,
    pub pipeline: Pipeline<'a>,
    /// The plan of the final query, if the search has made it.
    plan: Option<PricedPlan>,
}

impl Optimized<'_> {
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().chain([&self.finished.step])
    }

    /// A new copy of the final query. Planning scribbles on a query, so each use needs its own.
    pub fn query(&self) -> Result<Node<Query>, Setback> {
        self.pipeline.final_query(&self.finished)
    }

    /// Whether the final query differs from the original in something that SQL can say.
    pub fn changes_sql(&self) -> bool {
        self.all_steps().any(|step| !step.result.plan.is(&step.lifted.plan))
    }

    pub fn is_changed(&self) -> bool {
        self.changes_sql() || self.finished.has_effect()
    }

    /// Whether the final query could get a better plan than the incumbent. PostgreSQL inlines the same CTEs by itself.
    pub fn may_gain(&self) -> bool {
        self.has_taken_offer() || self.finished.has_effect()
    }

    /// The query as the search has left it, if that has taken any offer.
    pub fn searched_blocks(&self) -> Option<QueryBlocks> {
        let top = self.finished.step.lifted.blocks.all.first().filter(|_| self.has_taken_offer())?;
        QueryBlocks::of(top.query)
    }

    fn has_taken_offer(&self) -> bool {
        self.steps.iter().flat_map(|step| &step.result.changes).any(|change| change.rule.phase() != Phase::Settle)
    }

    /// The name of each rule that has fired, given the trace of planning the final query. One that allows a node
    /// counts only if the plan has that node.
    pub fn fired<'b>(&'b self, trace: &'b Trace) -> impl Iterator<Item = &'static str> {
        let in_steps = self.all_steps().flat_map(|step| &step.report.fired);
        self.pipeline
            .functions
            .trace
            .fired
            .iter()
            .chain(in_steps)
            .chain(&trace.fired)
            .copied()
            .filter(|rule| !trace.lacks_node_of(rule))
    }

    /// The plan of the final query.
    pub fn priced_plan(&mut self) -> Result<PricedPlan, Setback> {
        self.plan.take().map_or_else(|| self.pipeline.plan_and_price(&self.finished), Ok)
    }
}

/// What all steps of one statement share.
pub struct Pipeline<'a> {
    pub templates: Templates,
    /// How our forms of the query are to be planned.
    pub request: PlannerCall,
    pub functions: InlinedFunctions,
    settings: &'a Settings,
    /// SQL for another server is priced without our nodes.
    purpose: Purpose,
    incumbent: Option<&'a Incumbent>,
    is_triggered: bool,
}

pub fn optimize<'a>(
    blocks: QueryBlocks,
    settings: &'a Settings,
    request: PlannerCall,
    purpose: Purpose,
    incumbent: Option<&'a Incumbent>,
) -> Result<Optimized<'a>, Setback> {
    let (blocks, functions) = inline_functions(blocks, incumbent.map(|it| it.statement), request.is_traced)?;
    // The planner hook has tested the triggers already, but not in the bodies of functions. The SQL functions also want
    // to know about rules that are off.
    let is_triggered =
        !request.is_traced && !functions.were_tried() || Features::of(&blocks, settings).trigger(|_| true);
    if !is_triggered && !request.is_traced {
        return Err(Setback::Unsupported("nothing that a rule is about"));
    }
    let templates = Templates::default();
    let request = PlannerCall { options: cursor::for_our_plans(request.options), ..request };
    let mut pipeline = Pipeline { templates, request, functions, settings, purpose, incumbent, is_triggered };
    let mut lifted = pipeline.lift(blocks)?;
    // The method of a join decides how often a volatile function below it runs.
    pipeline.request.guards_loops = purpose == Purpose::Planning && !lifted.plan.facts().any(Facts::VOLATILE);
    let mut steps = Vec::new();
    for _ in 0..SETTLING_ROUNDS {
        let (result, report) = pipeline.run(&lifted, |session| settle_ctes(&lifted.plan, session))?;
        let (is_settled, next) = (result.changes.is_empty(), pipeline.lifted_after(&lifted, &result)?);
        steps.push(Step { lifted: std::mem::replace(&mut lifted, next), report, result });
        if is_settled {
            break;
        }
    }

    let (step, mut searched) = pipeline.search(&lifted, &lifted.plan, Round::BeforeCuts, None)?;
    steps.push(step);
    for round in [Round::ForEachRow, Round::Siblings, Round::AfterCuts] {
        let Finished { step: Step { lifted, .. }, pushed } = &searched.finished;
        let is_triggered =
            || Features::of(&lifted.blocks, settings).trigger(|rule| rule.phase() == Phase::Offer(round));
        let plan = match round {
            Round::AfterCuts if pushed.has_cut() => pushed.cuts_alone().ok_or_else(not_in_blocks)?,
            Round::ForEachRow | Round::Siblings if is_triggered() => lifted.plan.clone(),
            _ => continue,
        };
        let step;
        (step, searched) = pipeline.search(&lifted.clone(), &plan, round, Some(searched))?;
        steps.push(step);
    }
    let Searched { finished, plan, .. } = searched;
    Ok(Optimized { steps, finished, pipeline, plan })
}

fn not_in_blocks() -> Setback {
    Setback::Broken("push-down made a plan that cannot be lowered".to_owned())
}

/// A form of the query after push-down.
struct Searched {
    finished: Finished,
    /// Its plan, if a trial has made it.
    plan: Option<PricedPlan>,
    has_taken_offer: bool,
}

impl Pipeline<'_> {
    fn lift(&self, blocks: QueryBlocks) -> Result<Rc<Lifted>, Setback> {
        let detail = Features::of(&blocks, self.settings).catalog_detail();
        lift(blocks, &self.templates, detail).map(Rc::new)
    }

    /// Runs one step of the core.
    fn run<R>(&self, lifted: &Lifted, step: impl FnOnce(&mut Session) -> R) -> Result<(R, Report), Setback> {
        let factory = QueryFactory::new(lifted, &self.templates);
        let mut session = Session {
            explains: self.request.is_traced,
            is_triggered: self.is_triggered,
            has_our_nodes: self.purpose == Purpose::Planning,
            deepest_plan: depth_limit(DEEPEST_PLAN),
            ..Session::new(self.settings, &factory, &check_recursion)
        };
        let result = step(&mut session);
        session.report.broken.take().map_or(Ok((result, session.report)), |cause| Err(Setback::Broken(cause)))
    }

    fn lifted_after(&self, lifted: &Rc<Lifted>, result: &Rewritten) -> Result<Rc<Lifted>, Setback> {
        if result.changes.is_empty() {
            return Ok(lifted.clone());
        }
        let rules: Vec<_> = result.changes.iter().map(|change| change.rule.name).collect();
        self.lower_and_lift(lifted, &result.plan, &rules)
    }

    /// A rewrite may make a query too large, but never puts anything into it that we do not model.
    fn lower_and_lift(&self, lifted: &Lifted, plan: &Plan, rules: &[&str]) -> Result<Rc<Lifted>, Setback> {
        let blame = |what: String| Setback::Broken(format!("{what}, after the rules {}", rules.join(", ")));
        let lowered = lower(lifted, plan, None, &self.templates, self.purpose);
        let again = lowered.and_then(|query| self.lift(QueryBlocks::of(query).ok_or(Setback::TooLarge)?));
        let again = again.map_err(|setback| match setback {
            Setback::Unsupported(what) => blame(format!("the query held {what}")),
            Setback::Broken(cause) => blame(cause),
            other => other,
        })?;
        if self.settings.verifies() {
            check_round_trip(plan, &again.plan).map_err(|at| blame(format!("lowering changed the plan at {at}")))?;
        }
        Ok(again)
    }

    /// Runs the push-down step on what the search has made of `lifted`.
    fn finish(&self, lifted: &Rc<Lifted>, chosen: &Rewritten) -> Result<Finished, Setback> {
        let lifted = self.lifted_after(lifted, chosen)?;
        let ((mut pushed, plan), report) = self.run(&lifted, |session| {
            let pushed = push_down(&lifted.plan, session);
            let plan = if pushed.changes_sql() { pushed.in_blocks(session.factory) } else { Some(lifted.plan.clone()) };
            (pushed, plan)
        })?;
        if chosen.relies_on_exact_cut() {
            pushed.require_exact_cuts();
        }
        let result = Rewritten::unchanged(&plan.ok_or_else(not_in_blocks)?);
        if self.settings.verifies()
            && !result.plan.is(&lifted.plan)
            && let Err(broken @ Setback::Broken(_)) = self.lower_and_lift(&lifted, &result.plan, &report.fired)
        {
            return Err(broken);
        }
        Ok(Finished { step: Step { lifted, report, result }, pushed })
    }

    /// Chooses among a round's offers for `plan`. `unchanged` is what comes of taking none, if that is known.
    fn search(
        &self,
        lifted: &Rc<Lifted>,
        plan: &Plan,
        round: Round,
        unchanged: Option<Searched>,
    ) -> Result<(Step, Searched), Setback> {
        let (as_written, tried, effort, broken) = Default::default();
        let has_taken_offer = unchanged.as_ref().is_some_and(|earlier| earlier.has_taken_offer);
        let mut oracle =
            Oracle { pipeline: self, lifted, unchanged, has_taken_offer, as_written, tried, effort, broken };
        let (mut result, report) = self.run(lifted, |session| search::choose(plan, round, &mut oracle, session))?;
        let searched = oracle.conclude(&result)?;
        if result.changes.is_empty() {
            result.plan = lifted.plan.clone();
        }
        Ok((Step { lifted: lifted.clone(), report, result }, searched))
    }

    fn final_query(&self, Finished { step, pushed }: &Finished) -> Result<Node<Query>, Setback> {
        let query = lower(&step.lifted, &step.result.plan, Some(pushed), &self.templates, self.purpose)?;
        spell_out_ctes(query, self.purpose)?;
        Ok(query)
    }

    fn plan_and_price(&self, finished: &Finished) -> Result<PricedPlan, Setback> {
        let plan = TrialPlan::new(self.request, || self.final_query(finished))?;
        let price = plan.inspect(|statement| {
            check_hazards(statement, &plan.trace)?;
            self.incumbent.iter().for_each(|incumbent| incumbent.limit_jit(statement));
            price(statement, self.request.options)
        })?;
        Ok((plan, price))
    }
}

/// Prices a form of the query by having PostgreSQL plan it.
struct Oracle<'a> {
    pipeline: &'a Pipeline<'a>,
    lifted: &'a Rc<Lifted>,
    /// What an earlier round has made of the query, until this round asks for its price.
    unchanged: Option<Searched>,
    /// Whether an earlier round has.
    has_taken_offer: bool,
    /// The price and the cost of the query without any of the offers.
    as_written: Option<(Price, f64)>,
    /// The trials that could still win.
    tried: Vec<(Plan, Searched)>,
    effort: f64,
    /// The first internal failure of a trial. The search only learns that the trial has no cost.
    broken: Option<Setback>,
}

impl Oracle<'_> {
    /// The chosen form of the query. The other trials are freed.
    fn conclude(mut self, chosen: &Rewritten) -> Result<Searched, Setback> {
        self.broken.take().map_or(Ok(()), Err)?;
        let winner = self.tried.drain(..).find(|(tried, ..)| tried.is(&chosen.plan));
        winner.map_or_else(|| self.finish(chosen), |(_, searched)| Ok(searched))
    }

    fn finish(&mut self, rewritten: &Rewritten) -> Result<Searched, Setback> {
        if let Some(unchanged) = self.unchanged.take_if(|_| rewritten.changes.is_empty()) {
            return Ok(unchanged);
        }
        let has_taken_offer = self.has_taken_offer || !rewritten.changes.is_empty();
        Ok(Searched { finished: self.pipeline.finish(self.lifted, rewritten)?, plan: None, has_taken_offer })
    }

    fn try_plan(&mut self, rewritten: &Rewritten) -> Result<f64, Setback> {
        let (mut searched, incumbent) = (self.finish(rewritten)?, self.pipeline.incumbent);
        let is_unchanged = !searched.has_taken_offer && !searched.finished.has_effect();
        let (price, effort) = if let Some(incumbent) = incumbent.filter(|_| is_unchanged) {
            (incumbent.price.clone(), incumbent.effort)
        } else {
            let planned = searched.plan.take().map_or_else(|| self.pipeline.plan_and_price(&searched.finished), Ok)?;
            let (plan, price) = searched.plan.insert(planned);
            (price.clone(), plan.effort + OWN_EFFORT)
        };
        let price = price.times(rewritten.changes.iter().map(|change| change.handicap).fold(1.0, f64::max));
        let as_written = self.as_written.as_ref().map_or(&price, |(price, _)| price);
        let mut cost = incumbent.map_or(price.alone(), |incumbent| price.as_trial(&incumbent.price, as_written));
        // Without its cut, such a plan can look cheaper only because its estimates are other guesses than stock's.
        let needed = rewritten.changes.iter().filter(|change| NEED_A_CUT.contains(&change.rule.name)).count();
        if let Some((as_written, least)) = &self.as_written
            && needed > 0
            && price.cuts < as_written.cuts + needed
        {
            cost = cost.max(*least);
        }
        if self.as_written.as_ref().is_none_or(|&(_, first)| cost < first) {
            self.tried.push((rewritten.plan.clone(), searched));
        }
        if self.as_written.is_none() {
            (self.as_written, self.effort) = (Some((price, cost)), effort);
        }
        Ok(cost)
    }
}

impl CostOracle for Oracle<'_> {
    fn cost(&mut self, rewritten: &Rewritten) -> Option<f64> {
        match self.try_plan(rewritten) {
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
        self.pipeline.incumbent.map_or(f64::INFINITY, Incumbent::stake)
    }
}
