//! What building and probing a keyed index costs, in the planner's units.

use super::FAN_IN;
use super::run::BLOCK_BYTES;
use crate::algo::cost_settings::CostSettings;

/// The memory that a row takes beyond its data: its minimal tuple header, its record header and its share of the hash
/// table.
const ROW_OVERHEAD_BYTES: f64 = 56.0;
/// The cost of copying a row and inserting it, in multiples of `cpu_tuple_cost`. A higher value puts the index off for
/// more probes.
const INSERT_ROWS: f64 = 5.0;
/// An index of fewer rows is built at the second probe, since building it in vain wastes little.
const FEW_ROWS: f64 = 1000.0;
/// A cap on the plain scans before indexing, so that no choice of cost settings can leave a reader quadratic.
const MOST_PLAIN_PROBES: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub struct IndexEstimate {
    pub rows: f64,
    pub row_bytes: f64,
    pub keys: usize,
    pub memory_limit: f64,
}

impl IndexEstimate {
    fn bytes(&self) -> f64 {
        self.rows * (self.row_bytes + ROW_OVERHEAD_BYTES)
    }

    fn spills(&self) -> bool {
        self.bytes() > self.memory_limit
    }

    /// The cost of indexing every row, without that of reading the CTE.
    pub fn build_cost(&self, costs: CostSettings) -> f64 {
        let in_memory = self.rows * (INSERT_ROWS * costs.tuple + self.keys as f64 * costs.operator);
        if !self.spills() {
            return in_memory;
        }
        let passes = 1.0 + (self.bytes() / self.memory_limit).log(FAN_IN as f64).ceil();
        in_memory + passes * (self.rows * costs.tuple + 2.0 * self.bytes() / BLOCK_BYTES as f64 * costs.sequential_page)
    }

    /// The cost of one lookup that finds `matches` rows, without rechecking them. A rescan counts as two rows.
    pub fn probe_cost(&self, matches: f64, costs: CostSettings) -> f64 {
        let in_memory = (2.0 + matches) * costs.tuple + self.keys as f64 * costs.operator;
        // The file was just written, so its blocks are likely to be cached: a read is priced as ten rows.
        let reads = if self.spills() { 1.0 + matches * self.row_bytes / BLOCK_BYTES as f64 } else { 0.0 };
        in_memory + reads * 10.0 * costs.tuple
    }

    /// How many probes to answer by plain scans. Together they cost about as much as building the index, so a reader
    /// that stops at any point pays at most about twice the minimum. Zero if more probes than that are expected anyway.
    pub fn plain_probes(&self, expected_probes: f64, scan_cost: f64, costs: CostSettings) -> u32 {
        let scans = if self.rows < FEW_ROWS { 1.0 } else { (self.build_cost(costs) / scan_cost).ceil() };
        let break_even = (scans as u32).clamp(1, MOST_PLAIN_PROBES);
        if expected_probes > f64::from(break_even) { 0 } else { break_even }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COSTS: CostSettings = CostSettings::DEFAULT;
    const FITS: IndexEstimate = IndexEstimate { rows: 10_000.0, row_bytes: 40.0, keys: 1, memory_limit: 8e6 };
    const SPILLS: IndexEstimate = IndexEstimate { memory_limit: 128e3, ..FITS };

    #[test]
    fn spilling_makes_both_building_and_probing_cost_more() {
        assert!(SPILLS.build_cost(COSTS) > 2.0 * FITS.build_cost(COSTS));
        assert!(SPILLS.probe_cost(1.0, COSTS) > 2.0 * FITS.probe_cost(1.0, COSTS));
    }

    const SCAN_COST: f64 = 200.0;

    #[test]
    fn only_a_reader_that_expects_enough_probes_builds_at_once() {
        assert_eq!([1.0, 3.0, 4.0].map(|probes| FITS.plain_probes(probes, SCAN_COST, COSTS)), [3, 3, 0]);
    }

    #[test]
    fn an_index_is_put_off_for_longer_the_more_it_costs_beside_a_scan() {
        assert_eq!(FITS.plain_probes(1.0, 10.0 * SCAN_COST, COSTS), 1);
        assert!(SPILLS.plain_probes(1.0, SCAN_COST, COSTS) > FITS.plain_probes(1.0, SCAN_COST, COSTS));
        assert_eq!(SPILLS.plain_probes(1.0, 0.0, COSTS), MOST_PLAIN_PROBES);
    }
}
