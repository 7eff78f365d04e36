//! `Custom Scan (PartitionTopN)` drops the rows that cannot rank within a bound in their partition.
//!
//! [`plan`] builds its paths and its plan node, and [`exec`] runs it. A [`spec::Spec`] passes from one to the other.

mod bound;
mod exec;
mod plan;
mod spec;

use pgrx::pg_sys::{CustomPathMethods, CustomScan, ForeignScan, Plan};

pub use self::plan::names::name_of_built;
pub use self::plan::paths::{add_paths, correct_subquery_rows};
use self::spec::{Spec, StrategySpec};
use super::Methods;
use crate::optimizer::decision::Bound;
use crate::optimizer::remote_sql;
use crate::pg::catalog::foreign::RemoteServer;
use crate::pg::ffi::node::Node;

const PATH_METHODS: &CustomPathMethods = Methods::<exec::PartitionTopN>::PATH;

pub fn is_partition_topn(plan: Node<Plan>) -> bool {
    Methods::<exec::PartitionTopN>::runs(plan)
}

fn spec_of(plan: Node<Plan>) -> Option<Spec> {
    let scan = plan.cast::<CustomScan>().filter(|_| is_partition_topn(plan));
    // SAFETY: `create_plan::build` packed the list.
    scan.map(|scan| unsafe { Spec::unpack::<0>(scan.custom_private) }.0)
}

pub fn is_index_topn(plan: Node<Plan>) -> bool {
    spec_of(plan).is_some_and(|spec| matches!(spec.strategy, StrategySpec::Index(_)))
}

/// Whether the node is a PartitionTopN that returns just the rows within a bound, in place of a WindowAgg or a Unique.
pub fn is_exact_topn(plan: Node<Plan>) -> bool {
    spec_of(plan).is_some_and(|spec| matches!(spec.strategy, StrategySpec::Exact(_)) && spec.bound != Bound::NONE)
}

/// Whether the node is a Foreign Scan whose server cuts the rows.
pub fn is_remote_cut(plan: Node<Plan>) -> bool {
    let scan = plan.cast::<ForeignScan>().filter(|scan| RemoteServer::of(scan.fs_server, None).is_some());
    scan.and_then(plan::remote_scan::remote_sql).is_some_and(|sql| remote_sql::is_cut(&sql))
}

pub fn register() {
    Methods::<exec::PartitionTopN>::register();
}
