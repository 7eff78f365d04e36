//! Installs the planner's hooks, each chained to the one that was there before.

use std::cell::Cell;
use std::ffi::c_void;

use pgrx::pg_sys::{
    self, AttrNumber, Index, JoinPathExtraData, JoinType, PlannerInfo, RangeTblEntry, RelOptInfo, UpperRelationKind,
    VariableStatData,
};

use crate::pg::catalog::hypothetical::are_assumed;
use crate::pg::ffi::errors::boundary;
use crate::pg::ffi::node::{Node, cells};
use crate::pg::ffi::planner_fields::JoinPair;
use crate::pg::planning::{hazards, hypothetical, loop_guard};
use crate::pg::report::{counters, trace};
use crate::pg::scan::statistics::supply_statistics;
use crate::pg::scan::{memoize, partition_topn, shared_cte};

thread_local! {
    static PREVIOUS_UPPER_PATHS: Cell<pg_sys::create_upper_paths_hook_type> = const { Cell::new(None) };
    static PREVIOUS_REL_PATHS: Cell<pg_sys::set_rel_pathlist_hook_type> = const { Cell::new(None) };
    static PREVIOUS_JOIN_PATHS: Cell<pg_sys::set_join_pathlist_hook_type> = const { Cell::new(None) };
    static PREVIOUS_RELATION_INFO: Cell<pg_sys::get_relation_info_hook_type> = const { Cell::new(None) };
    static PREVIOUS_STATISTICS: Cell<pg_sys::get_relation_stats_hook_type> = const { Cell::new(None) };
}

pub fn install() {
    // SAFETY: the backend's only thread swaps the hooks while it loads the library.
    unsafe {
        PREVIOUS_UPPER_PATHS.set((&raw mut pg_sys::create_upper_paths_hook).replace(Some(upper_paths)));
        PREVIOUS_REL_PATHS.set((&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(rel_paths)));
        PREVIOUS_JOIN_PATHS.set((&raw mut pg_sys::set_join_pathlist_hook).replace(Some(join_paths)));
        PREVIOUS_RELATION_INFO.set((&raw mut pg_sys::get_relation_info_hook).replace(Some(relation_info)));
        PREVIOUS_STATISTICS.set((&raw mut pg_sys::get_relation_stats_hook).replace(Some(statistics)));
    }
}

unsafe extern "C-unwind" fn upper_paths(
    root: *mut PlannerInfo,
    stage: UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    // SAFETY: the planner passes live structures, and this frame has nothing to drop if the previous hook raises an
    // error.
    unsafe {
        if let Some(previous) = PREVIOUS_UPPER_PATHS.get() {
            previous(root, stage, input, output, extra);
        }
        if stage == UpperRelationKind::UPPERREL_FINAL
            && let (Some(root), Some(output)) = (Node::from_ptr(root), Node::from_ptr(output))
        {
            boundary(|| {
                shared_cte::memoize_aggregate(root, output);
                memoize::cache_marked_block(root, output);
                trace::note_pruning(|| root.rels().any(hazards::may_prune_wrongly));
            });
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
    // SAFETY: the planner passes live structures, and this frame has nothing to drop if the previous hook raises an
    // error.
    unsafe {
        if let Some(previous) = PREVIOUS_REL_PATHS.get() {
            previous(root, rel, index, entry);
        }
        let (Some(root), Some(rel), Some(entry)) = (Node::from_ptr(root), Node::from_ptr(rel), Node::from_ptr(entry))
        else {
            return;
        };
        counters::count_relation(cells(rel.indexlist).len());
        match entry.rtekind {
            pg_sys::RTEKind::RTE_CTE => boundary(|| shared_cte::add_paths(root, rel, entry)),
            pg_sys::RTEKind::RTE_SUBQUERY => boundary(|| partition_topn::correct_subquery_rows(rel, entry)),
            _ => {}
        }
    }
}

unsafe extern "C-unwind" fn join_paths(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    outer: *mut RelOptInfo,
    inner: *mut RelOptInfo,
    kind: JoinType::Type,
    extra: *mut JoinPathExtraData,
) {
    // SAFETY: the planner passes live structures, and this frame has nothing to drop if the previous hook raises an
    // error.
    unsafe {
        if let Some(previous) = PREVIOUS_JOIN_PATHS.get() {
            previous(root, rel, outer, inner, kind, extra);
        }
        counters::count_join();
        if let (Some(root), Some(extra), [Some(rel), Some(outer), Some(inner)]) =
            (Node::from_ptr(root), Node::from_ptr(extra), [rel, outer, inner].map(|rel| Node::from_ptr(rel)))
        {
            let join = JoinPair { root, rel, outer, inner, kind, extra };
            boundary(|| {
                shared_cte::add_join_paths(join);
                loop_guard::replace_plain_loops(join);
                loop_guard::store_inner_sides(join);
            });
        }
    }
}

unsafe extern "C-unwind" fn relation_info(
    root: *mut PlannerInfo,
    table: pg_sys::Oid,
    is_parent: bool,
    rel: *mut RelOptInfo,
) {
    // SAFETY: the planner passes live structures, and this frame has nothing to drop if the previous hook raises an
    // error.
    unsafe {
        if let Some(previous) = PREVIOUS_RELATION_INFO.get() {
            previous(root, table, is_parent, rel);
        }
        if let Some(rel) = Node::from_ptr(rel).filter(|_| !is_parent && are_assumed()) {
            boundary(|| hypothetical::add_indexes(table, rel));
        }
    }
}

unsafe extern "C-unwind" fn statistics(
    root: *mut PlannerInfo,
    entry: *mut RangeTblEntry,
    column: AttrNumber,
    output: *mut VariableStatData,
) -> bool {
    // SAFETY: the planner passes live structures, and this frame has nothing to drop if the previous hook raises an
    // error.
    unsafe {
        if PREVIOUS_STATISTICS.get().is_some_and(|previous| previous(root, entry, column, output)) {
            return true;
        }
        let (Some(root), Some(entry), Some(output)) =
            (Node::from_ptr(root), Node::from_ptr(entry), Node::from_ptr(output))
        else {
            return false;
        };
        boundary(|| supply_statistics(root, entry, column, output))
    }
}
