//! A hash table of partitions, each holding only the rows that may still rank within the bound.
//!
//! A partition is a sorted ring buffer of at most `bound` *places*, each with one row. Input that arrives best first or
//! worst first touches only an end of the ring. Ties that share a place are chained to its row: at every place for
//! `dense_rank`, and only at the last one for `rank`, whose other ties each use up a place.

use std::cmp::Ordering;
use std::collections::VecDeque;

use hashbrown::HashTable;

use super::RankFunction;
use super::arena::{Arena, BlockId, Budget};
use crate::algo::{LONGEST_SORT, allocation};

/// The row that is offered to the table. Every `stored` slice starts with words that [`Candidate::write`] wrote.
pub trait Candidate {
    fn same_partition(&mut self, stored: &[u64]) -> bool;
    /// `Less` if the candidate ranks before the stored row.
    fn compare(&mut self, stored: &[u64]) -> Ordering;
    fn are_peers(&mut self, stored: &[u64], other: &[u64]) -> bool;
    /// The words that the row needs. Called before each [`Candidate::write`].
    fn measure(&mut self) -> usize;
    fn write(&mut self, words: &mut [u64]);
    /// How many input rows it stands for.
    fn weight(&self) -> u64;
    /// Called in every long loop.
    fn check_interrupts(&self);
}

/// What has happened since the table was last empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub offered: u64,
    pub dropped: u64,
    /// Rows for which there was no memory.
    pub refused: u64,
    /// Rows whose partition was not in the table yet.
    pub misses: u64,
    /// The work of inserting rows into the middle of a ring, in comparisons.
    pub insertion_work: u64,
}

impl Tally {
    pub fn held(&self) -> u64 {
        self.offered - self.dropped - self.refused
    }
}

#[derive(Clone, Copy)]
struct Partition {
    hash: u32,
    /// The worst place, which is all that most rows are compared with.
    last: BlockId,
    /// The index of the ring with the better places, best first. Ring 0 is empty, and is shared by partitions of one
    /// place.
    ring: u32,
    /// Whether it has all of its places. Dropping a row then needs no look at the ring.
    is_full: bool,
}

/// A table up to this size mostly stays in a core's own cache, so reading ahead to prefetch would only add copying.
const CACHE_BYTES: usize = 1 << 20;
/// How many rows' cache misses [`Table::warm`] overlaps.
const WARMED_TOGETHER: usize = 32;
/// A `memmove` of this many places of a ring counts as one comparison.
pub const PLACES_PER_COMPARISON: usize = 200;
/// What the allocator adds to a ring, at most.
const RING_OVERHEAD: usize = 24;

pub struct Table {
    function: RankFunction,
    bound: usize,
    partitions: HashTable<Partition>,
    store: Store,
    /// How many of the offered rows have entered a partition that was there before.
    admitted: u64,
    pub tally: Tally,
}

/// The rings and the rows that partitions point to.
struct Store {
    rings: Vec<VecDeque<BlockId>>,
    arena: Arena,
    budget: Budget,
    /// 1 if each block starts with its row's weight, else 0.
    weight_words: usize,
}

/// A position in [`Table::next_row`]'s walk.
#[derive(Default)]
pub struct TableCursor {
    /// The last place and the ring of each remaining partition. They are taken from the end.
    partitions: Vec<(BlockId, u32)>,
    place: usize,
    tie: Option<BlockId>,
}

impl TableCursor {
    pub fn is_exhausted(&self) -> bool {
        self.tie.is_none() && self.partitions.is_empty()
    }
}

/// Widens a hash for hashbrown, which takes its tag from the highest bits and its bucket from the lowest.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Table {
    pub fn new(function: RankFunction, bound: usize, weighted: bool, memory: usize) -> Self {
        let store = Store {
            rings: vec![VecDeque::new()],
            arena: Arena::new(),
            budget: Budget::new(memory),
            weight_words: usize::from(weighted),
        };
        Self { function, bound, partitions: HashTable::new(), store, admitted: 0, tally: Tally::default() }
    }

    /// For streaming, where the table holds at most one partition: whether it holds one that `row` does not belong to.
    #[inline]
    pub fn is_other_partition(&self, row: &mut impl Candidate) -> bool {
        self.partitions.iter().next().is_some_and(|held| !row.same_partition(self.store.row(held.last)))
    }

    pub fn clear(&mut self, bound: usize) {
        *self = Self::new(self.function, bound, self.store.weight_words > 0, self.store.budget.limit());
    }

    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    pub fn peak_memory(&self) -> usize {
        self.store.budget.peak()
    }

    #[inline]
    pub fn outgrows_cache(&self) -> bool {
        self.peak_memory() > CACHE_BYTES
    }

    /// Prefetches what rows with these hashes will be compared with. One row's cache misses depend on each other, but
    /// those of different rows overlap if they are issued together. Safe Rust has no prefetch, so this reads the words.
    #[inline]
    pub fn warm(&self, hashes: &[u64]) {
        for hashes in hashes.chunks(WARMED_TOGETHER) {
            let mut found = [None; WARMED_TOGETHER];
            for (place, hash) in found.iter_mut().zip(hashes) {
                *place = self.partitions.iter_hash(widen(*hash as u32)).next().copied();
            }
            let (arena, found) = (&self.store.arena, found.iter().flatten());
            let touch = |sum, block: BlockId| sum ^ arena.size(block) as u64 ^ arena.words(block).get(5).unwrap_or(&0);
            std::hint::black_box(found.clone().map(|partition| partition.last).fold(0, touch));
            // Only a row that is kept looks at the ring. Each step is a loop of its own, so that no load waits for
            // another.
            if self.bound > 1 && 4 * self.admitted > self.tally.offered {
                let mut fronts = [None; WARMED_TOGETHER];
                for (front, partition) in fronts.iter_mut().zip(found) {
                    *front = self.store.rings[partition.ring as usize].front().copied();
                }
                std::hint::black_box(fronts.into_iter().flatten().fold(0, touch));
            }
        }
    }

    /// Keeps or drops the row. If that needs more memory than there is, changes no partition and returns false.
    #[inline]
    pub fn offer(&mut self, hash: u32, row: &mut impl Candidate) -> bool {
        self.tally.offered += 1;
        let store = &mut self.store;
        let found = self
            .partitions
            .find_mut(widen(hash), |partition| partition.hash == hash && row.same_partition(store.row(partition.last)));
        let dropped = match found {
            Some(partition) => {
                let order = row.compare(store.row(partition.last));
                let full = partition.is_full;
                if full && (order.is_gt() || order.is_eq() && self.function == RankFunction::RowNumber) {
                    store.add_weight(partition.last, row.weight());
                    Some(1)
                } else {
                    let dropped = store.admit(self.function, partition, order, row, &mut self.tally.insertion_work);
                    partition.is_full = full || store.rings[partition.ring as usize].len() + 1 >= self.bound;
                    self.admitted += 1;
                    dropped
                }
            }
            None => self.add_partition(hash, row).map(|()| 0),
        };
        match dropped {
            Some(rows) => self.tally.dropped += rows,
            None => self.tally.refused += 1,
        }
        dropped.is_some()
    }

    fn add_partition(&mut self, hash: u32, row: &mut impl Candidate) -> Option<()> {
        self.tally.misses += 1;
        let rehash = |partition: &Partition| widen(partition.hash);
        if self.partitions.len() == self.partitions.capacity() {
            // The old buckets live until the new ones are filled.
            let old = self.partitions.allocation_size();
            let expected = 2 * old.max(64);
            self.store.budget.spend(expected, || allocation::optional(|| self.partitions.try_reserve(1, rehash)))?;
            self.store.budget.refund(old + expected.saturating_sub(self.partitions.allocation_size()));
        }
        // Charge now for the partition's entry in a cursor, so that emitting a full table cannot exceed the limit.
        self.store.budget.spend(size_of::<(BlockId, u32)>(), || true)?;
        let Some(last) = self.store.keep(row) else {
            self.store.budget.refund(size_of::<(BlockId, u32)>());
            return None;
        };
        self.partitions.insert_unique(widen(hash), Partition { hash, last, ring: 0, is_full: self.bound == 1 }, rehash);
        Some(())
    }

    /// Starts a walk over the rows, in about the order in which their partitions were stored. That reads memory in
    /// order, and leaves a sorted input sorted, which makes the sort above much cheaper.
    pub fn walk(&self) -> TableCursor {
        let places = self.partitions.iter().map(|partition| (partition.last, partition.ring));
        let mut partitions = allocation::collect(places.len(), places);
        if partitions.len() <= LONGEST_SORT {
            partitions.sort_unstable_by_key(|(last, _)| std::cmp::Reverse(*last));
        }
        TableCursor { partitions, place: 0, tie: None }
    }

    /// The next row and its weight. A partition's rows come together, best first.
    pub fn next_row(&self, cursor: &mut TableCursor) -> Option<(&[u64], u64)> {
        let block = match cursor.tie {
            Some(tie) => tie,
            None => {
                let (last, ring) = *cursor.partitions.last()?;
                let better = self.store.rings[ring as usize].get(cursor.place).copied();
                cursor.place = better.map_or(0, |_| cursor.place + 1);
                cursor.partitions.pop_if(|_| better.is_none());
                better.unwrap_or(last)
            }
        };
        cursor.tie = self.store.arena.next(block);
        Some((self.store.row(block), self.store.weight(block)))
    }
}

/// Where a row that sorts before a partition's last place belongs in the ring.
enum RingPosition {
    Before(usize),
    TiedWith(BlockId),
}

impl Store {
    #[inline]
    fn row(&self, block: BlockId) -> &[u64] {
        &self.arena.words(block)[self.weight_words..]
    }

    #[inline]
    fn weight(&self, block: BlockId) -> u64 {
        if self.weight_words > 0 { self.arena.words(block)[0] } else { 1 }
    }

    #[inline]
    fn add_weight(&mut self, block: BlockId, weight: u64) {
        if self.weight_words > 0 {
            self.arena.words_mut(block)[0] += weight;
        }
    }

    #[inline]
    fn fill(&mut self, block: BlockId, words: usize, weight: u64, row: &mut impl Candidate) {
        let (head, body) = self.arena.words_mut(block)[..words].split_at_mut(self.weight_words);
        if let Some(head) = head.first_mut() {
            *head = weight;
        }
        row.write(body);
    }

    fn keep(&mut self, row: &mut impl Candidate) -> Option<BlockId> {
        let words = row.measure() + self.weight_words;
        let block = self.arena.allocate(words, &mut self.budget)?;
        self.fill(block, words, row.weight(), row);
        Some(block)
    }

    /// Stores the row in place of `victim` and its ties, and adds their weights to it. Also returns how many rows that
    /// drops.
    #[inline]
    fn replace(&mut self, victim: BlockId, row: &mut impl Candidate) -> Option<(BlockId, u64)> {
        let words = row.measure() + self.weight_words;
        let fits = (words..=2 * words).contains(&self.arena.size(victim));
        let block = if fits { victim } else { self.arena.allocate(words, &mut self.budget)? };
        let (mut weight, mut dropped) = (row.weight(), 0);
        let mut next = Some(victim);
        while let Some(old) = next {
            row.check_interrupts();
            next = self.arena.next(old);
            weight += self.weight(old);
            dropped += 1;
            if old != block {
                self.arena.release(old, &mut self.budget);
            }
        }
        self.arena.link(block, None);
        self.fill(block, words, weight, row);
        Some((block, dropped))
    }

    fn add_tie(&mut self, place: BlockId, row: &mut impl Candidate) -> Option<u64> {
        let block = self.keep(row)?;
        self.arena.link(block, self.arena.next(place));
        self.arena.link(place, Some(block));
        Some(0)
    }

    /// Adds a row that ranks within the bound, given its `order` against the last place. Returns the rows dropped.
    #[inline]
    fn admit(
        &mut self,
        function: RankFunction,
        partition: &mut Partition,
        order: Ordering,
        row: &mut impl Candidate,
        insertion_work: &mut u64,
    ) -> Option<u64> {
        let (dense, full) = (function == RankFunction::DenseRank, partition.is_full);
        if order.is_eq() && (dense || full) {
            return self.add_tie(partition.last, row);
        }
        if order.is_ge() {
            self.widen_ring(partition)?;
            let block = self.keep(row)?;
            self.rings[partition.ring as usize].push_back(std::mem::replace(&mut partition.last, block));
            return Some(0);
        }
        let position = match self.search(partition, dense, row) {
            RingPosition::Before(position) => position,
            RingPosition::TiedWith(place) => return self.add_tie(place, row),
        };
        if position > 0 {
            let places = self.rings[partition.ring as usize].len();
            *insertion_work +=
                u64::from(places.ilog2()) + (position.min(places - position) / PLACES_PER_COMPARISON) as u64;
        }
        if !full {
            self.widen_ring(partition)?;
            let block = self.keep(row)?;
            self.rings[partition.ring as usize].insert(position, block);
            return Some(0);
        }

        // The ring is full, so its worst row becomes the last place. For `rank` the old last place stays as a tie if
        // the two are peers. Otherwise it is dropped.
        let ring = &self.rings[partition.ring as usize];
        let next_last = ring.back().copied().filter(|_| position < ring.len());
        let (block, dropped) = match next_last {
            Some(next) if function == RankFunction::Rank && row.are_peers(self.row(next), self.row(partition.last)) => {
                let block = self.keep(row)?;
                self.arena.link(next, Some(partition.last));
                (block, 0)
            }
            _ => self.replace(partition.last, row)?,
        };
        partition.last = next_last.unwrap_or(block);
        if next_last.is_some() {
            let ring = &mut self.rings[partition.ring as usize];
            ring.pop_back();
            if position == 0 { ring.push_front(block) } else { ring.insert(position, block) }
        }
        Some(dropped)
    }

    /// A binary search that tries the front first, where rows belong when they arrive worst first. A row goes after its
    /// ties.
    #[inline]
    fn search(&self, partition: &Partition, ties_share: bool, row: &mut impl Candidate) -> RingPosition {
        let ring = &self.rings[partition.ring as usize];
        let (mut low, mut high, mut probe) = (0, ring.len(), 0);
        while low < high {
            match row.compare(self.row(ring[probe])) {
                Ordering::Less => high = probe,
                Ordering::Equal if ties_share => return RingPosition::TiedWith(ring[probe]),
                _ => low = probe + 1,
            }
            probe = low.midpoint(high);
        }
        RingPosition::Before(low)
    }

    /// Makes room for one more place.
    fn widen_ring(&mut self, partition: &mut Partition) -> Option<()> {
        if partition.ring == 0 {
            let rings = self.rings.len();
            if rings == self.rings.capacity() {
                let bytes = rings * size_of::<VecDeque<BlockId>>();
                self.budget.spend(2 * bytes, || allocation::optional(|| self.rings.try_reserve_exact(rings)))?;
                self.budget.refund(bytes);
            }
            self.budget.spend(RING_OVERHEAD, || true)?;
            partition.ring = u32::try_from(rings).ok()?;
            self.rings.push(VecDeque::new());
        }
        let ring = &mut self.rings[partition.ring as usize];
        if ring.len() == ring.capacity() {
            let more = ring.len().max(4);
            self.budget.spend(more * size_of::<BlockId>(), || allocation::optional(|| ring.try_reserve_exact(more)))?;
        }
        Some(())
    }
}
