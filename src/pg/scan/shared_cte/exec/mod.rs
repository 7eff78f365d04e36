//! The executor's side of SharedCteScan.

pub mod file;
pub mod rows;
pub mod scan;
