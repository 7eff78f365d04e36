//! Takes the rows of a plain Seq Scan a page at a time.
//!
//! When a heap scan enters a page, it pins the page, tests the visibility of all its tuples, checks for serialization
//! conflicts, and lists the visible ones in `rs_vistuples`. So only a page's first row is fetched through the child.
//! The rest are read straight from that list, and the scan is told that it has returned them. That saves most of what a
//! row costs in `ExecScan`, `heap_getnextslot` and `slot_deform_heap_tuple`.

use pgrx::pg_sys::{
    self, Const, Datum, HeapScanDescData, HeapTupleHeaderData, ItemIdData, NodeTag, OffsetNumber, Plan, ScanState, Var,
};

use super::child::Child;
use super::tuple::heap_columns::HeapColumns;
use super::tuple::row::Fields;
use crate::pg::ffi::compat::topn::count_returned_tuples;
use crate::pg::ffi::node::Node;

pub struct HeapPages {
    child: Child,
    keys: HeapColumns,
    others: HeapColumns,
    /// The arrays behind [`Self::fields`]. Constants are filled in once.
    values: Vec<Datum>,
    nulls: Vec<bool>,
    page: *const u8,
    block: pg_sys::BlockNumber,
    /// The part of `rs_vistuples` that is left. The entry before it is the current row's.
    next: *const OffsetNumber,
    end: *const OffsetNumber,
    tuple: *const HeapTupleHeaderData,
}

impl HeapPages {
    /// `None` unless the child is a Seq Scan of a heap without a filter, whose `columns` are constants or different
    /// columns of the table. Those and `keys`, which are among them, are positions in its rows. Call it while the node
    /// starts.
    pub fn new(child: Child, keys: &[usize], columns: &[usize]) -> Option<Self> {
        // SAFETY: the tag tells the type, and a scan keeps its table open until it ends.
        unsafe {
            let state = child.state().as_ref().filter(|it| it.type_ == NodeTag::T_SeqScanState && it.qual.is_null())?;
            let (table, query) = ((*child.state().cast::<ScanState>()).ss_currentRelation, &*state.state);
            // A scan works a page at a time only under an MVCC snapshot.
            let has_pages = (*table).rd_tableam == pg_sys::GetHeapamTableAmRoutine()
                && query.es_epq_active.is_null()
                && query.es_snapshot.as_ref()?.snapshot_type == pg_sys::SnapshotType::SNAPSHOT_MVCC;
            let outputs = Node::<Plan>::from_ptr(state.plan).filter(|_| has_pages)?.outputs();
            let (mut values, mut nulls) = (vec![Datum::null(); outputs.len()], vec![true; outputs.len()]);
            let mut wanted: Vec<(usize, usize)> = Vec::new();
            for (position, entry) in outputs.iter().enumerate() {
                if let Some(constant) = entry.value()?.cast::<Const>() {
                    (values[position], nulls[position]) = (constant.constvalue, constant.constisnull);
                    continue;
                }
                let index = usize::try_from(entry.value()?.cast::<Var>()?.varattno - 1).ok()?;
                if columns.contains(&position) {
                    wanted.iter().all(|(other, _)| *other != index).then(|| wanted.push((index, position)))?;
                }
            }
            let (keys, others): (Vec<_>, Vec<_>) = wanted.iter().partition(|(_, position)| keys.contains(position));
            Some(Self {
                child,
                keys: HeapColumns::new((*table).rd_att, &keys),
                others: HeapColumns::new((*table).rd_att, &others),
                values,
                nulls,
                page: std::ptr::null(),
                block: 0,
                next: std::ptr::null(),
                end: std::ptr::null(),
                tuple: std::ptr::null(),
            })
        }
    }

    /// The current row's columns, at their positions in the child's rows.
    #[inline(always)]
    pub fn fields(&mut self) -> Fields {
        Fields { values: self.values.as_mut_ptr(), nulls: self.nulls.as_mut_ptr() }
    }

    /// Moves to the next row, and reads its keys. False at the end.
    ///
    /// # Safety
    /// A raw call, as in [`super::child`]. [`Self::leave_page`] has been called if the child was rescanned.
    #[inline(always)]
    pub unsafe fn advance(&mut self) -> bool {
        // SAFETY: the scan keeps the page pinned and the list as it is, until it is asked for another row. A pin keeps
        // tuples from moving.
        unsafe {
            if self.next == self.end && !self.enter_page() {
                return false;
            }
            self.tuple = self.tuple_at(*self.next);
            self.next = self.next.add(1);
            let fields = self.fields();
            self.keys.read(self.tuple, fields);
        }
        true
    }

    /// Reads the keys of the row that follows so many more, if the page has it.
    ///
    /// # Safety
    /// [`Self::leave_page`] has been called if the child was rescanned.
    #[inline(always)]
    pub unsafe fn peek(&mut self, skipped: usize) -> bool {
        let (entry, fields) = (self.next.wrapping_add(skipped), self.fields());
        // SAFETY: the entry is in the list, and the page is still pinned.
        (entry < self.end).then(|| unsafe { self.keys.read(self.tuple_at(*entry), fields) }).is_some()
    }

    /// Mirrors `PageGetItem`.
    ///
    /// # Safety
    /// The page has a tuple with that number.
    #[inline(always)]
    unsafe fn tuple_at(&self, number: OffsetNumber) -> *const HeapTupleHeaderData {
        // SAFETY: the page's line pointers follow its header, and this one points into the page.
        unsafe {
            let items = self.page.add(std::mem::offset_of!(pg_sys::PageHeaderData, pd_linp)).cast::<ItemIdData>();
            self.page.add((*items.add(usize::from(number) - 1)).lp_off() as usize).cast()
        }
    }

    /// # Safety
    /// As for [`Self::advance`].
    #[inline(never)]
    unsafe fn enter_page(&mut self) -> bool {
        // SAFETY: a Seq Scan of a heap that has returned a row has a heap scan, whose current tuple is the one at
        // `rs_cindex` of the list, and lies in the buffer `rs_cbuf`.
        unsafe {
            if self.child.next().is_none() {
                return false;
            }
            let state = &mut *self.child.state().cast::<ScanState>();
            let scan = &mut *state.ss_currentScanDesc.cast::<HeapScanDescData>();
            let (first, count) = (scan.rs_cindex as usize, scan.rs_ntuples as usize);
            (self.page, self.block) = (pg_sys::BufferGetPage(scan.rs_cbuf).cast(), scan.rs_cblock);
            let visible = scan.rs_vistuples[first..count].as_ptr_range();
            (self.next, self.end) = (visible.start, visible.end);
            // Touching all tuples at once lets their cache misses overlap.
            let sizes = scan.rs_vistuples[first..count].iter().map(|number| (*self.tuple_at(*number)).t_hoff);
            std::hint::black_box(sizes.fold(0, std::ops::BitXor::bitxor));
            scan.rs_cindex = scan.rs_ntuples - 1;
            let taken = count - first - 1;
            count_returned_tuples(state.ss_currentRelation, taken);
            if let Some(instrument) = state.ps.instrument.as_mut() {
                instrument.tuplecount += taken as f64;
            }
        }
        true
    }

    /// Reads the current row's other columns.
    ///
    /// # Safety
    /// There is a current row.
    #[inline(always)]
    pub unsafe fn complete(&mut self) {
        let fields = self.fields();
        // SAFETY: the tuple's page is still pinned.
        unsafe { self.others.read(self.tuple, fields) }
    }

    /// The current row's block and its number there.
    ///
    /// # Safety
    /// There is a current row.
    #[inline]
    pub unsafe fn location(&self) -> (pg_sys::BlockNumber, OffsetNumber) {
        // SAFETY: `advance` has just stepped over that entry.
        (self.block, unsafe { *self.next.sub(1) })
    }

    pub fn leave_page(&mut self) {
        self.next = self.end;
    }
}
