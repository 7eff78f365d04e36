//! Makes a Seq Scan start near the end of its table, and wrap around, as a synchronized scan does.
//!
//! A table that grows in time has its latest rows at the end. Read from the start, each row is the best of its
//! partition so far, and must be stored. Once the last pages have been seen, nearly all other rows are dropped at a
//! glance.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pgrx::pg_sys::{
    self, BlockNumber, HeapScanDescData, NodeTag, ParallelBlockTableScanDescData, ScanOptions, ScanState,
};

use super::child::Child;

/// The share of the table that is read first. A larger one holds the best rows of more partitions, and is itself read
/// the slow way. It is also enough for a worker that starts late to get a part.
const END_SHARE: f64 = 1.0 / 6.0;

/// Does nothing unless the child is a Seq Scan of a heap that has not read a row yet. A rescan starts at the same page.
pub fn start_near_end(child: Child) {
    let start = |blocks: BlockNumber| (f64::from(blocks) * (1.0 - END_SHARE)) as BlockNumber;
    // SAFETY: the tag tells the type, a scan keeps its table open, and the access method tells the descriptors' types.
    unsafe {
        let Some(state) = child.state().as_ref().filter(|state| state.type_ == NodeTag::T_SeqScanState) else { return };
        let (query, scan) = (&*state.state, child.state().cast::<ScanState>());
        let table = (*scan).ss_currentRelation;
        if (*table).rd_tableam != pg_sys::GetHeapamTableAmRoutine() || !query.es_epq_active.is_null() {
            return;
        }
        if let Some(begun) = (*scan).ss_currentScanDesc.as_ref() {
            // The first process to read a parallel scan would choose its start. Each stores the same one before it
            // reads.
            let shared = begun.rs_parallel.cast::<ParallelBlockTableScanDescData>();
            if !shared.is_null() {
                AtomicU32::from_ptr(&raw mut (*shared).phs_startblock).store(start((*shared).phs_nblocks), Relaxed);
            }
            return;
        }
        // `SeqNext` would begin the scan like this, but let it follow other scans of the table.
        let options = ScanOptions::SO_TYPE_SEQSCAN | ScanOptions::SO_ALLOW_STRAT | ScanOptions::SO_ALLOW_PAGEMODE;
        let begun =
            pg_sys::heap_beginscan(table, query.es_snapshot, 0, std::ptr::null_mut(), std::ptr::null_mut(), options);
        let blocks = (*begun.cast::<HeapScanDescData>()).rs_nblocks;
        pg_sys::heap_setscanlimits(begun, start(blocks), pg_sys::InvalidBlockNumber);
        (*scan).ss_currentScanDesc = begun;
    }
}
