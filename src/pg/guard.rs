//! Carries errors between PostgreSQL's `longjmp` and Rust's unwinding without changing them.
//!
//! pgrx's wrappers (every `pg_sys` function) also turn an error into unwinding, but drop its context, its position,
//! its constraint name and any custom SQLSTATE. So a call that can run a user's code, or a child plan, takes one of
//! two other ways, through a raw `extern` declaration or a function pointer:
//!
//! - inside [`protect`], when Rust frames with destructors lie between it and the nearest [`boundary`];
//! - bare, on the per-row path, when none does. The error then jumps straight over our frames.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys::{self, ErrorData, panic::pgrx_extern_c_guard};
use pgrx::{PgSqlErrorCode, ereport};

use crate::algo::allocation::OutOfMemory;

unsafe extern "C-unwind" {
    fn ReThrowError(error: *mut ErrorData) -> !;
    fn ProcessInterrupts();
    fn check_stack_depth();
}

/// A server error, copied whole into the memory context that was current when the failing call began.
pub struct ServerError(*mut ErrorData);

// SAFETY: a backend has one thread. The bound exists only because unwinding payloads require it.
unsafe impl Send for ServerError {}

impl ServerError {
    pub fn sqlstate(&self) -> i32 {
        // SAFETY: `CopyErrorData` made the pointer, and its context outlives the unwinding.
        unsafe { (*self.0).sqlerrcode }
    }

    /// Unwinds to the nearest [`boundary`], which raises the error again.
    pub fn resume(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

/// Wraps the body of every function that PostgreSQL calls. Unwinding ends here and becomes a server error.
#[inline]
pub fn boundary<R>(body: impl FnOnce() -> R) -> R {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(value) => value,
        Err(payload) => raise(payload),
    }
}

#[cold]
fn raise(payload: Box<dyn std::any::Any + Send>) -> ! {
    let error = match payload.downcast::<ServerError>() {
        Ok(error) => error.0,
        // SAFETY: the caller is a function called by PostgreSQL, and holds nothing that needs dropping.
        Err(other) => unsafe {
            pgrx_extern_c_guard(|| {
                if other.is::<OutOfMemory>() {
                    ereport!(ERROR, PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "out of memory");
                }
                resume_unwind(other)
            })
        },
    };
    // SAFETY: as above, and the error data is a complete copy.
    unsafe { ReThrowError(error) }
}

/// Makes a raw server call, and returns its error if it raises one. The caller must resume it or roll back.
///
/// # Safety
/// An error jumps out of `call`, so no value with a destructor may be live inside it at a raw call.
pub unsafe fn try_protect<R>(call: impl FnOnce() -> R) -> Result<R, ServerError> {
    // SAFETY: this is PG_TRY. Both stacks are restored on every way out, and the jump crosses only `call`.
    unsafe {
        let memory = pg_sys::CurrentMemoryContext;
        let handlers = pg_sys::PG_exception_stack;
        let contexts = pg_sys::error_context_stack;
        let mut outcome = MaybeUninit::uninit();
        let jumped = cee_scape::call_with_sigsetjmp(false, |target| {
            pg_sys::PG_exception_stack = std::ptr::from_ref(target).cast_mut().cast();
            outcome.write(catch_unwind(AssertUnwindSafe(call)));
            0
        });
        pg_sys::PG_exception_stack = handlers;
        pg_sys::error_context_stack = contexts;
        if jumped == 0 {
            return Ok(outcome.assume_init().unwrap_or_else(|payload| resume_unwind(payload)));
        }
        pg_sys::CurrentMemoryContext = memory;
        let error = pg_sys::CopyErrorData();
        pg_sys::FlushErrorState();
        Err(ServerError(error))
    }
}

/// Makes a raw server call. An error unwinds to the nearest [`boundary`] and reaches the client unchanged.
///
/// # Safety
/// As for [`try_protect`].
pub unsafe fn protect<R>(call: impl FnOnce() -> R) -> R {
    // SAFETY: the caller's promise.
    unsafe { try_protect(call) }.unwrap_or_else(|error| error.resume())
}

/// `CHECK_FOR_INTERRUPTS()`. Cheap enough for every row.
#[inline]
pub fn check_interrupts() {
    // SAFETY: a signal handler sets the flag, hence the volatile read. The closure holds nothing.
    unsafe {
        if (&raw const pg_sys::InterruptPending).read_volatile() != 0 {
            protect(|| ProcessInterrupts());
        }
    }
}

/// For every recursive function: raises PostgreSQL's usual error before the stack runs out.
pub fn check_recursion() {
    // SAFETY: the closure holds nothing.
    unsafe { protect(|| check_stack_depth()) };
    check_interrupts();
}

/// A limit on nesting that suits the default `max_stack_depth`, scaled down for a smaller one. Our recursion takes more
/// stack than PostgreSQL's, and must step aside before it runs out.
pub fn depth_limit(by_default: usize) -> usize {
    const DEFAULT_KB: usize = 2048;
    // SAFETY: a plain read of a setting.
    by_default * (unsafe { pg_sys::max_stack_depth } as usize).min(DEFAULT_KB) / DEFAULT_KB
}
