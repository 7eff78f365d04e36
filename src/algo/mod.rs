//! The data structures and cost formulas behind the scan nodes, generic over rows and free of PostgreSQL.
#![forbid(unsafe_code)]

pub mod allocation;
pub mod cost_settings;
pub mod keyed_index;
pub mod topn;

/// The most items to sort at once, since a sort in Rust does not check for interrupts.
pub const LONGEST_SORT: usize = 1 << 21;
