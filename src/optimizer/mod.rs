//! The optimizer core: logical plans, rules, the Memo and the search. It knows nothing of PostgreSQL.
//!
//! A statement passes through the steps below. Each returns a plan, which is lowered to a Query and lifted again for
//! the next step, so that no rule reasons about a tree that PostgreSQL will not see.
//!
//! 1. [`settle_ctes`] inlines or stores CTEs by their reference counts.
//! 2. [`search::choose`] picks by cost among the rewrites that rules offer, in up to three [rounds](rules::Round).
//! 3. [`push_down`] moves bounds, filters and column needs down, and decides where our nodes may run.
//! 4. [`search::choose`] picks among the rewrites that follow from a cut. If it takes any, step 3 runs again.
#![forbid(unsafe_code)]

pub mod analysis;
pub mod decision;
mod driver;
pub mod factory;
pub mod invariants;
pub mod memo;
pub mod plan;
pub mod pricing;
pub mod remote_sql;
pub mod report;
pub mod rules;
pub mod search;
#[cfg(test)]
mod tests;

pub use self::driver::{PushedDown, producer_changes, push_down, settle_ctes};
use self::factory::Factory;
use self::report::Report;

/// The most operators on one path through a plan, if the stack has its usual size.
pub const DEEPEST_PLAN: usize = 1000;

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

/// One step of the optimizer: what its rules may use, and what they report.
pub struct Session<'a> {
    pub settings: &'a Settings,
    pub factory: &'a dyn Factory,
    /// Called in every loop and recursion. It may unwind, to cancel the run.
    pub checkpoint: &'a dyn Fn(),
    pub report: Report,
    /// Whether rules that may not fire are tried all the same, to tell a user why they did not.
    pub explains: bool,
    /// Whether the trigger of any rule holds. Only `winnow.explain` gets this far if none does.
    pub is_triggered: bool,
    /// False if the result is SQL for a server without the extension.
    pub has_our_nodes: bool,
    /// Whether each rule's result is checked against the [`invariants`].
    pub verifies: bool,
    /// No step makes a plan deeper than this, since walking or dropping a plan recurses.
    pub deepest_plan: usize,
}

impl<'a> Session<'a> {
    pub fn new(settings: &'a Settings, factory: &'a dyn Factory, checkpoint: &'a dyn Fn()) -> Self {
        Self {
            settings,
            factory,
            checkpoint,
            report: Report::default(),
            explains: false,
            is_triggered: true,
            has_our_nodes: true,
            verifies: settings.verifies(),
            deepest_plan: DEEPEST_PLAN,
        }
    }
}

impl Settings {
    /// Whether some statements are rewritten whatever that costs.
    pub fn may_overrule(&self) -> bool {
        self.force || self.cte_reuse && self.inline_threshold != 1
    }

    pub fn allows_every_rule(&self) -> bool {
        self.partition_topn && self.cte_reuse && self.disabled_rules.is_empty()
    }

    /// Debug builds check the [`invariants`], and so does `winnow.force`, under which tests run a release build.
    pub fn verifies(&self) -> bool {
        cfg!(debug_assertions) || self.force
    }
}
