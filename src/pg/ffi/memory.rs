//! Memory contexts.

use std::ffi::CStr;

use pgrx::pg_sys::{self, MemoryContext};

/// Runs `body` with `context` as the current memory context. After an error, whoever catches it switches back.
///
/// This trusts that `context` is live, as `MemoryContextSwitchTo` does. It is not dereferenced here.
#[inline(always)]
pub fn in_context<R>(context: MemoryContext, body: impl FnOnce() -> R) -> R {
    // SAFETY: the backend's only thread swaps the global.
    let switch_to = |context| unsafe { (&raw mut pg_sys::CurrentMemoryContext).replace(context) };
    let outer = switch_to(context);
    let result = body();
    switch_to(outer);
    result
}

/// A new child of the current context, with `ALLOCSET_DEFAULT_SIZES`.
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
