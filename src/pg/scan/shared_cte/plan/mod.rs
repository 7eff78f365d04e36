//! The planner's side of SharedCteScan: its paths, its estimates, and the plan node.

pub mod cardinality;
pub mod conditions;
pub mod create_plan;
pub mod joins;
pub mod memoize;
pub mod one_row;
pub mod paths;
pub mod reader;
