//! Corrects the cost of a postgres_fdw scan. Unless it asks its server for estimates, it knows nothing of the indexes
//! there, and autovacuum never analyzes its table.

use pgrx::pg_sys::{ForeignScan, Plan, PlannedStmt};

use crate::optimizer::pricing::UNNOTICED_COST;
use crate::pg::catalog::foreign::{RemoteServer, UNANALYZED_GROWTH, is_unanalyzed};
use crate::pg::ffi::node::Node;
use crate::pg::ffi::plan_tree::scanned_table;
use crate::pg::ffi::walk::parameters_in;
use crate::pg::scan::partition_topn::is_remote_cut;

/// Planning and running a lookup on another server, with its round trips.
const LOOKUP_COST: f64 = UNNOTICED_COST;

/// What to add to the cost of one run of the node. Zero for any other node.
pub fn surcharge(statement: Node<PlannedStmt>, plan: Node<Plan>) -> f64 {
    let Some(scan) = plan.cast::<ForeignScan>() else { return 0.0 };
    let table = scanned_table(statement, plan);
    let Some(server) = RemoteServer::of(scan.fs_server, table).filter(|it| !it.is_asked_for_estimates) else {
        return 0.0;
    };
    let sending = plan.plan_rows * server.row_cost;
    let is_lookup = scan.parameters().into_iter().any(|value| !parameters_in(value).is_empty());
    if is_lookup && !is_remote_cut(plan) {
        // Replacing lookups that an index serves by one pass over the table would be far slower.
        (LOOKUP_COST + sending - plan.total_cost).min(0.0)
    } else if table.is_some_and(is_unanalyzed) {
        sending * (UNANALYZED_GROWTH - 1.0)
    } else {
        0.0
    }
}
