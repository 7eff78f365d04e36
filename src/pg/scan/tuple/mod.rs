//! Column values, as the scan nodes store, hash and compare them.

pub mod datum;
pub mod heap_columns;
pub mod key_spec;
pub mod keys;
pub mod row;
