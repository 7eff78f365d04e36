//! The counts of a hunt.

use std::collections::BTreeMap;
use std::fmt;

use super::comparison::{FACTOR, Verdict};

#[derive(Debug, Default)]
pub struct Summary {
    /// Queries that were neither skipped nor failed.
    pub compared: u64,
    /// Queries that stock did not finish in time.
    pub skipped: u64,
    /// Compared queries whose plan is not stock's.
    pub changed: u64,
    /// Queries with less than half of stock's work.
    pub gains: u64,
    /// The seeds of the queries with more than twice stock's work, by the shape of the query.
    pub regrets: BTreeMap<&'static str, Vec<u64>>,
    /// The seeds that gave a wrong answer, an error, a fallback or a crash.
    pub failures: Vec<u64>,
    /// Whether the server's log shows a crash, a panic or a fallback.
    pub crashed: bool,
    /// Our work over stock's, for each query that both finished.
    ratios: Vec<f64>,
}

impl Summary {
    pub(super) fn add(&mut self, seed: u64, shape: &'static str, verdict: &Verdict) {
        match verdict {
            Verdict::Skipped => return self.skipped += 1,
            Verdict::Failed(_) => return self.failures.push(seed),
            Verdict::SamePlan => self.ratios.push(1.0),
            Verdict::Measured { stock, ours } => self.ratios.push(ours / stock),
            Verdict::TimedOut { .. } => {}
        }
        self.compared += 1;
        self.changed += u64::from(!matches!(verdict, Verdict::SamePlan));
        self.gains += u64::from(verdict.is_gain());
        if verdict.is_regret() {
            self.regrets.entry(shape).or_default().push(seed);
        }
    }

    pub fn regret_count(&self) -> usize {
        self.regrets.values().map(Vec::len).sum()
    }

    /// Of our work over stock's, so lower is better. It leaves out the queries that ran out of time.
    pub fn geometric_mean(&self) -> f64 {
        (self.ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / self.ratios.len().max(1) as f64).exp()
    }

    pub fn passed(&self) -> bool {
        self.regrets.is_empty() && self.failures.is_empty() && !self.crashed
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{:>7} compared", self.compared)?;
        writeln!(out, "{:>7} skipped, since stock ran out of time", self.skipped)?;
        writeln!(out, "{:>7} failed{}", self.failures.len(), if self.crashed { "; see the log above" } else { "" })?;
        writeln!(out, "{:>7} changed their plan", self.changed)?;
        writeln!(out, "{:>7} gained more than {FACTOR}x", self.gains)?;
        writeln!(out, "{:>7} did more than {FACTOR}x stock's work", self.regret_count())?;
        for (shape, seeds) in &self.regrets {
            writeln!(out, "{:>11} {shape}, first at seed {}", seeds.len(), seeds[0])?;
        }
        write!(out, "The geometric mean of our work over stock's is {:.3}.", self.geometric_mean())
    }
}
