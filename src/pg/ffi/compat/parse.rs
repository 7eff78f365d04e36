//! Version differences in parse trees.

use std::ffi::{c_int, c_void};
#[cfg(not(feature = "pg15"))]
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Query, RangeTblEntry};

use crate::pg::ffi::errors::{boundary, protect};
use crate::pg::ffi::node::Node;

pub type Walker = unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut c_void) -> bool;
pub type Mutator = unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut c_void) -> *mut pg_sys::Node;

unsafe extern "C-unwind" {
    #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_walker_impl")]
    pub fn expression_tree_walker(node: *mut pg_sys::Node, walker: Walker, context: *mut c_void) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_walker_impl")]
    pub fn query_tree_walker(query: *mut Query, walker: Walker, context: *mut c_void, flags: c_int) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_mutator_impl")]
    fn query_tree_mutator(query: *mut Query, mutator: Mutator, context: *mut c_void, flags: c_int) -> *mut Query;
    #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_mutator_impl")]
    pub fn expression_tree_mutator(
        node: *mut pg_sys::Node,
        mutator: Mutator,
        context: *mut c_void,
    ) -> *mut pg_sys::Node;
}

/// Replaces each Var of `query` that reads a JOIN, or for any other `kind` the RTE_GROUP of 18, by what it stands for.
/// That includes the Vars inside its subqueries, which are all copied.
pub fn expand_aliases(query: Node<Query>, kind: pg_sys::RTEKind::Type) {
    type Context = (*mut Query, pg_sys::RTEKind::Type);

    unsafe extern "C-unwind" fn expand(part: *mut pg_sys::Node, context: *mut c_void) -> *mut pg_sys::Node {
        // SAFETY: the context is the pair below, and the part is one of that query. The parser's own calls pass no
        // planner state either.
        boundary(|| unsafe {
            match *context.cast::<Context>() {
                #[cfg(feature = "pg15")]
                (query, pg_sys::RTEKind::RTE_JOIN) => pg_sys::flatten_join_alias_vars(query, part),
                #[cfg(not(feature = "pg15"))]
                (query, pg_sys::RTEKind::RTE_JOIN) => pg_sys::flatten_join_alias_vars(null_mut(), query, part),
                #[cfg(feature = "pg18")]
                (query, pg_sys::RTEKind::RTE_GROUP) => pg_sys::flatten_group_exprs(null_mut(), query, part),
                _ => part,
            }
        })
    }
    let mut context: Context = (query.as_ptr(), kind);
    let flags = (pg_sys::QTW_DONT_COPY_QUERY | pg_sys::QTW_IGNORE_JOINALIASES) as c_int;
    // SAFETY: the query is well formed, and the closure holds nothing.
    unsafe { protect(|| query_tree_mutator(query.as_ptr(), expand, (&raw mut context).cast(), flags)) };
}

/// From 18, the range table index of the entry through which a grouped query reads its keys.
pub fn group_entry(_query: Node<Query>) -> Option<usize> {
    #[cfg(feature = "pg18")]
    return _query.entries().position(|entry| entry.rtekind == pg_sys::RTEKind::RTE_GROUP).map(|index| index + 1);
    #[cfg(not(feature = "pg18"))]
    return None;
}

/// Records that the query no longer has an RTE_GROUP.
pub fn forget_group_entry(_query: Node<Query>) {
    #[cfg(feature = "pg18")]
    _query.edit(|query| query.hasGroupRTE = false);
}

/// From 18, a sort key also says whether its operator is a "greater than".
pub fn note_sort_direction(_key: &mut pg_sys::SortGroupClause) {
    #[cfg(feature = "pg18")]
    // SAFETY: a catalog lookup, which sets a live field if the operator orders anything.
    unsafe {
        pg_sys::get_equality_op_for_ordering_op(_key.sortop, &raw mut _key.reverse_sort)
    };
}

/// The expressions that a join's columns, or from 18 a GROUP BY's, stand for. A dropped column has none.
pub fn aliased_expressions(entry: Node<RangeTblEntry>) -> Option<Vec<Option<Node>>> {
    let list = match entry.rtekind {
        pg_sys::RTEKind::RTE_JOIN => entry.joinaliasvars,
        #[cfg(feature = "pg18")]
        pg_sys::RTEKind::RTE_GROUP => entry.groupexprs,
        _ => return None,
    };
    // SAFETY: both fields list expressions, or nulls.
    Some(unsafe {
        crate::pg::ffi::node::cells(list).iter().map(|cell| Node::from_ptr(cell.ptr_value.cast())).collect()
    })
}

/// From 17, the join condition of a MERGE has its own field. Before, it stands where a WHERE clause would.
pub fn take_merge_condition(query: Node<Query>) -> Option<Node> {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return query.join_tree()?.condition().filter(|_| query.commandType == pg_sys::CmdType::CMD_MERGE);
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    // SAFETY: the field is null or an expression.
    return query.edit(|query| unsafe { Node::from_ptr(std::mem::take(&mut query.mergeJoinCondition)) });
}

/// Whether the node reads the row that the statement is changing in a way that a plain column does not:
/// `merge_action()` from 17, and OLD and NEW from 18.
pub fn reads_changed_row(node: Node) -> bool {
    match node.tag() {
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        pg_sys::NodeTag::T_MergeSupportFunc => true,
        #[cfg(feature = "pg18")]
        pg_sys::NodeTag::T_ReturningExpr => true,
        #[cfg(feature = "pg18")]
        pg_sys::NodeTag::T_Var => {
            let default = pg_sys::VarReturningType::VAR_RETURNING_DEFAULT;
            node.cast::<pg_sys::Var>().is_some_and(|column| column.varreturningtype != default)
        }
        _ => false,
    }
}
