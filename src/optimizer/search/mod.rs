//! Chooses among the Memo's alternatives by cost.
//!
//! Whether a copy of a CTE pays depends on the joins around it, which PostgreSQL orders. So costs do not add up group
//! by group: each trial is a whole plan. The search is greedy. It tries each family of alternatives together, then
//! single changes, and keeps one only if it wins by a margin.

mod choices;
pub mod early_cuts;

use super::Session;
use super::edit::Edit;
use super::plan::Plan;
use super::report::{Decline, Subject, Trial};
use choices::{Choices, Family, Selection};

/// Prices the query that is being optimized.
pub trait CostOracle {
    /// The cost with these edits, or `None` if planning it fails.
    fn cost(&mut self, edits: &[Edit]) -> Option<f64>;

    /// What the query took to plan without any edit, in the units of a plan's cost.
    fn effort(&self) -> f64;

    /// What PostgreSQL's own plan can be relied on to cost. No trial is sure to save more.
    fn incumbent_cost(&self) -> f64 {
        f64::INFINITY
    }
}

/// All trials together plan at most `PLANNING_FACTOR` times the query's operators, plus this many.
const SPARE_OPERATORS: usize = 1000;
const PLANNING_FACTOR: usize = 2;

/// A plan that evaluates a costly function n times over must look this many times n cheaper, as only one that
/// handles far fewer rows does.
const BLIND_SPOT_FACTOR: f64 = 4.0;

/// The edits that give the cheapest plan found.
pub fn choose(plan: &Plan, oracle: &mut dyn CostOracle, session: &mut Session) -> Vec<Edit> {
    let choices = Choices::find(plan, session);
    let families = choices.families();
    let selection = if session.settings.force {
        let ours = families.iter().filter(|family| choices.is_forced(family));
        ours.flat_map(|family| family.members.iter().copied()).collect()
    } else if families.is_empty() {
        Selection::new()
    } else {
        Search::run(&choices, &families, plan.size(), oracle, session)
    };
    let edits = choices.edits(&selection);
    session.report.fired.extend(choices.rules(&edits));
    edits
}

struct Search<'a, 'b> {
    choices: &'a Choices<'a>,
    oracle: &'a mut dyn CostOracle,
    session: &'a mut Session<'b>,
    best: Selection,
    best_cost: f64,
    best_trial: usize,
    operators_left: usize,
}

impl<'a, 'b> Search<'a, 'b> {
    fn run(
        choices: &'a Choices<'a>,
        families: &[Family],
        size: usize,
        oracle: &'a mut dyn CostOracle,
        session: &'a mut Session<'b>,
    ) -> Selection {
        let Some(best_cost) = oracle.cost(&[]) else { return Selection::new() };
        session.report.trials = vec![Trial { edits: Vec::new(), cost: Some(best_cost), chosen: false }];
        let operators_left = size.saturating_mul(PLANNING_FACTOR).saturating_add(SPARE_OPERATORS);
        let mut search =
            Self { choices, oracle, session, best: Selection::new(), best_cost, best_trial: 0, operators_left };

        for family in families {
            let reason = match (search.attempt(&search.best | &family.members), family.subject) {
                (false, _) => Decline::NotTried,
                (true, Some(Subject::Cte(_))) => Decline::SharingIsCheaper,
                (true, _) => Decline::CopiesAreCheaper,
            };
            search.session.report.decline(family.subject, reason);
        }
        for &index in families.iter().filter(|family| family.members.len() > 1).flat_map(|family| &family.members) {
            if choices.is_worth_trying_alone(index) {
                let family = families.iter().find(|family| family.members.contains(&index));
                let is_untaken_repeat = |f: &&Family| !choices.inlines(f) && f.members.is_disjoint(&search.best);
                // One copy alone cannot be shared, so try all the others.
                let start = family.filter(is_untaken_repeat).map_or(search.best.clone(), |f| &search.best | &f.members);
                search.attempt(&start ^ &Selection::from([index]));
            }
        }
        if let Some(trial) = search.session.report.trials.get_mut(search.best_trial) {
            trial.chosen = true;
        }
        search.best
    }

    /// Costs a selection, and keeps it if it wins. Returns whether its cost is known.
    fn attempt(&mut self, selection: Selection) -> bool {
        (self.session.checkpoint)();
        let (settings, trials) = (self.session.settings, &mut self.session.report.trials);
        // The body of a CTE may be most of the planning, and each copy is planned anew.
        let effort = self.oracle.effort() * self.choices.most_copies(&selection) as f64;
        if !settings.allows_trial(trials.len(), self.best_cost.min(self.oracle.incumbent_cost()), effort) {
            return false;
        }
        let edits = self.choices.edits(&selection);
        if trials.iter().any(|trial| trial.edits == edits) {
            return true;
        }
        let Some(operators_left) = self.operators_left.checked_sub(self.choices.size(&selection)) else { return false };
        self.operators_left = operators_left;
        let cost = self.oracle.cost(&edits);
        trials.push(Trial { edits, cost, chosen: false });
        let repeats = self.choices.costly_repeats(&selection);
        let distrust =
            if repeats > self.choices.costly_repeats(&self.best) { BLIND_SPOT_FACTOR * repeats as f64 } else { 1.0 };
        if let Some(cost) = cost.filter(|cost| settings.is_clear_win(cost * distrust, self.best_cost)) {
            (self.best, self.best_cost, self.best_trial) = (selection, cost, trials.len() - 1);
        }
        true
    }
}
