//! Ranks the rows of each partition exactly, in any amount of memory, without sorting the whole input.
//!
//! A window needs each partition's rows together and in order, but the partitions themselves in no order. So:
//!
//! 1. Each row is copied once, into one of the [`buckets`], by the hash of its partition keys. Buckets move to a file
//!    as memory runs out. One is meant to fit into the processor's cache.
//! 2. One bucket at a time becomes a [`batch`], which brings equal hashes together by a counting sort, and then sorts
//!    each partition by itself. A partition of one row needs no comparison at all.
//! 3. A bucket that exceeds the memory is cut into several batches. Each is written as a sorted run, without the rows
//!    that rank past the bound even there, and the [`runs`] are merged. Hashing it again would not help one giant
//!    partition, or keys whose hashes collide.
//!
//! Several processes can share the work. Each fills buckets of its own and [exports](HashRanker::export) them. Whoever
//! then [opens](HashRanker::open) a bucket reads that bucket of all of them.

mod batch;
mod buckets;
mod runs;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use self::batch::Batch;
use self::buckets::Buckets;
pub use self::buckets::{Extent, MOST_BUCKETS};
use self::runs::Runs;
use super::RankFunction;
use super::ranker::Ranks;

/// Compares stored rows. Each slice starts with the words that were written to [`HashRanker::push`]'s result.
pub trait Keys {
    fn is_same_partition(&self, left: &[u64], right: &[u64]) -> bool;
    /// Any total order of the partitions. It is needed only where hashes collide.
    fn compare_partitions(&self, left: &[u64], right: &[u64]) -> Ordering;
    /// The order within a partition.
    fn compare(&self, left: &[u64], right: &[u64]) -> Ordering;
    /// A number that sorts like the row within its partition, except that different rows may get the same.
    fn abbreviate(&self, row: &[u64]) -> u64;
    /// Called in every long loop.
    fn check_interrupts(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    /// This process's buckets.
    Buckets,
    /// The buckets that the process with this number has exported.
    Exported(usize),
    Runs,
}

/// Temporary files. Positions count words.
pub trait Files {
    fn write(&mut self, file: FileId, position: u64, words: &[u64]);
    fn read(&mut self, file: FileId, position: u64, words: &mut [u64]);
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub function: RankFunction,
    /// The last rank to return, at least 1. See also [`HashRanker::open`].
    pub bound: u64,
    /// The rows up to this rank are not returned.
    pub lower_bound: u64,
    /// Whether `rank` or `dense_rank` is read. If not, and neither is the `function`, they are not computed.
    pub needs_peers: bool,
    pub memory: usize,
    /// From 1 to [`MOST_BUCKETS`], and the same in all processes.
    pub buckets: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    /// A row that is written twice counts twice.
    pub spilled: u64,
    pub partitions: u64,
    pub peak_memory: u64,
}

/// A bucket of this size stays in a core's own cache while it is sorted.
const BUCKET_BYTES: f64 = 400_000.0;
/// A larger input gets this many buckets at least, in case it has been underestimated.
const SPARE_BUCKETS: f64 = 32.0;
const SMALL_INPUT_BYTES: f64 = 50_000.0;

/// How many buckets suit an input of about so many bytes.
pub fn bucket_count(bytes: f64, memory: usize) -> usize {
    let wanted = if bytes < SMALL_INPUT_BYTES { 1.0 } else { (bytes / BUCKET_BYTES).max(SPARE_BUCKETS) };
    (wanted as usize).min(buckets::affordable(memory))
}

/// A record is a word with its length and half of its hash, and then the row.
#[inline]
fn header(hash: u64, words: usize) -> u64 {
    hash << 32 | words as u64
}

#[inline]
fn hash_of(header: u64) -> u32 {
    (header >> 32) as u32
}

#[inline]
fn length_of(header: u64) -> usize {
    header as u32 as usize
}

pub struct HashRanker {
    config: Config,
    buckets: Buckets,
    batch: Batch,
    runs: Runs,
    /// Whether the open bucket's rows come from `runs`, and not from `batch`.
    merges: bool,
    partitions: u64,
}

impl HashRanker {
    pub fn new(config: Config) -> Self {
        let config = Config { needs_peers: config.needs_peers || config.function != RankFunction::RowNumber, ..config };
        // The buffer through which a run is written comes out of the memory limit.
        let buffer = runs::buffer_words(config.memory);
        let buckets = Buckets::new(config.buckets, config.memory.saturating_sub(buffer * size_of::<u64>()));
        Self { config, buckets, batch: Batch::default(), runs: Runs::new(buffer), merges: false, partitions: 0 }
    }

    /// Adds a row of so many words, and returns the place to write it to. `hash` is well mixed in all bits.
    #[inline]
    pub fn push(&mut self, hash: u64, words: usize, files: &mut impl Files) -> &mut [u64] {
        self.buckets.push(hash, words, files)
    }

    /// Writes all rows to [`FileId::Buckets`], and gives what another process needs to find each bucket there.
    pub fn export(&mut self, files: &mut impl Files) -> impl Iterator<Item = Extent> {
        self.buckets.export(files)
    }

    /// Makes [`Self::next`] return the rows of a bucket, once all have been pushed. `exported` are the parts of it that
    /// have been exported, this process's included. If the bucket has a row, `new_bound` may change the bound.
    pub fn open(
        &mut self,
        bucket: usize,
        exported: impl Iterator<Item = (FileId, Extent)>,
        new_bound: impl FnOnce() -> Option<u64>,
        keys: &impl Keys,
        files: &mut impl Files,
    ) {
        self.runs.clear();
        self.batch.drain().for_each(|chunk| self.buckets.recycle(chunk));
        self.buckets.select(bucket, exported);
        self.config.bound = self.buckets.rows_of_next().and_then(|_| new_bound()).unwrap_or(self.config.bound);
        while self.buckets.rows_of_next().is_some() {
            keys.check_interrupts();
            let entry_bytes = |rows| self.batch.bytes_with(rows);
            let fits = self.batch.has_place() && self.buckets.make_room_for_next(entry_bytes, files);
            if !fits && !self.batch.is_empty() {
                self.write_run(keys, files);
            } else {
                self.batch.add(self.buckets.take_next(files));
            }
        }
        self.merges = !self.runs.is_empty();
        if self.merges {
            self.write_run(keys, files);
            self.batch = Batch::default();
            let memory = self.buckets.free_for_merge(files);
            self.runs.start_merge(memory, self.config, keys, files);
            self.buckets.note_other_memory(self.runs.bytes());
        } else {
            self.sort_batch(keys);
        }
    }

    fn sort_batch(&mut self, keys: &impl Keys) {
        self.batch.group_by_hash(keys);
        self.buckets.note_other_memory(self.batch.bytes_with(0) + self.runs.bytes());
    }

    fn write_run(&mut self, keys: &impl Keys, files: &mut impl Files) {
        self.sort_batch(keys);
        while let Some((record, _)) = self.batch.next(&self.config, keys) {
            self.runs.append(record, files);
        }
        self.runs.end_run(files);
        self.batch.drain().for_each(|chunk| self.buckets.recycle(chunk));
    }

    /// The open bucket's next row within the bounds. A partition's rows come together, best first.
    #[inline]
    pub fn next(&mut self, keys: &impl Keys, files: &mut impl Files) -> Option<(&[u64], Ranks)> {
        loop {
            let ranks = match self.merges {
                true => self.runs.advance(&self.config, keys, files)?,
                false => self.batch.next(&self.config, keys)?.1,
            };
            self.partitions += u64::from(ranks.row_number == 1);
            if ranks.of(self.config.function) > self.config.lower_bound {
                let record = if self.merges { self.runs.current() } else { self.batch.current() };
                return Some((&record[1..], ranks));
            }
        }
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            spilled: self.buckets.spilled + self.runs.spilled,
            partitions: self.partitions,
            peak_memory: self.buckets.peak_memory as u64,
        }
    }
}
