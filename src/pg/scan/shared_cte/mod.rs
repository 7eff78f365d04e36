//! `Custom Scan (SharedCteScan)`.

use pgrx::pg_sys::{PlannerInfo, RangeTblEntry, RelOptInfo};

use crate::pg::node::Node;

pub fn register() {}

pub fn add_paths(_root: Node<PlannerInfo>, _rel: Node<RelOptInfo>, _entry: Node<RangeTblEntry>) {}
