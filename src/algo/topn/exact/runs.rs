//! Sorted runs of one bucket that exceeds the memory, and their merge.
//!
//! A run is a range of [`FileId::Runs`] that holds records in the order of [`super::batch`].

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::Range;

use super::buckets::LARGEST_CHUNK_WORDS;
use super::{Config, FileId, Files, Keys, hash_of, length_of};
use crate::algo::allocation::resize;
use crate::algo::topn::ranker::Ranks;

const WORD: usize = size_of::<u64>();

/// The size of the buffer through which a run is written or read. A longer record makes it grow.
pub fn buffer_words(memory: usize) -> usize {
    (memory / WORD / 32).clamp(1, LARGEST_CHUNK_WORDS)
}

struct Reader {
    /// The part of the run that has not been read into the buffer.
    unread: Range<u64>,
    buffer: Vec<u64>,
    /// The buffer's words from the start of the current record on.
    filled: Range<usize>,
    abbreviation: u64,
}

impl Reader {
    fn record(&self) -> &[u64] {
        &self.buffer[self.filled.start..][..1 + length_of(self.buffer[self.filled.start])]
    }

    /// Makes the record at `filled.start` whole. False at the end of the run.
    fn load(&mut self, keys: &impl Keys, files: &mut impl Files) -> bool {
        if self.filled.is_empty() && self.unread.is_empty() {
            return false;
        }
        self.fill(1, files);
        self.fill(1 + length_of(self.buffer[self.filled.start]), files);
        self.abbreviation = keys.abbreviate(&self.record()[1..]);
        true
    }

    fn fill(&mut self, least: usize, files: &mut impl Files) {
        let held = self.filled.len();
        if held >= least {
            return;
        }
        self.buffer.copy_within(self.filled.clone(), 0);
        if self.buffer.len() < least {
            resize(&mut self.buffer, least);
        }
        let count = (self.unread.end - self.unread.start).min((self.buffer.len() - held) as u64);
        self.filled = 0..held + count as usize;
        files.read(FileId::Runs, self.unread.start, &mut self.buffer[held..self.filled.end]);
        self.unread.start += count;
    }

    fn compare(&self, other: &Self, keys: &impl Keys) -> Ordering {
        let (own, others) = (self.record(), other.record());
        hash_of(own[0]).cmp(&hash_of(others[0])).then_with(|| match keys.is_same_partition(&own[1..], &others[1..]) {
            true => self.abbreviation.cmp(&other.abbreviation).then_with(|| keys.compare(&own[1..], &others[1..])),
            false => keys.compare_partitions(&own[1..], &others[1..]),
        })
    }
}

#[derive(Default)]
pub struct Runs {
    buffer_words: usize,
    /// The runs that wait to be merged.
    waiting: VecDeque<Range<u64>>,
    /// The run that is being written: its part in the file, and the rest.
    writing: Range<u64>,
    unwritten: Vec<u64>,
    /// A binary heap, with the least record first. The standard one cannot be given the keys.
    readers: Vec<Reader>,
    /// A copy of the record that was returned last, or nothing before the first.
    current: Vec<u64>,
    ranks: Ranks,
    pub spilled: u64,
}

impl Runs {
    pub fn new(buffer_words: usize) -> Self {
        Self { buffer_words, ..Self::default() }
    }

    /// Forgets all runs, so that their space in the file is used again.
    pub fn clear(&mut self) {
        *self = Self { spilled: self.spilled, ..Self::new(self.buffer_words) };
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn bytes(&self) -> usize {
        (self.readers.len() + usize::from(self.writing.end > 0)) * self.buffer_words * WORD
    }

    /// Adds the record at the start of `words` to the run that is being written.
    pub fn append(&mut self, words: &[u64], files: &mut impl Files) {
        let record = &words[..1 + length_of(words[0])];
        self.spilled += 1;
        if self.unwritten.len() + record.len() > self.buffer_words {
            self.flush(files);
        }
        if record.len() > self.buffer_words {
            files.write(FileId::Runs, self.writing.end, record);
            self.writing.end += record.len() as u64;
        } else {
            self.unwritten.reserve_exact(self.buffer_words - self.unwritten.len());
            self.unwritten.extend_from_slice(record);
        }
    }

    fn flush(&mut self, files: &mut impl Files) {
        files.write(FileId::Runs, self.writing.end, &self.unwritten);
        self.writing.end += self.unwritten.len() as u64;
        self.unwritten.clear();
    }

    pub fn end_run(&mut self, files: &mut impl Files) {
        self.flush(files);
        self.waiting.push_back(self.writing.clone());
        self.writing.start = self.writing.end;
    }

    /// Merges runs into longer ones, until `memory` has a buffer for each. [`Self::advance`] then merges those.
    pub fn start_merge(&mut self, memory: usize, config: Config, keys: &impl Keys, files: &mut impl Files) {
        let fan_in = (memory / WORD / self.buffer_words).max(2);
        while self.waiting.len() > fan_in {
            self.open_readers(fan_in.min(self.waiting.len() - fan_in + 1), keys, files);
            while self.advance(&config, keys, files).is_some() {
                let record = std::mem::take(&mut self.current);
                self.append(&record, files);
                self.current = record;
            }
            self.end_run(files);
        }
        self.open_readers(self.waiting.len(), keys, files);
    }

    fn open_readers(&mut self, count: usize, keys: &impl Keys, files: &mut impl Files) {
        self.current.clear();
        for unread in self.waiting.drain(..count) {
            let mut reader = Reader { unread, buffer: Vec::new(), filled: 0..0, abbreviation: 0 };
            resize(&mut reader.buffer, self.buffer_words);
            if reader.load(keys, files) {
                self.readers.push(reader);
            }
        }
        self.readers.sort_unstable_by(|left, right| left.compare(right, keys));
    }

    pub fn current(&self) -> &[u64] {
        &self.current
    }

    /// Moves to the next record that ranks within the bound.
    pub fn advance(&mut self, config: &Config, keys: &impl Keys, files: &mut impl Files) -> Option<Ranks> {
        loop {
            keys.check_interrupts();
            let next = self.readers.first()?.record();
            let last = self.current.split_first().filter(|(header, row)| {
                hash_of(**header) == hash_of(next[0]) && keys.is_same_partition(row, &next[1..])
            });
            let is_within = |ranks: Ranks| ranks.of(config.function) <= config.bound;
            self.ranks = match last {
                None => Ranks::FIRST,
                Some(_) if !is_within(self.ranks) => self.ranks,
                Some((_, row)) => self.ranks.next(config.needs_peers && keys.compare(row, &next[1..]).is_eq()),
            };
            let is_kept = is_within(self.ranks);
            if is_kept {
                resize(&mut self.current, next.len());
                self.current.copy_from_slice(next);
            }
            self.pop(keys, files);
            if is_kept {
                return Some(self.ranks);
            }
        }
    }

    /// Moves past the least record, and restores the heap.
    fn pop(&mut self, keys: &impl Keys, files: &mut impl Files) {
        let readers = &mut self.readers;
        readers[0].filled.start += readers[0].record().len();
        if !readers[0].load(keys, files) {
            readers.swap_remove(0);
        }
        let mut parent = 0;
        loop {
            let children = 2 * parent + 1..(2 * parent + 3).min(readers.len());
            let least = children.min_by(|&left, &right| readers[left].compare(&readers[right], keys));
            let Some(child) = least.filter(|&child| readers[child].compare(&readers[parent], keys).is_lt()) else {
                return;
            };
            readers.swap(parent, child);
            parent = child;
        }
    }
}
