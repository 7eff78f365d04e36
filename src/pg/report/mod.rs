//! What planning records for `winnow.explain`, `winnow.status`, `winnow.statements` and the server log.

pub mod counters;
pub mod setback;
pub mod statements;
pub mod trace;
