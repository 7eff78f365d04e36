//! `Custom Scan (SharedCteScan)`: reads a stored CTE, and looks rows up by key where a CTE Scan would start over.
//!
//! The node's child is an ordinary CTE Scan, so PostgreSQL's tuplestore stays the one store that all readers share.
//! [`plan`] builds the paths, the estimates and the plan node, and [`exec`] explains the algorithm.

mod exec;
mod plan;
mod spec;

use std::ffi::CStr;

use pgrx::pg_sys::{CustomPathMethods, Plan};

pub use self::plan::cardinality::COLLAPSED_ROWS;
pub(super) use self::plan::cardinality::stored_rows;
pub use self::plan::joins::add_join_paths;
pub use self::plan::memoize::memoize_aggregate;
pub use self::plan::one_row::{GUESSED_ROWS, finds_one_row, is_guessed_at_one_row};
pub use self::plan::paths::add_paths;
pub(super) use self::plan::reader::{cte_title, producer_of, selectivity};
use super::Methods;
use crate::pg::ffi::node::Node;

const NAME: &CStr = c"SharedCteScan";
const PATH_METHODS: &CustomPathMethods = Methods::<exec::SharedCteScan>::PATH;

pub fn is_shared_cte_scan(plan: Node<Plan>) -> bool {
    Methods::<exec::SharedCteScan>::runs(plan)
}

pub fn register() {
    Methods::<exec::SharedCteScan>::register();
}
