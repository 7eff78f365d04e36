//! Safe access to the planner's structures.

use pgrx::pg_sys::{self, Index, NestPath, Path, PlannerInfo, RangeTblEntry, RelOptInfo};

use super::node::{Node, accessors, members};

accessors!(RelOptInfo {
    restrictions: list(baserestrictinfo) -> RestrictInfo,
    join_conditions: list(joininfo) -> RestrictInfo,
    target: node(reltarget) -> PathTarget,
});
accessors!(RestrictInfo { expression: node(clause) -> Node });
accessors!(ParamPathInfo { conditions: list(ppi_clauses) -> RestrictInfo });
accessors!(JoinPathExtraData { conditions: list(restrictlist) -> RestrictInfo });
accessors!(CustomScan { expressions: list(custom_exprs) -> Node });

impl Node<PlannerInfo> {
    pub fn entry(self, index: Index) -> Option<Node<RangeTblEntry>> {
        self.element(self.simple_rte_array, index)
    }

    pub fn rel(self, index: Index) -> Option<Node<RelOptInfo>> {
        self.element(self.simple_rel_array, index)
    }

    fn element<T>(self, array: *mut *mut T, index: Index) -> Option<Node<T>> {
        let exists = !array.is_null() && i64::from(index) < self.simple_rel_array_size.into();
        // SAFETY: both of the arrays have that size, and hold nodes or nulls.
        exists.then(|| unsafe { Node::from_ptr(*array.add(index as usize)) }).flatten()
    }
}

impl Node<RelOptInfo> {
    pub fn outputs(self) -> impl Iterator<Item = Node> {
        // SAFETY: a target lists expressions.
        self.target().into_iter().flat_map(|target| unsafe { members(target.exprs) })
    }

    /// Frees the paths that `path` beats, or `path` itself if it is beaten.
    pub fn offer_path(self, path: Node<Path>) {
        // SAFETY: the path is one of this relation, whose paths nothing refers to yet.
        unsafe { pg_sys::add_path(self.as_ptr(), path.as_ptr()) }
    }

    /// Does not free it.
    pub fn withdraw_path(self, path: Node<Path>) {
        // SAFETY: the list holds pointers.
        let remaining = unsafe { pg_sys::list_delete_ptr(self.pathlist, path.as_ptr()) };
        self.edit(|rel| rel.pathlist = remaining);
    }
}

impl Node<NestPath> {
    /// The outer path and the inner one.
    pub fn sides(self) -> Option<(Node<Path>, Node<Path>)> {
        // SAFETY: a join has both.
        unsafe { Node::from_ptr(self.jpath.outerjoinpath).zip(Node::from_ptr(self.jpath.innerjoinpath)) }
    }
}

/// # Safety
/// `path` is null or any kind of path.
pub unsafe fn as_path<T>(path: *mut T) -> Option<Node<Path>> {
    // SAFETY: every kind of path starts with a Path.
    unsafe { Node::from_ptr(path.cast()) }
}
