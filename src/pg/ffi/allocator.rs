//! The global allocator. When memory runs out it raises an error, as `palloc` does. Rust's default is to abort, which
//! would make the postmaster restart the cluster.
//!
//! An allocator may not unwind, so a failed request is handled in the first of these ways that applies:
//!
//! 1. A caller that can do without the memory, under [`allocation::optional`], gets a null pointer.
//! 2. Any other is served from a small static reserve. The next [`check_exhaustion`] then unwinds, which frees our
//!    memory.
//! 3. If the reserve is too small, the error is raised at once. That leaks what the frames that it jumps over held.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, MemoryContext, MemoryContextCounters, MemoryContextMethods, MemoryStatsPrintFunc};

use super::memory::new_context;
use super::raw::{errcode, errfinish, errmsg, errstart, pg_snprintf};
use crate::algo::allocation::{self, OutOfMemory};

/// The programs that `cargo test` builds have no server to raise an error in.
#[cfg_attr(not(test), global_allocator)]
#[cfg_attr(test, expect(dead_code))]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

/// Must cover the small allocations between two calls of [`check_exhaustion`]. Untouched pages take no memory.
const RESERVE_BYTES: usize = 512 << 10;

static mut RESERVE: [u8; RESERVE_BYTES] = [0; RESERVE_BYTES];
/// The reserve is a bump allocator, which starts over once all of its blocks have been freed.
static RESERVE_USED: Counter = Counter::new();
static RESERVE_BLOCKS: Counter = Counter::new();
static HAS_FAILED: AtomicBool = AtomicBool::new(false);
static HEAP_BYTES: Counter = Counter::new();

/// A counter for a static. A backend has one thread, so it is updated without a locked instruction.
struct Counter(AtomicUsize);

impl Counter {
    const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn change(&self, added: usize, removed: usize) {
        self.0.store(self.get().wrapping_add(added).wrapping_sub(removed), Relaxed);
    }
}

fn reserve_start() -> *mut u8 {
    (&raw mut RESERVE).cast()
}

fn is_in_reserve(block: *mut u8) -> bool {
    block.addr().wrapping_sub(reserve_start().addr()) < RESERVE_BYTES
}

/// What to return for a request that the system has refused.
#[cold]
fn after_failure(layout: Layout) -> *mut u8 {
    if allocation::is_optional() {
        return ptr::null_mut();
    }
    HAS_FAILED.store(true, Relaxed);
    let (start, used) = (reserve_start(), RESERVE_USED.get());
    let offset = (start.addr() + used).next_multiple_of(layout.align()) - start.addr();
    if offset.saturating_add(layout.size()) > RESERVE_BYTES {
        // SAFETY: this breaks Rust's rules, since the jump skips destructors, but the only alternative is an abort. A
        // collection allocates before it changes, so whatever outlives the jump can still be dropped.
        unsafe { raise_out_of_memory() }
    }
    RESERVE_USED.change(offset + layout.size(), used);
    RESERVE_BLOCKS.change(1, 0);
    start.wrapping_add(offset)
}

// SAFETY: a block is the system's, or an aligned part of the reserve that no live block overlaps.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is the caller's, which the trait requires to be valid.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() {
            return after_failure(layout);
        }
        HEAP_BYTES.change(layout.size(), 0);
        block
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if is_in_reserve(block) {
            RESERVE_BLOCKS.change(0, 1);
            RESERVE_USED.change(0, if RESERVE_BLOCKS.get() == 0 { RESERVE_USED.get() } else { 0 });
            return;
        }
        HEAP_BYTES.change(0, layout.size());
        // SAFETY: a block outside the reserve came from the system, with this layout.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the trait promises a live block of `layout` and a valid size. The copy fits in both blocks.
        unsafe {
            let resized = if is_in_reserve(block) { ptr::null_mut() } else { System.realloc(block, layout, size) };
            if !resized.is_null() {
                HEAP_BYTES.change(size, layout.size());
                return resized;
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

/// Unwinds with [`OutOfMemory`] if an allocation has failed, and memory is still short.
#[inline]
pub fn check_exhaustion() {
    #[cold]
    fn unwind_if_still_short() {
        HAS_FAILED.store(false, Relaxed);
        // The flag may date from an earlier statement, so try an allocation. `black_box` keeps that from being
        // optimized away.
        let mut probe = Vec::<u8>::new();
        if !allocation::optional(|| probe.try_reserve_exact(RESERVE_BYTES)) {
            std::panic::resume_unwind(Box::new(OutOfMemory));
        }
        std::hint::black_box(probe);
    }
    if HAS_FAILED.load(Relaxed) {
        unwind_if_still_short();
    }
}

/// Raises SQLSTATE 53200. It allocates only in `ErrorContext`, which has memory set aside.
///
/// # Safety
/// A raw call: it jumps over every frame up to the nearest error handler.
pub unsafe fn raise_out_of_memory() -> ! {
    loop {
        // SAFETY: this is `ereport`, with constant texts. At this level `errfinish` does not return.
        unsafe {
            errstart(pg_sys::PGERROR as c_int, ptr::null());
            errcode(PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int);
            errmsg(c"out of memory".as_ptr());
            errfinish(c"allocator.rs".as_ptr(), line!() as c_int, c"raise_out_of_memory".as_ptr());
        }
    }
}

/// Shows Rust's heap in `pg_backend_memory_contexts`, through an empty context whose `stats` method reports the heap's
/// size. The heap is not a real context, because that would copy a large table each time that it grows.
pub fn show_as_memory_context() {
    unsafe extern "C-unwind" fn report(
        context: MemoryContext,
        print: MemoryStatsPrintFunc,
        print_state: *mut c_void,
        totals: *mut MemoryContextCounters,
        to_stderr: bool,
    ) {
        let (bytes, mut text) = (HEAP_BYTES.get(), [0; 64]);
        // SAFETY: the arguments are those of a context's `stats` method. The server calls it when memory has run out
        // too, so the text is on the stack, and its one number is a `size_t`.
        unsafe {
            if let Some(totals) = totals.as_mut() {
                totals.totalspace += bytes;
            }
            if let Some(print) = print {
                pg_snprintf(text.as_mut_ptr(), text.len(), c"%zu total".as_ptr(), bytes);
                print(context, print_state, text.as_ptr(), to_stderr);
            }
        }
    }
    // SAFETY: the context and its methods, a copy of a live table, last as long as the process.
    unsafe {
        let context = new_context(c"pg_winnow");
        pg_sys::MemoryContextSetParent(context, pg_sys::TopMemoryContext);
        (*context).methods = Box::leak(Box::new(MemoryContextMethods { stats: Some(report), ..*(*context).methods }));
    }
}
