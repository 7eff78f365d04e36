//! Tests that need a backend around them. `make test-pgrx` runs each in a transaction that is rolled back.

mod errors;
mod expressions;
mod files;
mod keys;
mod plans;
mod queries;

use std::ptr::{null, null_mut};

use pgrx::Spi;
use pgrx::pg_sys::{self, Query, RawStmt};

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
