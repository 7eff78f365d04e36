//! A hash index over rows that keeps their order and spills to disk.
//!
//! Rows are byte strings, filed under a 32-bit hash. They collect in memory until it is full, and are then written
//! out as a run, grouped by hash. A lookup visits the runs from the oldest, and then memory, which gives its rows in
//! the order they arrived.
//!
//! The newest runs are merged into one in two cases. One is that [`FAN_IN`] runs of the same level have piled up, which
//! rewrites each row a logarithmic number of times. The other is that lookups have spent as much work on visiting
//! several runs as merging them takes, so an index that has stopped growing ends as a single run.

pub mod cost;
mod filter;
mod memory;
mod run;
#[cfg(test)]
mod tests;

use filter::HashFilter;
use memory::{MemoryIndex, Position};
use run::{BLOCK_BYTES, BufferedReader, Run, WRITER_BYTES};

/// How many runs of one level merge into a run of the next. More would rewrite rows less often, and leave more runs to
/// visit.
const FAN_IN: usize = 8;
/// About how many bytes a merge copies in the time that a lookup spends on one run. A higher value merges sooner.
const MERGED_BYTES_PER_VISIT: u64 = 1024;
/// The Bloom filter gets an eighth of the memory. More would save reads for absent keys, and make the runs shorter.
const FILTER_SHARE: usize = 8;

/// The source of an index's files.
pub trait FileSource {
    type File: File;

    fn create(&mut self) -> Self::File;
}

/// A temporary file. A failure unwinds, after which the index may only be dropped.
pub trait File {
    fn read_at(&mut self, position: u64, bytes: &mut [u8]);
    /// May leave a hole, which is filled before it is read.
    fn write_at(&mut self, position: u64, bytes: &[u8]);
    fn close(self);
}

/// The most that an index has held at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

struct SpilledRun<F> {
    run: Run<F>,
    /// How many rounds of merging the run has been through. A newer run never has a higher level than an older one.
    level: u32,
    /// The visits that lookups would have been spared if this run and all newer ones were one.
    spare_visits: u64,
}

/// Where the current lookup continues.
#[derive(Clone, Copy)]
enum LookupPosition {
    /// `reader` is set to the remaining matches in the run before `next_run`.
    Disk {
        hash: u32,
        next_run: usize,
    },
    Memory(Option<Position>),
}

pub struct KeyedIndex<S: FileSource> {
    files: S,
    memory_limit: usize,
    memory: MemoryIndex,
    /// Oldest first.
    spilled: Vec<SpilledRun<S::File>>,
    filter: HashFilter,
    cursor: LookupPosition,
    reader: BufferedReader,
    row: Vec<u8>,
    peak: Usage,
}

impl<S: FileSource> KeyedIndex<S> {
    /// The index holds at most `memory_limit` bytes, unless a single row needs more.
    pub fn new(files: S, memory_limit: usize) -> Self {
        Self {
            files,
            memory_limit,
            memory: MemoryIndex::default(),
            spilled: Vec::new(),
            filter: HashFilter::default(),
            cursor: LookupPosition::Memory(None),
            reader: BufferedReader::new(BLOCK_BYTES),
            row: Vec::new(),
            peak: Usage::default(),
        }
    }

    /// Adds a row of less than 2GB, and ends the current lookup.
    #[inline]
    pub fn insert(&mut self, hash: u32, row: &[u8]) {
        self.cursor = LookupPosition::Memory(None);
        if !self.memory.has_room(row.len()) {
            self.make_room(row.len());
        }
        self.memory.push(spread(hash), row);
    }

    /// Starts a lookup.
    #[inline]
    pub fn seek(&mut self, hash: u32) {
        let hash = spread(hash);
        if self.spilled.is_empty() || !self.filter.may_contain(hash) {
            self.cursor = LookupPosition::Memory(self.memory.first(hash));
        } else {
            self.merge_if_overdue();
            self.cursor = LookupPosition::Disk { hash, next_run: 0 };
        }
    }

    /// The next row that was inserted under the lookup's hash.
    #[inline]
    pub fn next_match(&mut self) -> Option<&[u8]> {
        if self.read_from_disk() {
            return Some(&self.row);
        }
        let LookupPosition::Memory(position) = &mut self.cursor else { return None };
        let (row, next) = self.memory.row((*position)?);
        *position = next;
        Some(row)
    }

    /// Forgets every row and closes the files. Dropping the index does not close them.
    pub fn clear(&mut self) {
        self.cursor = LookupPosition::Memory(None);
        self.memory.clear();
        self.filter = HashFilter::default();
        self.spilled.drain(..).for_each(|spilled| spilled.run.close());
    }

    pub fn peak_usage(&self) -> Usage {
        self.peak
    }

    /// Reads the next match into `self.row`, or leaves the cursor in memory.
    #[inline]
    fn read_from_disk(&mut self) -> bool {
        while let LookupPosition::Disk { hash, next_run } = self.cursor {
            if let Some(current) = self.spilled[..next_run].last_mut()
                && current.run.read_row(&mut self.reader, &mut self.row)
            {
                return true;
            }
            self.cursor = match self.spilled.get_mut(next_run) {
                Some(next) => {
                    next.run.find(hash, &mut self.reader);
                    LookupPosition::Disk { hash, next_run: next_run + 1 }
                }
                None => LookupPosition::Memory(self.memory.first(hash)),
            };
        }
        false
    }

    /// The memory for reading and writing runs.
    fn run_bytes(&self) -> usize {
        let directories: usize = self.spilled.iter().map(|spilled| spilled.run.memory_bytes()).sum();
        directories + BLOCK_BYTES + WRITER_BYTES
    }

    /// The memory for rows, or for the input buffers of a merge.
    fn working_bytes(&self) -> usize {
        let filter_bytes = self.memory_limit / FILTER_SHARE;
        self.memory_limit.saturating_sub(filter_bytes + self.run_bytes()).max(self.memory_limit / 8)
    }

    #[cold]
    fn make_room(&mut self, row_bytes: usize) {
        if !self.memory.grow(row_bytes, self.working_bytes()) && !self.memory.is_empty() {
            self.spill();
            // A row larger than the limit must not keep its memory.
            if self.memory.bytes() > self.working_bytes() {
                self.memory = MemoryIndex::default();
            }
            self.memory.grow(row_bytes, self.working_bytes());
        }
        self.memory.overgrow(row_bytes);
        self.note_usage(0);
    }

    fn spill(&mut self) {
        if self.spilled.is_empty() {
            self.filter = HashFilter::new(self.memory_limit / FILTER_SHARE);
        }
        self.memory.hashes().for_each(|hash| self.filter.add(hash));
        let run = self.memory.write_run(self.files.create());
        self.spilled.push(SpilledRun { run, level: 0, spare_visits: 0 });
        self.note_usage(0);
        self.memory.clear();
        while let Some([oldest, .., newest]) = self.spilled.last_chunk::<FAN_IN>()
            && oldest.level == newest.level
        {
            self.merge(self.spilled.len() - FAN_IN, oldest.level + 1);
        }
    }

    /// Charges the current lookup to the runs, and merges the newest ones once that would have paid.
    fn merge_if_overdue(&mut self) {
        let (mut bytes, mut overdue) = (0, None);
        for (newer_runs, (position, spilled)) in self.spilled.iter_mut().enumerate().rev().enumerate() {
            bytes += spilled.run.disk_bytes();
            spilled.spare_visits += newer_runs as u64;
            if spilled.spare_visits * MERGED_BYTES_PER_VISIT > bytes {
                overdue = Some(position);
            }
        }
        let Some(first) = overdue else { return };
        // The merge needs the memory that these rows hold. Spilling them may merge some runs already.
        if !self.memory.is_empty() {
            self.spill();
        }
        if let [oldest, _, ..] = self.spilled.get(first..).unwrap_or_default() {
            self.merge(first, oldest.level);
        }
        // Rows may still arrive, so they keep half of the memory.
        let spare_bytes = self.working_bytes() / 2;
        if let [only] = &mut self.spilled[..] {
            only.run.load_directory(spare_bytes);
            self.note_usage(0);
        }
    }

    /// Replaces the runs from `first` on with one. Memory must hold no rows.
    fn merge(&mut self, first: usize, level: u32) {
        self.memory = MemoryIndex::default();
        let buffer_bytes = self.working_bytes();
        let mut inputs: Vec<_> = self.spilled.drain(first..).map(|spilled| spilled.run).collect();
        let run = run::merge(&mut inputs, self.files.create(), buffer_bytes);
        self.spilled.push(SpilledRun { run, level, spare_visits: 0 });
        self.note_usage(inputs.iter().map(Run::disk_bytes).sum());
        inputs.into_iter().for_each(Run::close);
    }

    fn note_usage(&mut self, other_disk_bytes: u64) {
        let for_runs = if self.spilled.is_empty() { 0 } else { self.filter.bytes() + self.run_bytes() };
        let on_disk: u64 = self.spilled.iter().map(|spilled| spilled.run.disk_bytes()).sum();
        self.peak.memory_bytes = self.peak.memory_bytes.max((self.memory.bytes() + for_runs) as u64);
        self.peak.disk_bytes = self.peak.disk_bytes.max(on_disk + other_disk_bytes);
    }
}

/// Mixes a hash, since runs choose a bucket by the high bits, which a weak hash function leaves alike. The multiplier
/// is odd, so no two hashes collide.
#[inline]
fn spread(hash: u32) -> u32 {
    hash.wrapping_mul(0x9E37_79B1)
}

/// The hash of a key, from the hash of its earlier columns (at first zero) and that of the next.
#[inline]
pub fn combine_hashes(earlier: u32, next: u32) -> u32 {
    spread(earlier).rotate_left(15) ^ next
}
