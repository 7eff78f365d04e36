//! Works out which plan the planner hook would return for a statement, by the hook's own tests.

use pgrx::pg_sys::PlannedStmt;

use crate::optimizer::Settings;
use crate::optimizer::pricing::{Loss, Price};
use crate::pg::ffi::node::Node;
use crate::pg::functions::statement::{Statement, reported};
use crate::pg::planning::cursor::{self, Fit};
use crate::pg::planning::incumbent::{Incumbent, is_overruled};
use crate::pg::planning::pipeline::Optimized;
use crate::pg::planning::trial::TrialPlan;
use crate::pg::report::setback::Setback;
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::lower::Purpose;
use crate::pg::rewrite::precheck::{Features, may_gain};

const NO_RULE: &str = "no rule applies";

pub struct Forecast<'a> {
    pub stock: &'a Incumbent,
    pub optimized: Optimized<'a>,
    /// The plan of the rewritten query, whether or not it wins.
    pub plan: Option<(TrialPlan, Price)>,
    /// Why stock's plan runs. It leaves out the settings that hold a winning plan back.
    pub loss: Option<String>,
}

impl<'a> Forecast<'a> {
    /// Unlike the hook, it runs the rules even where they cannot win, to tell what they would do.
    pub fn new(statement: &Statement, stock: &'a Incumbent, settings: &'a Settings) -> Result<Self, Setback> {
        let blocks = QueryBlocks::of(statement.query).ok_or(Setback::TooLarge)?;
        let mut optimized = statement.optimize(settings, Purpose::Planning, stock)?;
        let plan = reported(optimized.priced_plan());
        let is_overruled = is_overruled(&blocks, settings);
        let has_gain = if is_overruled { optimized.is_changed() } else { optimized.may_gain() };
        let options = optimized.pipeline.request.options;
        let spoils_cursor = |ours| matches!(cursor::fit(options, ours, stock.statement), Fit::Never);
        let loss = match &plan {
            _ if !(has_gain && may_gain(statement.query) && Features::of(&blocks, settings).is_worth_lifting()) => {
                Some(NO_RULE.to_owned())
            }
            Err(setback) => Some(setback.to_string()),
            Ok((ours, _)) if cursor::is_declared(options) && ours.inspect(spoils_cursor) => {
                Some(Loss::Cursor.to_string())
            }
            Ok(_) if is_overruled => None,
            Ok((_, price)) => {
                let verdict = stock.is_worth_challenging(&blocks, settings).and_then(|()| price.beats(&stock.price));
                verdict.err().map(|loss| loss.to_string())
            }
        };
        Ok(Self { stock, optimized, plan: plan.ok(), loss })
    }

    /// Whether the rules have made a plan that does not run.
    pub fn has_lost(&self) -> bool {
        self.loss.as_ref().is_some_and(|loss| loss != NO_RULE)
    }

    pub fn winner(&self) -> Option<&(TrialPlan, Price)> {
        self.plan.as_ref().filter(|_| self.loss.is_none())
    }

    /// The expected cost of the plan that runs.
    pub fn cost(&self) -> f64 {
        self.winner().map_or(self.stock.price.expected, |(_, price)| price.expected)
    }

    /// Calls `look` with the plan that runs.
    pub fn inspect<R>(&self, look: impl FnOnce(Node<PlannedStmt>) -> R) -> R {
        match self.winner() {
            Some((plan, _)) => plan.inspect(look),
            None => look(self.stock.statement),
        }
    }
}
