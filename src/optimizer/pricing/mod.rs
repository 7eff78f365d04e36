//! Compares finished plans: ours with PostgreSQL's own, and trials with each other.
//!
//! The planner's total cost cannot do that. It charges for rows that a run condition or a lazily read CTE never
//! produces, and it trusts an estimate of one row as much as any other. So a plan is priced again from its outline,
//! as it is expected to run, and under each [`Outlook`] in which those estimates are wrong.

mod evaluation;
pub mod outline;
#[cfg(test)]
mod tests;

use evaluation::{Evaluation, Outlook};
use outline::Outline;

/// The share of the incumbent's cost that a plan must save to replace it.
const LEAST_SAVING: f64 = 0.001;
/// A plan that removes a gamble of the incumbent's counts as this much cheaper.
const SAFETY_DISCOUNT: f64 = 0.2;
/// Where the incumbent is lucky, our plan may cost this many times as much, plus a cost that nobody notices.
const TOLERATED_FACTOR: f64 = 1.2;
pub const UNNOTICED_COST: f64 = 100.0;

/// In the units of the planner's costs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Price {
    pub expected: f64,
    /// What it costs on top if its unproven estimates are too low, and for JIT.
    pub exposure: f64,
    /// Its cost under the outlooks of these names. A cursor's brief cost is that of its first row.
    pub sparse: f64,
    pub brief: f64,
    pub cached: f64,
    /// The worst case of each loop that reads all of its inner side for every outer row, on a guess that those are few.
    pub gambles: Vec<f64>,
    /// Whether a loop reads a stored CTE again and again.
    pub rescans_cte: bool,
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
            exposure: (cautious.statement(outline, share) - expected).max(0.0) + outline.compilation,
            sparse: Evaluation::new(Outlook::Sparse).statement(outline, share),
            brief: Evaluation::new(Outlook::Brief).statement(outline, brief_share),
            cached: Evaluation::new(Outlook::Cached).statement(outline, share),
            gambles: likely.gambles,
            rescans_cte: likely.rescans_cte,
        }
    }

    /// The cost by which trials are ranked if there is no incumbent.
    pub fn alone(&self) -> f64 {
        self.expected + self.exposure
    }

    /// The cost by which trials are ranked. The incumbent's risks excuse none that our plan `as_written` avoids.
    pub fn as_trial(&self, incumbent: &Self, as_written: &Self) -> f64 {
        self.against(&Self { exposure: incumbent.exposure.min(as_written.exposure), ..incumbent.clone() })
    }

    /// The cost to hold against the incumbent's expected one. A risk that both plans take counts for neither.
    pub fn against(&self, incumbent: &Self) -> f64 {
        let cost = self.expected + (self.exposure - incumbent.exposure).max(0.0);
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
            None => Err(Loss::Dearer),
        }
    }

    /// A way to lose that the expected saving does not make up for.
    fn objection(&self, incumbent: &Self) -> Option<Loss> {
        if self.gambles_above(incumbent) > incumbent.gambles_above(incumbent) {
            return Some(Loss::Gamble);
        }
        // A loss weighs more than a gain, but a hundredfold gain is not given up for fear of a twofold loss.
        let factor = (incumbent.expected / self.expected).sqrt().max(TOLERATED_FACTOR);
        let loses = |cost: fn(&Self) -> f64| cost(self) > cost(incumbent) * factor + UNNOTICED_COST;
        if loses(|price| price.brief) {
            Some(Loss::SlowStart)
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
    #[error("planning it again would take too large a share of its time")]
    DearToPlan,
    #[error("no rule may change its CTEs, and no loop reads one of them again and again")]
    NothingToGain,
    #[error("the rewritten plan is estimated to cost no less than PostgreSQL's own")]
    Dearer,
    #[error("the rewritten plan is cheaper only if its row estimates are not too low")]
    Fragile,
    #[error("the rewritten plan has a nested loop without an index, on a guess that it meets few rows")]
    Gamble,
    #[error("PostgreSQL's own plan may stop early, and the rewritten one would have read far more by then")]
    SlowStart,
    #[error("the rewritten plan is far slower if a condition without statistics keeps few rows")]
    Overhead,
}
