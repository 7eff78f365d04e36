//! Watches a table at work, and decides what to do when it is full or drops too little.

use super::table::{Table, Tally};

/// Shares of the rows, from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// Hashing must drop this much to pay.
    pub min_drop: f64,
    /// Spilling must be expected to drop this much to pay.
    pub spill_drop: f64,
}

/// What the input is expected to hold. It may be wrong.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Forecast {
    pub rows: f64,
    pub partitions: f64,
    /// Whether comparing two rows calls into a collation, which a sort may avoid by abbreviating its keys.
    pub is_collated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Go on, and let the rows that the table refuses through.
    Pass,
    /// Go on, and write those rows to disk.
    Spill,
    /// Let the next `bypass` rows through unseen, after emptying the table if `flush`.
    Pause { flush: bool, bypass: u64 },
}

/// The fewest rows between reviews of a table that has room, and of one that is full.
const ROOMY_INTERVAL: u64 = 2048;
const FULL_INTERVAL: u64 = 256;
/// A table that dropped this much while it filled can do no better than start again.
const AMPLE_DROP: f64 = 0.9;
/// A bypass lasts this many times the rows read so far, so fruitless trials are a shrinking share of the input.
pub const BACK_OFF: u64 = 4;

/// A sort spends some twenty comparisons on a row, in a tighter loop. The table may spend this many on average, so that
/// little is lost if it then gives up. After that it must keep below the second figure.
pub const PLACING_ALLOWANCE: f64 = 2.0;
pub const PLACING_LIMIT: f64 = 8.0;
pub const COLLATED_COMPARISON: f64 = 3.0;

pub struct Governor {
    thresholds: Thresholds,
    forecast: Forecast,
    bound: f64,
    /// Among how many tables spilling can still divide the partitions. It is 1 if it may not.
    spill_reach: f64,
    next_review: u64,
    /// The tally and the partitions at the last review.
    previous: (Tally, f64),
    /// The tally when the table first refused a row.
    at_full: Option<Tally>,
    /// The partitions that each row could have met, summed. Each meeting is a sample of how many there are in all.
    exposure: f64,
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
            exposure: 0.0,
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
            (self.at_full, self.exposure) = (Some(tally), 0.0);
            let ample = share(tally.dropped, tally.offered) >= AMPLE_DROP;
            return if ample { Verdict::Pause { flush: true, bypass: 0 } } else { Verdict::Pass };
        }
        self.exposure += partitions.midpoint(partitions_before) * (tally.offered - before.offered) as f64;
        let recent_drop = share(tally.dropped - before.dropped, tally.offered - before.offered);
        let expected_drop = self.expected_drop(table, read);
        let Thresholds { min_drop, spill_drop } = self.thresholds;
        let bypass = read.saturating_mul(BACK_OFF);

        let weight = if self.forecast.is_collated { COLLATED_COMPARISON } else { 1.0 };
        if weight * tally.placing as f64 > PLACING_ALLOWANCE * self.forecast.rows.max(read as f64)
            && weight * share(tally.placing - before.placing, tally.offered - before.offered) > PLACING_LIMIT
        {
            return Verdict::Pause { flush: false, bypass };
        }
        let Some(at_full) = self.at_full else {
            let pays = recent_drop.max(expected_drop) >= min_drop;
            return if pays { Verdict::Pass } else { Verdict::Pause { flush: false, bypass } };
        };
        let filling_drop = share(at_full.dropped, at_full.offered);
        // Splitting the partitions among files helps only if the table can hold several whole ones.
        let divisible = 2.0 * self.bound <= tally.held() as f64
            && self.outlook(table, read).partitions * self.bound <= self.spill_reach * tally.held() as f64;
        if filling_drop > recent_drop && filling_drop >= min_drop {
            // The input is clustered, and has moved on from the partitions in the table.
            Verdict::Pause { flush: true, bypass: 0 }
        } else if self.spill_reach > 1.0 && divisible && expected_drop >= spill_drop {
            Verdict::Spill
        } else if recent_drop >= min_drop {
            Verdict::Pass
        } else {
            Verdict::Pause { flush: true, bypass }
        }
    }

    /// The share of the whole input that a table with room for everything would drop.
    fn expected_drop(&self, table: &Table, read: u64) -> f64 {
        let tally = table.tally;
        let filled = self.at_full.unwrap_or(tally);
        let tied = (filled.held() as f64 - table.partitions() as f64 * self.bound).max(0.0);
        let Forecast { rows, partitions, .. } = self.outlook(table, read);
        (1.0 - partitions * self.bound / rows - tied / filled.offered.max(1) as f64).max(0.0)
    }

    /// The forecast, corrected by what has been seen.
    pub fn outlook(&self, table: &Table, read: u64) -> Forecast {
        let (tally, since) = (table.tally, self.at_full.unwrap_or_default());
        let (read, resident) = (read as f64, table.partitions() as f64);
        let meetings = (tally.offered - since.offered) - (tally.strangers - since.strangers);
        let mut partitions = (self.exposure / (meetings + 1) as f64).max(resident);
        // Partitions that take turns never meet until the first round is over.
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
