//! Makes `CopyErrorData` copy into memory that was set aside, so that an out-of-memory error can be caught.
//!
//! An error is copied before it unwinds through Rust, by [`super::errors`] or by pgrx's wrapper of a server function.
//! pgrx copies into the context that may just have run out, and retries a copy that fails, until the server gives up
//! with a PANIC. So `build.rs` has the linker (`--wrap`) put this module's function in place of `CopyErrorData`.

use std::cell::Cell;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, ErrorData, MemoryContext};

use super::raw::{__real_CopyErrorData, MemoryContextReset};

/// Twice the 8 kB that PostgreSQL reserves in `ErrorContext`.
const BYTES_SET_ASIDE: usize = 16 << 10;

thread_local! {
    /// Copies alternate between two contexts, because an error that is raised again still points into its previous
    /// copy.
    static CONTEXTS: Cell<[MemoryContext; 2]> = const { Cell::new([null_mut(); 2]) };
}

/// Creates the two contexts. `_PG_init` calls it before anything that can raise an error.
pub fn set_memory_aside() {
    let (name, size) = (c"pg_winnow error copy".as_ptr(), BYTES_SET_ASIDE);
    // SAFETY: the name and the parent last as long as the process. A context keeps its first block when it is reset.
    let new_context =
        |()| unsafe { pg_sys::AllocSetContextCreateInternal(pg_sys::TopMemoryContext, name, size, size, size) };
    CONTEXTS.set([(); 2].map(new_context));
}

/// Copies the current error. The copy stays valid through the next call, and is freed by the one after that.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __wrap_CopyErrorData() -> *mut ErrorData {
    let [older, newer] = CONTEXTS.get();
    CONTEXTS.set([newer, older]);
    // SAFETY: the caller has caught an error, and this frame has nothing to drop. If the copy itself runs out of
    // memory, that new error has no context lines and so is small enough to copy. Its handler restores both globals.
    unsafe {
        if older.is_null() {
            return __real_CopyErrorData();
        }
        MemoryContextReset(older);
        let memory = (&raw mut pg_sys::CurrentMemoryContext).replace(older);
        let callbacks = (&raw mut pg_sys::error_context_stack).replace(null_mut());
        let copy = __real_CopyErrorData();
        (pg_sys::CurrentMemoryContext, pg_sys::error_context_stack) = (memory, callbacks);
        copy
    }
}
