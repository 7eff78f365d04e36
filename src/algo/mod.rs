//! The data structures and cost formulas behind the scan nodes, generic over rows and free of PostgreSQL.
#![forbid(unsafe_code)]

pub mod keyed_index;

pub mod topn;
