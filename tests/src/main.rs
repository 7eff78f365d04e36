//! The checks that take arguments or run for long. Each has a `make` target.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use regex_lite::Regex;
use winnow_tests::{cases, fuzz, regress, regret, sqlsmith};

#[derive(Parser)]
enum Check {
    /// Compares the answers of the cases in tests/cases with stock's.
    Cases {
        /// A regular expression on FILE/NAME.
        #[arg(default_value = "")]
        filter: Regex,
    },
    /// Compares the answers of generated queries with stock's.
    Fuzz {
        #[command(flatten)]
        options: fuzz::Options,
        /// Compare the work done on medium tables instead. Only --seed and --queries apply.
        #[arg(long)]
        regret: bool,
    },
    /// Runs PostgreSQL's regression suite without the library, with it, and forced, and compares the outputs.
    Regress {
        /// PostgreSQL's source tree.
        source: PathBuf,
        /// A folder for the outputs and their differences.
        results: PathBuf,
    },
    /// Looks for crashes and internal errors with sqlsmith's random statements.
    Sqlsmith {
        #[arg(long, default_value_t = 100_000)]
        statements: u64,
        #[arg(long, default_value_t = 1)]
        seed: u32,
    },
}

fn main() -> ExitCode {
    let passed = match Check::parse() {
        Check::Cases { filter } => cases::run(&filter),
        Check::Fuzz { options, regret: false } => fuzz::run(&options),
        Check::Fuzz { options, regret: true } => regret::run(options.seed, options.queries),
        Check::Regress { source, results } => regress::run(&source, &results),
        Check::Sqlsmith { statements, seed } => sqlsmith::run(statements, seed),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
