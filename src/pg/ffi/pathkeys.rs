//! Sort orders, as the planner describes them. See `pathkeys.c`.

use pgrx::pg_sys::{self, EquivalenceMember, List, Path, PathKey, PlannerInfo, SortGroupClause};

use super::node::{Node, cells, list_of, members};

/// A list of canonical `PathKey`s, which may be NIL. Like a [`Node`], it must not outlive the planner's memory.
#[derive(Clone, Copy)]
pub struct PathKeys(*mut List);

impl PathKeys {
    /// The order that sorting by `keys` gives. A key that is constant or repeats an earlier one adds nothing to it.
    pub fn for_clauses(root: Node<PlannerInfo>, keys: &[Node<SortGroupClause>]) -> Self {
        let keys = list_of(keys.iter().copied());
        // SAFETY: the list holds SortGroupClauses. One that is not in the target list, or cannot sort, raises an error.
        Self(unsafe { pg_sys::make_pathkeys_for_sortclauses(root.as_ptr(), keys, root.processed_tlist) })
    }

    /// The order that a DISTINCT ON needs of its input, as `create_final_distinct_paths` chooses it.
    pub fn for_distinct_on(root: Node<PlannerInfo>) -> Self {
        let (distinct, sort) = (Self(root.distinct_pathkeys), Self(root.sort_pathkeys));
        if distinct.len() < sort.len() { sort } else { distinct }
    }

    pub fn of(path: Node<Path>) -> Self {
        Self(path.pathkeys)
    }

    /// A new list of the first keys.
    pub fn prefix(self, count: usize) -> Self {
        // SAFETY: the list holds PathKeys.
        Self(list_of(unsafe { members::<PathKey>(self.0) }.take(count)))
    }

    pub fn as_ptr(self) -> *mut List {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_null()
    }

    pub fn len(self) -> usize {
        // SAFETY: the list is NIL or live.
        unsafe { cells(self.0) }.len()
    }

    pub fn first(self) -> Option<Node<PathKey>> {
        // SAFETY: the list holds PathKeys.
        unsafe { members(self.0) }.next()
    }

    /// The expressions that the planner knows to equal one of the keys.
    pub fn equal_values(self) -> Vec<Node> {
        // SAFETY: the list holds PathKeys, each with a class that lists members, which have expressions.
        unsafe {
            let all =
                members::<PathKey>(self.0).flat_map(|key| members::<EquivalenceMember>((*key.pk_eclass).ec_members));
            all.filter_map(|member| Node::from_ptr(member.em_expr.cast())).collect()
        }
    }

    /// `pathkeys_contained_in`: whether rows in the `other` order are in this one too.
    pub fn is_prefix_of(self, other: Self) -> bool {
        // SAFETY: both lists hold canonical PathKeys, which the planner compares by address.
        unsafe { pg_sys::pathkeys_contained_in(self.0, other.0) }
    }
}

impl PartialEq for PathKeys {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: both lists hold canonical PathKeys, which the planner compares by address.
        unsafe { pg_sys::compare_pathkeys(self.0, other.0) == pg_sys::PathKeysComparison::PATHKEYS_EQUAL }
    }
}

impl Node<Path> {
    /// Whether the path returns its rows in this order.
    pub fn is_sorted(self, order: PathKeys) -> bool {
        order.is_prefix_of(PathKeys::of(self))
    }
}
