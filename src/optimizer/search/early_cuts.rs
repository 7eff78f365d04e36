//! Chooses by cost which tables to cut below their joins. It runs on the plan that push-down has cut.

use super::CostOracle;
use crate::optimizer::Session;
use crate::optimizer::analysis::cte_catalog::Ctes;
use crate::optimizer::decision::TopNDecision;
use crate::optimizer::edit::Edit;
use crate::optimizer::plan::Plan;
use crate::optimizer::report::Trial;
use crate::optimizer::rules::topn::topn_below_join;
use crate::optimizer::rules::{self, Context, Phase};

/// The edits that `topn_below_join` offers.
pub fn offers(plan: &Plan, session: &mut Session) -> Vec<Edit> {
    let (Some(rule), ctes) = (rules::of_phase(Phase::OfferCut, session).next(), Ctes::default()) else {
        return Vec::new();
    };
    let context = Context { settings: session.settings, ctes: &ctes, place: None, group: None };
    let cuts = plan.descendants().filter(|plan| rule.pattern.matches(plan));
    let allowed = cuts.filter(|plan| rule.attempt(plan, &context, session).is_some());
    allowed.filter_map(topn_below_join::early_cut).map(Edit::CutEarly).collect()
}

/// Makes the exact cuts among `edits` compulsory, if one of the `choices` that came before them relies on that.
pub fn require_exact_cuts(choices: &[Edit], edits: &mut [Edit]) {
    // The blocks have been numbered anew since, so this takes every cut that one of them could have followed from.
    for edit in edits.iter_mut().filter(|_| choices.iter().any(Edit::relies_on_exact_cut)) {
        if let Edit::TopN { decision: TopNDecision { hazards, counting_windows, .. }, .. } = edit {
            hazards.is_input_cut =
                hazards.needs_exact_cut && !topn_below_join::needs_dropped_rows(counting_windows, hazards);
        }
    }
}

/// Those of the offers that pay. They are in different blocks, so each is tried once.
pub fn choose(offers: Vec<Edit>, oracle: &mut dyn CostOracle, session: &mut Session) -> Vec<Edit> {
    let chosen = if session.settings.force { offers } else { cheapest(offers, oracle, session).unwrap_or_default() };
    for edit in &chosen {
        if let Edit::CutEarly(cut) = edit {
            session.report.fired.push((topn_below_join::RULE.name, cut.table));
        }
    }
    chosen
}

fn cheapest(offers: Vec<Edit>, oracle: &mut dyn CostOracle, session: &mut Session) -> Option<Vec<Edit>> {
    let (mut best, mut best_cost) = (Vec::new(), oracle.cost(&[])?);
    let (settings, trials) = (session.settings, &mut session.report.trials);
    trials.push(Trial { edits: Vec::new(), cost: Some(best_cost), chosen: false });
    for offer in offers {
        if !settings.allows_trial(trials.len(), best_cost.min(oracle.incumbent_cost()), oracle.effort()) {
            break;
        }
        let edits = [best.clone(), vec![offer]].concat();
        let cost = oracle.cost(&edits);
        trials.push(Trial { edits: edits.clone(), cost, chosen: false });
        if let Some(cost) = cost.filter(|&cost| settings.is_clear_win(cost, best_cost)) {
            (best, best_cost) = (edits, cost);
        }
    }
    trials.iter_mut().for_each(|trial| trial.chosen = trial.edits == best);
    Some(best)
}
