//! Fetches the kept rows from their table again, so that the hash table need only hold their keys and TIDs.
//!
//! The TIDs are collected and sorted first, so the table is read in physical order, as by a bitmap heap scan.

use pgrx::itemptr::u64_to_item_pointer;
use pgrx::pg_sys::{self, ItemPointerData, NodeTag, ProjectionInfo, Relation, ScanState, Snapshot, TupleTableSlot};

use crate::algo::{LONGEST_SORT, allocation};
use crate::pg::scan::child::{Child, apply_projection};

/// The TIDs get an eighth of the node's memory. More would allow longer sorted batches, and leave less for the hash
/// table.
const MEMORY_DIVISOR: usize = 8;

/// Each TID has a `T` that is returned with its row.
pub struct Refetch<T> {
    table: Relation,
    snapshot: Snapshot,
    slot: *mut TupleTableSlot,
    /// The child's projection, or null. A scan projects if its table has a dropped column, or one that was added with a
    /// default.
    projection: *mut ProjectionInfo,
    addresses: Vec<(u64, T)>,
    capacity: usize,
    /// Whether `addresses` has been sorted in descending order, and is being emptied from its end.
    fetching: bool,
    /// The largest size of `addresses`, in bytes.
    pub peak_memory: usize,
}

impl<T> Refetch<T> {
    /// `None` unless the child is a Seq Scan of a heap table, outside EvalPlanQual. Call it while the node starts.
    pub fn new(child: Child, memory: usize) -> Option<Self> {
        // SAFETY: the tag tells the type. The executor drops the slots in its table when the query ends.
        unsafe {
            let state = child.state().as_ref().filter(|state| state.type_ == NodeTag::T_SeqScanState)?;
            let (table, query) = ((*child.state().cast::<ScanState>()).ss_currentRelation, state.state);
            let is_plain = (*(*table).rd_rel).relam == pg_sys::HEAP_TABLE_AM_OID && (*query).es_epq_active.is_null();
            is_plain.then(|| Self {
                table,
                snapshot: (*query).es_snapshot,
                slot: pg_sys::table_slot_create(table, &raw mut (*query).es_tupleTable),
                projection: state.ps_ProjInfo,
                addresses: Vec::new(),
                capacity: (memory / MEMORY_DIVISOR / size_of::<(u64, T)>()).min(LONGEST_SORT),
                fetching: false,
                peak_memory: 0,
            })
        }
    }

    /// The most memory that the TIDs take.
    pub fn memory(&self) -> usize {
        self.capacity * size_of::<(u64, T)>()
    }

    pub fn clear(&mut self) {
        (self.addresses, self.fetching) = (Vec::new(), false);
    }

    /// Adds a TID, and starts fetching if the batch is full. Call it only after [`Self::next`] has returned `None`.
    pub fn push(&mut self, address: u64, attached: T) {
        let count = self.addresses.len();
        if count == self.addresses.capacity() {
            allocation::reserve(&mut self.addresses, (2 * count).max(64).min(self.capacity));
            self.peak_memory = self.peak_memory.max(self.addresses.capacity() * size_of::<(u64, T)>());
        }
        self.addresses.push((address, attached));
        if self.addresses.len() >= self.capacity {
            self.start();
        }
    }

    /// Starts to fetch the collected TIDs. Returns false if there are none.
    pub fn start(&mut self) -> bool {
        self.addresses.sort_unstable_by_key(|(address, _)| std::cmp::Reverse(*address));
        self.fetching = !self.addresses.is_empty();
        self.fetching
    }

    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`]. The addresses came from the child's rows.
    pub unsafe fn next(&mut self) -> Option<(*mut TupleTableSlot, T)> {
        let (address, attached) = self.addresses.pop_if(|_| self.fetching)?;
        self.fetching = !self.addresses.is_empty();
        let mut pointer = ItemPointerData::default();
        u64_to_item_pointer(address, &mut pointer);
        // SAFETY: this is `table_tuple_fetch_row_version`, on a TID that the same snapshot saw, and that VACUUM so
        // leaves alone.
        let found = unsafe {
            (*(*self.table).rd_tableam).tuple_fetch_row_version?(self.table, &raw mut pointer, self.snapshot, self.slot)
        };
        if !found {
            pgrx::error!("PartitionTopN could not fetch a row again");
        }
        if self.projection.is_null() {
            return Some((self.slot, attached));
        }
        // SAFETY: the projection reads a slot of this kind, and only copies columns and constants. The scan points it
        // at its own row again before each use.
        unsafe {
            (*(*self.projection).pi_exprContext).ecxt_scantuple = self.slot;
            Some((apply_projection(self.projection), attached))
        }
    }
}
