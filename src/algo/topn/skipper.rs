//! Reads the first rows of each partition from an ordered index, and jumps over the rest.
//!
//! A jump restarts the scan at a range of the index, relative to the *anchor*: a row of the partition that it leaves. A
//! comparison never matches NULL, so one range cannot cover "every later partition". After the partition (v1, .., vm)
//! come, for j from m down to 1: those with the same first j - 1 values and a later value in column j, and then those
//! with NULL there, if NULL sorts last.

use super::RankFunction;

/// A condition on one partition column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnTest {
    Any,
    IsNull,
    NotNull,
    /// Later than the anchor's value, in the direction of the scan.
    AfterAnchor,
}

/// A range of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexRange {
    /// The position in the query's key list (`IN` on the first partition key), or 0 without a list.
    pub element: usize,
    /// The first `equal` columns equal the anchor's, and the next one passes `test`. Without a test, the range is one
    /// partition.
    pub equal: usize,
    pub test: Option<ColumnTest>,
    /// Whether the scan only locates the next partition. It then ignores the query's conditions on later columns, so
    /// its rows must not be returned.
    pub is_locating: bool,
}

/// An index scan. Its columns are the partition keys, without one that a key list fixes.
pub trait OrderedIndex {
    fn seek(&mut self, range: IndexRange);
    fn advance(&mut self) -> bool;
    /// A running count of the pages that have been visited, in the index and in the table.
    fn page_visits(&self) -> u64;
    /// Saves the current row's keys, for the two comparisons below.
    fn remember(&mut self);
    fn in_remembered_partition(&mut self) -> bool;
    fn is_peer_of_remembered(&mut self) -> bool;
    /// Makes the remembered row the anchor. A seek follows before the next advance.
    fn anchor(&mut self);
    fn anchor_is_null(&self, column: usize) -> bool;
    /// The ranks to keep, or `None` for all. Asked once, at the first row.
    fn bound(&mut self) -> Option<u64>;
}

/// The properties of a scan that do not change while it runs.
#[derive(Clone, Copy, Debug)]
pub struct Walk<'a> {
    pub function: RankFunction,
    /// For each column, whether the scan meets NULL after the values.
    pub nulls_last: &'a [bool],
    /// Whether to locate each partition first, and then descend to its matching rows. Without that, a btree that has no
    /// skip scan reads every entry that a condition on a later column rejects.
    pub locates_partitions: bool,
}

/// This many steps within the pages at hand cost about as much as a descent. Spending that much on steps before a jump
/// so keeps the cost of leaving any partition within about twice the minimum.
pub(super) const STEPS: u32 = 64;
/// What a visit to another page adds to a step, as when an index scan fetches its rows from all over the table.
pub(super) const STEPS_PER_PAGE: u32 = 4;
/// While partitions keep proving large, the skipper jumps without stepping first. After at most this many such jumps it
/// steps again, to notice if they have become small.
const MOST_BLIND_JUMPS: u32 = 255;
/// Detects partitions so small that comparing keys does not pay. Each one that ends before a jump adds 2 to a score,
/// less the rows that were dropped from it. At this score, the next [`STRETCH`] rows are returned without being
/// examined.
const TINY_SCORE: u32 = 32;
const STRETCH: u32 = 2048;

/// Learns whether it pays to step before jumping.
#[derive(Default)]
struct Pace {
    blind_jumps: u32,
    blind_jumps_left: u32,
}

impl Pace {
    /// Whether a partition counts as large, after so many steps and page visits in it.
    fn is_large(&self, steps: u32, page_visits: u64) -> bool {
        self.blind_jumps_left > 0 || u64::from(steps) + page_visits * u64::from(STEPS_PER_PAGE) >= STEPS.into()
    }

    fn saw_large(&mut self) {
        if self.blind_jumps_left > 0 {
            self.blind_jumps_left -= 1;
        } else {
            self.blind_jumps = (4 * self.blind_jumps + 3).min(MOST_BLIND_JUMPS);
            self.blind_jumps_left = self.blind_jumps;
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PartitionProgress {
    /// The next row starts a partition.
    Unknown,
    /// Rows are being returned. It counts those so far, or for `dense_rank` their distinct values.
    Taking(u64),
    /// The bound has been passed. It counts the rows stepped over since.
    Leaving(u32),
}

pub struct Skipper {
    elements: usize,
    /// The range that is being read, or `None` at the end.
    range: Option<IndexRange>,
    /// Whether the index has been positioned at that range.
    sought: bool,
    bound: Option<u64>,
    partition: PartitionProgress,
    /// The index's page visits when the last row was returned.
    visits_at_last_row: u64,
    pace: Pace,
    tiny_score: u32,
    /// The rows of the current stretch that are still to be returned without examination.
    unexamined: u32,
}

impl Skipper {
    /// `elements` is the length of the key list, or 1 without one.
    pub fn new(walk: Walk, elements: usize) -> Self {
        Self {
            elements,
            range: (elements > 0).then(|| first_range(walk, 0, walk.locates_partitions)),
            sought: false,
            bound: None,
            partition: PartitionProgress::Unknown,
            visits_at_last_row: 0,
            pace: Pace::default(),
            tiny_score: 0,
            unexamined: 0,
        }
    }

    /// Moves the index to the next row to return, if there is one.
    #[inline]
    pub fn next(&mut self, walk: Walk, index: &mut impl OrderedIndex) -> bool {
        if self.unexamined > 0 {
            self.unexamined -= 1;
            if index.advance() {
                return true;
            }
            self.unexamined = 0;
            self.go_to(self.range.and_then(|range| self.following(walk, range, index)));
        }
        self.examine(walk, index)
    }

    #[inline(never)]
    fn examine(&mut self, walk: Walk, index: &mut impl OrderedIndex) -> bool {
        while let Some(range) = self.range {
            if !std::mem::replace(&mut self.sought, true) {
                self.partition = PartitionProgress::Unknown;
                index.seek(range);
            }
            let is_large = |steps| self.pace.is_large(steps, index.page_visits() - self.visits_at_last_row);
            if matches!(self.partition, PartitionProgress::Leaving(steps) if range.test.is_none() || is_large(steps)) {
                self.jump(walk, range, index);
            } else if !index.advance() {
                self.go_to(self.following(walk, range, index));
            } else if range.is_locating {
                self.enter_located(walk, range, index);
            } else if self.ranks(walk.function, index) {
                self.visits_at_last_row = index.page_visits();
                return true;
            }
        }
        false
    }

    fn go_to(&mut self, range: Option<IndexRange>) {
        (self.range, self.sought) = (range, false);
    }

    /// Whether the current row is within the bound, as far as the rows examined can tell.
    fn ranks(&mut self, function: RankFunction, index: &mut impl OrderedIndex) -> bool {
        let bound = *self.bound.get_or_insert_with(|| index.bound().unwrap_or(u64::MAX));
        let taken = match self.partition {
            PartitionProgress::Unknown => 0,
            PartitionProgress::Taking(taken) if index.in_remembered_partition() => taken,
            PartitionProgress::Leaving(steps) if index.in_remembered_partition() => {
                self.partition = PartitionProgress::Leaving(steps + 1);
                return false;
            }
            _ => {
                self.saw_small();
                if self.unexamined > 0 {
                    return true;
                }
                0
            }
        };
        let dense = function == RankFunction::DenseRank;
        if (taken == bound || dense && taken > 0) && index.is_peer_of_remembered() {
            return true;
        }
        if taken == bound {
            self.partition = PartitionProgress::Leaving(1);
            return false;
        }
        let last = taken + 1 == bound;
        if taken == 0 || dense || last && function == RankFunction::Rank {
            index.remember();
        }
        let ends = last && function == RankFunction::RowNumber;
        self.partition = if ends { PartitionProgress::Leaving(0) } else { PartitionProgress::Taking(taken + 1) };
        true
    }

    /// Records that a partition ended before a jump.
    fn saw_small(&mut self) {
        self.pace = Pace::default();
        let dropped = if let PartitionProgress::Leaving(steps) = self.partition { steps } else { 0 };
        self.tiny_score = (self.tiny_score + 2).saturating_sub(dropped);
        if self.tiny_score >= TINY_SCORE {
            (self.tiny_score, self.unexamined, self.partition) = (0, STRETCH, PartitionProgress::Unknown);
        }
    }

    /// Leaves the rest of the current partition unread.
    fn jump(&mut self, walk: Walk, range: IndexRange, index: &mut impl OrderedIndex) {
        if range.test.is_some() {
            self.pace.saw_large();
        }
        self.tiny_score = 0;
        index.anchor();
        let partition = IndexRange { equal: walk.nulls_last.len(), test: None, ..range };
        self.go_to(self.following(walk, partition, index));
    }

    /// Called at the first row of a partition that has just been located. Descends to its matching rows if it is large.
    /// If it is small, reads the range again with the query's conditions, and locates no partition until the next jump.
    fn enter_located(&mut self, walk: Walk, range: IndexRange, index: &mut impl OrderedIndex) {
        index.remember();
        let range = IndexRange { is_locating: false, ..range };
        let before = index.page_visits();
        let is_large = (0..).find_map(|steps| match self.pace.is_large(steps, index.page_visits() - before) {
            true => Some(true),
            false => (!index.advance() || !index.in_remembered_partition()).then_some(false),
        });
        if is_large == Some(true) {
            self.pace.saw_large();
            index.anchor();
            self.go_to(Some(IndexRange { equal: walk.nulls_last.len(), test: None, ..range }));
        } else {
            self.pace = Pace::default();
            self.go_to(Some(range));
        }
    }

    /// The range that comes next in the index.
    fn following(&self, walk: Walk, range: IndexRange, index: &impl OrderedIndex) -> Option<IndexRange> {
        let is_locating = range.is_locating || walk.locates_partitions && range.test.is_none();
        let at = |equal, test| Some(IndexRange { equal, test: Some(test), is_locating, ..range });
        if matches!(range.test, Some(ColumnTest::NotNull | ColumnTest::AfterAnchor)) && walk.nulls_last[range.equal] {
            return at(range.equal, ColumnTest::IsNull);
        }
        for column in (0..range.equal).rev() {
            if !index.anchor_is_null(column) {
                return at(column, ColumnTest::AfterAnchor);
            }
            if !walk.nulls_last[column] {
                return at(column, ColumnTest::NotNull);
            }
        }
        (range.element + 1 < self.elements).then(|| first_range(walk, range.element + 1, is_locating))
    }
}

fn first_range(walk: Walk, element: usize, is_locating: bool) -> IndexRange {
    let test = (!walk.nulls_last.is_empty()).then_some(ColumnTest::Any);
    IndexRange { element, equal: 0, test, is_locating: is_locating && test.is_some() }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::super::tests::{Row, check, functions, reference, scatter};
    use super::*;

    /// A list element and two columns, each with NULL as 0, then the order key.
    type Entry = ([u32; 3], u32);

    /// Entries whose order key is below `least_order` fail the query's condition.
    struct Index {
        entries: Vec<Entry>,
        nulls_last: Vec<bool>,
        least_order: u32,
        bound: u64,
        range: Option<IndexRange>,
        next: usize,
        remembered: Entry,
        anchor: Entry,
        work: usize,
        rows_read: u64,
        /// Whether each row lies on another page.
        is_scattered: bool,
    }

    impl Index {
        fn new(mut entries: Vec<Entry>, nulls_last: &[bool], least_order: u32, bound: u64) -> Self {
            let place = |keys: [u32; 3], column: usize| {
                keys[column + 1].wrapping_sub(nulls_last.get(column).map_or(0, |last| u32::from(*last)))
            };
            entries.iter_mut().for_each(|(keys, _)| keys[nulls_last.len() + 1..].fill(0));
            entries.sort_by_key(|(keys, order)| (keys[0], place(*keys, 0), place(*keys, 1), *order));
            let (nulls_last, nothing) = (nulls_last.to_vec(), Entry::default());
            Self {
                entries,
                nulls_last,
                least_order,
                bound,
                range: None,
                next: 0,
                remembered: nothing,
                anchor: nothing,
                work: 0,
                rows_read: 0,
                is_scattered: false,
            }
        }

        fn in_range(&self, (keys, _): Entry) -> bool {
            let IndexRange { element, equal, test, .. } = self.range.unwrap();
            keys[0] as usize == element
                && keys[1..=equal] == self.anchor.0[1..=equal]
                && test.is_none_or(|test| match test {
                    ColumnTest::Any => true,
                    ColumnTest::IsNull => keys[equal + 1] == 0,
                    ColumnTest::NotNull => keys[equal + 1] != 0,
                    ColumnTest::AfterAnchor => keys[equal + 1] > self.anchor.0[equal + 1],
                })
        }

        /// The positions returned.
        fn run(&mut self, function: RankFunction, locates_partitions: bool, elements: usize) -> Vec<usize> {
            let nulls_last = self.nulls_last.clone();
            let walk = Walk { function, nulls_last: &nulls_last, locates_partitions };
            let mut skipper = Skipper::new(walk, elements);
            std::iter::from_fn(|| skipper.next(walk, self).then(|| self.next - 1)).collect()
        }
    }

    impl OrderedIndex for Index {
        fn seek(&mut self, range: IndexRange) {
            self.range = Some(range);
            let passes = |entry: Entry| range.test.is_some() || entry.1 >= self.least_order;
            let start = self.entries.iter().position(|entry| self.in_range(*entry) && passes(*entry));
            self.next = start.unwrap_or(self.entries.len());
            self.work += STEPS as usize;
        }

        fn advance(&mut self) -> bool {
            while let Some(&entry) = self.entries.get(self.next).filter(|entry| self.in_range(**entry)) {
                (self.next, self.work, self.rows_read) = (self.next + 1, self.work + 1, self.rows_read + 1);
                if entry.1 >= self.least_order || self.range.unwrap().is_locating {
                    return true;
                }
            }
            false
        }

        fn page_visits(&self) -> u64 {
            if self.is_scattered { self.rows_read } else { 0 }
        }

        fn remember(&mut self) {
            self.remembered = self.entries[self.next - 1];
        }

        fn in_remembered_partition(&mut self) -> bool {
            self.entries[self.next - 1].0 == self.remembered.0
        }

        fn is_peer_of_remembered(&mut self) -> bool {
            self.entries[self.next - 1].1 == self.remembered.1
        }

        fn anchor(&mut self) {
            self.anchor = self.remembered;
        }

        fn anchor_is_null(&self, column: usize) -> bool {
            self.anchor.0[column + 1] == 0
        }

        fn bound(&mut self) -> Option<u64> {
            Some(self.bound)
        }
    }

    #[test]
    fn it_returns_every_ranked_row_once_and_in_index_order() {
        let sizes = (0..2500u32, 1..3u32, 1..40u32, 1..5u32, 1..30u32);
        let query = (functions(), 1..5usize, prop::collection::vec(any::<bool>(), 0..3), any::<bool>(), 0..9u32);
        check(400, (sizes, query), |((count, elements, first, second, orders), query)| {
            let (function, bound, nulls_last, locates_partitions, least_order) = query;
            let entry = |id: u32| {
                let skewed = scatter(id + count, first) >> scatter(id, 3);
                ([scatter(id, elements), skewed, scatter(id + 2 * count, second)], scatter(id + 3 * count, orders))
            };
            let mut index = Index::new((0..count).map(entry).collect(), &nulls_last, least_order, bound as u64);
            let returned = index.run(function, locates_partitions, elements as usize);
            assert!(returned.is_sorted_by(|a, b| a < b));

            let row = |(id, &([a, b, c], order)): (u64, &Entry)| Row::new(id, a << 16 | b << 8 | c, order + 1);
            let rows: Vec<Row> =
                (0..).zip(&index.entries).filter(|(_, entry)| entry.1 >= least_order).map(row).collect();
            let returned: BTreeSet<u64> = returned.into_iter().map(|position| position as u64).collect();
            assert!(returned.is_superset(&reference(&rows, function, bound)));
            assert!(returned.is_subset(&reference(&rows, function, usize::MAX)));
            if first * second * elements < TINY_SCORE / 2 {
                assert_eq!(returned, reference(&rows, function, bound));
            }
        });
    }

    fn work(partitions: u32, size: u32, least_order: u32) -> usize {
        let entries = (0..partitions * size).map(|id| ([0, 1 + id / size, 0], id % size)).collect();
        let mut index = Index::new(entries, &[true], least_order, 1);
        index.run(RankFunction::RowNumber, least_order > 0, 1);
        index.work
    }

    #[test]
    fn work_follows_the_partitions_when_they_are_large() {
        assert_eq!(work(50, 100, 0), work(50, 1000, 0));
        assert_eq!(work(50, 200, 100), work(50, 2000, 1000));
    }

    #[test]
    fn it_jumps_sooner_if_each_step_visits_a_page() {
        let rows_read = |is_scattered| {
            let entries = (0..40_000).map(|id| ([0, 1 + id / 40, 0], id % 40)).collect();
            let mut index = Index { is_scattered, ..Index::new(entries, &[true], 0, 1) };
            assert_eq!(index.run(RankFunction::RowNumber, false, 1).len(), 1000);
            index.rows_read
        };
        assert_eq!(rows_read(false), 40_000);
        assert!(rows_read(true) < 1200);
    }

    #[test]
    fn small_partitions_cost_no_more_than_reading_them() {
        for (size, least_order) in [(1, 0), (2, 0), (50, 0), (2, 1)] {
            assert!(work(2000, size, least_order) <= 2000 * size as usize + 4 * STEPS as usize);
        }
    }
}
