//! A hash index over rows that keeps their order and spills to disk.
//!
//! Rows are byte strings, filed under a 32-bit hash. They collect in memory until it is full, and are then written
//! out as a run, grouped by hash. Runs merge in tiers, so each row is rewritten a logarithmic number of times. A
//! lookup visits the runs from the oldest, and then memory, which gives its rows in the order they arrived. Once
//! lookups have wasted as much work on extra runs as a merge would take, all runs become one, whose directory stays in
//! memory if it can.

pub mod cost;
mod memory;
mod run;
#[cfg(test)]
mod tests;

use memory::{MemoryIndex, Position};
use run::{BLOCK_BYTES, Reader, Run, RunWriter};

/// How many runs of one tier merge into a run of the next.
const FAN_IN: usize = 8;
/// About how much a merge gets through in the time that a lookup spends on one run.
const MERGED_BYTES_PER_VISIT: u64 = 2048;

/// The source of an index's files.
pub trait Storage {
    type File: File;

    fn create(&mut self) -> Self::File;
}

/// A temporary file. A failure unwinds, after which the index may only be dropped.
pub trait File {
    fn size(&self) -> u64;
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

/// Runs of about one size, oldest first, in one file.
struct Tier<F> {
    file: F,
    level: u32,
    runs: Vec<Run>,
}

/// Where the current lookup continues.
#[derive(Clone, Copy)]
enum Cursor {
    /// The reader holds what is left of the matches in the run before `next_run`.
    Disk {
        hash: u32,
        tier: usize,
        next_run: usize,
    },
    Memory(Option<Position>),
}

pub struct KeyedIndex<S: Storage> {
    storage: S,
    memory_limit: usize,
    memory: MemoryIndex,
    /// Oldest first, and so by falling level.
    tiers: Vec<Tier<S::File>>,
    cursor: Cursor,
    reader: Reader,
    row: Vec<u8>,
    /// Visits to runs that one merged run would have spared.
    spare_visits: u64,
    peak: Usage,
}

impl<S: Storage> KeyedIndex<S> {
    /// The index holds at most `memory_limit` bytes, unless a single row needs more.
    pub fn new(storage: S, memory_limit: usize) -> Self {
        Self {
            storage,
            memory_limit,
            memory: MemoryIndex::default(),
            tiers: Vec::new(),
            cursor: Cursor::Memory(None),
            reader: Reader::new(BLOCK_BYTES),
            row: Vec::new(),
            spare_visits: 0,
            peak: Usage::default(),
        }
    }

    /// Adds a row of less than 2GB, and ends the current lookup.
    #[inline]
    pub fn insert(&mut self, hash: u32, row: &[u8]) {
        self.cursor = Cursor::Memory(None);
        if !self.memory.has_room(row.len()) {
            self.make_room(row.len());
        }
        self.memory.push(spread(hash), row);
    }

    /// Starts a lookup.
    #[inline]
    pub fn seek(&mut self, hash: u32) {
        let hash = spread(hash);
        if self.tiers.is_empty() {
            self.cursor = Cursor::Memory(self.memory.first(hash));
        } else {
            self.merge_if_overdue();
            self.reader.open(0..0);
            self.cursor = Cursor::Disk { hash, tier: 0, next_run: 0 };
        }
    }

    /// The next row that was inserted under the lookup's hash.
    #[inline]
    pub fn next_match(&mut self) -> Option<&[u8]> {
        if self.read_from_disk() {
            return Some(&self.row);
        }
        let Cursor::Memory(position) = &mut self.cursor else { return None };
        let (row, next) = self.memory.row((*position)?);
        *position = next;
        Some(row)
    }

    /// Forgets every row and closes the files. Dropping the index does not close them.
    pub fn clear(&mut self) {
        self.cursor = Cursor::Memory(None);
        self.memory.clear();
        self.spare_visits = 0;
        self.tiers.drain(..).for_each(|tier| tier.file.close());
    }

    pub fn peak_usage(&self) -> Usage {
        self.peak
    }

    /// Reads the next match into `self.row`, or leaves the cursor in memory.
    #[inline]
    fn read_from_disk(&mut self) -> bool {
        while let Cursor::Disk { hash, tier, next_run } = self.cursor {
            let Some(Tier { file, runs, .. }) = self.tiers.get_mut(tier) else {
                self.cursor = Cursor::Memory(self.memory.first(hash));
                break;
            };
            if self.reader.read_row(file, &mut self.row) {
                return true;
            }
            self.cursor = match runs.get(next_run) {
                Some(run) => {
                    run.find(file, hash, &mut self.reader);
                    Cursor::Disk { hash, tier, next_run: next_run + 1 }
                }
                None => Cursor::Disk { hash, tier: tier + 1, next_run: 0 },
            };
        }
        false
    }

    /// The memory for reading and writing runs.
    fn file_bytes(&self) -> usize {
        let directories: usize = self.tiers.iter().flat_map(|tier| &tier.runs).map(Run::memory_bytes).sum();
        directories + BLOCK_BYTES + RunWriter::<S::File>::BYTES
    }

    /// The memory for rows, or for the input buffers of a merge.
    fn working_bytes(&self) -> usize {
        self.memory_limit.saturating_sub(self.file_bytes()).max(self.memory_limit / 8)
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
        self.note_usage(self.memory.bytes());
    }

    fn spill(&mut self) {
        let run = {
            let file = &mut Self::newest_tier(&mut self.tiers, &mut self.storage, 0).file;
            self.memory.write_run(file)
        };
        Self::newest_tier(&mut self.tiers, &mut self.storage, 0).runs.push(run);
        self.note_usage(self.memory.bytes());
        self.memory.clear();
        while let Some(full) = self.tiers.last().filter(|tier| tier.runs.len() >= FAN_IN) {
            self.merge(self.tiers.len() - 1, full.level + 1);
        }
    }

    /// The last tier, after adding one if that is not of this level.
    fn newest_tier<'a>(tiers: &'a mut Vec<Tier<S::File>>, storage: &mut S, level: u32) -> &'a mut Tier<S::File> {
        if tiers.last().is_none_or(|tier| tier.level != level) {
            tiers.push(Tier { file: storage.create(), level, runs: Vec::new() });
        }
        let last = tiers.len() - 1;
        &mut tiers[last]
    }

    fn merge_if_overdue(&mut self) {
        let runs: usize = self.tiers.iter().map(|tier| tier.runs.len()).sum();
        self.spare_visits += runs as u64 - 1;
        if runs > 1 && self.spare_visits * MERGED_BYTES_PER_VISIT > self.disk_bytes() {
            // The merge needs the memory that these rows hold.
            if !self.memory.is_empty() {
                self.spill();
            }
            self.merge(0, self.tiers[0].level);
            self.spare_visits = 0;
            // Rows may still arrive, so they keep half of the memory.
            let spare_bytes = self.working_bytes() / 2;
            let Tier { file, runs, .. } = &mut self.tiers[0];
            runs[0].load_directory(file, spare_bytes);
            self.note_usage(0);
        }
    }

    /// Replaces the tiers from `first` on with one run of the given level. Memory must hold no rows.
    fn merge(&mut self, first: usize, level: u32) {
        self.memory = MemoryIndex::default();
        self.tiers[first..].iter_mut().flat_map(|tier| &mut tier.runs).for_each(Run::unload_directory);
        let buffer_bytes = self.working_bytes();
        let mut inputs = self.tiers.split_off(first);
        let output = Self::newest_tier(&mut self.tiers, &mut self.storage, level);
        let run = run::merge(&mut inputs, &mut output.file, buffer_bytes);
        output.runs.push(run);
        let input_bytes: u64 = inputs.iter().map(|tier| tier.file.size()).sum();
        self.peak.disk_bytes = self.peak.disk_bytes.max(self.disk_bytes() + input_bytes);
        inputs.into_iter().for_each(|tier| tier.file.close());
    }

    fn disk_bytes(&self) -> u64 {
        self.tiers.iter().map(|tier| tier.file.size()).sum()
    }

    fn note_usage(&mut self, row_bytes: usize) {
        let files = if self.tiers.is_empty() { 0 } else { self.file_bytes() };
        self.peak.memory_bytes = self.peak.memory_bytes.max((row_bytes + files) as u64);
        self.peak.disk_bytes = self.peak.disk_bytes.max(self.disk_bytes());
    }
}

/// Runs find a hash by its high bits, which a weak hash function leaves alike. This maps no two hashes to one.
#[inline]
fn spread(hash: u32) -> u32 {
    hash.wrapping_mul(0x9E37_79B1)
}

/// The hash of a key, from the hash of its earlier columns (at first zero) and that of the next.
#[inline]
pub fn combine_hashes(earlier: u32, next: u32) -> u32 {
    spread(earlier).rotate_left(15) ^ next
}
