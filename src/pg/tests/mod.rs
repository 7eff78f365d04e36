//! Tests that need a backend around them. `make test-pgrx` runs each in a transaction that is rolled back.

mod errors;
mod expressions;
mod factory;
mod files;
mod keys;
mod lowering;
mod plans;
mod queries;

use std::ptr::{null, null_mut};

use crate::pg::ffi::compat::server::run_to_end;
use pgrx::Spi;
use pgrx::pg_sys::{self, PlannedStmt, Query, RawStmt};

use crate::pg::ffi::errors::{boundary, try_protect};
use crate::pg::ffi::node::{Node, c_string, members};

fn run(sql: &str) {
    Spi::run(sql).unwrap();
}

/// A statement as the planner receives it.
fn analyzed(sql: &str) -> Node<Query> {
    let text = c_string(sql);
    // SAFETY: each call gets what the one before returned.
    unsafe {
        let raw = members::<RawStmt>(pg_sys::pg_parse_query(text)).next().unwrap();
        members(pg_sys::pg_analyze_and_rewrite_fixedparams(raw.as_ptr(), text, null(), 0, null_mut())).next().unwrap()
    }
}

/// The first result of a SELECT.
fn first_result(sql: &str) -> Node {
    analyzed(sql).results()[0].value().unwrap()
}

/// The SQLSTATE that the server receives from `body`. Nothing is rolled back.
fn sqlstate_of(body: impl FnOnce()) -> Option<String> {
    // SAFETY: `boundary` unwinds before it raises, so no destructor is jumped over.
    Some(unsafe { try_protect(|| boundary(body)) }.err()?.sqlstate())
}

/// Runs a plan, and returns the number of rows that it has processed.
///
/// # Safety
/// The plan is finished and live.
unsafe fn count_rows(plan: *mut PlannedStmt) -> u64 {
    // SAFETY: the executor's calls come in their order, under a snapshot that sees the test's table.
    unsafe {
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let (snapshot, rows) = (pg_sys::GetActiveSnapshot(), pg_sys::None_Receiver);
        let run = pg_sys::CreateQueryDesc(plan, c"".as_ptr(), snapshot, null_mut(), rows, null_mut(), null_mut(), 0);
        pg_sys::ExecutorStart(run, 0);
        run_to_end(run);
        let count = (*(*run).estate).es_processed;
        pg_sys::ExecutorFinish(run);
        pg_sys::ExecutorEnd(run);
        pg_sys::FreeQueryDesc(run);
        pg_sys::PopActiveSnapshot();
        count
    }
}
