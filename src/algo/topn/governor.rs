//! Watches how much a [`Table`] drops, and decides whether to go on hashing, to flush, to spill or to pass rows
//! through.
//!
//! The planner's estimates may be wrong, so the decisions rest on counts from the rows that have been read.

use super::table::{Table, Tally};

/// Shares of the input rows, from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// Hashing goes on only if it drops this much.
    pub min_drop: f64,
    /// Spilling starts only if it is expected to drop this much.
    pub spill_drop: f64,
}

/// The planner's estimate of the input.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Forecast {
    pub rows: f64,
    pub partitions: f64,
    /// Whether comparing two rows calls into a collation, which a sort may avoid by abbreviating its keys.
    pub is_collated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Go on hashing, and pass through the rows for which the table has no memory.
    Pass,
    /// Go on hashing, and spill the rows for which the table has no memory.
    Spill,
    /// Pass the next `bypass` rows through without hashing them. If `flush`, first return the table's rows and empty
    /// it.
    Pause { flush: bool, bypass: u64 },
}

/// The fewest rows between reviews of a table that has room, and of one that is full. Longer intervals give steadier
/// samples, and waste more rows before a decision. A full table drops least, and so is reviewed sooner.
const ROOMY_INTERVAL: u64 = 2048;
const FULL_INTERVAL: u64 = 256;
/// A table that dropped this share while it filled is flushed at once, since spilling could drop little more.
const AMPLE_DROP: f64 = 0.9;
/// A bypass lasts this many times the rows read so far, so that failed attempts are a shrinking share of the input. A
/// higher value wastes less on such input, and notices later when the input changes.
pub const BACK_OFF: u64 = 4;

/// The comparisons per input row that insertions into the middle of a ring may take in all. A sort spends some twenty,
/// in a tighter loop, so little is lost if the table gives up after this many.
pub const INSERTION_ALLOWANCE: f64 = 2.0;
/// Once the allowance is spent, hashing pauses if recent rows took more comparisons each than this.
pub const INSERTION_LIMIT: f64 = 8.0;
/// A comparison through a collation counts as this many, since a sort can often avoid it by abbreviated keys.
pub const COLLATED_COMPARISON: f64 = 3.0;

pub struct Governor {
    thresholds: Thresholds,
    forecast: Forecast,
    bound: f64,
    /// Among how many tables the remaining levels of spilling can divide the partitions. It is 1 if spilling is not
    /// allowed.
    spill_reach: f64,
    next_review: u64,
    /// The tally and the partitions at the last review.
    previous: (Tally, f64),
    /// The tally when the table first refused a row.
    at_full: Option<Tally>,
    /// The sum, over the rows offered, of the partitions in the table at the time. With P partitions in the input, a
    /// row finds its own in the table with chance resident / P, so this sum divided by the number of hits estimates P.
    resident_sum: f64,
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

impl Governor {
    pub fn new(thresholds: Thresholds, forecast: Forecast, bound: usize, spill_reach: f64) -> Self {
        Self {
            thresholds,
            forecast,
            bound: bound as f64,
            spill_reach,
            next_review: ROOMY_INTERVAL,
            previous: (Tally::default(), 0.0),
            at_full: None,
            resident_sum: 0.0,
        }
    }

    /// The table has been emptied.
    pub fn restart(&mut self) {
        *self = Self::new(self.thresholds, self.forecast, self.bound as usize, self.spill_reach);
    }

    #[inline]
    pub fn is_due(&self, tally: &Tally) -> bool {
        tally.offered >= self.next_review || tally.refused > 0 && self.at_full.is_none()
    }

    /// `read` counts all rows of this input so far, including those from before a flush and those that bypassed.
    #[cold]
    pub fn review(&mut self, table: &Table, read: u64) -> Verdict {
        let (tally, partitions) = (table.tally, table.partitions() as f64);
        let (before, partitions_before) = std::mem::replace(&mut self.previous, (tally, partitions));
        let interval = if tally.refused > 0 { FULL_INTERVAL } else { ROOMY_INTERVAL };
        self.next_review = tally.offered + interval.max(tally.held() / 8);

        if tally.refused > 0 && self.at_full.is_none() {
            (self.at_full, self.resident_sum) = (Some(tally), 0.0);
            let ample = share(tally.dropped, tally.offered) >= AMPLE_DROP;
            return if ample { Verdict::Pause { flush: true, bypass: 0 } } else { Verdict::Pass };
        }
        self.resident_sum += partitions.midpoint(partitions_before) * (tally.offered - before.offered) as f64;
        let recent_drop = share(tally.dropped - before.dropped, tally.offered - before.offered);
        let expected_drop = self.expected_drop(table, read);
        let Thresholds { min_drop, spill_drop } = self.thresholds;
        let bypass = read.saturating_mul(BACK_OFF);

        if self.is_insertion_too_costly(tally, before, read) {
            return Verdict::Pause { flush: false, bypass };
        }
        let Some(at_full) = self.at_full else {
            let pays = recent_drop.max(expected_drop) >= min_drop;
            return if pays { Verdict::Pass } else { Verdict::Pause { flush: false, bypass } };
        };
        let filling_drop = share(at_full.dropped, at_full.offered);
        if filling_drop > recent_drop && filling_drop >= min_drop {
            // The input is clustered, and has moved on from the partitions in the table.
            Verdict::Pause { flush: true, bypass: 0 }
        } else if self.can_divide_by_spilling(table, read) && expected_drop >= spill_drop {
            Verdict::Spill
        } else if recent_drop >= min_drop {
            Verdict::Pass
        } else {
            Verdict::Pause { flush: true, bypass }
        }
    }

    /// Whether keeping partitions sorted has used up its allowance, and has stayed costly since the review `before`.
    fn is_insertion_too_costly(&self, tally: Tally, before: Tally, read: u64) -> bool {
        let weight = if self.forecast.is_collated { COLLATED_COMPARISON } else { 1.0 };
        let recent = share(tally.insertion_work - before.insertion_work, tally.offered - before.offered);
        weight * tally.insertion_work as f64 > INSERTION_ALLOWANCE * self.forecast.rows.max(read as f64)
            && weight * recent > INSERTION_LIMIT
    }

    /// Spilling helps only if the table can hold several whole partitions, and all of them fit in the batches.
    fn can_divide_by_spilling(&self, table: &Table, read: u64) -> bool {
        let held = table.tally.held() as f64;
        self.spill_reach > 1.0
            && 2.0 * self.bound <= held
            && self.outlook(table, read).partitions * self.bound <= self.spill_reach * held
    }

    /// The share of the whole input that a table with room for everything would drop.
    fn expected_drop(&self, table: &Table, read: u64) -> f64 {
        let tally = table.tally;
        let filled = self.at_full.unwrap_or(tally);
        // The rows held beyond `bound` for each partition are ties, and the rest of the input is assumed to have as
        // many.
        let tied = (filled.held() as f64 - table.partitions() as f64 * self.bound).max(0.0);
        let Forecast { rows, partitions, .. } = self.outlook(table, read);
        (1.0 - partitions * self.bound / rows - tied / filled.offered.max(1) as f64).max(0.0)
    }

    /// The planner's forecast, corrected by the rows that have been read.
    pub fn outlook(&self, table: &Table, read: u64) -> Forecast {
        let (tally, since) = (table.tally, self.at_full.unwrap_or_default());
        let (read, resident) = (read as f64, table.partitions() as f64);
        let hits = (tally.offered - since.offered) - (tally.misses - since.misses);
        let mut partitions = (self.resident_sum / (hits + 1) as f64).max(resident);
        // If the input cycles through its partitions, there is no hit before the second round, and the estimate above
        // is far too high. So the planner's figure is a cap until that round is over, unless the table already
        // disproves it.
        if resident <= self.forecast.partitions && read < 2.0 * self.forecast.partitions {
            partitions = partitions.min(self.forecast.partitions);
        }
        Forecast {
            rows: if read > self.forecast.rows { 2.0 * read } else { self.forecast.rows },
            partitions,
            ..self.forecast
        }
    }
}
