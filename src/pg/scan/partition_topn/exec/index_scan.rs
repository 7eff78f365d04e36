//! Runs the index strategy. [`crate::algo::topn::skipper`] has the algorithm.

use pgrx::pg_sys::{self, Oid, TupleTableSlot};

use super::counters::{Counter, Counters};
use super::index_range::RangeScanner;
use super::output::OutputSlot;
use crate::algo::allocation::resize;
use crate::algo::topn::skipper::{IndexRange, OrderedIndex, Skipper, Walk};
use crate::optimizer::decision::RankFunction;
use crate::pg::ffi::errors::check_interrupts;
use crate::pg::scan::child::Child;
use crate::pg::scan::partition_topn::spec::{IndexSpec, Spec};
use crate::pg::scan::tuple::datum::{Scratch, deform};
use crate::pg::scan::tuple::key_spec::KeySpec;
use crate::pg::scan::tuple::keys::{SortedKey, compare_row};
use crate::pg::scan::tuple::row::{Fields, Layout};

pub struct IndexStrategy {
    function: RankFunction,
    nulls_last: Vec<bool>,
    locates_partitions: bool,
    /// `None` before the first row of a scan.
    skipper: Option<Skipper>,
    rows: Rows,
    returned: u64,
}

struct Rows {
    child: Child,
    scratch: Scratch,
    scanner: RangeScanner,
    /// How many of the child's columns to deform for the keys.
    reach: usize,
    /// The layout of `remembered` and `anchor`, which hold only keys. [`OrderedIndex`] says what each row is for.
    keys: Layout,
    remembered: Vec<u64>,
    anchor: Vec<u64>,
    partition: Vec<SortedKey>,
    order: Vec<SortedKey>,
    slot: *mut TupleTableSlot,
    counters: Counters,
}

impl IndexStrategy {
    /// Call it while the node starts. `sources` gives each output column's position in the child's rows, and its type.
    pub fn new(spec: &Spec, index: &IndexSpec, child: Child, sources: &[(usize, Oid)], scratch: Scratch) -> Self {
        let peers_matter = spec.function != RankFunction::RowNumber;
        let order = spec.order.iter().copied().filter(|_| peers_matter);
        let all: Vec<KeySpec> = index.columns.iter().map(|column| column.key).chain(order).collect();
        // A btree compares scan keys while it holds a page lock, so they must not need a read of a TOAST table.
        let keys = Layout::new(&all.iter().map(|key| sources[key.column]).collect::<Vec<_>>(), 0).self_contained();
        let mut partition: Vec<_> =
            all.iter().zip(&keys.columns).map(|(key, column)| SortedKey::new(key, *column)).collect();
        let rows = Rows {
            child,
            scratch,
            scanner: RangeScanner::new(child, index, &keys.columns),
            reach: keys.reach(),
            keys,
            remembered: Vec::new(),
            anchor: Vec::new(),
            order: partition.split_off(index.columns.len()),
            partition,
            slot: std::ptr::null_mut(),
            counters: Counters::default(),
        };
        let nulls_last = index.columns.iter().map(|column| !column.key.nulls_first).collect();
        Self {
            function: spec.function,
            nulls_last,
            locates_partitions: index.locates_partitions,
            skipper: None,
            rows,
            returned: 0,
        }
    }

    /// Returns the child's own slot.
    ///
    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`].
    #[inline]
    pub unsafe fn next(&mut self, output: &OutputSlot) -> Option<*mut TupleTableSlot> {
        let walk =
            Walk { function: self.function, nulls_last: &self.nulls_last, locates_partitions: self.locates_partitions };
        let skipper = self.skipper.get_or_insert_with(|| Skipper::new(walk, self.rows.scanner.start()));
        let mut cursor = IndexCursor { rows: &mut self.rows, output };
        skipper.next(walk, &mut cursor).then(|| {
            self.returned += 1;
            self.rows.slot
        })
    }

    pub fn rescan(&mut self) {
        self.skipper = None;
    }

    pub fn counters(&self) -> Counters {
        self.rows.counters.with([(Counter::Removed, self.rows.counters.get(Counter::RowsIn) - self.returned)])
    }
}

/// The child as an [`OrderedIndex`]. This trusts the skipper to look at a row only after `advance` has returned true,
/// and at saved keys only after it has saved them.
struct IndexCursor<'a> {
    rows: &'a mut Rows,
    output: &'a OutputSlot,
}

impl IndexCursor<'_> {
    /// The current row, deformed as far as the keys.
    #[inline]
    fn fields(&self) -> Fields {
        // SAFETY: there is a current row, and this runs only below `next`, which allows an error to jump.
        unsafe {
            deform(self.rows.slot, self.rows.reach);
            Fields::of(self.rows.slot)
        }
    }

    #[inline]
    fn equals_remembered(&self, keys: &[SortedKey]) -> bool {
        // SAFETY: the remembered row has the keys' layout.
        unsafe { compare_row(keys, self.fields(), &self.rows.remembered, self.rows.scratch) }.is_eq()
    }
}

impl OrderedIndex for IndexCursor<'_> {
    fn seek(&mut self, range: IndexRange) {
        self.rows.counters.count(Counter::Descents);
        // SAFETY: the anchor changes only just before another seek.
        unsafe { self.rows.scanner.seek(range, &self.rows.anchor) };
    }

    #[inline]
    fn advance(&mut self) -> bool {
        check_interrupts();
        // SAFETY: nothing points into the previous row's memory. This runs only below `next`, which allows an error to
        // jump.
        unsafe {
            self.rows.scratch.reset();
            let Some(slot) = self.rows.child.next() else { return false };
            self.rows.slot = slot;
        }
        self.rows.counters.count(Counter::RowsIn);
        true
    }

    #[inline]
    fn page_visits(&self) -> u64 {
        // SAFETY: the counters are the backend's own, and are copied.
        let usage = unsafe { pg_sys::pgBufferUsage };
        (usage.shared_blks_hit + usage.shared_blks_read + usage.local_blks_hit + usage.local_blks_read) as u64
    }

    fn remember(&mut self) {
        let (fields, rows) = (self.fields(), &mut *self.rows);
        // SAFETY: the current row is deformed.
        unsafe {
            resize(&mut rows.remembered, rows.keys.measure(fields, rows.scratch));
            rows.keys.write(fields, &mut rows.remembered);
        }
    }

    fn in_remembered_partition(&mut self) -> bool {
        self.equals_remembered(&self.rows.partition)
    }

    fn is_peer_of_remembered(&mut self) -> bool {
        self.equals_remembered(&self.rows.order)
    }

    fn anchor(&mut self) {
        resize(&mut self.rows.anchor, self.rows.remembered.len());
        self.rows.anchor.copy_from_slice(&self.rows.remembered);
    }

    fn anchor_is_null(&self, column: usize) -> bool {
        self.rows.scanner.anchor_is_null(column, &self.rows.anchor)
    }

    fn bound(&mut self) -> Option<u64> {
        // SAFETY: there is a current row, which goes to the output for the bound to read.
        unsafe {
            self.output.copy_from(self.rows.slot);
            self.output.finish();
            self.output.bound()
        }
    }
}
