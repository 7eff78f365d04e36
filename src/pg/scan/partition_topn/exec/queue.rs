//! A queue of copied input rows. It lets the hash strategy read ahead, and its records are also the format of a batch
//! file.
//!
//! A record is a word with its length and the row's weight, a word with its hash, and then the stored row.

use crate::algo::allocation::resize;
use crate::pg::ffi::temp_file::TempFile;
use crate::pg::scan::tuple::row::as_bytes;

const HEADER_WORDS: usize = 2;
/// How far to read ahead: enough rows for the processor to overlap their cache misses, but at most about 16 kB, since
/// the queue does not count toward the memory limit.
const MOST_ROWS: usize = 32;
const MOST_WORDS: usize = 2048;

/// A file of spilled records, and the number that remain to be read.
pub struct Batch {
    pub file: TempFile,
    pub rows: u64,
}

#[derive(Default)]
pub struct Queue {
    /// Only `..end` is in use.
    words: Vec<u64>,
    current: std::ops::Range<usize>,
    end: usize,
    hashes: Vec<u64>,
}

impl Queue {
    pub fn clear(&mut self) {
        (self.current, self.end) = (0..0, 0);
        self.hashes.clear();
    }

    #[inline]
    pub fn has_next(&self) -> bool {
        self.current.end < self.end
    }

    pub fn is_full(&self) -> bool {
        self.hashes.len() >= MOST_ROWS || self.end >= MOST_WORDS
    }

    pub fn hashes(&self) -> &[u64] {
        &self.hashes
    }

    /// Adds a record, and returns the place for its row.
    #[inline]
    pub fn push(&mut self, words: usize, weight: u64, hash: u64) -> &mut [u64] {
        let start = self.end;
        self.end += HEADER_WORDS + words;
        if self.words.len() < self.end {
            resize(&mut self.words, self.end);
        }
        self.hashes.push(hash);
        let (header, row) = self.words[start..self.end].split_at_mut(HEADER_WORDS);
        header.copy_from_slice(&[weight << 32 | words as u64, hash]);
        row
    }

    /// Adds the batch's next record, if it has one.
    pub fn load(&mut self, batch: &mut Batch) -> bool {
        let Some(left) = batch.rows.checked_sub(1) else { return false };
        batch.rows = left;
        let mut header = [0; HEADER_WORDS];
        batch.file.read(as_bytes(&mut header));
        batch.file.read(as_bytes(self.push(header[0] as u32 as usize, header[0] >> 32, header[1])));
        true
    }

    /// Moves to the next record, which must exist. Returns its weight and its hash.
    #[inline]
    pub fn advance(&mut self) -> (u64, u64) {
        let start = self.current.end;
        let header = self.words[start];
        self.current = start..start + HEADER_WORDS + header as u32 as usize;
        (header >> 32, self.words[start + 1])
    }

    #[inline]
    pub fn row(&self) -> &[u64] {
        &self.words[self.current.start + HEADER_WORDS..self.current.end]
    }

    /// Appends the current record to the batch.
    pub fn spill(&mut self, batch: &mut Batch) {
        batch.file.write(as_bytes(&mut self.words[self.current.clone()]));
        batch.rows += 1;
    }
}
