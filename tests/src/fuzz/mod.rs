//! The differential query generator: runs seeded statements in every mode, and shrinks any that disagree with stock.

mod choices;
mod generator;
mod runner;
mod schema;
mod tally;
mod trial;
mod worker;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::cluster::Cluster;
use crate::session::Session;
use choices::Chooser;
use generator::generate;
use runner::Runner;
use schema::Schema;
use tally::Tally;
use trial::{Shape, Trial};
use worker::Worker;

#[derive(clap::Args)]
pub struct Options {
    /// The first query's seed. Each query has the next one, so `--seed N --queries 1` repeats query N.
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    #[arg(long, default_value_t = 20_000, default_value_if("regret", "true", "2000"))]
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

/// A new database with the generator's tables, and with `views` generated queries as views over them.
pub fn create_database_with_views(cluster: &Cluster, name: &str, views: usize) -> Session {
    let mut session = cluster.create_database(name, schema::SETUP);
    let schema = Schema::load(&mut session);
    let stands_alone = |trial: &Trial| {
        trial.arguments.is_none()
            && trial.effects_query().is_none()
            && !trial.depends_on_rights()
            && !trial.has_any(&[Shape::Lock])
    };
    let trials = (0..).map(|seed| generate(&schema, Chooser::random(seed)).0);
    let queries = trials.filter(stands_alone).map(|trial| trial.statement).filter(|query| query.len() < 600);
    // A view's columns need different names.
    let created =
        queries.enumerate().filter(|(n, query)| session.try_run(&format!("CREATE VIEW v{n} AS {query}")).is_ok());
    created.take(views).for_each(drop);
    session
}

/// Prints each failure as a script, and then the counts. Tells whether all agreed, and every rule, strategy and shape
/// occurred.
pub fn run(options: &Options) -> bool {
    let cluster = Cluster::start(&[]);
    // With a database each, workers never wait for each other's locks or count each other's calls.
    let databases: Vec<_> = (0..options.jobs.max(1)).map(|job| format!("fuzz_{job}")).collect();
    databases.iter().for_each(|name| drop(cluster.create_database(name, schema::SETUP)));
    let schema = Schema::load(&mut cluster.connect(&databases[0]));
    let tally = Mutex::new(Tally::new());
    let (next, started) = (AtomicU64::new(0), Instant::now());
    let work = |database| {
        let mut worker = Worker { runner: Runner::new(&cluster, database), schema: &schema, tally: &tally };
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
    std::thread::scope(|scope| databases.into_iter().for_each(|name| drop(scope.spawn(|| work(name)))));
    let sound = cluster.report_crashes();
    tally.into_inner().expect("no worker panicked").summarize(started.elapsed()) && sound
}
