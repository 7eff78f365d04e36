//! Allocations whose size depends on the data, and may so exceed the reserve with which the global allocator survives a
//! failure.

use std::cell::Cell;

/// What a failed allocation unwinds with.
pub struct OutOfMemory;

thread_local! {
    static IS_OPTIONAL: Cell<bool> = const { Cell::new(false) };
}

/// Makes a `try_reserve` call, and returns whether it succeeded. Only inside this function does the global allocator
/// report a failure to its caller. Elsewhere it raises an error.
#[inline]
pub fn optional<E>(try_reserve: impl FnOnce() -> Result<(), E>) -> bool {
    IS_OPTIONAL.set(true);
    let is_reserved = try_reserve().is_ok();
    IS_OPTIONAL.set(false);
    is_reserved
}

/// Whether the allocation under way was asked for through [`optional`].
pub fn is_optional() -> bool {
    IS_OPTIONAL.get()
}

/// Makes room for exactly `total` items, or unwinds with [`OutOfMemory`].
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, total: usize) {
    if total > items.capacity() && !optional(|| items.try_reserve_exact(total - items.len())) {
        std::panic::resume_unwind(Box::new(OutOfMemory));
    }
}

/// `Vec::resize` with default values, through [`reserve`].
#[inline]
pub fn resize<T: Clone + Default>(items: &mut Vec<T>, length: usize) {
    reserve(items, length);
    items.resize(length, T::default());
}

/// Collects `count` items, through [`reserve`].
pub fn collect<T>(count: usize, items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut collected = Vec::new();
    reserve(&mut collected, count);
    collected.extend(items);
    collected
}
