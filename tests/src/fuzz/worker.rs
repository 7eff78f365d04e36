//! Compares one seed's statement with stock in every way, and shrinks it if they disagree.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use postgres::error::{Severity, SqlState};

use super::choices::{Choices, Chooser, shrink};
use super::generator::generate;
use super::runner::{Observation, Runner};
use super::schema::Schema;
use super::tally::Tally;
use super::trial::{Shape, Trial};
use crate::mode::Mode;
use crate::plan::{Feature, Plan};
use crate::session::{Answer, Failure, describe_difference, literal};

/// Stock gets less time than the others, so that a slow query is skipped and only a hang is a failure.
const STOCK_TIMEOUT: &str = "250ms";
const TIMEOUT: &str = "60s";
/// A longer script or answer takes the time of many others, and shows little that they do not.
const LONGEST_SCRIPT: usize = 2000;
const MOST_ROWS: u64 = 1500;
/// EXPLAIN shows which strategies the run reaches, and a sample is enough for that.
const EXPLAIN_EVERY: u64 = 3;
/// Shrinking a crash takes a restart for each step.
const SHRINK_TIME: Duration = Duration::from_secs(15);

/// One way to run a trial that must give stock's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Check {
    In(Mode),
    Explain(Mode),
    Rewrite,
}

impl Check {
    fn mode(self) -> Mode {
        match self {
            Self::In(mode) | Self::Explain(mode) => mode,
            Self::Rewrite => Mode::Forced,
        }
    }

    fn applies_to(self, trial: &Trial) -> bool {
        match self {
            // These differ from the default only in what they do with a CTE, which a rule may make of the other shapes.
            Self::In(Mode::Inlined | Mode::Stored) => trial.has_any(&[
                Shape::Cte,
                Shape::LimitedLookup,
                Shape::SiblingAggregates,
                Shape::GroupedSiblings,
                Shape::CorrelatedAggregate,
                Shape::CorrelatedLookup,
            ]),
            Self::In(Mode::LowMemory) => trial.has_any(&[Shape::LargeInput]),
            Self::Rewrite => trial.arguments.is_none(),
            Self::In(_) | Self::Explain(_) => true,
        }
    }
}

pub struct Worker<'a> {
    pub runner: Runner<'a>,
    pub schema: &'a Schema,
    pub tally: &'a Mutex<Tally>,
}

impl Worker<'_> {
    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no worker panicked")
    }

    pub fn try_seed(&mut self, seed: u64, rewrite: bool) {
        let (trial, choices, expected) = self.timed(Check::In(Mode::Stock), |this| this.draw(seed));
        let expected = match expected {
            Ok(expected) => expected,
            Err(Failure::Fallback(report)) => return self.print_failure(seed, &trial, Check::In(Mode::Stock), &report),
            Err(failure) => return self.skip(seed, &trial, &failure),
        };
        let mut tally = self.tally();
        tally.compared += 1;
        tally.with_rows += u64::from(expected.answer.count > 0);
        trial.shapes.iter().for_each(|shape| tally.count_shape(*shape, 1));
        drop(tally);

        let checks = Mode::COMPARED.map(Check::In).into_iter();
        let explained = [Mode::Parallel, Mode::ExactParallel].map(Check::Explain);
        let checks = checks.chain(explained.into_iter().filter(|_| seed.is_multiple_of(EXPLAIN_EVERY)));
        for check in checks.chain(rewrite.then_some(Check::Rewrite)) {
            if let Err(fault) = self.timed(check, |this| this.check(&trial, &expected, check)) {
                let (smallest, fault) = self.shrink(choices, check, fault);
                return self.print_failure(seed, &smallest, check, &fault);
            }
        }
    }

    /// Prints the first of each error but a timeout. Unless stock folded a division by zero, a shape is unsound.
    fn skip(&self, seed: u64, trial: &Trial, failure: &Failure) {
        let mut tally = self.tally();
        let (count, _) = tally.skipped.entry(failure.sqlstate().into()).or_insert((0, seed));
        *count += 1;
        if *count == 1 && failure.sqlstate() != SqlState::QUERY_CANCELED.code() {
            let report = format!("skipped seed {seed}, since stock gave {failure}\n{}", trial.script(&[], ""));
            println!("-- {}\n", report.replace('\n', "\n-- "));
        }
    }

    fn timed<T>(&mut self, check: Check, work: impl FnOnce(&mut Self) -> T) -> T {
        let started = Instant::now();
        let result = work(self);
        let name = if let Check::In(mode) = check { format!("{mode:?}") } else { format!("{check:?}") };
        *self.tally().spent.entry(name).or_default() += started.elapsed();
        result
    }

    /// An empty answer shows little, so a seed has several attempts at one with rows, and not too many.
    fn draw(&mut self, seed: u64) -> (Trial, Choices, Result<Observation, Failure>) {
        let mut seeds = fastrand::Rng::with_seed(seed);
        let mut attempts = 0;
        loop {
            let (trial, choices) = generate(self.schema, Chooser::random(seeds.u64(..)));
            if trial.script(&[], "").len() > LONGEST_SCRIPT {
                continue;
            }
            let expected = self.runner.observe(&trial, Mode::Stock, STOCK_TIMEOUT);
            attempts += 1;
            if attempts == 3 || !expected.as_ref().is_ok_and(|it| !(1..=MOST_ROWS).contains(&it.answer.count)) {
                return (trial, choices, expected);
            }
        }
    }

    /// The error says what went wrong.
    fn check(&mut self, trial: &Trial, expected: &Observation, check: Check) -> Result<(), String> {
        match check {
            _ if !check.applies_to(trial) => Ok(()),
            Check::In(mode) => match self.runner.observe(trial, mode, TIMEOUT) {
                Err(failure)
                    if matches!(mode, Mode::Parallel | Mode::ExactParallel)
                        && self.parallel_stock_raises(trial, &failure) =>
                {
                    Ok(())
                }
                got => compare(expected, got),
            },
            Check::Explain(mode) => self.explain(trial, mode),
            Check::Rewrite => {
                let rewritten = self.rewrite(trial)?;
                compare(expected, self.runner.observe(&rewritten, Mode::Stock, TIMEOUT))
                    .map_err(|fault| format!("{fault}\nrewritten as: {}", rewritten.statement))
            }
        }
    }

    /// To sort in parallel workers, PostgreSQL itself may compute a key below the join that would have guarded it.
    fn parallel_stock_raises(&mut self, trial: &Trial, failure: &Failure) -> bool {
        failure.sqlstate() == SqlState::DIVISION_BY_ZERO.code()
            && self
                .runner
                .observe(trial, Mode::StockParallel, TIMEOUT)
                .is_err_and(|it| it.sqlstate() == failure.sqlstate())
    }

    fn explain(&mut self, trial: &Trial, mode: Mode) -> Result<(), String> {
        let script = trial.script(mode.settings(), "EXPLAIN (FORMAT JSON, VERBOSE) ");
        let plan = Plan::parse(&self.runner.inspect(trial, TIMEOUT, &script).map_err(|failure| failure.to_string())?);
        for feature in Feature::ALL.into_iter().filter(|feature| plan.shows(*feature)) {
            self.tally().count_feature(feature, 1);
        }
        Ok(())
    }

    /// Calls `winnow.explain` and `winnow.rewrite`, and gives the trial with the rewritten statement.
    fn rewrite(&mut self, trial: &Trial) -> Result<Trial, String> {
        self.runner.session.notices();
        self.call("explain", trial, Mode::Default)?;
        let statement = self.call("rewrite", trial, Mode::Forced)?.rows.concat().into_iter().flatten().collect();
        let changed = statement != trial.statement;
        self.tally().count("winnow.rewrite changed the query", changed.into());
        // Where SQL cannot say what the rules did, the function returns its input with a notice.
        let gave_up = !changed && (trial.writes() || trial.depends_on_rights());
        let notices = self.runner.session.notices();
        match notices.iter().find(|notice| !gave_up || notice.parsed_severity() != Some(Severity::Notice)) {
            Some(notice) => Err(notice.to_string()),
            None => Ok(Trial { statement, ..trial.clone() }),
        }
    }

    fn call(&mut self, function: &str, trial: &Trial, mode: Mode) -> Result<Answer, String> {
        let call =
            Trial { statement: format!("SELECT winnow.{function}({})", literal(&trial.statement)), ..trial.clone() };
        let outcome = self.runner.inspect(trial, TIMEOUT, &call.script(mode.settings(), ""));
        outcome.map_err(|failure| format!("in winnow.{function}: {failure}"))
    }

    /// The smallest trial that still fails the check, and what is wrong with that one.
    fn shrink(&mut self, choices: Choices, check: Check, mut fault: String) -> (Trial, String) {
        let (schema, deadline) = (self.schema, Instant::now() + SHRINK_TIME);
        let regenerate = |chooser| {
            let (trial, choices) = generate(schema, chooser);
            let size = trial.script(&[], "").len();
            (trial, size, choices)
        };
        let smallest = shrink(choices, regenerate, |trial| {
            let expected = (Instant::now() < deadline).then(|| self.runner.observe(trial, Mode::Stock, STOCK_TIMEOUT));
            let found = expected.and_then(Result::ok).and_then(|expected| self.check(trial, &expected, check).err());
            found.map(|found| fault = found).is_some()
        });
        (smallest, fault)
    }

    fn print_failure(&self, seed: u64, trial: &Trial, check: Check, fault: &str) {
        let mut script = trial.script(check.mode().settings(), "");
        script.extend(trial.effects_query().map(|query| format!("\n{query}")));
        if self.tally().failures.insert(script.clone()) {
            println!("-- seed {seed}, {check:?}: {}\nBEGIN;\n{script}\nROLLBACK;\n", fault.replace('\n', "\n-- "));
        }
    }

    pub fn count_rules(&mut self) {
        match self.runner.session.rule_counts() {
            Ok(counts) if !counts.is_empty() => {
                counts.into_iter().for_each(|(rule, count)| self.tally().count(format!("rule {rule}"), count));
            }
            _ => self.tally().count("any rule in winnow.status()", 0),
        }
    }
}

fn compare(expected: &Observation, got: Result<Observation, Failure>) -> Result<(), String> {
    let difference = |expected: &Answer, got| describe_difference(&Ok(expected.clone()), &got);
    match (got, &expected.effects) {
        (Ok(got), _) if got == *expected => Ok(()),
        (Ok(Observation { answer, effects: Some(got) }), Some(effects)) if answer == expected.answer => {
            Err(format!("afterwards, {}", difference(effects, Ok(got))))
        }
        (got, _) => Err(difference(&expected.answer, got.map(|got| got.answer))),
    }
}
