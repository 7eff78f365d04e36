//! Carries errors between PostgreSQL's `longjmp` and Rust's unwinding without changing them.
//!
//! pgrx's wrappers (every `pg_sys` function) also turn an error into unwinding, but drop its context, its position, its
//! constraint name and any custom SQLSTATE. So a call that can run a user's code or a child plan is a *raw call*,
//! through [`super::raw`] or a function pointer. It is made in one of two ways:
//!
//! - inside [`protect`], if a Rust frame between it and the nearest [`boundary`] has a value to drop;
//! - directly, on the per-row path, if none has. An error then jumps straight over our frames.
//!
//! # What this assumes
//!
//! RFC 2945 lets `longjmp` cross only *plain old frames*: those with no pending destructor and no `catch_unwind` in
//! progress. The `# Safety` sections of raw calls ensure the first condition. **The second does not hold.** A direct
//! raw call jumps over the `catch_unwind` in [`boundary`], and a protected one over that in [`try_protect`], which
//! keeps a panic from unwinding through the C frame that called `sigsetjmp`.
//!
//! So this module relies on `catch_unwind` keeping no state at run time, which makes skipping it harmless. That is true
//! where unwinding is table-based and `longjmp` only restores registers, as on Linux. Rust does not guarantee it, and
//! it is not true on Windows, where `longjmp` unwinds. Run `tests/server/errors.rs` on every new compiler and target.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::panic::{CaughtError, pgrx_extern_c_guard};
use pgrx::pg_sys::{self, ErrorData};

use super::node::rust_string;
use super::raw::{ProcessInterrupts, ReThrowError, check_stack_depth};
use super::{allocator, guc};
use crate::algo::allocation::OutOfMemory;

/// A complete copy of a server error. It is valid until two more errors have been caught: see [`super::error_copies`].
pub struct ServerError(*mut ErrorData);

// SAFETY: a backend has one thread. The bound exists only because unwinding payloads require it.
unsafe impl Send for ServerError {}

impl ServerError {
    pub fn sqlstate(&self) -> String {
        // SAFETY: the pointer came from `CopyErrorData`, and the error is used before two more are caught.
        let code = unsafe { (*self.0).sqlerrcode };
        // The code holds six bits for each character, the first one lowest.
        (0..5).map(|place| char::from(b'0' + (code >> (6 * place) & 0x3F) as u8)).collect()
    }

    pub fn message(&self) -> String {
        // SAFETY: the copy is still valid, and its message is null or a C string.
        unsafe { rust_string((*self.0).message) }.unwrap_or_default()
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
        Err(other) if is_out_of_memory(&*other) => {
            drop(other);
            // SAFETY: the payload has been dropped, and the frames above, up to PostgreSQL's, have nothing to drop.
            unsafe { allocator::raise_out_of_memory() }
        }
        // SAFETY: the guard consumes the payload before it raises the error, and the frames above have nothing to drop.
        Err(other) => unsafe { pgrx_extern_c_guard(|| resume_unwind(other)) },
    };
    // SAFETY: the error data is a complete copy, and no frame that the jump crosses has anything to drop.
    unsafe { ReThrowError(error) }
}

/// Such an error must not go back through pgrx, which allocates in order to raise it.
fn is_out_of_memory(payload: &(dyn std::any::Any + Send)) -> bool {
    match payload.downcast_ref() {
        Some(CaughtError::PostgresError(error)) => error.sql_error_code() == PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY,
        _ => payload.is::<OutOfMemory>(),
    }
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
    // SAFETY: `call` has nothing to drop at its raw calls, which is all that `try_protect` requires.
    unsafe { try_protect(call) }.unwrap_or_else(|error| error.resume())
}

/// `CHECK_FOR_INTERRUPTS()`, and the place where a lack of memory becomes an error. Cheap enough for every row.
#[inline]
pub fn check_interrupts() {
    allocator::check_exhaustion();
    // SAFETY: a signal handler sets the flag, hence the volatile read. The closure has nothing to drop.
    unsafe {
        if (&raw const pg_sys::InterruptPending).read_volatile() != 0 {
            protect(|| ProcessInterrupts());
        }
    }
}

/// For every recursive function: raises PostgreSQL's usual error before the stack runs out.
pub fn check_recursion() {
    // SAFETY: the closure has nothing to drop.
    unsafe { protect(|| check_stack_depth()) };
    check_interrupts();
}

/// Scales a limit on nesting down if `max_stack_depth` is below its default. Our recursion takes more stack than
/// PostgreSQL's, and must give up on a query before that makes it fail.
pub fn depth_limit(by_default: usize) -> usize {
    const DEFAULT_KB: usize = 2048;
    by_default * (guc::max_stack_depth() as usize).min(DEFAULT_KB) / DEFAULT_KB
}
