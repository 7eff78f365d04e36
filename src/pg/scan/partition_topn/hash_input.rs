//! The hash strategy's rows: from the child, and then from the files that they were spilled to.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hasher};

use pgrx::pg_sys::{Datum, TupleTableSlot};

use super::datum::{Scratch, deform};
use super::keys::{HashedKey, SortedKey, compare_row};
use super::row::{Fields, Layout, resize};
use super::spec::Spec;
use crate::algo::topn::{Candidate, Input};
use crate::pg::guard::check_interrupts;
use crate::pg::scan::child::Child;
use crate::pg::temp_file::{TempFile, TempFileOwner};

/// A spilled row is a word with its length and its weight, and then its stored form.
pub struct Batch {
    pub file: TempFile,
    rows: u64,
}

/// Its methods make raw calls, so their callers must hold nothing with a destructor.
pub struct HashInput {
    child: Child,
    scratch: Scratch,
    layout: Layout,
    partition: Vec<HashedKey>,
    order: Vec<SortedKey>,
    /// How many of the child's columns cover the keys and the weight, and how many cover everything.
    key_reach: usize,
    row_reach: usize,
    weight_source: Option<usize>,

    /// The current row. The slot is null if it came from a batch.
    slot: *mut TupleTableSlot,
    fields: Fields,
    weight: u64,
    /// Whether the next call of `advance` stays on the current row.
    held: bool,

    files: TempFileOwner,
    reading: Option<Batch>,
    read_buffer: Vec<u64>,
    write_buffer: Vec<u64>,
    /// A spilled row, spread out as the child would have given it.
    values: Vec<Datum>,
    nulls: Vec<bool>,
}

fn as_bytes(words: &mut [u64]) -> &mut [u8] {
    // SAFETY: the same memory, and every pattern is valid for both types.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

impl HashInput {
    /// Call it while the node starts.
    pub fn new(spec: &Spec, child: Child, layout: Layout, weight_source: Option<usize>, scratch: Scratch) -> Self {
        let keys = spec.partition.iter().chain(&spec.order).map(|key| layout.columns[key.column].source);
        let key_reach = keys.chain(weight_source).map(|source| source + 1).max().unwrap_or(0);
        let row_reach = layout.reach();
        Self {
            child,
            scratch,
            partition: spec.partition.iter().map(|key| HashedKey::new(key, layout.columns[key.column])).collect(),
            order: spec.order.iter().map(|key| SortedKey::new(key, layout.columns[key.column])).collect(),
            layout,
            key_reach,
            row_reach,
            weight_source,
            slot: std::ptr::null_mut(),
            fields: Fields::NONE,
            weight: 1,
            held: false,
            // SAFETY: the node is starting.
            files: unsafe { TempFileOwner::current() },
            reading: None,
            read_buffer: Vec::new(),
            write_buffer: Vec::new(),
            values: vec![Datum::null(); row_reach],
            nulls: vec![true; row_reach],
        }
    }

    /// Moves to the first row, if there is one, so that the next call of `advance` gives it again.
    pub fn peek(&mut self) -> bool {
        self.held = self.advance();
        self.held
    }

    /// Leaves any batch, so that rows come from the child again.
    pub fn reset(&mut self) {
        (self.held, self.weight) = (false, 1);
        if let Some(batch) = self.reading.take() {
            batch.file.close();
        }
    }

    #[inline]
    fn whole_row(&mut self) -> Fields {
        if !self.slot.is_null() {
            // SAFETY: the slot holds the child's current row.
            unsafe { deform(self.slot, self.row_reach) };
        }
        self.fields
    }

    /// # Safety
    /// There is a current row, and `output` has a place for each column of the layout.
    #[inline]
    pub unsafe fn output_current(&mut self, output: Fields) {
        let fields = self.whole_row();
        // SAFETY: the caller's promise.
        unsafe { self.layout.forward(fields, output) };
    }

    /// # Safety
    /// As for [`Self::output_current`], and `row` outlives the use of `output`.
    #[inline]
    pub unsafe fn output_stored(&self, row: &[u64], output: Fields) {
        for (position, column) in self.layout.columns.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { output.set(position, column.read(row)) };
        }
    }

    pub fn columns(&self) -> usize {
        self.layout.columns.len()
    }

    fn advance_in_batch(&mut self) -> bool {
        let Some(batch) = self.reading.as_mut().filter(|batch| batch.rows > 0) else { return false };
        batch.rows -= 1;
        let mut header = [0];
        batch.file.read(as_bytes(&mut header));
        self.weight = header[0] >> 32;
        resize(&mut self.read_buffer, header[0] as u32 as usize);
        batch.file.read(as_bytes(&mut self.read_buffer));
        self.slot = std::ptr::null_mut();
        self.fields = Fields { values: self.values.as_mut_ptr(), nulls: self.nulls.as_mut_ptr() };
        for column in &self.layout.columns {
            // SAFETY: both arrays reach as far as every column's source.
            unsafe { self.fields.set(column.source, column.read(&self.read_buffer)) };
        }
        true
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
        // SAFETY: as in `same_partition`.
        unsafe { compare_row(&self.order, self.fields, stored, self.scratch) }
    }

    fn are_peers(&mut self, stored: &[u64], other: &[u64]) -> bool {
        // SAFETY: the table stores only what `write` wrote.
        let compare =
            |key: &SortedKey| unsafe { key.compare(key.column.read(stored), key.column.read(other), self.scratch) };
        self.order.iter().map(compare).all(Ordering::is_eq)
    }

    #[inline]
    fn measure(&mut self) -> usize {
        let fields = self.whole_row();
        // SAFETY: the row is deformed.
        unsafe { self.layout.measure(fields, self.scratch) }
    }

    #[inline]
    fn write(&mut self, words: &mut [u64]) {
        // SAFETY: the table measures the current row first.
        unsafe { self.layout.write(self.fields, words) }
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
        if std::mem::take(&mut self.held) {
            return true;
        }
        check_interrupts();
        // SAFETY: the last row is done with. The calls are raw, as the type's comment says.
        unsafe {
            self.scratch.reset();
            if self.reading.is_some() {
                return self.advance_in_batch();
            }
            let Some(slot) = self.child.next() else { return false };
            deform(slot, self.key_reach);
            (self.slot, self.fields) = (slot, Fields::of(slot));
            if let Some(source) = self.weight_source {
                self.weight = self.fields.get(source).map_or(0, |weight| u64::from(weight.value() as u32));
            }
        }
        true
    }

    #[inline(always)]
    fn hash(&mut self) -> u64 {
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
        let fields = self.whole_row();
        // SAFETY: the row is deformed.
        unsafe { self.layout.save(fields, self.scratch, &mut self.write_buffer, 1) };
        self.write_buffer[0] = self.weight << 32 | (self.write_buffer.len() - 1) as u64;
        batch.file.write(as_bytes(&mut self.write_buffer));
        batch.rows += 1;
    }

    fn read_from(&mut self, mut batch: Batch) {
        self.reset();
        batch.file.seek(0);
        self.reading = Some(batch);
    }
}
