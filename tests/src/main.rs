//! The checks that take arguments or run for long. Each has a `make` target.

use std::process::ExitCode;

use clap::Parser;
use regex_lite::Regex;
use winnow_tests::{cases, fuzz};

#[derive(Parser)]
enum Check {
    /// Compares the answers of the cases in tests/cases with stock's.
    Cases {
        /// A regular expression on FILE/NAME.
        #[arg(default_value = "")]
        filter: Regex,
    },
    /// Compares the answers of generated queries with stock's.
    Fuzz(fuzz::Options),
}

fn main() -> ExitCode {
    let passed = match Check::parse() {
        Check::Cases { filter } => cases::run(&filter),
        Check::Fuzz(options) => fuzz::run(&options),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
