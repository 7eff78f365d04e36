//! Version differences that SharedCteScan meets.

use pgrx::pg_sys::{MinimalTuple, TupleTableSlot};

/// `ExecCopySlotMinimalTuple`, into the current memory context.
///
/// # Safety
/// A raw call, out of which an error jumps. `slot` holds a row.
#[inline]
pub unsafe fn copy_minimal_tuple(slot: *mut TupleTableSlot) -> Option<MinimalTuple> {
    // SAFETY: the caller's promise.
    unsafe {
        let copy = (*(*slot).tts_ops).copy_minimal_tuple?;
        #[cfg(not(feature = "pg18"))]
        return Some(copy(slot));
        #[cfg(feature = "pg18")]
        return Some(copy(slot, 0));
    }
}
