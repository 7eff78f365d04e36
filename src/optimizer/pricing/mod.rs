//! Compares finished plans: ours with PostgreSQL's own, and trials with each other.
//!
//! The planner's total cost cannot do that. It charges for rows that a run condition or a lazily read CTE never
//! produces, and it trusts an estimate of one row as much as any other. So each plan is priced again from its outline:
//! as it is expected to run, and under each [`Outlook`] in which the estimates are wrong.
//!
//! Stock's plan is the *incumbent*, and stays unless ours beats it. `docs/pricing.md` gives the rules.

mod evaluation;
pub mod outline;
#[cfg(test)]
mod tests;

use evaluation::{Evaluation, Outlook};
use outline::Outline;

/// The share of the incumbent's cost that a plan must save to replace it. It only keeps a tie, or rounding, from doing
/// so.
const LEAST_SAVING: f64 = 0.001;
/// A plan with fewer gambles than the incumbent counts as this much cheaper. It is the expected cost that we give up to
/// remove a quadratic worst case.
const SAFETY_DISCOUNT: f64 = 0.2;
/// Under an outlook that favours the incumbent, our plan may cost this many times as much, plus [`UNNOTICED_COST`]. A
/// lower value accepts fewer regressions, and gives up more gains.
const TOLERATED_FACTOR: f64 = 1.2;
/// A difference too small to matter: about a millisecond.
pub const UNNOTICED_COST: f64 = 100.0;

/// A plan's costs, in the planner's units.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Price {
    pub expected: f64,
    /// What [`Outlook::Cautious`] adds to the expected cost, plus the cost of JIT compilation.
    pub risk: f64,
    /// The costs under the outlooks of these names. A cursor's brief cost is that of its first row.
    pub sparse: f64,
    pub brief: f64,
    pub cached: f64,
    /// The worst-case cost of each *gamble*: a loop that reads its whole inner side for every outer row, and is cheap
    /// only if an unproven row estimate holds.
    pub gambles: Vec<f64>,
    /// Whether a loop reads a stored CTE again and again.
    pub rescans_cte: bool,
    /// The number of PartitionTopN nodes, and of foreign scans whose servers cut the rows.
    pub cuts: usize,
    /// Whether another extension runs a part of the plan and gives it no cost, as Citus does.
    pub is_incomplete: bool,
}

impl Price {
    /// `cursor_share` is the share of its rows that a cursor is expected to fetch.
    pub fn of(outline: &Outline, cursor_share: Option<f64>) -> Self {
        let share = cursor_share.unwrap_or(1.0);
        let (mut likely, mut cautious) = (Evaluation::new(Outlook::Expected), Evaluation::new(Outlook::Cautious));
        let expected = likely.statement(outline, share);
        let brief_share = if cursor_share.is_some() { 1.0 / outline.top.rows.likely } else { 1.0 };
        Self {
            expected,
            risk: (cautious.statement(outline, share) - expected).max(0.0) + outline.compilation,
            sparse: Evaluation::new(Outlook::Sparse).statement(outline, share),
            brief: Evaluation::new(Outlook::Brief).statement(outline, brief_share),
            cached: Evaluation::new(Outlook::Cached).statement(outline, share),
            gambles: likely.gambles,
            rescans_cte: likely.rescans_cte,
            cuts: 0,
            is_incomplete: false,
        }
    }

    /// The price if all of the plan's work takes `factor` times as long.
    pub fn times(&self, factor: f64) -> Self {
        let [expected, risk, sparse, brief, cached] =
            [self.expected, self.risk, self.sparse, self.brief, self.cached].map(|cost| cost * factor);
        Self { expected, risk, sparse, brief, cached, ..self.clone() }
    }

    /// The cost by which trials are ranked if there is no incumbent.
    pub fn alone(&self) -> f64 {
        self.expected + self.risk
    }

    /// The cost by which trials are ranked against an incumbent. `as_written` is our plan before any trial's change. A
    /// trial is forgiven only the risk that both of those plans have.
    pub fn as_trial(&self, incumbent: &Self, as_written: &Self) -> f64 {
        self.against(&Self { risk: incumbent.risk.min(as_written.risk), ..incumbent.clone() })
    }

    /// The cost to compare with the incumbent's expected cost. Only the risk beyond the incumbent's own counts. A plan
    /// with an objection gets a cost that cannot win.
    pub fn against(&self, incumbent: &Self) -> f64 {
        let cost = self.expected + (self.risk - incumbent.risk).max(0.0);
        match self.objection(incumbent) {
            Some(_) => cost + incumbent.expected,
            None if self.gambles_above(incumbent) < incumbent.gambles_above(incumbent) => {
                cost * (1.0 - SAFETY_DISCOUNT)
            }
            None => cost,
        }
    }

    /// Whether this plan may replace the incumbent.
    pub fn beats(&self, incumbent: &Self) -> Result<(), Loss> {
        let saves = |cost: f64| cost < incumbent.expected * (1.0 - LEAST_SAVING);
        match self.objection(incumbent) {
            Some(loss) => Err(loss),
            None if saves(self.against(incumbent)) => Ok(()),
            None if saves(self.expected) => Err(Loss::Fragile),
            None => Err(Loss::NotCheaper),
        }
    }

    /// A reason to keep the incumbent, even though this plan may be expected to be cheaper.
    fn objection(&self, incumbent: &Self) -> Option<Loss> {
        if self.is_incomplete || incumbent.is_incomplete {
            return Some(Loss::Unpriced);
        }
        if self.gambles_above(incumbent) > incumbent.gambles_above(incumbent) {
            return Some(Loss::Gamble);
        }
        // The tolerance grows with the square root of the expected gain, so that a hundredfold gain is not given up for
        // fear of a twofold loss.
        let factor = (incumbent.expected / self.expected).sqrt().max(TOLERATED_FACTOR);
        let loses = |cost: fn(&Self) -> f64| cost(self) > cost(incumbent) * factor + UNNOTICED_COST;
        // The incumbent stops early if the rows that are asked for lie together. Our lookups then find their pages
        // cached.
        if self.brief.min(self.cached) > incumbent.brief * factor + UNNOTICED_COST {
            Some(Loss::SlowStart)
        } else if loses(|price| price.cached) {
            Some(Loss::CachedLookups)
        } else {
            loses(|price| price.sparse).then_some(Loss::Overhead)
        }
    }

    /// How many loops could each take longer than the whole incumbent is expected to.
    fn gambles_above(&self, incumbent: &Self) -> usize {
        self.gambles.iter().filter(|&&worst| worst > incumbent.expected).count()
    }
}

/// Why PostgreSQL's own plan stays. `winnow.explain` shows the text.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Loss {
    #[error("PostgreSQL's own plan costs less than winnow.min_plan_cost")]
    Cheap,
    #[error("another extension runs a part of the plan, and gives it no cost to compare")]
    Unpriced,
    #[error("planning it again would take too large a share of its time")]
    CostlyToPlan,
    #[error("no rule may change its CTEs, and no loop reads one of them again and again")]
    NothingToGain,
    #[error("the rewritten plan is estimated to cost no less than PostgreSQL's own")]
    NotCheaper,
    #[error("the rewritten plan is cheaper only if its row estimates are not too low")]
    Fragile,
    #[error("the rewritten plan has a nested loop without an index, on a guess that it meets few rows")]
    Gamble,
    #[error("PostgreSQL's own plan may stop early, and the rewritten one would have read far more by then")]
    SlowStart,
    #[error("the rewritten plan is far slower if a condition without statistics keeps few rows")]
    Overhead,
    #[error("the rewritten plan would not allow the cursor's WHERE CURRENT OF")]
    Cursor,
    #[error("the index lookups of PostgreSQL's own plan are far faster if their pages are cached")]
    CachedLookups,
}
