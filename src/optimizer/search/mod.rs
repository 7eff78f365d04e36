//! Chooses among the rules' offers by cost.
//!
//! Whether a copy of a CTE pays depends on the joins around it, which PostgreSQL orders. So costs do not add up group
//! by group: each trial is a whole plan. The search is greedy. It tries each bundle of offers together, then single
//! changes, and keeps one only if it wins by a margin.

mod choices;

use self::choices::{Bundle, Choices};
use super::memo::Selection;
use super::plan::Plan;
use super::report::{Decline, Rewritten, Subject, Trial};
use super::rules::Round;
use super::{Session, Settings};

/// Prices the statement that is being optimized.
pub trait CostOracle {
    /// The cost of this form of it, or `None` if planning that fails.
    fn cost(&mut self, rewritten: &Rewritten) -> Option<f64>;

    /// What the unchanged statement took to plan, in the units of a plan's cost.
    fn effort(&self) -> f64;

    /// What PostgreSQL's own plan can be relied on to cost. No trial is sure to save more.
    fn incumbent_cost(&self) -> f64 {
        f64::INFINITY
    }
}

/// The most that trials may add to the time of the best plan, as a share of it. Less than that is lost in noise.
const TRIALS_SHARE: f64 = 0.05;

/// All trials together plan at most `PLANNING_FACTOR` times the query's operators, plus `SPARE_OPERATORS`. The spare
/// ones let an ordinary query have all of its trials, so the limit binds only where copies of CTEs multiply.
const PLANNING_FACTOR: usize = 2;
const SPARE_OPERATORS: usize = 1000;

/// PostgreSQL prices most functions as one operator, and so hardly sees a plan evaluate a costly one n times over. Such
/// a plan must look this many times n cheaper, as only one that handles far fewer rows does.
const BLIND_SPOT_FACTOR: f64 = 4.0;

/// The cheapest plan found.
pub fn choose(plan: &Plan, round: Round, oracle: &mut dyn CostOracle, session: &mut Session) -> Rewritten {
    let choices = Choices::find(plan, round, session);
    let bundles = choices.bundles();
    let chosen = if session.settings.force {
        let forced = bundles.iter().filter(|bundle| choices.is_forced(bundle));
        choices.extract(&forced.flat_map(|bundle| &bundle.members).copied().collect(), session).0
    } else {
        let search = if bundles.is_empty() { None } else { Search::start(plan, &choices, oracle, session) };
        search.map_or_else(|| Rewritten::unchanged(plan), |search| search.run(&bundles))
    };
    session.report.fired.extend(choices.fired(&chosen.changes));
    chosen
}

struct Search<'a, 'b> {
    choices: &'a Choices<'a>,
    oracle: &'a mut dyn CostOracle,
    session: &'a mut Session<'b>,
    best: Best,
    /// The offers that each trial so far has taken.
    tried: Vec<Selection>,
    query_size: usize,
    operators_left: usize,
}

struct Best {
    selection: Selection,
    rewritten: Rewritten,
    cost: f64,
    trial: usize,
}

impl<'a, 'b> Search<'a, 'b> {
    /// Prices the query as it is. `None` if that fails.
    fn start(
        plan: &Plan,
        choices: &'a Choices<'a>,
        oracle: &'a mut dyn CostOracle,
        session: &'a mut Session<'b>,
    ) -> Option<Self> {
        let rewritten = Rewritten::unchanged(plan);
        let cost = oracle.cost(&rewritten)?;
        session.report.trials = vec![Trial { changes: Vec::new(), cost: Some(cost), chosen: false }];
        let best = Best { selection: Selection::new(), rewritten, cost, trial: 0 };
        let (tried, query_size) = (vec![Selection::new()], plan.size());
        let operators_left = query_size.saturating_mul(PLANNING_FACTOR).saturating_add(SPARE_OPERATORS);
        Some(Self { choices, oracle, session, best, tried, query_size, operators_left })
    }

    fn run(mut self, bundles: &[Bundle]) -> Rewritten {
        for bundle in bundles {
            let selection = self.choices.with_bundle(&self.best.selection, bundle, self.session);
            let is_priced = self.attempt(selection);
            for &subject in &bundle.subjects {
                let reason = match subject {
                    _ if !is_priced => Decline::NotTried,
                    Subject::Cte(_) => Decline::SharingIsCheaper,
                    Subject::Repeated(_) => Decline::CopiesAreCheaper,
                    _ => Decline::NotCheaper,
                };
                self.session.report.decline(Some(subject), reason);
            }
        }
        for Bundle { members, .. } in bundles.iter().filter(|bundle| bundle.members.len() > 1) {
            for &index in members.iter().filter(|&&index| self.choices.is_worth_trying_alone(index)) {
                let mut start = self.best.selection.clone();
                // One twin alone cannot be shared, so all the others are tried without it.
                if self.choices.shares(index) && members.is_disjoint(&start) {
                    start.extend(members);
                }
                self.attempt(&start ^ &Selection::from([index]));
            }
        }
        if let Some(trial) = self.session.report.trials.get_mut(self.best.trial) {
            trial.chosen = true;
        }
        self.best.rewritten
    }

    /// Prices a selection, and keeps it if it wins. Returns whether its cost is known.
    fn attempt(&mut self, selection: Selection) -> bool {
        (self.session.checkpoint)();
        // The body of a CTE may be most of the planning, and each copy is planned anew.
        let effort = self.oracle.effort() * self.choices.most_copies(&selection) as f64;
        let stake = self.best.cost.min(self.oracle.incumbent_cost());
        if self.operators_left < self.query_size
            || !allows_trial(self.session.settings, self.tried.len(), stake, effort)
        {
            return false;
        }
        let (rewritten, taken) = self.choices.extract(&selection, self.session);
        if self.tried.contains(&taken) {
            return true;
        }
        let size = rewritten.plan.size().max(self.query_size);
        let Some(operators_left) = self.operators_left.checked_sub(size) else { return false };
        self.operators_left = operators_left;
        let cost = self.oracle.cost(&rewritten);
        self.tried.push(taken);
        self.session.report.trials.push(Trial { changes: rewritten.changes.clone(), cost, chosen: false });
        if let Some(cost) = cost.filter(|&cost| self.is_clear_win(&selection, cost)) {
            self.best = Best { selection, rewritten, cost, trial: self.tried.len() - 1 };
        }
        true
    }

    fn is_clear_win(&self, selection: &Selection, cost: f64) -> bool {
        let repeats = self.choices.costly_repeats(selection);
        let adds_repeats = repeats > self.choices.costly_repeats(&self.best.selection);
        let distrust = if adds_repeats { BLIND_SPOT_FACTOR * repeats as f64 } else { 1.0 };
        cost * distrust < self.best.cost * (1.0 - self.session.settings.search_margin)
    }
}

/// Whether a plan that costs `stake` is worth another trial, after `made` plans that took `effort` each.
fn allows_trial(settings: &Settings, made: usize, stake: f64, effort: f64) -> bool {
    let least = settings.search_min_cost;
    let for_each = if least > 0.0 { least.max(effort / TRIALS_SHARE) } else { 0.0 };
    made <= settings.search_max_trials && stake >= for_each * made as f64
}
