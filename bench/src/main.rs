//! Times pg_winnow against stock on a throwaway cluster, and prints the tables of docs/performance.md.

mod chart;
mod scenarios;
mod stress;
mod workload;

use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use regex_lite::Regex;
use winnow_tests::cluster::{Cluster, pg_config};
use winnow_tests::mode::Mode;
use winnow_tests::session::{Answer, Session};

#[derive(Parser)]
struct Options {
    /// A regular expression on the names of queries, on field/SCENARIO and regret/SCENARIO, and on tiny_groups,
    /// lookup_growth, planning and cancel.
    #[arg(default_value = "")]
    only: Regex,
    /// The rows of the workload's largest tables; at least 100000.
    #[arg(long, default_value_t = 2_000_000)]
    rows: usize,
    /// The best of this many runs counts.
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// A server setting, as NAME=VALUE.
    #[arg(long)]
    set: Vec<String>,
    /// Draw the workload's speed-ups in this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
}

struct Bench<'a> {
    session: Session,
    options: &'a Options,
}

impl Bench<'_> {
    /// Each query's best time in milliseconds, planning included, and its sorted answer. The queries take turns.
    fn race(&mut self, queries: &[(Mode, &str)]) -> Vec<(f64, Answer)> {
        let mut best = vec![(f64::INFINITY, Answer::default()); queries.len()];
        for _ in 0..self.options.runs {
            for ((mode, query), best) in queries.iter().zip(&mut best) {
                self.session.run(&mode.begin());
                let started = Instant::now();
                let answer = self.session.run(query);
                *best = (best.0.min(milliseconds_since(started)), answer.sorted());
                self.session.run("ROLLBACK");
            }
        }
        best
    }
}

fn milliseconds_since(started: Instant) -> f64 {
    started.elapsed().as_secs_f64() * 1000.0
}

/// Opens a Markdown table whose columns after the first hold figures.
fn table(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
}

/// About three significant digits.
fn figure(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

fn main() {
    let options = Options::parse();
    let settings: Vec<_> = ["shared_buffers=2GB"].into_iter().chain(options.set.iter().map(String::as_str)).collect();
    let cluster = Cluster::start(&settings);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (version, runs) = (pg_config("--version"), options.runs);
    println!("{version}, {cores} cores, {}. Milliseconds, the best of {runs} runs.", settings.join(", "));
    run_on_workload(&cluster, &options);
    scenarios::run(&cluster, &options);
}

/// Runs the selected benchmarks that need the workload's data, and loads that only if there are some.
fn run_on_workload(cluster: &Cluster, options: &Options) {
    let queries = workload::selected(&options.only);
    let stresses: Vec<_> = stress::BENCHMARKS.into_iter().filter(|(name, _)| options.only.is_match(name)).collect();
    if queries.is_empty() && stresses.is_empty() {
        return;
    }
    println!("The workload's largest tables have {} rows.", options.rows);
    eprintln!("loading the workload's data");
    let mut bench = Bench { session: cluster.create_workload("bench", options.rows), options };
    let speed_ups = workload::run(&mut bench, &queries);
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::draw(&speed_ups)).expect("the chart's file is writable");
    }
    for (_, benchmark) in stresses {
        benchmark(&mut bench);
    }
}
