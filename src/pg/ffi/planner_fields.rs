//! Safe access to the planner's structures: relations, paths and targets.

use pgrx::pg_sys::{
    self, IncrementalSortPath, Index, JoinPathExtraData, JoinType, NestPath, Path, PathTarget, PlannerInfo,
    RangeTblEntry, RelOptInfo, SortPath,
};

use super::node::{Node, accessors, members, set_members};

accessors!(RelOptInfo {
    restrictions: list(baserestrictinfo) -> RestrictInfo,
    join_conditions: list(joininfo) -> RestrictInfo,
    target: node(reltarget) -> PathTarget,
    wrapper: node(fdwroutine) -> FdwRoutine,
});
accessors!(Path { rel: node(parent) -> RelOptInfo });
accessors!(ProjectionPath { input: node(subpath) -> Path });
accessors!(MaterialPath { input: node(subpath) -> Path });
accessors!(SortPath { input: node(subpath) -> Path });
accessors!(SubqueryScanPath { input: node(subpath) -> Path });
accessors!(WindowAggPath { input: node(subpath) -> Path });
accessors!(PathTarget { columns: list(exprs) -> Node });
accessors!(ParamPathInfo { conditions: list(ppi_clauses) -> RestrictInfo });
accessors!(JoinPathExtraData { conditions: list(restrictlist) -> RestrictInfo });
accessors!(CustomScan { expressions: list(custom_exprs) -> Node });

/// The arguments of `set_join_pathlist_hook`: one way of forming `rel`, for which the planner has just added its paths.
#[derive(Clone, Copy)]
pub struct JoinPair {
    pub root: Node<PlannerInfo>,
    pub rel: Node<RelOptInfo>,
    pub outer: Node<RelOptInfo>,
    pub inner: Node<RelOptInfo>,
    pub kind: JoinType::Type,
    pub extra: Node<JoinPathExtraData>,
}

impl Node<PlannerInfo> {
    /// The range table entry with this index, from `simple_rte_array`.
    pub fn entry(self, index: Index) -> Option<Node<RangeTblEntry>> {
        self.element(self.simple_rte_array, index)
    }

    /// The base relation with this index, from `simple_rel_array`.
    pub fn rel(self, index: Index) -> Option<Node<RelOptInfo>> {
        self.element(self.simple_rel_array, index)
    }

    /// All base relations, and the partitions and other children that they have been expanded to.
    pub fn rels(self) -> impl Iterator<Item = Node<RelOptInfo>> {
        (1..self.simple_rel_array_size).filter_map(move |index| self.rel(index as Index))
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

    /// The range table indexes of what the relation scans or joins.
    pub fn members(self) -> impl Iterator<Item = Index> {
        // SAFETY: the field is null or a live set.
        unsafe { set_members(self.relids) }.map(|index| index as Index)
    }

    /// Whether it is a foreign table, or joins or groups only those of one server.
    pub fn is_foreign(self) -> bool {
        self.wrapper().is_some()
    }

    /// For a join that the planner has also planned partition by partition, those joins. This mirrors
    /// `IS_PARTITIONED_REL`.
    pub fn joins_of_partitions(self) -> Option<Vec<Self>> {
        let is_partitioned = !self.part_scheme.is_null() && !self.boundinfo.is_null() && !self.part_rels.is_null();
        let count = usize::try_from(self.nparts).ok().filter(|&count| is_partitioned && count > 0)?;
        // SAFETY: the array has that many relations or nulls.
        Some((0..count).filter_map(|part| unsafe { Node::from_ptr(*self.part_rels.add(part)) }).collect())
    }

    /// The partition keys, if the relation is partitioned by range and has a default partition. Otherwise none.
    pub fn range_keys_beside_default(self) -> Vec<Node> {
        // SAFETY: a relation with bounds has a scheme, and a list of expressions for each key. Only range bounds have
        // kinds.
        unsafe {
            let bounds = self.boundinfo.as_ref().filter(|bounds| !bounds.kind.is_null() && bounds.default_index >= 0);
            let keys = bounds.map_or(0, |_| (*self.part_scheme).partnatts as usize);
            (0..keys).flat_map(|key| members(*self.partexprs.add(key))).collect()
        }
    }

    /// `add_path`.
    ///
    /// # Safety
    /// This frees the relation's paths that `path` dominates, or `path` itself if it is dominated. No handle on any of
    /// them may be used afterward, and no other path may have one of them as its input.
    pub unsafe fn offer_path(self, path: Node<Path>) {
        // SAFETY: nothing refers to the paths that this may free.
        unsafe { pg_sys::add_path(self.as_ptr(), path.as_ptr()) }
    }

    /// Removes `path` from the path list, without freeing it.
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

impl Node<Path> {
    pub fn target(self) -> Node<PathTarget> {
        // SAFETY: in a well-formed path, this field is a PathTarget.
        unsafe { Node::from_ptr(self.pathtarget) }.expect("a path has a target")
    }

    /// The input of a Sort or an Incremental Sort. `None` for any other path.
    pub fn sort_input(self) -> Option<Self> {
        if self.is::<SortPath>() || self.is::<IncrementalSortPath>() {
            // SAFETY: an IncrementalSortPath starts with a SortPath.
            unsafe { Node::from_ptr(self.as_ptr::<SortPath>()) }?.input()
        } else {
            None
        }
    }
}

impl Node<PathTarget> {
    /// The expressions, each with its `sortgroupref`, or zero if it is no key of a sort or a grouping.
    pub fn labelled_columns(self) -> impl Iterator<Item = (Node, Index)> {
        let labels = self.sortgrouprefs;
        // SAFETY: a target lists expressions, and `sortgrouprefs` is null or has an entry for each.
        unsafe {
            let label = move |column: usize| if labels.is_null() { 0 } else { *labels.add(column) };
            members(self.exprs).enumerate().map(move |(column, expression)| (expression, label(column)))
        }
    }

    /// `copy_pathtarget`: a copy with lists of its own, which shares the expressions.
    pub fn copy(self) -> Self {
        // SAFETY: the target is well formed, and so is its copy.
        unsafe { Node::from_ptr(pg_sys::copy_pathtarget(self.as_ptr())) }.expect("palloc never returns null")
    }
}

/// A struct that starts with a `Path`.
///
/// # Safety
/// A pointer to the type must be valid as a pointer to a `Path`.
pub unsafe trait PathKind {}

macro_rules! path_kinds {
    ($($name:ident),* $(,)?) => {
        // SAFETY: pathnodes.h makes a Path the first member of each, directly or inside another such struct.
        $(unsafe impl PathKind for pg_sys::$name {})*
    };
}

path_kinds! {
    AppendPath, CustomPath, ForeignPath, GatherMergePath, GatherPath, HashPath, IncrementalSortPath, IndexPath, MaterialPath,
    MemoizePath, MergeAppendPath, NestPath, ProjectionPath, SortPath, UpperUniquePath, WindowAggPath,
}

impl<T: PathKind> Node<T> {
    pub fn as_path(self) -> Node<Path> {
        // SAFETY: the handle points to a well-formed `T`.
        unsafe { path_from_ptr(self.as_ptr::<T>()) }
    }
}

/// A handle on the result of one of the planner's `create_*_path` functions.
///
/// # Safety
/// As for [`Node::from_ptr`].
pub unsafe fn path_from_ptr<T: PathKind>(path: *mut T) -> Node<Path> {
    // SAFETY: a `PathKind` starts with a Path.
    unsafe { Node::from_ptr(path.cast()) }.expect("the planner gave no path")
}
