//! The entry points that PostgreSQL's planner and executor call.

pub mod executor;
pub mod paths;
pub mod planner;
