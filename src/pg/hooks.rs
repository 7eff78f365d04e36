//! Installs the planner's hooks, each chained to the one that was there before.

use std::cell::Cell;
use std::ffi::c_void;

use pgrx::pg_sys::{self, Index, PlannerInfo, RangeTblEntry, RelOptInfo, UpperRelationKind};

use super::guard::boundary;
use super::node::Node;
use super::scan::{partition_topn, shared_cte};

thread_local! {
    static PREVIOUS_UPPER_PATHS: Cell<pg_sys::create_upper_paths_hook_type> = const { Cell::new(None) };
    static PREVIOUS_REL_PATHS: Cell<pg_sys::set_rel_pathlist_hook_type> = const { Cell::new(None) };
}

pub fn install() {
    // SAFETY: the backend's only thread swaps the hooks while it loads the library.
    unsafe {
        PREVIOUS_UPPER_PATHS.set((&raw mut pg_sys::create_upper_paths_hook).replace(Some(upper_paths)));
        PREVIOUS_REL_PATHS.set((&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(rel_paths)));
    }
}

unsafe extern "C-unwind" fn upper_paths(
    root: *mut PlannerInfo,
    stage: UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    // SAFETY: the planner passes live structures, and this frame holds nothing for an error to jump over.
    unsafe {
        if let Some(previous) = PREVIOUS_UPPER_PATHS.get() {
            previous(root, stage, input, output, extra);
        }
        if matches!(stage, UpperRelationKind::UPPERREL_WINDOW | UpperRelationKind::UPPERREL_DISTINCT)
            && let (Some(root), Some(input), Some(output)) =
                (Node::from_ptr(root), Node::from_ptr(input), Node::from_ptr(output))
        {
            boundary(|| partition_topn::add_paths(root, stage == UpperRelationKind::UPPERREL_DISTINCT, input, output));
        }
    }
}

unsafe extern "C-unwind" fn rel_paths(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    index: Index,
    entry: *mut RangeTblEntry,
) {
    // SAFETY: as in `upper_paths`.
    unsafe {
        if let Some(previous) = PREVIOUS_REL_PATHS.get() {
            previous(root, rel, index, entry);
        }
        let (Some(root), Some(rel), Some(entry)) = (Node::from_ptr(root), Node::from_ptr(rel), Node::from_ptr(entry))
        else {
            return;
        };
        match entry.rtekind {
            pg_sys::RTEKind::RTE_CTE => boundary(|| shared_cte::add_paths(root, rel, entry)),
            pg_sys::RTEKind::RTE_SUBQUERY => boundary(|| partition_topn::correct_subquery_rows(root, rel)),
            _ => {}
        }
    }
}
