//! The optimizer core: logical plans, rules, the Memo and the search. It knows nothing of PostgreSQL.
//!
//! A query passes through the steps below. Each returns edits, which are applied to the Query before it is lifted
//! again for the next.
//!
//! 1. [`settle_ctes`] inlines or stores CTEs by their reference counts.
//! 2. [`search::choose`] picks by cost among the alternatives in the Memo.
//! 3. [`push_down`] moves bounds, filters and column needs down, and decides where our nodes may run.
//! 4. [`search::early_cuts`] picks by cost the tables to cut below their joins. If there are any, step 3 runs again.
#![forbid(unsafe_code)]

pub mod analysis;
pub mod decision;
pub mod driver;
pub mod edit;
pub mod memo;
pub mod plan;
pub mod pricing;
pub mod report;
pub mod rules;
pub mod search;
#[cfg(test)]
mod tests;

pub use self::driver::{push_down, settle_ctes};

/// The settings that steer the rules and the search.
#[derive(Clone, Debug)]
pub struct Settings {
    pub partition_topn: bool,
    pub cte_reuse: bool,
    pub inline_threshold: usize,
    pub disabled_rules: Vec<String>,
    pub force: bool,
    /// The n-th trial plan is made only while the best plan costs at least n times this.
    pub search_min_cost: f64,
    pub search_max_trials: usize,
    /// The fraction of the best cost that a change must save.
    pub search_margin: f64,
}

/// The most that trials may add to the time of the best plan, as a share of it.
const TRIALS_SHARE: f64 = 0.05;

impl Settings {
    /// `made` counts the plan of the query as it is. `effort` is what one trial takes.
    fn allows_trial(&self, made: usize, best_cost: f64, effort: f64) -> bool {
        let for_each = if self.search_min_cost > 0.0 { self.search_min_cost.max(effort / TRIALS_SHARE) } else { 0.0 };
        made <= self.search_max_trials && best_cost >= for_each * made as f64
    }

    fn is_clear_win(&self, cost: f64, best_cost: f64) -> bool {
        cost < best_cost * (1.0 - self.search_margin)
    }
}

/// One run of the optimizer.
pub struct Session<'a> {
    pub settings: &'a Settings,
    /// Called in every loop and recursion. It may unwind, to cancel the run.
    pub checkpoint: &'a dyn Fn(),
    pub report: report::Report,
    /// Whether rules that are switched off are tried all the same, to tell a user that they would have fired.
    pub explains: bool,
}

impl<'a> Session<'a> {
    pub fn new(settings: &'a Settings, checkpoint: &'a dyn Fn()) -> Self {
        Self { settings, checkpoint, report: report::Report::default(), explains: false }
    }
}
