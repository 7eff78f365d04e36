//! The entry points that PostgreSQL's planner calls.

pub mod executor;
pub mod paths;
pub mod planner;
