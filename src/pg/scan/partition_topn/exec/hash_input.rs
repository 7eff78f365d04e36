//! The input of the hash strategy: first the child's rows, and then each batch that was spilled.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hasher};
use std::ptr;

use pgrx::pg_sys::{Datum, Oid, TupleTableSlot};

use super::queue::{Batch, Queue};
use super::refetch;
use crate::algo::topn::{Candidate, Input};
use crate::pg::ffi::errors::check_interrupts;
use crate::pg::ffi::temp_file::{TempFile, TempFileOwner};
use crate::pg::scan::child::Child;
use crate::pg::scan::partition_topn::spec::Spec;
use crate::pg::scan::tuple::datum::{Scratch, deform};
use crate::pg::scan::tuple::keys::{HashedKey, SortedKey, compare_row};
use crate::pg::scan::tuple::row::{Fields, Layout, StoredColumn};

pub enum Row<'a> {
    InSlot(*mut TupleTableSlot),
    Stored(&'a [u64]),
}

/// Presents the current row to [`crate::algo::topn::Pruner`], whether it comes from the child or from the queue.
pub struct HashInput {
    child: Child,
    scratch: Scratch,
    /// The layout of a stored row: the output's columns, or if rows are fetched again, the TID and then the keys.
    pub layout: Layout,
    /// If rows are fetched again, the child's scan slot, which has the TID of the current row.
    addresses: Option<*mut TupleTableSlot>,
    partition: Vec<HashedKey>,
    order: Vec<SortedKey>,
    key_columns: Vec<StoredColumn>,
    /// How many of the child's columns to deform for the keys and the weight, and how many to store a row.
    key_reach: usize,
    row_reach: usize,
    weight_source: Option<usize>,

    /// The child's slot, or null if the current row is the queue's. In that case `fields` has only the keys.
    slot: *mut TupleTableSlot,
    fields: Fields,
    weight: u64,
    queued_hash: u64,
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
    /// Call it while the node starts. `sources` gives each output column's position in the child's rows, and its type.
    ///
    /// # Safety
    /// [`Self::peek`] and the methods of [`Input`] and [`Candidate`] make raw calls, although they are safe to call by
    /// their signatures. The value's owner must call them only where an error may `longjmp`: see
    /// [`crate::pg::scan::child`].
    pub unsafe fn new(
        spec: &Spec,
        child: Child,
        sources: &[(usize, Oid)],
        addresses: Option<*mut TupleTableSlot>,
        scratch: Scratch,
    ) -> Self {
        let (sources, weight_source) = spec.split_weight(sources);
        let keys = || spec.partition.iter().chain(&spec.order);
        let (layout, key_columns) = if addresses.is_some() {
            let layout = Layout::new(&keys().map(|key| sources[key.column]).collect::<Vec<_>>(), 1);
            let columns = layout.columns.clone();
            (layout, columns)
        } else {
            let layout = Layout::new(sources, 0);
            let columns = keys().map(|key| layout.columns[key.column]).collect();
            (layout, columns)
        };
        let (partition, order) = key_columns.split_at(spec.partition.len());
        let key_sources = key_columns.iter().map(|column| column.source).chain(weight_source);
        let key_reach = key_sources.max().map_or(0, |last| last + 1);
        Self {
            child,
            scratch,
            partition: spec.partition.iter().zip(partition).map(|(key, column)| HashedKey::new(key, *column)).collect(),
            order: spec.order.iter().zip(order).map(|(key, column)| SortedKey::new(key, *column)).collect(),
            key_columns,
            key_reach,
            row_reach: layout.reach(),
            layout,
            addresses,
            weight_source,
            slot: ptr::null_mut(),
            fields: Fields::NONE,
            weight: 1,
            queued_hash: 0,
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
    pub fn peek(&mut self) -> Option<*mut TupleTableSlot> {
        self.held = self.advance_child();
        self.held.then_some(self.slot)
    }

    /// Leaves any batch, so that rows come from the child again.
    pub fn reset(&mut self) {
        (self.held, self.ended, self.weight) = (false, false, 1);
        self.queue.clear();
        if let Some(batch) = self.reading.take() {
            batch.file.close();
        }
    }

    #[inline]
    pub fn current(&self) -> Row<'_> {
        if self.slot.is_null() { Row::Stored(self.queue.row()) } else { Row::InSlot(self.slot) }
    }

    #[inline(always)]
    fn advance_child(&mut self) -> bool {
        if std::mem::take(&mut self.held) {
            return true;
        }
        // SAFETY: the caller of `new` allows an error to jump, and the slot has the columns that the plan gave it.
        unsafe {
            let slot = if self.ended { None } else { self.child.next() };
            let Some(slot) = slot else {
                self.ended = true;
                return false;
            };
            deform(slot, self.key_reach);
            (self.slot, self.fields) = (slot, Fields::of(slot));
            if let Some(source) = self.weight_source {
                self.weight = self.fields.get(source).map_or(0, |weight| u64::from(weight.value() as u32));
            }
        }
        true
    }

    /// Copies the child's current row to the queue.
    #[inline]
    fn enqueue(&mut self) {
        let (hash, words) = (self.hash(), self.measure());
        let row = self.queue.push(words, self.weight, hash);
        // SAFETY: the row has just been measured.
        unsafe { store(&self.layout, self.addresses, self.slot, row) };
    }

    /// Makes the queue's next row the current one.
    #[inline]
    fn dequeue(&mut self) {
        (self.weight, self.queued_hash) = self.queue.advance();
        self.slot = ptr::null_mut();
        self.fields = Fields { values: self.values.as_mut_ptr(), nulls: self.nulls.as_mut_ptr() };
        let row = self.queue.row();
        for column in &self.key_columns {
            // SAFETY: both arrays reach as far as every key's source.
            unsafe { self.fields.set(column.source, column.read(row)) };
        }
    }

    #[inline(always)]
    fn begin_row(&self) {
        check_interrupts();
        // SAFETY: the previous row has been copied or dropped, so nothing points into the per-tuple memory.
        unsafe { self.scratch.reset() };
    }
}

/// Writes the child's row to `row`, with its TID in the first word if `addresses` is given.
///
/// # Safety
/// The slot holds the row that `layout` last measured.
#[inline]
unsafe fn store(layout: &Layout, addresses: Option<*mut TupleTableSlot>, slot: *mut TupleTableSlot, row: &mut [u64]) {
    // SAFETY: the row has just been measured. `addresses` is given only for a scan of a table.
    unsafe {
        layout.write(Fields::of(slot), row);
        if let Some(scanned) = addresses {
            row[0] = refetch::address(scanned);
        }
    }
}

impl Candidate for HashInput {
    #[inline(always)]
    fn same_partition(&mut self, stored: &[u64]) -> bool {
        // SAFETY: `advance` deformed the keys, and the table stores only what `write` wrote.
        self.partition.iter().all(|key| unsafe { key.matches(self.fields, stored, self.scratch) })
    }

    #[inline(always)]
    fn compare(&mut self, stored: &[u64]) -> Ordering {
        // SAFETY: `advance` deformed the keys, and the table stores only what `write` wrote.
        unsafe { compare_row(&self.order, self.fields, stored, self.scratch) }
    }

    fn are_peers(&mut self, stored: &[u64], other: &[u64]) -> bool {
        self.order.iter().all(|key| {
            // SAFETY: the table stores only what `write` wrote.
            unsafe { key.compare(key.column.read(stored), key.column.read(other), self.scratch) }.is_eq()
        })
    }

    #[inline]
    fn measure(&mut self) -> usize {
        match self.current() {
            // SAFETY: the slot holds the child's current row.
            Row::InSlot(slot) => unsafe {
                deform(slot, self.row_reach);
                self.layout.measure(self.fields, self.scratch)
            },
            Row::Stored(row) => row.len(),
        }
    }

    #[inline]
    fn write(&mut self, words: &mut [u64]) {
        match self.current() {
            // SAFETY: the table measures the current row first.
            Row::InSlot(slot) => unsafe { store(&self.layout, self.addresses, slot, words) },
            Row::Stored(row) => words.copy_from_slice(row),
        }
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
        if self.queue.has_next() {
            return &[];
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
        if self.slot.is_null() {
            return self.queued_hash;
        }
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        for key in &self.partition {
            // SAFETY: `advance` deformed the keys.
            unsafe { key.hash(self.fields, &mut hasher, self.scratch) };
        }
        hasher.finish()
    }

    fn new_batch(&mut self) -> Batch {
        Batch { file: self.files.create(), rows: 0 }
    }

    fn write_to(&mut self, batch: &mut Batch) {
        if !self.slot.is_null() {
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
