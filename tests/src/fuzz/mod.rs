//! The differential query generator: runs seeded queries in every mode, and shrinks any that disagree with stock.

mod choices;
mod generator;
mod schema;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::mode::Mode;
use crate::plan::{Feature, Plan};
use crate::session::{Answer, Failure, Outcome, Session, describe_difference, literal};
use choices::{Choices, Chooser, shrink};
use generator::{Trial, generate};
use schema::Schema;

const DATABASE: &str = "fuzz";
/// Shrinking a crash takes a restart for each step.
const SHRINK_TIME: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Options {
    /// The first query's seed. Each query has the next one, so `--seed N --queries 1` repeats query N.
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    #[arg(long, default_value_t = 20_000)]
    pub queries: u64,
    /// Connections at work at once.
    #[arg(long, default_value_t = 2)]
    pub jobs: usize,
    /// Stop after this many different failures.
    #[arg(long, default_value_t = 10)]
    pub max_failures: usize,
    /// Also check `winnow.explain` and `winnow.rewrite` on every Nth query; 0 for none.
    #[arg(long, default_value_t = 5)]
    pub rewrite_every: u64,
}

/// One way to run a trial that must give stock's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Check {
    In(Mode),
    Explain,
    Rewrite,
}

#[derive(Default)]
struct Tally {
    compared: u64,
    with_rows: u64,
    /// Queries that stock could not answer, by SQLSTATE, with one's seed.
    skipped: BTreeMap<String, (u64, u64)>,
    fired: BTreeMap<String, u64>,
    failures: BTreeSet<String>,
}

struct Worker<'a> {
    cluster: &'a Cluster,
    schema: &'a Schema,
    tally: &'a Mutex<Tally>,
    session: Session,
}

impl Worker<'_> {
    fn tally(&self) -> std::sync::MutexGuard<'_, Tally> {
        self.tally.lock().expect("no worker panicked")
    }

    fn try_run(&mut self, script: &str, timeout: &str) -> Outcome {
        let outcome = self.session.try_run(&format!("SET LOCAL statement_timeout = '{timeout}'; {script}"));
        if outcome == Err(Failure::Lost) {
            self.session = self.cluster.connect(DATABASE);
        }
        outcome
    }

    /// Stock gets less time than the others, so that a slow query is skipped and only a hang is a failure.
    fn answer(&mut self, trial: &Trial, mode: Mode) -> Outcome {
        let outcome =
            self.try_run(&trial.script(mode.settings(), ""), if mode == Mode::Stock { "250ms" } else { "60s" });
        if trial.ordered { outcome } else { outcome.map(Answer::sorted) }
    }

    fn explain(&mut self, trial: &Trial) -> Outcome {
        self.try_run(&trial.script(Mode::Parallel.settings(), "EXPLAIN (FORMAT JSON, VERBOSE) "), "60s")
    }

    fn rewritten_answer(&mut self, trial: &Trial) -> Outcome {
        let call =
            |function| Trial { query: format!("SELECT winnow.{function}({})", literal(&trial.query)), ..trial.clone() };
        self.answer(&call("explain"), Mode::Default)?;
        let query = self.answer(&call("rewrite"), Mode::Forced)?.rows.concat().into_iter().flatten().collect();
        *self.tally().fired.entry("winnow.rewrite changed the query".into()).or_default() +=
            u64::from(query != trial.query);
        let outcome = self.try_run(&Trial { query, ..trial.clone() }.script(Mode::Stock.settings(), ""), "60s");
        if trial.ordered { outcome } else { outcome.map(Answer::sorted) }
    }

    /// What went wrong, if anything.
    fn fault(&mut self, trial: &Trial, expected: &Outcome, check: Check) -> Option<String> {
        let got = match check {
            Check::In(mode) => self.answer(trial, mode),
            Check::Explain => return self.explain(trial).err().map(|failure| failure.to_string()),
            Check::Rewrite if trial.arguments.is_some() => return None,
            Check::Rewrite => {
                self.session.notices();
                let got = self.rewritten_answer(trial);
                // With no view in the query, the function has no reason to give up.
                if let Some(notice) = self.session.notices().pop() {
                    return Some(notice.to_string());
                }
                got
            }
        };
        (got != *expected).then(|| describe_difference(expected, &got))
    }

    /// An empty answer shows little, so a seed has several attempts at one with rows.
    fn draw(&mut self, seed: u64) -> (Trial, Choices, Outcome) {
        let mut seeds = fastrand::Rng::with_seed(seed);
        let mut attempts = 0;
        loop {
            let (trial, choices) = generate(self.schema, Chooser::random(seeds.u64(..)));
            let expected = self.answer(&trial, Mode::Stock);
            attempts += 1;
            if attempts == 3 || !expected.as_ref().is_ok_and(|answer| answer.count == 0) {
                return (trial, choices, expected);
            }
        }
    }

    fn try_seed(&mut self, seed: u64, rewrite: bool) {
        let (trial, choices, expected) = self.draw(seed);
        match &expected {
            Ok(answer) => {
                let mut tally = self.tally();
                tally.compared += 1;
                tally.with_rows += u64::from(answer.count > 0);
            }
            Err(failure) => return self.tally().skipped.entry(failure.sqlstate().into()).or_insert((0, seed)).0 += 1,
        }
        let explained = self.explain(&trial).map(|answer| Plan::parse(&answer));
        for feature in Feature::ALL.into_iter().filter(|f| explained.as_ref().is_ok_and(|plan| plan.shows(*f))) {
            *self.tally().fired.entry(format!("plan {feature:?}")).or_default() += 1;
        }
        let mut checks = Mode::COMPARED.map(Check::In).to_vec();
        checks
            .extend(explained.is_err().then_some(Check::Explain).into_iter().chain(rewrite.then_some(Check::Rewrite)));
        for check in checks {
            if let Some(fault) = self.fault(&trial, &expected, check) {
                return self.report(seed, choices, check, fault);
            }
        }
    }

    fn report(&mut self, seed: u64, choices: Choices, check: Check, mut fault: String) {
        let (schema, deadline) = (self.schema, Instant::now() + SHRINK_TIME);
        let regenerate = |chooser| {
            let (trial, choices) = generate(schema, chooser);
            let size = trial.script(&[], "").len();
            (trial, size, choices)
        };
        let smallest = shrink(choices, regenerate, |trial| {
            let expected = (Instant::now() < deadline).then(|| self.answer(trial, Mode::Stock)).filter(Result::is_ok);
            expected.and_then(|expected| self.fault(trial, &expected, check)).map(|found| fault = found).is_some()
        });
        let mode = match check {
            Check::In(mode) => mode,
            Check::Explain => Mode::Parallel,
            Check::Rewrite => Mode::Forced,
        };
        let script = smallest.script(mode.settings(), "");
        if self.tally().failures.insert(script.clone()) {
            println!("-- seed {seed}, {check:?}: {}\nBEGIN;\n{script}\nROLLBACK;\n", fault.replace('\n', "\n-- "));
        }
    }

    fn count_rules(&mut self) {
        match self.session.rule_counts() {
            Ok(counts) if !counts.is_empty() => {
                for (rule, count) in counts {
                    *self.tally().fired.entry(format!("rule {rule}")).or_default() += count;
                }
            }
            _ => drop(self.tally().fired.insert("any rule in winnow.status()".into(), 0)),
        }
    }
}

/// A new database with the generator's tables, and with `views` generated queries as views over them.
pub fn create_database_with_views(cluster: &Cluster, name: &str, views: usize) -> Session {
    let mut session = cluster.create_database(name, schema::SETUP);
    let schema = Schema::load(&mut session);
    let trials = (0..).map(|seed| generate(&schema, Chooser::random(seed)).0);
    let queries = trials.filter(|trial| trial.arguments.is_none() && trial.query.len() < 600).map(|trial| trial.query);
    // A view's columns need different names.
    let created =
        queries.enumerate().filter(|(n, query)| session.try_run(&format!("CREATE VIEW v{n} AS {query}")).is_ok());
    created.take(views).for_each(drop);
    session
}

/// Prints each failure as a script, and then the counts. Tells whether all agreed and every rule and strategy fired.
pub fn run(options: &Options) -> bool {
    let cluster = Cluster::start(&[]);
    let schema = Schema::load(&mut cluster.create_database(DATABASE, schema::SETUP));
    let fired = Feature::ALL.map(|feature| (format!("plan {feature:?}"), 0)).into();
    let tally = Mutex::new(Tally { fired, ..Tally::default() });
    let (next, started) = (AtomicU64::new(0), Instant::now());
    let work = || {
        let mut worker =
            Worker { cluster: &cluster, schema: &schema, tally: &tally, session: cluster.connect(DATABASE) };
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            if number >= options.queries || worker.tally().failures.len() >= options.max_failures {
                return worker.count_rules();
            }
            if number > 0 && number % 10_000 == 0 {
                eprintln!("{number} queries in {} s", started.elapsed().as_secs());
            }
            let seed = options.seed + number;
            worker.try_seed(seed, options.rewrite_every > 0 && seed.is_multiple_of(options.rewrite_every));
        }
    };
    std::thread::scope(|scope| (0..options.jobs).for_each(|_| drop(scope.spawn(work))));
    let sound = cluster.report_crashes();
    summarize(&tally.into_inner().expect("no worker panicked"), started.elapsed()) && sound
}

fn summarize(tally: &Tally, elapsed: Duration) -> bool {
    for (name, count) in &tally.fired {
        println!("{count:>9}  {name}{}", if *count == 0 { "  NEVER FIRED" } else { "" });
    }
    for (sqlstate, (count, seed)) in &tally.skipped {
        println!("{count:>9}  skipped: stock gave {sqlstate}, as for seed {seed}");
    }
    let skipped: u64 = tally.skipped.values().map(|(count, _)| count).sum();
    let (compared, failures) = (tally.compared, tally.failures.len());
    println!(
        "{compared} queries compared ({} with rows) in {} s; {failures} different failures",
        tally.with_rows,
        elapsed.as_secs()
    );
    // A generator whose queries mostly fail on stock would test nothing.
    failures == 0 && tally.fired.values().all(|count| *count > 0) && skipped * 10 <= compared
}
