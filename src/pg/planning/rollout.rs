//! Decides whether a planning may use our plan at all: `winnow.enabled`, `winnow.skip_query_ids` and `winnow.rollout`.

use std::ffi::c_char;

use pgrx::pg_sys::{self, CommandTag, Query};

use crate::pg::ffi::node::Node;
use crate::pg::settings::{self, ENABLED, ROLLOUT};

#[derive(Clone, Copy, PartialEq)]
pub enum Permit {
    Off,
    /// No rule runs, in case it is their planning that does harm.
    Skipped,
    /// Our plan is made for `winnow.statements`, and stock's runs.
    Observe,
    Use,
}

/// The ids by which a user may know a statement. Zero is none.
#[derive(Clone, Copy)]
pub struct QueryIds {
    /// That of a CREATE TABLE AS, a DECLARE or the like around the query. pg_stat_statements counts it under this one.
    enclosing: i64,
    own: i64,
}

/// A query id is signed from 18 on, and SQL has always shown it so.
fn signed(bytes: [u8; 8]) -> i64 {
    i64::from_ne_bytes(bytes)
}

/// Whether the query that is planned from this `text` is the one inside a command which the client has sent.
pub fn is_enclosed_by_command(text: *const c_char) -> bool {
    use CommandTag::*;
    let plans_a_query = [
        CMDTAG_COPY,
        CMDTAG_CREATE_MATERIALIZED_VIEW,
        CMDTAG_CREATE_TABLE_AS,
        CMDTAG_DECLARE_CURSOR,
        CMDTAG_REFRESH_MATERIALIZED_VIEW,
        CMDTAG_SELECT_INTO,
    ];
    // SAFETY: the active portal is null or live.
    let portal = unsafe { pg_sys::ActivePortal.as_ref() };
    // Such a command passes its own text on, where a function that it calls has another.
    portal.is_some_and(|portal| portal.sourceText == text && plans_a_query.contains(&portal.commandTag))
}

impl QueryIds {
    pub fn of(query: Node<Query>, enclosing: Node<Query>) -> Self {
        Self { enclosing: signed(enclosing.queryId.to_ne_bytes()), own: signed(query.queryId.to_ne_bytes()) }
    }

    /// For a query that the server is planning from this `text`.
    pub fn while_planning(query: Node<Query>, text: *const c_char) -> Self {
        // SAFETY: it only reads this backend's status.
        let of_command = || signed(unsafe { pg_sys::pgstat_get_my_query_id() }.to_ne_bytes());
        let enclosing = if is_enclosed_by_command(text) { of_command() } else { 0 };
        Self { enclosing, own: signed(query.queryId.to_ne_bytes()) }
    }

    /// The query id that `winnow.statements` shows.
    pub fn shown(self) -> i64 {
        if self.enclosing == 0 { self.own } else { self.enclosing }
    }

    pub fn all(self) -> impl Iterator<Item = i64> {
        [self.enclosing, self.own].into_iter().filter(|&id| id != 0)
    }

    pub fn are_skipped(self) -> bool {
        self.all().any(settings::is_skipped)
    }
}

impl Permit {
    pub fn draw(ids: QueryIds) -> Self {
        // SAFETY: the backend's only thread draws from the server's own generator, which `setseed` does not share.
        let draw = || unsafe { pg_sys::pg_prng_double(&raw mut pg_sys::pg_global_prng_state) };
        if !ENABLED.get() {
            Self::Off
        } else if ids.are_skipped() {
            Self::Skipped
        } else if ROLLOUT.get() >= 1.0 || draw() < ROLLOUT.get() {
            Self::Use
        } else {
            Self::Observe
        }
    }
}
