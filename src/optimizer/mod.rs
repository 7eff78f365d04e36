//! The optimizer core: logical plans, rules, the Memo and the search. It knows nothing of PostgreSQL.
#![forbid(unsafe_code)]

pub mod decision;
pub mod facts;
pub mod lookup;
