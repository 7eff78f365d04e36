//! The executor's side of PartitionTopN.

pub mod hash_input;
pub mod hash_scan;
pub mod index_probe;
pub mod index_scan;
pub mod output;
pub mod queue;
pub mod refetch;
pub mod sorted_scan;
