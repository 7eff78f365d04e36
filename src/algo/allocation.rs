//! Allocations whose size the data decides. Rust aborts when one fails, and that would restart the whole server.

/// What a failed allocation unwinds with.
pub struct OutOfMemory;

/// Makes room for `total` items, and no more than that.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, total: usize) {
    if total > items.capacity() && items.try_reserve_exact(total - items.len()).is_err() {
        std::panic::resume_unwind(Box::new(OutOfMemory));
    }
}

/// New words are zero.
#[inline]
pub fn resize(words: &mut Vec<u64>, length: usize) {
    reserve(words, length);
    words.resize(length, 0);
}

/// Collects `count` items.
pub fn collect<T>(count: usize, items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut collected = Vec::new();
    reserve(&mut collected, count);
    collected.extend(items);
    collected
}
