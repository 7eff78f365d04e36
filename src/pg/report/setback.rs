//! Why a statement keeps PostgreSQL's own plan, and a count of the times when a bug of ours was the cause.

use std::cell::Cell;

use pgrx::pg_sys::panic::ErrorReport;
use pgrx::{PgLogLevel, PgSqlErrorCode};
use thiserror::Error;

use crate::pg::ffi::errors::ServerError;

/// Why rewriting gave no plan. `winnow.explain` shows the text.
#[derive(Clone, Debug, PartialEq, Error)]
pub enum Setback {
    #[error("it is too large")]
    TooLarge,
    #[error("it holds {0}, which pg_winnow does not model")]
    Unsupported(&'static str),
    /// Folding a constant can raise an error, and so can another extension's planner.
    #[error("planning its rewritten form raised an error")]
    Raised,
    /// An invariant of pg_winnow did not hold. Only this variant is a bug.
    #[error("pg_winnow failed internally: {0}")]
    Broken(String),
}

impl From<ServerError> for Setback {
    /// Class XX means a bug of ours: a panic, or the planner's complaint about a malformed tree.
    fn from(error: ServerError) -> Self {
        if error.sqlstate().starts_with("XX") { Self::Broken(error.message()) } else { Self::Raised }
    }
}

thread_local! {
    static FALLBACKS: Cell<u64> = const { Cell::new(0) };
}

/// Counts an internal failure. A connection logs only its first, so that a busy statement cannot flood the log.
pub fn record_fallback(cause: &str) {
    let earlier = FALLBACKS.replace(FALLBACKS.get() + 1);
    let message = "pg_winnow fell back to PostgreSQL's plan after an internal error";
    ErrorReport::new(PgSqlErrorCode::ERRCODE_INTERNAL_ERROR, message, "record_fallback")
        .set_detail(cause)
        .set_hint("The statement's result is not affected. Please report this as a bug of pg_winnow.")
        .report(if earlier == 0 { PgLogLevel::LOG } else { PgLogLevel::DEBUG1 });
}

/// How many internal failures this connection has had.
pub fn fallbacks() -> u64 {
    FALLBACKS.get()
}
