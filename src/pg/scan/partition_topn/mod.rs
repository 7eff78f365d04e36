//! `Custom Scan (PartitionTopN)`.

use pgrx::pg_sys::{PlannerInfo, RelOptInfo};

use crate::pg::node::Node;

pub fn register() {}

pub fn define_settings() {}

pub fn add_paths(_root: Node<PlannerInfo>, _distinct_on: bool, _input: Node<RelOptInfo>, _output: Node<RelOptInfo>) {}

pub fn correct_subquery_rows(_root: Node<PlannerInfo>, _rel: Node<RelOptInfo>) {}
