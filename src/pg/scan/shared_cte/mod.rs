//! `Custom Scan (SharedCteScan)`: reads a stored CTE, and looks rows up by key where a CTE Scan would start over.
//!
//! The node's child is an ordinary CTE Scan, so PostgreSQL's tuplestore stays the one store that all readers share.
//! The child applies the conditions that are the same for every probe. The node keeps a private index of the rows
//! that pass, filled only as far as probes have needed, and spilled to disk when it outgrows its memory.

mod cardinality;
mod conditions;
mod exec;
mod fields;
mod file;
mod joins;
mod memoize;
mod paths;
mod plan;
mod reader;
mod rows;
mod statistics;

use std::ffi::CStr;

use pgrx::pg_sys::{CustomScan, Plan};

use super::ScanNode;
use crate::pg::node::Node;
pub use cardinality::COLLAPSED_ROWS;
pub use conditions::parameters_in;
pub use fields::as_path;
pub use joins::{Join, add_join_paths};
pub use memoize::memoize_aggregate;
pub use paths::add_paths;
pub use statistics::supply_statistics;

pub fn is_shared_cte_scan(plan: Node<Plan>) -> bool {
    // SAFETY: a custom scan has methods, and those have a name.
    let name = |scan: Node<CustomScan>| unsafe { CStr::from_ptr((*scan.methods).CustomName) };
    plan.cast().map(name) == Some(exec::SharedCteScan::NAME)
}

pub fn register() {
    super::Methods::<exec::SharedCteScan>::register();
}
