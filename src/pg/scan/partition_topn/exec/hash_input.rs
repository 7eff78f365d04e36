//! The input of the hash strategy: first the child's rows, and then each batch that was spilled.

use std::cmp::Ordering;

use pgrx::pg_sys::Datum;

use super::queue::{Batch, Queue};
use super::row_copier::RowCopier;
use crate::algo::topn::{Candidate, Input};
use crate::pg::ffi::errors::check_interrupts;
use crate::pg::ffi::temp_file::{TempFile, TempFileOwner};
use crate::pg::scan::tuple::keys::{compare_row, compare_stored, is_in_partition};
use crate::pg::scan::tuple::row::Fields;

pub enum Row<'a> {
    Child(Fields),
    Stored(&'a [u64]),
}

/// Presents the current row to [`crate::algo::topn::Pruner`], whether it comes from the child or from the queue.
pub struct HashInput {
    pub copier: RowCopier,
    /// Whether the current row is the queue's, and not the child's.
    is_queued: bool,
    /// The current row's keys.
    fields: Fields,
    weight: u64,
    /// The current row's hash, if that has been computed ahead.
    known_hash: Option<u64>,
    /// The hashes of the child's next rows, from the given position on.
    foreseen: Vec<u64>,
    next_foreseen: usize,
    /// Whether `peek` has read a row that `advance` has yet to return.
    held: bool,
    /// Whether the child has reported its end, after which it must not be called again.
    ended: bool,

    queue: Queue,
    files: TempFileOwner,
    /// The batch that rows come from. `None` while they come from the child.
    reading: Option<Batch>,
    /// The arrays behind `fields` for a queued row. Each key is at the position that it has in the child's rows.
    values: Vec<Datum>,
    nulls: Vec<bool>,
}

impl HashInput {
    /// Call it while the node starts.
    ///
    /// # Safety
    /// [`Self::peek`], [`Self::complete`] and the methods of [`Input`] and [`Candidate`] make raw calls, although they
    /// are safe to call by their signatures. The value's owner must call them only where an error may `longjmp`: see
    /// [`crate::pg::scan::child`].
    pub unsafe fn new(copier: RowCopier) -> Self {
        let key_reach = copier.key_columns.iter().map(|column| column.source + 1).max().unwrap_or(0);
        Self {
            copier,
            is_queued: false,
            fields: Fields::NONE,
            weight: 1,
            known_hash: None,
            foreseen: Vec::new(),
            next_foreseen: 0,
            held: false,
            ended: false,
            queue: Queue::default(),
            // SAFETY: the node is starting, so the query's resource owner and memory context are current.
            files: unsafe { TempFileOwner::current() },
            reading: None,
            values: vec![Datum::null(); key_reach],
            nulls: vec![true; key_reach],
        }
    }

    /// The child's first row, which the next call of `advance` gives again.
    pub fn peek(&mut self) -> Option<Fields> {
        self.held = self.advance_child();
        // SAFETY: there is a current row, and the caller of `new` allows an error to jump.
        self.held.then(|| unsafe { self.copier.rows.complete() })
    }

    /// Leaves any batch, so that rows come from the child again.
    pub fn reset(&mut self) {
        (self.held, self.ended, self.weight) = (false, false, 1);
        self.copier.rows.reset();
        self.foreseen.clear();
        self.queue.clear();
        if let Some(batch) = self.reading.take() {
            batch.file.close();
        }
    }

    /// Makes all columns of [`Self::current`] readable.
    #[inline]
    pub fn complete(&mut self) {
        if !self.is_queued {
            // SAFETY: the child has a current row, and the caller of `new` allows an error to jump.
            unsafe { self.copier.rows.complete() };
        }
    }

    #[inline]
    pub fn current(&self) -> Row<'_> {
        if self.is_queued { Row::Stored(self.queue.row()) } else { Row::Child(self.fields) }
    }

    #[inline(always)]
    fn advance_child(&mut self) -> bool {
        if std::mem::take(&mut self.held) {
            return true;
        }
        // SAFETY: the caller of `new` allows an error to jump. The weight is read along with the keys.
        unsafe {
            if self.ended || !self.copier.rows.advance() {
                self.ended = true;
                return false;
            }
            (self.is_queued, self.fields) = (false, self.copier.rows.fields);
            self.known_hash = self.foreseen.get(self.next_foreseen).copied();
            self.next_foreseen += 1;
            if let Some(source) = self.copier.weight_source {
                self.weight = self.fields.get(source).map_or(0, |weight| u64::from(weight.value() as u32));
            }
        }
        true
    }

    /// Hashes the rest of the rows on the child's page. Unlike those of the queue, they need not be copied.
    #[inline(never)]
    fn foresee(&mut self) -> &[u64] {
        self.foreseen.clear();
        self.next_foreseen = 0;
        // SAFETY: `peek` has read the keys of a row, which is all that hashing needs. No row is in use now.
        unsafe {
            while !self.held && self.copier.rows.peek(self.foreseen.len()) {
                self.foreseen.push(self.copier.hash());
                self.copier.scratch.reset();
            }
        }
        &self.foreseen
    }

    /// Copies the child's current row to the queue.
    #[inline]
    fn enqueue(&mut self) {
        let (hash, words) = (self.hash(), self.measure());
        // SAFETY: the row has just been measured.
        unsafe { self.copier.write(self.queue.push(words, self.weight, hash)) };
    }

    /// Makes the queue's next row the current one.
    #[inline]
    fn dequeue(&mut self) {
        let (weight, hash) = self.queue.advance();
        (self.is_queued, self.weight, self.known_hash) = (true, weight, Some(hash));
        self.fields = Fields { values: self.values.as_mut_ptr(), nulls: self.nulls.as_mut_ptr() };
        let row = self.queue.row();
        for column in &self.copier.key_columns {
            // SAFETY: both arrays reach as far as every key's source.
            unsafe { self.fields.set(column.source, column.read(row)) };
        }
    }

    #[inline(always)]
    fn begin_row(&self) {
        check_interrupts();
        // SAFETY: the previous row has been copied or dropped, so nothing points into the per-tuple memory.
        unsafe { self.copier.scratch.reset() };
    }
}

impl Candidate for HashInput {
    #[inline(always)]
    fn same_partition(&mut self, stored: &[u64]) -> bool {
        let RowCopier { partition, scratch, .. } = &self.copier;
        // SAFETY: `advance` deformed the keys, and the table stores only what `write` wrote.
        unsafe { is_in_partition(partition, |column| self.fields.get(column.source), stored, *scratch) }
    }

    #[inline(always)]
    fn compare(&mut self, stored: &[u64]) -> Ordering {
        // SAFETY: `advance` deformed the keys, and the table stores only what `write` wrote.
        unsafe { compare_row(&self.copier.order, self.fields, stored, self.copier.scratch) }
    }

    fn are_peers(&mut self, stored: &[u64], other: &[u64]) -> bool {
        // SAFETY: the table stores only what `write` wrote.
        unsafe { compare_stored(&self.copier.order, stored, other, self.copier.scratch) }.is_eq()
    }

    #[inline(always)]
    fn measure(&mut self) -> usize {
        // SAFETY: unless the row is queued, it is the child's current one.
        if self.is_queued { self.queue.row().len() } else { unsafe { self.copier.measure() } }
    }

    #[inline]
    fn write(&mut self, words: &mut [u64]) {
        // SAFETY: the table measures the current row first.
        if self.is_queued { words.copy_from_slice(self.queue.row()) } else { unsafe { self.copier.write(words) } }
    }

    #[inline]
    fn weight(&self) -> u64 {
        self.weight
    }

    #[inline]
    fn check_interrupts(&self) {
        check_interrupts();
    }
}

impl Input for HashInput {
    type Batch = Batch;
    const BATCH_BYTES: usize = TempFile::BUFFER_BYTES + 256;

    #[inline(always)]
    fn advance(&mut self) -> bool {
        self.begin_row();
        if !self.queue.has_next() {
            let Some(batch) = &mut self.reading else { return self.advance_child() };
            self.queue.clear();
            if !self.queue.load(batch) {
                return false;
            }
        }
        self.dequeue();
        true
    }

    #[inline]
    fn look_ahead(&mut self) -> &[u64] {
        if self.queue.has_next() || self.next_foreseen < self.foreseen.len() {
            return &[];
        }
        if self.reading.is_none() && self.copier.rows.reads_pages() {
            return self.foresee();
        }
        self.queue.clear();
        while !self.queue.is_full() {
            self.begin_row();
            let added = match &mut self.reading {
                Some(batch) => self.queue.load(batch),
                None => self.advance_child().then(|| self.enqueue()).is_some(),
            };
            if !added {
                break;
            }
        }
        self.queue.hashes()
    }

    #[inline(always)]
    fn hash(&mut self) -> u64 {
        match self.known_hash {
            Some(hash) => hash,
            // SAFETY: a row that is not queued is the child's current one.
            None => unsafe { self.copier.hash() },
        }
    }

    fn new_batch(&mut self) -> Batch {
        Batch { file: self.files.create(), rows: 0 }
    }

    fn write_to(&mut self, batch: &mut Batch) {
        if !self.is_queued {
            self.queue.clear();
            self.enqueue();
            self.queue.advance();
        }
        self.queue.spill(batch);
    }

    fn read_from(&mut self, mut batch: Batch) {
        self.reset();
        batch.file.rewind();
        self.reading = Some(batch);
    }
}
