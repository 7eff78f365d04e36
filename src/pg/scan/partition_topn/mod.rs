//! `Custom Scan (PartitionTopN)` drops the rows that cannot rank within a bound in their partition.
//!
//! [`plan`] builds its paths and its plan node, and [`exec`] runs it. A [`spec::Spec`] passes from one to the other.

mod bound;
mod exec;
mod plan;
mod spec;

use pgrx::pg_sys::{CustomPathMethods, Plan};

pub use self::plan::paths::{add_paths, correct_subquery_rows};
use super::Methods;
use crate::pg::ffi::node::Node;

const PATH_METHODS: &CustomPathMethods = Methods::<exec::PartitionTopN>::PATH;

pub fn is_partition_topn(plan: Node<Plan>) -> bool {
    Methods::<exec::PartitionTopN>::runs(plan)
}

pub fn register() {
    Methods::<exec::PartitionTopN>::register();
}
