//! Version differences that affect SharedCteScan.

use pgrx::pg_sys::{MinimalTuple, TupleTableSlot};

/// Whether a projection's `evalfunc` takes a pointer to a null flag. From 18 on it must be given NULL.
pub const PROJECTION_HAS_VALUE: bool = cfg!(not(feature = "pg18"));

/// `ExecCopySlotMinimalTuple`, into the current memory context.
///
/// # Safety
/// A raw call, out of which an error jumps. `slot` holds a row.
#[inline]
pub unsafe fn copy_minimal_tuple(slot: *mut TupleTableSlot) -> Option<MinimalTuple> {
    // SAFETY: `slot` holds a row, so its operations table is set.
    unsafe {
        let copy = (*(*slot).tts_ops).copy_minimal_tuple?;
        #[cfg(not(feature = "pg18"))]
        return Some(copy(slot));
        #[cfg(feature = "pg18")]
        return Some(copy(slot, 0));
    }
}
