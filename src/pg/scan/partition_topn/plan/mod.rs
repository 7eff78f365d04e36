//! The planner's side of PartitionTopN: its paths, their costs, and the plan node.

pub mod create_plan;
pub mod exact_paths;
pub mod hash_paths;
pub mod index_advice;
pub mod index_match;
pub mod index_paths;
pub mod leaves;
pub mod names;
pub mod paths;
pub mod remote_paths;
pub mod remote_scan;
pub mod request;
pub mod upper_paths;
pub mod weights;
