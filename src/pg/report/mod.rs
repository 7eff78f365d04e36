//! What planning records for `winnow.explain`, `winnow.status` and the server log.

pub mod counters;
pub mod setback;
pub mod trace;
