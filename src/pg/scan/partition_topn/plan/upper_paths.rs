//! The stock paths that stand above the cut, rebuilt over a smaller input.

use std::ptr;

use pgrx::pg_sys::{
    self, IncrementalSortPath, List, Path, PlannerInfo, RelOptInfo, SortGroupClause, SortPath, UpperUniquePath,
    WindowAggPath,
};

use super::weights;
use crate::pg::ffi::compat::topn as compat;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::{Node, Tagged, list_of, members};

/// A path of any kind, as the struct that all of them start with.
pub fn base<T>(path: *mut T) -> Node<Path> {
    // SAFETY: callers pass a path that the planner has just made or listed.
    unsafe { Node::from_ptr(path.cast()) }.unwrap_or_else(|| pgrx::error!("the planner gave no path"))
}

/// Private copies, since `add_path` frees the paths that it replaces.
pub enum Chain {
    /// From the lowest up, each with its own share of the costs.
    Windows(Vec<Node<WindowAggPath>>),
    Unique(Node<UpperUniquePath>),
}

impl Chain {
    pub fn find(output: Node<RelOptInfo>, distinct_on: bool) -> Option<Self> {
        fn first<T: Tagged>(output: Node<RelOptInfo>) -> Option<Node<T>> {
            output.paths().into_iter().find_map(Node::cast)
        }
        if distinct_on {
            return first(output).map(Node::shallow_copy).map(Self::Unique);
        }
        let mut windows = Vec::new();
        let mut path = base(first::<WindowAggPath>(output)?.as_ptr::<Path>());
        while path.parent == output.as_ptr() {
            let below = if let Some(window) = path.cast::<WindowAggPath>() {
                let (own, input) = (window.shallow_copy(), base(window.subpath));
                own.edit(|own| {
                    own.path.startup_cost -= input.startup_cost;
                    own.path.total_cost -= input.total_cost;
                });
                windows.insert(0, own);
                window.subpath
            } else if let Some(sort) = path.cast::<IncrementalSortPath>() {
                sort.spath.subpath
            } else {
                path.cast::<SortPath>()?.subpath
            };
            path = base(below);
        }
        Some(Self::Windows(windows))
    }

    pub fn windows(&self) -> &[Node<WindowAggPath>] {
        match self {
            Self::Windows(windows) => windows,
            Self::Unique(_) => &[],
        }
    }

    /// The order that the lowest path needs.
    pub fn input_order(&self, root: Node<PlannerInfo>) -> *mut List {
        match self.windows().first() {
            Some(window) => window_order(root, *window),
            None if length(root.distinct_pathkeys) < length(root.sort_pathkeys) => root.sort_pathkeys,
            None => root.distinct_pathkeys,
        }
    }

    /// The windows' targets and conditions.
    pub fn expressions(&self) -> *mut List {
        list_of(self.windows().iter().flat_map(|window| {
            // SAFETY: a path has a target, and all three are lists of expressions.
            [unsafe { (*window.path.pathtarget).exprs }, window.qual, compat::run_conditions(*window)]
                .into_iter()
                // SAFETY: as above.
                .flat_map(|list| unsafe { members::<pg_sys::Node>(list) })
        }))
    }

    pub fn rebuild(
        &self,
        root: Node<PlannerInfo>,
        output: Node<RelOptInfo>,
        cut: Node<Path>,
        weighted: bool,
    ) -> Node<Path> {
        if let Self::Unique(stock) = self {
            let input = sorted(root, output, cut, self.input_order(root));
            let (keys, rows) = (stock.numkeys, stock.path.rows);
            // SAFETY: the input is sorted on the DISTINCT keys, as the stock path's was.
            return base(unsafe {
                pg_sys::create_upper_unique_path(root.as_ptr(), output.as_ptr(), input.as_ptr(), keys, rows)
            });
        }
        self.windows().iter().fold(cut, |input, stock| {
            let input = sorted(root, output, input, window_order(root, *stock));
            let share = input.rows / stock.path.rows.max(1.0);
            let target = stock.path.pathtarget;
            let target = if weighted && !stock.topwindow { weights::with_weight(target) } else { target };
            let window = stock.shallow_copy();
            window.edit(|window| {
                window.subpath = input.as_ptr();
                let path = &mut window.path;
                (path.pathtarget, path.pathkeys, path.rows) = (target, input.pathkeys, input.rows);
                path.total_cost = input.total_cost + path.total_cost * share;
                path.startup_cost = (input.startup_cost + path.startup_cost * share).min(path.total_cost);
                path.parallel_safe = output.consider_parallel && input.parallel_safe;
                path.parallel_workers = input.parallel_workers;
                compat::inherit_disabled_nodes(path, &input);
            });
            base(window.as_ptr::<Path>())
        })
    }
}

fn length(list: *mut List) -> usize {
    // SAFETY: the planner's lists are live.
    unsafe { crate::pg::ffi::node::cells(list) }.len()
}

fn window_order(root: Node<PlannerInfo>, window: Node<WindowAggPath>) -> *mut List {
    let keys = window.clause().map(|clause| [clause.partition_keys(), clause.order_keys()].concat());
    path_keys(root, &keys.unwrap_or_default())
}

/// The order that sorting by `keys` gives. Those that are constant or repeat an earlier one add nothing to it.
pub fn path_keys(root: Node<PlannerInfo>, keys: &[Node<SortGroupClause>]) -> *mut List {
    // SAFETY: the keys can be sorted by, and belong to the query's target list.
    unsafe { pg_sys::make_pathkeys_for_sortclauses(root.as_ptr(), list_of(keys.iter().copied()), root.processed_tlist) }
}

pub fn is_sorted(path: Node<Path>, order: *mut List) -> bool {
    // SAFETY: both are lists of path keys.
    unsafe { pg_sys::pathkeys_contained_in(order, path.pathkeys) }
}

/// The path, under whatever sort it needs to have that order.
pub fn sorted(root: Node<PlannerInfo>, rel: Node<RelOptInfo>, path: Node<Path>, order: *mut List) -> Node<Path> {
    let (root, rel, mut presorted) = (root.as_ptr(), rel.as_ptr(), 0);
    // SAFETY: the planner's structures are live, and the path's target holds the keys.
    unsafe {
        if pg_sys::pathkeys_count_contained_in(order, path.pathkeys, ptr::from_mut(&mut presorted)) {
            path
        } else if presorted > 0 && guc::enable_incremental_sort() {
            base(pg_sys::create_incremental_sort_path(root, rel, path.as_ptr(), order, presorted, -1.0))
        } else {
            base(pg_sys::create_sort_path(root, rel, path.as_ptr(), order, -1.0))
        }
    }
}
