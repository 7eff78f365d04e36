//! PartitionTopN's row estimates and cost formulas.

use super::RankFunction;
use super::governor::{COLLATED_COMPARISON, INSERTION_ALLOWANCE, INSERTION_LIMIT};
use super::skipper::{STEPS, STEPS_PER_PAGE};
use super::table::PLACES_PER_COMPARISON;
use crate::algo::cost_settings::CostSettings;

/// The estimated input of one PartitionTopN node, in one process.
#[derive(Clone, Copy, Debug)]
pub struct InputEstimate {
    pub function: RankFunction,
    pub bound: f64,
    pub rows: f64,
    pub partitions: f64,
    /// The average number of rows that share one value of the partition and order keys. At least 1.
    pub peers: f64,
}

/// What the hash table holds of each row.
#[derive(Clone, Copy, Debug)]
pub struct RowStorage {
    pub row_bytes: f64,
    /// If it holds only keys and TIDs, the size of the table from which the kept rows are fetched again.
    pub table_pages: Option<f64>,
}

/// What the planner expects of a plain scan of an index.
#[derive(Clone, Copy, Debug)]
pub struct IndexScanCosts {
    /// The scan's startup cost, which is that of one descent from the root.
    pub descent_cost: f64,
    /// The scan's total cost without its startup cost.
    pub run_cost: f64,
    /// `indextotalcost`: the part of the cost that is spent in the index and not in the table.
    pub index_cost: f64,
    pub index_pages: f64,
    /// The size of the table.
    pub table_pages: f64,
    /// The share of the index entries that need a heap fetch. It is below 1 only for an index-only scan.
    pub visits: f64,
    /// The entries read for each row that passes the filters.
    pub entries_per_row: f64,
    /// The share of the entries that lie in partitions which a filter rejects whole. The node never sees a row of such
    /// a partition, and so cannot jump over it.
    pub unavoidable: f64,
    pub later_conditions: LaterConditions,
}

/// How the scan applies index conditions on the columns after the partition keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaterConditions {
    None,
    /// By a second descent in each partition.
    Descend,
    /// By reading the entries that they reject.
    Read,
}

/// The bytes of a stored row's header and null flags, and of a partition's hash table entry and ring.
const ROW_OVERHEAD: f64 = 16.0;
const PARTITION_OVERHEAD: f64 = 32.0;

/// A heap fetch in index order from a cached table, in rows of a sequential scan. It is a floor under the planner's
/// cost of rejected entries. A higher value declines the index strategy under more filters.
const ROWS_PER_VISIT: f64 = 8.0;

/// Pinning a page, and testing and deforming one of its rows, in rows of a sequential scan.
const ROWS_PER_FETCH: f64 = 4.0;

impl RowStorage {
    fn refetch_cost(&self, rows: f64, costs: CostSettings) -> f64 {
        self.table_pages.map_or(0.0, |table| fetch_in_order(rows, table, costs) + rows * ROWS_PER_FETCH * costs.tuple)
    }
}

impl IndexScanCosts {
    /// The cost of reading every entry that the filters reject, beside the `rows` that pass.
    pub fn cost_of_rejected_entries(&self, rows: f64, costs: CostSettings) -> f64 {
        let rejected = rows.max(1.0) * (self.entries_per_row - 1.0);
        (self.run_cost * (1.0 - 1.0 / self.entries_per_row)).max(rejected * self.visits * ROWS_PER_VISIT * costs.tuple)
    }
}

impl InputEstimate {
    /// The number of rows that rank within the bound.
    pub fn kept(&self) -> f64 {
        let per_partition = match self.function {
            RankFunction::RowNumber => self.bound,
            RankFunction::Rank => self.bound + self.peers - 1.0,
            RankFunction::DenseRank => self.bound * self.peers,
        };
        (self.partitions * per_partition).min(self.rows).max(1.0)
    }

    /// The row estimate for the joins above. Statistics give the average number of ties, and the first ranks often have
    /// more. So for `rank` and `dense_rank` this is the geometric mean of the kept rows and all rows.
    pub fn kept_with_unforeseen_ties(&self) -> f64 {
        if self.function == RankFunction::RowNumber { self.kept() } else { (self.kept() * self.rows).sqrt().max(1.0) }
    }

    /// The estimate for a random sample of `rows` rows, such as one parallel worker's.
    pub fn sample(&self, rows: f64) -> Self {
        let share = (rows / self.rows).min(1.0);
        let met = |size: f64| 1.0 - (1.0 - share).powf(size.max(1.0));
        let partitions = (self.partitions * met(self.rows / self.partitions)).max(1.0);
        Self { rows, partitions, peers: (self.peers * share / met(self.peers)).max(1.0), ..*self }
    }

    pub fn dropped_share(&self) -> f64 {
        1.0 - self.kept() / self.rows.max(1.0)
    }

    /// The share of the kept rows that do not fit in `memory`.
    pub fn overflow(&self, row_bytes: f64, memory: f64) -> f64 {
        let bytes = self.kept() * (row_bytes + ROW_OVERHEAD) + self.partitions * PARTITION_OVERHEAD;
        (1.0 - memory / bytes).max(0.0)
    }

    /// Whether, on rows in random order, the governor would find keeping partitions sorted too costly, and pass rows
    /// through.
    pub fn is_insertion_too_costly(&self, is_collated: bool) -> bool {
        let comparisons = self.bound.log2() + self.bound / (4 * PLACES_PER_COMPARISON) as f64;
        let each = comparisons * if is_collated { COLLATED_COMPARISON } else { 1.0 };
        // The n-th row of a partition is inserted with chance k / n, so the work per row falls. The logarithm sums it
        // up to the point where it is below the limit, after which the governor never objects.
        each > INSERTION_LIMIT
            && self.kept() * each * (1.0 + (each / INSERTION_LIMIT).ln()) > INSERTION_ALLOWANCE * self.rows
    }

    /// The hash strategy's own cost, for rows that arrive in random order.
    pub fn hash_cost(&self, keys: usize, storage: RowStorage, memory: f64, costs: CostSettings) -> f64 {
        let row_bytes = storage.row_bytes;
        let kept = self.kept();
        let probes = self.rows * (keys + 1) as f64 * costs.operator;
        // The n-th row of a partition enters its best k with chance k / n.
        let stored = kept * (1.0 + (self.rows / kept).max(1.0).ln());
        // An insertion searches the ring, and on average moves a quarter of it.
        let insertion_work = 2.0 * self.bound.log2() + self.bound / (4 * PLACES_PER_COMPARISON) as f64;
        let storing = stored * (costs.tuple + insertion_work * costs.operator);
        // Partitions fill side by side, so the larger the bound, the fewer are whole when the table is full.
        let spilled = self.rows * self.overflow(row_bytes, memory).powf(1.0 / (1.0 + self.bound.max(1.0).ln()));
        let pages = spilled * (row_bytes + ROW_OVERHEAD) / costs.page_bytes;
        let fetching = storage.refetch_cost(kept, costs);
        probes + storing + spilled * costs.tuple + 2.0 * pages * costs.sequential_page + fetching
    }

    /// The size of all rows in the exact strategy's buckets.
    pub fn stored_bytes(&self, storage: RowStorage) -> f64 {
        self.rows * (storage.row_bytes + ROW_OVERHEAD)
    }

    /// The exact strategy's own cost before it returns a row. If it `is_shared`, that is the sum over all processes,
    /// and every row goes through a file.
    pub fn exact_cost(
        &self,
        keys: usize,
        storage: RowStorage,
        memory: f64,
        is_shared: bool,
        costs: CostSettings,
    ) -> f64 {
        let bytes = self.stored_bytes(storage);
        let comparisons = (self.rows / self.partitions).max(1.0).log2();
        let ranking = self.rows * (costs.tuple + (keys as f64 + comparisons) * costs.operator);
        let spilled = if is_shared { bytes } else { (bytes - memory).max(0.0) };
        // What exceeds the memory of one partition is written again, as runs.
        let merged = if bytes / self.partitions > memory { self.stored_bytes(storage) } else { 0.0 };
        // Filling a page of fresh memory takes about half as long as writing one and reading it back.
        let pages = (bytes + spilled + 2.0 * merged) / costs.page_bytes;
        ranking + pages * costs.sequential_page + storage.refetch_cost(self.kept(), costs)
    }

    /// The index strategy's cost after the first descent. At worst it reads all that the plain scan does.
    pub fn skip_cost(&self, keys: usize, scan: IndexScanCosts, costs: CostSettings) -> f64 {
        let kept = self.kept();
        let (descents, rejected) = match scan.later_conditions {
            LaterConditions::None => (self.partitions, 0.0),
            LaterConditions::Descend => (2.0 * self.partitions, 0.0),
            LaterConditions::Read => (self.partitions, scan.index_cost / 2.0),
        };
        let entries = kept * scan.entries_per_row;
        let fetching = fetch_in_order(descents, scan.index_pages, costs)
            + (entries * scan.visits).min(scan.table_pages) * costs.random_page;
        let reading = scan.run_cost * (kept / self.rows.max(1.0) + scan.unavoidable);
        let jumping = descents * scan.descent_cost + fetching + reading + rejected;
        // The node leaves a small partition by stepping over its rows, each of which it must compare.
        let stepping = scan.run_cost + (self.rows - kept) * keys as f64 * costs.operator;
        let step = 1.0 + scan.visits * f64::from(STEPS_PER_PAGE);
        let steps = keys > 0 && (self.rows - kept) * step <= f64::from(STEPS) * self.partitions;
        (if steps { stepping } else { jumping.min(stepping) }) + kept * (keys + 1) as f64 * costs.operator
    }
}

/// The cost of visiting so many places in a file of `pages`, from one end to the other. As in `cost_bitmap_heap_scan`,
/// a page costs less the larger the share that is fetched.
fn fetch_in_order(places: f64, pages: f64, costs: CostSettings) -> f64 {
    let share = (places / pages.max(1.0)).min(1.0);
    pages * share * (costs.random_page + (costs.sequential_page - costs.random_page) * share.sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    const COSTS: CostSettings = CostSettings::DEFAULT;
    const SHAPE: InputEstimate =
        InputEstimate { function: RankFunction::RowNumber, bound: 3.0, rows: 1e6, partitions: 100.0, peers: 10.0 };

    #[test]
    fn ties_count_as_each_function_keeps_them() {
        assert_eq!(SHAPE.kept(), 300.0);
        assert_eq!(InputEstimate { function: RankFunction::Rank, ..SHAPE }.kept(), 1200.0);
        assert_eq!(InputEstimate { function: RankFunction::DenseRank, ..SHAPE }.kept(), 3000.0);
        assert_eq!(InputEstimate { bound: 1e5, ..SHAPE }.dropped_share(), 0.0);
    }

    #[test]
    fn a_large_bound_needs_many_rows_to_drop_and_more_if_they_are_collated() {
        let estimate =
            |rows, bound| InputEstimate { function: RankFunction::RowNumber, rows, partitions: 1.0, bound, ..SHAPE };
        assert!(estimate(5e5, 5e4).is_insertion_too_costly(false));
        assert!(!estimate(5e5, 1e4).is_insertion_too_costly(false) && estimate(5e5, 1e4).is_insertion_too_costly(true));
        assert!(!estimate(10.0, 3.0).is_insertion_too_costly(true));
    }

    #[test]
    fn overflow_costs_more() {
        assert_eq!(SHAPE.overflow(40.0, 1e6), 0.0);
        let cost = |memory| SHAPE.hash_cost(1, RowStorage { row_bytes: 40.0, table_pages: None }, memory, COSTS);
        assert!(cost(1e3) > 2.0 * cost(1e6));
    }

    #[test]
    fn a_sample_meets_every_large_partition_but_not_every_small_one() {
        assert_eq!(SHAPE.sample(5e5).partitions, 100.0);
        assert_eq!(InputEstimate { partitions: 5e5, ..SHAPE }.sample(5e5).partitions, 3.75e5);
    }
}
