//! PostgreSQL's own plan for a statement, which runs unless ours beats it.

use std::ffi::c_int;

use pgrx::pg_sys::PlannedStmt;

use super::pricing::{is_cheaper_throughout, price};
use crate::optimizer::Settings;
use crate::optimizer::pricing::{Loss, Price, UNNOTICED_COST};
use crate::pg::ffi::node::Node;
use crate::pg::report::setback::Setback;
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::precheck::Features;
use crate::pg::settings;

/// The most that planning a statement a second time may take, as a share of its plan's cost. If our plan then loses,
/// this is how much slower the statement has become. It may take twice that while the difference goes unnoticed.
const SECOND_PLANNING_SHARE: f64 = 0.1;
/// Lifting, lowering and pricing a small statement, in the units of a plan's cost.
pub const OWN_EFFORT: f64 = 30.0;
/// A stake that pays for the first trial of a small statement, whatever the default limits of the search.
const ONE_TRIAL_STAKE: f64 = 1200.0;

pub struct Incumbent {
    pub statement: Node<PlannedStmt>,
    pub price: Price,
    /// What planning the statement again takes, in the units of a plan's cost.
    pub effort: f64,
}

/// Whether the user has asked for our rewrites whatever they cost, so that there is no incumbent.
pub fn is_overruled(blocks: &QueryBlocks, settings: &Settings) -> bool {
    let has_ctes = || blocks.all.iter().any(|block| block.cte.is_some());
    settings.force || settings.may_overrule() && has_ctes()
}

impl Incumbent {
    pub fn new(statement: Node<PlannedStmt>, options: c_int, effort: f64) -> Result<Self, Setback> {
        Ok(Self { statement, price: price(statement, options)?, effort: effort + OWN_EFFORT })
    }

    /// Whether another plan could save more than it takes to make one.
    pub fn is_worth_challenging(&self, blocks: &QueryBlocks, settings: &Settings) -> Result<(), Loss> {
        let least = settings::MIN_PLAN_COST.get();
        let affordable = |cost: f64| cost * SECOND_PLANNING_SHARE + UNNOTICED_COST.min(cost * SECOND_PLANNING_SHARE);
        if self.price.is_incomplete {
            Err(Loss::Unpriced)
        } else if least == 0.0 {
            Ok(())
        } else if self.price.cached < least || is_cheaper_throughout(self.statement, least) {
            Err(Loss::Cheap)
        } else if self.effort > affordable(self.price.cached).min(affordable(self.price.sparse) + UNNOTICED_COST) {
            Err(Loss::CostlyToPlan)
        } else if !self.price.rescans_cte && !Features::of(blocks, settings).may_rewrite() {
            Err(Loss::NothingToGain)
        } else {
            Ok(())
        }
    }

    /// The cost that the effort of trials must be in proportion to. It allows one trial even if the incumbent may stop
    /// at once.
    pub fn stake(&self) -> f64 {
        self.price.cached.min(self.price.sparse.min(self.price.brief) + ONE_TRIAL_STAKE)
    }

    /// Our estimates may be higher than stock's. That must not buy a compilation which stock would not make.
    pub fn limit_jit(&self, ours: Node<PlannedStmt>) {
        ours.edit(|ours| ours.jitFlags &= self.statement.jitFlags);
    }
}
