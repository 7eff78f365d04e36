//! Ranks the records of some chunks in memory.
//!
//! They are returned by hash, then by partition, then by rank. [`super::runs`] merges in the same order.

use std::cmp::Ordering;

use super::buckets::{Chunk, HEAD_WORDS, LARGEST_CHUNK_WORDS};
use super::{Config, Keys, hash_of, length_of};
use crate::algo::allocation::resize;
use crate::algo::topn::RankFunction;
use crate::algo::topn::ranker::Ranks;

/// A record starts within so many bits of its chunk's start. A longer chunk holds just one.
const OFFSET_BITS: u32 = LARGEST_CHUNK_WORDS.ilog2();
const MOST_CHUNKS: usize = 1 << (u32::BITS - OFFSET_BITS);
/// An entry, and a counter for the counting sort.
pub const BYTES_PER_ROW: usize = size_of::<Entry>() + size_of::<u32>();

/// How many records' cache misses [`Batch::warm`] overlaps.
const WARMED_TOGETHER: usize = 32;

#[derive(Clone, Copy, Default)]
struct Entry {
    abbreviation: u64,
    hash: u32,
    /// The record's chunk and its offset there.
    place: u32,
}

#[derive(Default)]
pub struct Batch {
    chunks: Vec<Chunk>,
    rows: usize,
    /// The first `rows` of both are in use. They are kept for the next batch.
    entries: Vec<Entry>,
    counts: Vec<u32>,
    /// The next entry to return, and the ends of the nested ranges that it lies in: the entries that have been sorted,
    /// its partition, those with its hash, and its slot of the counting sort.
    next: usize,
    sorted_end: usize,
    partition_end: usize,
    hash_end: usize,
    slot_end: usize,
    slot: usize,
    /// The entries before this one have been prefetched.
    warmed_end: usize,
    ranks: Ranks,
}

#[inline]
fn record(chunks: &[Chunk], entry: Entry) -> &[u64] {
    &chunks[(entry.place >> OFFSET_BITS) as usize].words[entry.place as usize % LARGEST_CHUNK_WORDS..]
}

#[inline]
fn row(chunks: &[Chunk], entry: Entry) -> &[u64] {
    &record(chunks, entry)[1..]
}

#[inline]
fn compare(chunks: &[Chunk], keys: &impl Keys, left: &Entry, right: &Entry) -> Ordering {
    left.abbreviation.cmp(&right.abbreviation).then_with(|| keys.compare(row(chunks, *left), row(chunks, *right)))
}

/// Calls `visit` with each record's place and words.
#[inline]
fn each_record(chunks: &[Chunk], keys: &impl Keys, mut visit: impl FnMut(u32, &[u64])) {
    for (index, chunk) in chunks.iter().enumerate() {
        keys.check_interrupts();
        let mut offset = HEAD_WORDS;
        while offset < chunk.end {
            let record = &chunk.words[offset..];
            visit((index << OFFSET_BITS | offset) as u32, record);
            offset += 1 + length_of(record[0]);
        }
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn has_place(&self) -> bool {
        self.chunks.len() < MOST_CHUNKS
    }

    /// The memory that it takes beside its chunks, with so many more rows.
    pub fn bytes_with(&self, rows: usize) -> usize {
        (self.rows + rows).max(self.entries.len()) * BYTES_PER_ROW
    }

    pub fn add(&mut self, chunk: Chunk) {
        self.rows += chunk.rows;
        self.chunks.push(chunk);
    }

    /// Empties the batch, and gives its chunks back.
    pub fn drain(&mut self) -> impl Iterator<Item = Chunk> {
        (self.rows, self.next, self.sorted_end, self.partition_end) = (0, 0, 0, 0);
        (self.hash_end, self.slot_end, self.slot, self.warmed_end) = (0, 0, 0, 0);
        self.chunks.drain(..)
    }

    /// A counting sort into as many slots as there are rows, which keeps the order of the hashes. Afterward `counts`
    /// has the end of each slot.
    pub fn group_by_hash(&mut self, keys: &impl Keys) {
        // Rows that arrived in order then need only one pass to sort, as in PostgreSQL's own sort.
        self.chunks.sort_unstable_by_key(Chunk::number);
        let rows = self.rows;
        if self.entries.len() < rows {
            (self.entries, self.counts) = Default::default();
            resize(&mut self.entries, rows);
            resize(&mut self.counts, rows);
        }
        let (entries, counts) = (&mut self.entries[..rows], &mut self.counts[..rows]);
        let slot = |hash: u32| ((u64::from(hash) * rows as u64) >> 32) as usize;
        counts.fill(0);
        each_record(&self.chunks, keys, |_, record| counts[slot(hash_of(record[0]))] += 1);
        counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        each_record(&self.chunks, keys, |place, record| {
            let hash = hash_of(record[0]);
            let position = &mut counts[slot(hash)];
            entries[*position as usize] = Entry { abbreviation: keys.abbreviate(&record[1..]), hash, place };
            *position += 1;
        });
    }

    /// The record that [`Self::next`] returned last, and whatever follows it in its chunk.
    #[inline]
    pub fn current(&self) -> &[u64] {
        record(&self.chunks, self.entries[self.next - 1])
    }

    /// The next record that ranks within the bound.
    #[inline]
    pub fn next(&mut self, config: &Config, keys: &impl Keys) -> Option<(&[u64], Ranks)> {
        keys.check_interrupts();
        if self.next + WARMED_TOGETHER > self.warmed_end {
            self.warm();
        }
        if !(self.next < self.sorted_end && self.rank_next(config, keys)) {
            self.next = self.partition_end;
            self.sort_next_partition(config, keys)?;
            self.ranks = Ranks::FIRST;
        }
        self.next += 1;
        Some((self.current(), self.ranks))
    }

    /// Prefetches the records that come next, which lie all over a batch that may exceed the processor's cache. Safe
    /// Rust has no prefetch, so this reads a word from both ends of a short one.
    #[inline(never)]
    fn warm(&mut self) {
        let start = self.warmed_end.max(self.next);
        self.warmed_end = start + WARMED_TOGETHER;
        let records = self.entries[..self.rows].iter().skip(start).take(WARMED_TOGETHER);
        let records = records.map(|entry| record(&self.chunks, *entry));
        std::hint::black_box(records.fold(0, |sum, words| sum ^ words[0] ^ words.get(7).unwrap_or(&0)));
    }

    /// Ranks the next row of the current partition, and returns whether it is within the bound.
    #[inline]
    fn rank_next(&mut self, config: &Config, keys: &impl Keys) -> bool {
        let [previous, next] = [self.next - 1, self.next].map(|index| &self.entries[index]);
        self.ranks = self.ranks.next(config.needs_peers && compare(&self.chunks, keys, previous, next).is_eq());
        self.ranks.of(config.function) <= config.bound
    }

    /// Finds the partition that starts at `next`, and sorts as much of it as can rank within the bound.
    #[inline]
    fn sort_next_partition(&mut self, config: &Config, keys: &impl Keys) -> Option<()> {
        let start = self.next;
        if start == self.rows {
            return None;
        }
        if start == self.hash_end {
            self.find_hash_end();
            (self.partition_end, self.sorted_end) = (self.hash_end, self.hash_end);
            if self.hash_end == start + 1 {
                return Some(());
            }
            if self.end_of_partition(keys) < self.hash_end {
                self.separate_collisions(keys);
            }
        } else {
            self.partition_end = self.end_of_partition(keys);
        }
        self.sorted_end = start + self.sort_partition(config, keys);
        Some(())
    }

    #[inline]
    fn find_hash_end(&mut self) {
        let start = self.next;
        if start == self.slot_end {
            while self.counts[self.slot] as usize == start {
                self.slot += 1;
            }
            self.slot_end = self.counts[self.slot] as usize;
            self.entries[start..self.slot_end].sort_unstable_by_key(|entry| entry.hash);
        }
        let rest = &self.entries[start..self.slot_end];
        self.hash_end = start + rest.iter().take_while(|entry| entry.hash == rest[0].hash).count();
    }

    /// Where the entries from `next` on stop being of one partition.
    fn end_of_partition(&self, keys: &impl Keys) -> usize {
        let (first, rest) = (row(&self.chunks, self.entries[self.next]), &self.entries[self.next + 1..self.hash_end]);
        let same = rest.iter().take_while(|entry| keys.is_same_partition(first, row(&self.chunks, **entry)));
        self.next + 1 + same.count()
    }

    #[cold]
    fn separate_collisions(&mut self, keys: &impl Keys) {
        let chunks = &self.chunks;
        self.entries[self.next..self.hash_end]
            .sort_unstable_by(|left, right| keys.compare_partitions(row(chunks, *left), row(chunks, *right)));
        self.partition_end = self.end_of_partition(keys);
    }

    /// Returns how many of the partition's first entries are in their places.
    fn sort_partition(&mut self, config: &Config, keys: &impl Keys) -> usize {
        let (chunks, mut entries) = (&self.chunks, &mut self.entries[self.next..self.partition_end]);
        let is_long = entries.len() > LARGEST_CHUNK_WORDS;
        let order = |left: &Entry, right: &Entry| {
            if is_long {
                keys.check_interrupts();
            }
            compare(chunks, keys, left, right)
        };
        // Selecting first pays only if it leaves few to sort.
        if config.function == RankFunction::RowNumber && config.bound <= entries.len() as u64 / 4 {
            entries.select_nth_unstable_by(config.bound as usize - 1, order);
            entries = &mut entries[..config.bound as usize];
        }
        entries.sort_unstable_by(order);
        entries.len()
    }
}
