//! Runs a server call that may fail, and goes on without it if it does.

use pgrx::pg_sys;

use super::guard::try_protect;

/// Errors of these classes are about the session and not about the call: a rollback, resources, a lock that could not
/// be had, a cancel, the system.
const FATEFUL_CLASSES: [&[u8; 2]; 5] = [b"40", b"53", b"55", b"57", b"58"];

/// Whether [`attempt`] can run anything. A parallel operation cannot start a subtransaction.
pub fn is_possible() -> bool {
    // SAFETY: it only reads the transaction's state.
    !unsafe { pg_sys::IsInParallelMode() }
}

/// The result of `call`, or `None` if it raised an error or could not be tried. It runs in the current memory context.
///
/// # Safety
/// As for [`try_protect`].
pub unsafe fn attempt<R>(call: impl FnOnce() -> R) -> Option<R> {
    if !is_possible() {
        return None;
    }
    // SAFETY: the subtransaction is ended on both ways out, and the caller's context and owner are put back.
    let outcome = unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let outcome = try_protect(call);
        match outcome {
            Ok(_) => pg_sys::ReleaseCurrentSubTransaction(),
            Err(_) => pg_sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        outcome
    };
    // An SQLSTATE holds six bits for each character, the first one lowest.
    let class = |code: i32| [0, 6].map(|shift| b'0' + ((code >> shift) & 0x3F) as u8);
    match outcome {
        Err(error) if FATEFUL_CLASSES.contains(&&class(error.sqlstate())) => error.resume(),
        _ => outcome.ok(),
    }
}
