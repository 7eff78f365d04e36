//! Rebuilds stock's WindowAgg or Unique paths, with their sorts, on top of a cut input.

use std::ptr;

use pgrx::pg_sys::{self, Path, PlannerInfo, RelOptInfo, UpperUniquePath, WindowAggPath};

use super::weights;
use crate::pg::ffi::compat::topn as compat;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::{Node, Tagged, members};
use crate::pg::ffi::pathkeys::PathKeys;
use crate::pg::ffi::planner_fields::path_from_ptr;

/// Copies of stock's paths. The originals are not safe to keep, since `add_path` frees those that ours dominate.
pub enum UpperPaths {
    /// The windows from the lowest up. Each has only its own costs, without those of its input.
    Windows(Vec<Node<WindowAggPath>>),
    Unique(Node<UpperUniquePath>),
}

impl UpperPaths {
    /// Copies the first such path of `output`. `None` if there is none, or if anything but a sort stands between two
    /// windows.
    pub fn find(output: Node<RelOptInfo>, distinct_on: bool) -> Option<Self> {
        fn first<T: Tagged>(output: Node<RelOptInfo>) -> Option<Node<T>> {
            output.paths().into_iter().find_map(Node::cast)
        }
        if distinct_on {
            return first(output).map(Node::shallow_copy).map(Self::Unique);
        }
        let mut windows = Vec::new();
        let mut path = first::<WindowAggPath>(output)?.as_path();
        while path.parent == output.as_ptr() {
            path = if let Some(window) = path.cast::<WindowAggPath>() {
                let (own, input) = (window.shallow_copy(), window.input()?);
                own.edit(|own| {
                    own.path.startup_cost -= input.startup_cost;
                    own.path.total_cost -= input.total_cost;
                });
                windows.insert(0, own);
                input
            } else {
                path.sort_input()?
            };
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
    pub fn input_order(&self, root: Node<PlannerInfo>) -> PathKeys {
        match self.windows().first() {
            Some(window) => window_order(root, *window),
            None => PathKeys::for_distinct_on(root),
        }
    }

    /// The expressions of the windows' targets, quals and run conditions.
    pub fn expressions(&self) -> impl Iterator<Item = Node> {
        let lists = self
            .windows()
            .iter()
            .flat_map(|&window| [window.as_path().target().exprs, window.qual, compat::run_conditions(window)]);
        // SAFETY: all three are lists of expressions.
        lists.flat_map(|list| unsafe { members(list) })
    }

    /// Stacks the paths on `cut`, as `create_one_window_path` does. A window's costs shrink with its number of rows.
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
            return unsafe {
                path_from_ptr(pg_sys::create_upper_unique_path(
                    root.as_ptr(),
                    output.as_ptr(),
                    input.as_ptr(),
                    keys,
                    rows,
                ))
            };
        }
        self.windows().iter().fold(cut, |input, stock| {
            let input = sorted(root, output, input, window_order(root, *stock));
            let share = input.rows / stock.path.rows.max(1.0);
            let target = stock.as_path().target();
            let target = if weighted && !stock.topwindow { weights::with_weight(target) } else { target };
            let window = stock.shallow_copy();
            window.edit(|window| {
                window.subpath = input.as_ptr();
                let path = &mut window.path;
                (path.pathtarget, path.pathkeys, path.rows) = (target.as_ptr(), input.pathkeys, input.rows);
                path.total_cost = input.total_cost + path.total_cost * share;
                path.startup_cost = (input.startup_cost + path.startup_cost * share).min(path.total_cost);
                path.parallel_safe = output.consider_parallel && input.parallel_safe;
                path.parallel_workers = input.parallel_workers;
                compat::inherit_disabled_nodes(path, &input);
            });
            window.as_path()
        })
    }
}

fn window_order(root: Node<PlannerInfo>, window: Node<WindowAggPath>) -> PathKeys {
    let keys = window.clause().map(|clause| [clause.partition_keys(), clause.order_keys()].concat());
    PathKeys::for_clauses(root, &keys.unwrap_or_default())
}

/// `path` under whatever sort it needs to have that order, as `create_one_window_path` chooses it.
pub fn sorted(root: Node<PlannerInfo>, rel: Node<RelOptInfo>, path: Node<Path>, order: PathKeys) -> Node<Path> {
    let (root, rel, order, mut presorted) = (root.as_ptr(), rel.as_ptr(), order.as_ptr(), 0);
    // SAFETY: the planner's structures are live, and the path's target holds the keys.
    unsafe {
        if pg_sys::pathkeys_count_contained_in(order, path.pathkeys, ptr::from_mut(&mut presorted)) {
            path
        } else if presorted > 0 && guc::enable_incremental_sort() {
            path_from_ptr(pg_sys::create_incremental_sort_path(root, rel, path.as_ptr(), order, presorted, -1.0))
        } else {
            path_from_ptr(pg_sys::create_sort_path(root, rel, path.as_ptr(), order, -1.0))
        }
    }
}
