//! Restarts an ordinary btree scan at one range of its index after another.
//!
//! The child's scan key array is replaced by one of ours, which holds the child's own keys and those of the range, in
//! column order. A btree fixes the number of keys in `btbeginscan`, so a range with fewer keys repeats its last one to
//! fill the array. Visibility, filters, row security and predicate locks all remain the child's work.

use std::ffi::c_int;
use std::ptr;

use pgrx::pg_sys::{self, Datum, IndexOnlyScanState, IndexScanDesc, IndexScanState, NodeTag, Oid, ScanKeyData};

use crate::algo::topn::skipper::{ColumnTest, IndexRange};
use crate::pg::ffi::errors::{check_interrupts, protect};
use crate::pg::ffi::raw::index_rescan;
use crate::pg::scan::child::Child;
use crate::pg::scan::partition_topn::spec::{IndexColumn, IndexSpec};
use crate::pg::scan::tuple::datum::{Scratch, array_elements};
use crate::pg::scan::tuple::keys::SortedKey;
use crate::pg::scan::tuple::row::StoredColumn;

/// The scan keys that a range may put on one partition column. Their arguments are filled in from the anchor row.
struct ColumnKeys {
    /// Where the anchor row has this column.
    stored: StoredColumn,
    equal: ScanKeyData,
    after: ScanKeyData,
}

fn null_test(number: i16, flag: u32) -> ScanKeyData {
    ScanKeyData { sk_flags: (pg_sys::SK_ISNULL | flag) as c_int, sk_attno: number, ..Default::default() }
}

fn comparison(column: &IndexColumn, strategy: u32, operator: Oid) -> ScanKeyData {
    let mut key = ScanKeyData::default();
    // SAFETY: the operator is the index's own for that strategy, and its function is looked up in the query's memory.
    unsafe {
        let (function, collation) = (pg_sys::get_opcode(operator), column.key.collation);
        let (number, subtype) = (column.number, column.input_type);
        pg_sys::ScanKeyEntryInitialize(
            &raw mut key,
            0,
            number,
            strategy as _,
            subtype,
            collation,
            function,
            Datum::null(),
        );
    }
    key
}

impl ColumnKeys {
    fn new(column: &IndexColumn, stored: StoredColumn) -> Self {
        let strategy = if column.descending { pg_sys::BTLessStrategyNumber } else { pg_sys::BTGreaterStrategyNumber };
        Self {
            stored,
            equal: comparison(column, pg_sys::BTEqualStrategyNumber, column.key.equality_operator),
            after: comparison(column, strategy, column.later_operator),
        }
    }

    /// The key for `test`, or if there is no test, for equality with the anchor.
    fn key(&self, test: Option<ColumnTest>, anchor: &[u64]) -> Option<ScanKeyData> {
        let number = self.equal.sk_attno;
        let compare = |key| match self.stored.read(anchor) {
            Some(sk_argument) => ScanKeyData { sk_argument, ..key },
            None => null_test(number, pg_sys::SK_SEARCHNULL),
        };
        Some(match test {
            Some(ColumnTest::Any) => return None,
            None => compare(self.equal),
            Some(ColumnTest::AfterAnchor) => compare(self.after),
            Some(ColumnTest::IsNull) => null_test(number, pg_sys::SK_SEARCHNULL),
            Some(ColumnTest::NotNull) => null_test(number, pg_sys::SK_SEARCHNOTNULL),
        })
    }
}

pub struct RangeScanner {
    child: Child,
    /// Pointers to the child's `ScanDesc`, `NumScanKeys` and `VMBuffer` fields. The last is null unless it is an
    /// index-only scan.
    descriptor: *mut IndexScanDesc,
    count: *mut c_int,
    map_page: *mut pg_sys::Buffer,
    /// The child's original keys, whose run-time values `ExecReScan` still updates, and the array that it now reads
    /// instead.
    own: *const [ScanKeyData],
    active: *mut [ScanKeyData],
    columns: Vec<ColumnKeys>,
    /// The order of the key list, if there is one, and the memory that holds its elements.
    list: Option<(SortedKey, Scratch)>,
    /// The distinct elements of the key list, in scan order.
    elements: *const [Datum],
    /// A buffer in which `seek` assembles the keys.
    building: Vec<ScanKeyData>,
}

impl RangeScanner {
    /// Call it while the node starts. `stored` says where an anchor row has each of the spec's columns.
    pub fn new(child: Child, spec: &IndexSpec, stored: &[StoredColumn]) -> Self {
        let state = child.state();
        // SAFETY: the tag tells the type. The scan has not been opened, and keeps these fields as long as the query.
        let (keys, count, descriptor, map_page) = unsafe {
            match (*state).type_ {
                NodeTag::T_IndexScanState => {
                    let scan = &mut *state.cast::<IndexScanState>();
                    (&mut scan.iss_ScanKeys, &mut scan.iss_NumScanKeys, &raw mut scan.iss_ScanDesc, ptr::null_mut())
                }
                NodeTag::T_IndexOnlyScanState => {
                    let scan = &mut *state.cast::<IndexOnlyScanState>();
                    (
                        &mut scan.ioss_ScanKeys,
                        &mut scan.ioss_NumScanKeys,
                        &raw mut scan.ioss_ScanDesc,
                        &raw mut scan.ioss_VMBuffer,
                    )
                }
                _ => pgrx::error!("PartitionTopN's index strategy needs an index scan as its child"),
            }
        };
        let own = ptr::slice_from_raw_parts(if keys.is_null() { ptr::dangling() } else { *keys }, *count as usize);
        let total = own.len() + spec.columns.len();
        // SAFETY: all zeroes is a valid key, and `start` fills the array before the scan reads it.
        (*keys, *count) = (unsafe { pg_sys::palloc0(total * size_of::<ScanKeyData>()) }.cast(), total as c_int);
        let list = spec.list.map(|list| {
            // SAFETY: the new context lives as long as the query, and is for the list alone.
            let memory = unsafe { Scratch::new(pg_sys::CreateExprContext((*state).state)) };
            (SortedKey::new(&list.key, StoredColumn::of_type(list.element_type)), memory)
        });
        Self {
            child,
            descriptor,
            count,
            map_page,
            own,
            active: ptr::slice_from_raw_parts_mut(*keys, total),
            columns: spec.columns.iter().zip(stored).map(|(column, stored)| ColumnKeys::new(column, *stored)).collect(),
            list,
            elements: &[],
            building: Vec::with_capacity(total),
        }
    }

    /// Rescans the child, which evaluates its run-time keys. Returns the number of distinct values in the key list, or
    /// 1 if there is no list.
    pub fn start(&mut self) -> usize {
        // SAFETY: the scan is not running, so nothing reads the array. The old keys must go, because the rescan frees
        // what they point to before it copies the array.
        unsafe { (*self.active).fill(null_test(1, 0)) };
        self.child.rescan_now();
        let Some((order, memory)) = &self.list else { return 1 };
        // SAFETY: the scan's keys are current, and the planner left just one array among them. The last list is done
        // with, and the closure has nothing to drop.
        unsafe {
            memory.reset();
            let array = (*self.own).iter().find(|key| is_array(key) && key.sk_flags as u32 & pg_sys::SK_ISNULL == 0);
            let Some(array) = array else { return 0 };
            let (_, elements) = memory.call(|| array_elements(array.sk_argument));
            let compare = |a: &Datum, b: &Datum| {
                check_interrupts();
                order.compare(Some(*a), Some(*b), *memory)
            };
            elements.sort_unstable_by(compare);
            let mut distinct = 0;
            for index in 0..elements.len() {
                if distinct == 0 || compare(&elements[distinct - 1], &elements[index]).is_ne() {
                    elements[distinct] = elements[index];
                    distinct += 1;
                }
            }
            self.elements = &elements[..distinct];
            distinct
        }
    }

    /// Positions the scan at the start of a range.
    ///
    /// # Safety
    /// `anchor` holds the columns that the range compares with, and does not change while the scan is advanced.
    pub unsafe fn seek(&mut self, range: IndexRange, anchor: &[u64]) {
        // SAFETY: `start` has made the scan's keys and the list current, and the scan is between rows.
        let (own, elements, active) = unsafe { (&*self.own, &*self.elements, &mut *self.active) };
        let last_column = self.columns.last().map_or(0, |column| column.equal.sk_attno);
        let own = own.iter().filter(|key| !range.is_locating || key.sk_attno <= last_column).map(|key| {
            if is_array(key) {
                let sk_flags = key.sk_flags & !(pg_sys::SK_SEARCHARRAY as c_int);
                ScanKeyData { sk_flags, sk_argument: elements[range.element], ..*key }
            } else {
                *key
            }
        });
        let tests = std::iter::repeat_n(None, range.equal).chain(range.test.map(Some));
        self.building.clear();
        self.building
            .extend(own.chain(self.columns.iter().zip(tests).filter_map(|(column, test)| column.key(test, anchor))));
        self.building.sort_unstable_by_key(|key| key.sk_attno);
        if let Some(last) = self.building.last().copied() {
            self.building.resize(active.len(), last);
            active.copy_from_slice(&self.building);
        }
        let count = self.building.len() as c_int;
        // SAFETY: the array has the count that the scan was opened with. One that is not open yet reads it as it opens.
        unsafe {
            self.set_count(count);
            let scan = *self.descriptor;
            if !scan.is_null() {
                protect(|| index_rescan(scan, active.as_mut_ptr(), count, ptr::null_mut(), 0));
            }
        }
    }

    /// Closes the scan if it was opened with another number of keys. `IndexNext` opens it again when it is asked for a
    /// row.
    fn set_count(&mut self, count: c_int) {
        // SAFETY: the fields belong to the child, which is between rows. The visibility map page is released here,
        // because `IndexOnlyNext` resets that field without unpinning it when it opens a scan.
        unsafe {
            if self.count.replace(count) == count || (*self.descriptor).is_null() {
                return;
            }
            pg_sys::index_endscan(self.descriptor.replace(ptr::null_mut()));
            if let Some(page) = self.map_page.as_mut().filter(|page| **page != pg_sys::InvalidBuffer as pg_sys::Buffer)
            {
                pg_sys::ReleaseBuffer(std::mem::take(page));
            }
        }
    }

    pub fn anchor_is_null(&self, column: usize, anchor: &[u64]) -> bool {
        self.columns[column].stored.read(anchor).is_none()
    }
}

fn is_array(key: &ScanKeyData) -> bool {
    key.sk_flags as u32 & pg_sys::SK_SEARCHARRAY != 0
}
