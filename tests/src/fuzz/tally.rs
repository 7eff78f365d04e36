//! What a run has seen, and whether that is enough to pass.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::trial::Shape;
use crate::plan::Feature;

#[derive(Default)]
pub struct Tally {
    pub compared: u64,
    pub with_rows: u64,
    /// Queries that stock could not answer, by SQLSTATE, with one's seed.
    pub skipped: BTreeMap<String, (u64, u64)>,
    /// Rules, strategies and shapes, each of which must occur.
    occurred: BTreeMap<String, u64>,
    /// The time spent on each kind of check.
    pub spent: BTreeMap<String, Duration>,
    /// Their shrunk scripts.
    pub failures: BTreeSet<String>,
}

impl Tally {
    pub fn new() -> Self {
        let mut tally = Self::default();
        Feature::ALL.into_iter().for_each(|feature| tally.count_feature(feature, 0));
        Shape::ALL.iter().for_each(|shape| tally.count_shape(*shape, 0));
        tally
    }

    pub fn count(&mut self, name: impl Into<String>, times: u64) {
        *self.occurred.entry(name.into()).or_default() += times;
    }

    pub fn count_feature(&mut self, feature: Feature, times: u64) {
        self.count(format!("plan {feature:?}"), times);
    }

    pub fn count_shape(&mut self, shape: Shape, times: u64) {
        self.count(format!("shape {shape:?}"), times);
    }

    /// Prints the counts, and tells whether the run passed.
    pub fn summarize(&self, elapsed: Duration) -> bool {
        for (name, count) in &self.occurred {
            println!("{count:>9}  {name}{}", if *count == 0 { "  NEVER OCCURRED" } else { "" });
        }
        for (sqlstate, (count, seed)) in &self.skipped {
            println!("{count:>9}  skipped: stock gave {sqlstate}, as for seed {seed}");
        }
        let spent: Vec<_> = self.spent.iter().map(|(name, time)| format!("{name} {:.1}", time.as_secs_f64())).collect();
        println!("seconds by check: {}", spent.join(", "));
        let skipped: u64 = self.skipped.values().map(|(count, _)| count).sum();
        let (compared, failures) = (self.compared, self.failures.len());
        println!(
            "{compared} queries compared ({} with rows) in {} s; {failures} different failures",
            self.with_rows,
            elapsed.as_secs()
        );
        // A generator whose queries mostly fail on stock would test nothing.
        failures == 0 && self.occurred.values().all(|count| *count > 0) && skipped * 10 <= compared
    }
}
