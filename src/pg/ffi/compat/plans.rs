//! Version differences in finished plans.

use pgrx::pg_sys::{self, Plan};

use crate::pg::ffi::node::Node;

/// The `disable_cost` of the plan's disabled nodes. Up to 17 it is part of the total cost, and from 18 on it is not.
pub fn disabled_cost(_plan: Node<Plan>) -> f64 {
    #[cfg(feature = "pg18")]
    return f64::from(_plan.disabled_nodes) * 1e10;
    #[cfg(not(feature = "pg18"))]
    return 0.0;
}

/// Whether the node is an Append or a MergeAppend that prunes partitions in the executor.
pub fn prunes_while_running(plan: Node<Plan>) -> bool {
    let (append, merge) = (plan.cast::<pg_sys::Append>(), plan.cast::<pg_sys::MergeAppend>());
    #[cfg(feature = "pg18")]
    return append.is_some_and(|it| it.part_prune_index >= 0) || merge.is_some_and(|it| it.part_prune_index >= 0);
    #[cfg(not(feature = "pg18"))]
    return append.is_some_and(|it| !it.part_prune_info.is_null())
        || merge.is_some_and(|it| !it.part_prune_info.is_null());
}

/// Whether the planner has put the aggregate's input in its order, as it can from 16 on.
pub fn is_presorted(_call: Node<pg_sys::Aggref>) -> bool {
    #[cfg(feature = "pg15")]
    return false;
    #[cfg(not(feature = "pg15"))]
    return _call.aggpresorted;
}

/// The default of postgres_fdw's option `fdw_tuple_cost`.
pub const DEFAULT_FDW_TUPLE_COST: f64 = if cfg!(any(feature = "pg15", feature = "pg16")) { 0.01 } else { 0.2 };
