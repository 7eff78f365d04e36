//! Version differences that affect PartitionTopN.

use pgrx::pg_sys::{self, List, Path, WindowAggPath};

use crate::pg::ffi::node::Node;

/// The window's run conditions, as a list of expressions. In 17 they moved from the WindowClause to the path.
pub fn run_conditions(window: Node<WindowAggPath>) -> *mut List {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return window.clause().map_or(std::ptr::null_mut(), |clause| clause.runCondition);
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    return window.runCondition;
}

/// From 18 on, a path counts the disabled nodes below it apart from its cost.
pub fn inherit_disabled_nodes(_path: &mut Path, _input: &Path) {
    #[cfg(feature = "pg18")]
    {
        _path.disabled_nodes = _input.disabled_nodes;
    }
}

/// Whether a btree has skip scan (from 18 on), and so jumps by itself to where a condition on a later column can hold.
pub const BTREE_SKIPS: bool = cfg!(feature = "pg18");

/// The planner's estimate of an array expression's length.
pub fn array_length(_root: Node<pg_sys::PlannerInfo>, array: Node) -> f64 {
    // SAFETY: the expression is an array of this query.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        return pg_sys::estimate_array_length(array.as_ptr()).into();
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        return pg_sys::estimate_array_length(_root.as_ptr(), array.as_ptr());
    }
}

/// `pgstat_count_heap_getnext`, for so many tuples.
///
/// # Safety
/// The table is open, and its scan has counted a tuple already, which has set the counters up if they are kept at all.
pub unsafe fn count_returned_tuples(table: pg_sys::Relation, tuples: usize) {
    // SAFETY: the table is open, and its counters are null or live.
    let Some(status) = (unsafe { (*table).pgstat_info.as_mut() }) else { return };
    #[cfg(feature = "pg15")]
    let counter = &mut status.t_counts.t_tuples_returned;
    #[cfg(not(feature = "pg15"))]
    let counter = &mut status.counts.tuples_returned;
    *counter += tuples as i64;
}
