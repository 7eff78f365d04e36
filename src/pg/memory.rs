//! Memory contexts.

use std::ffi::CStr;

use pgrx::pg_sys::{self, MemoryContext};

/// An empty context of the default sizes, below the current one.
pub fn new_context(name: &'static CStr) -> MemoryContext {
    let (least, first_block, largest_block) = (0, 8 << 10, 8 << 20);
    // SAFETY: the name lives as long as the context.
    unsafe {
        pg_sys::AllocSetContextCreateInternal(
            pg_sys::CurrentMemoryContext,
            name.as_ptr(),
            least,
            first_block,
            largest_block,
        )
    }
}
