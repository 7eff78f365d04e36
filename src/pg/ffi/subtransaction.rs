//! Runs a server call that may fail, and goes on without it if it does.

use pgrx::pg_sys;

use super::errors::{ServerError, boundary, try_protect};

/// SQLSTATE prefixes of errors that concern the session rather than the call, and so must not be swallowed: transaction
/// rollback, insufficient resources, lock not available, operator intervention and system error.
const SESSION_ERRORS: [&str; 5] = ["40", "53", "55P03", "57", "58"];

/// Whether a subtransaction can start. In a parallel operation it cannot.
pub fn is_possible() -> bool {
    // SAFETY: it only reads the transaction's state.
    !unsafe { pg_sys::IsInParallelMode() }
}

/// The result of `call`, or `None` if it raised an error or could not be tried.
///
/// # Safety
/// As for [`try_protect`].
pub unsafe fn attempt<R>(call: impl FnOnce() -> R) -> Option<R> {
    // SAFETY: `call` has nothing to drop at its raw calls, which is all that `run` requires.
    is_possible().then(|| unsafe { run(&[], call) }.ok()).flatten()
}

/// Runs `call` in a subtransaction and in the current memory context, and returns its error. An error about the
/// session is passed on instead, unless its SQLSTATE is `tolerated`.
///
/// # Safety
/// As for [`try_protect`].
pub unsafe fn run<R>(tolerated: &[&str], call: impl FnOnce() -> R) -> Result<R, ServerError> {
    // SAFETY: the subtransaction is ended on both ways out, and the caller's context and owner are put back.
    let outcome = unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let outcome = try_protect(|| boundary(call));
        match outcome {
            Ok(_) => pg_sys::ReleaseCurrentSubTransaction(),
            Err(_) => pg_sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        outcome
    };
    outcome.map_err(|error| {
        let sqlstate = error.sqlstate();
        let is_about_session = SESSION_ERRORS.iter().any(|prefix| sqlstate.starts_with(prefix));
        if is_about_session && !tolerated.contains(&sqlstate.as_str()) { error.resume() } else { error }
    })
}
