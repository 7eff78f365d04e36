//! Looks for *regrets*: queries that take much more work with pg_winnow than without it.

mod comparison;
mod generator;
mod scenario;
mod summary;
mod work;

use std::time::Instant;

use crate::cluster::{Cluster, output_of};
use crate::project_path;
use crate::session::Session;
use comparison::{Verdict, compare};
use generator::{Query, generate};
pub use scenario::{Scenario, scenarios};
pub use summary::Summary;
pub use work::work;

const DATABASE: &str = "regret";

/// Prints each regret and failure as a script, and then the counts. Tells whether there were none.
pub fn run(first_seed: u64, queries: u64) -> bool {
    let started = Instant::now();
    let summary = hunt(first_seed, queries);
    println!("{summary}\nThat took {} s.", started.elapsed().as_secs());
    summary.passed()
}

/// Compares the queries of consecutive seeds on a cluster of its own, and prints each regret and failure as a script.
pub fn hunt(first_seed: u64, queries: u64) -> Summary {
    let cluster = Cluster::start(&[]);
    let mut session = load(&cluster, DATABASE, "tests/src/regret/schema.sql");
    let mut summary = Summary::default();
    for seed in (first_seed..).take(queries as usize) {
        let query = generate(seed);
        let verdict = compare(&mut session, &query);
        if let Some(complaint) = verdict.complaint() {
            report(seed, &query, &complaint);
        }
        if matches!(verdict, Verdict::Failed(_)) {
            // A crash has ended the connection.
            session = cluster.connect(DATABASE);
        }
        summary.add(seed, query.shape, &verdict);
    }
    summary.crashed = !cluster.report_crashes();
    summary
}

/// A new database with the extension and a file's tables. psql sends each statement alone, as VACUUM requires.
fn load(cluster: &Cluster, database: &str, file: &str) -> Session {
    let session = cluster.create_database(database, "");
    output_of(cluster.client("psql", database).args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f"]).arg(project_path(file)));
    session
}

fn report(seed: u64, query: &Query, complaint: &str) {
    let script = query.script("EXPLAIN (ANALYZE, BUFFERS, TIMING OFF) ");
    println!("-- seed {seed}, {}: {}\nBEGIN;\n{script}\nROLLBACK;\n", query.shape, complaint.replace('\n', "\n-- "));
}
