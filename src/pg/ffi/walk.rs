//! Walks and copies expression trees with PostgreSQL's own knowledge of their nodes.

use std::ffi::{c_int, c_void};

use pgrx::pg_sys::{self, List, Param, Query, Var};

use super::compat::parse::{expression_tree_mutator, expression_tree_walker, query_tree_walker};
use super::errors::{boundary, protect};
use super::node::{Node, list_of, members};

/// Collects the nodes that a server walker offers, with lists opened up.
unsafe extern "C-unwind" fn collect(node: *mut pg_sys::Node, found: *mut c_void) -> bool {
    // SAFETY: the walker passes null or a node, and `found` is the vector that `collected` lent it.
    unsafe {
        match Node::from_ptr(node) {
            Some(list) if list.is::<List>() => members::<pg_sys::Node>(list.as_ptr()).for_each(|member| {
                collect(member.as_ptr(), found);
            }),
            node => (*found.cast::<Vec<Node>>()).extend(node),
        }
    }
    false
}

/// The nodes that a walker offers.
///
/// # Safety
/// `walk` must be a raw walker call that hands its argument to [`collect`].
unsafe fn collected(walk: impl FnOnce(*mut c_void) -> bool) -> Vec<Node> {
    let mut found = Vec::new();
    let context = (&raw mut found).cast();
    // SAFETY: the vector lives outside the protected call.
    unsafe { protect(|| walk(context)) };
    found
}

/// The nodes right below an expression. A sublink's query is one of them, but a query has none.
pub fn children(node: Node) -> Vec<Node> {
    if matches!(node.tag(), pg_sys::NodeTag::T_Var | pg_sys::NodeTag::T_Const | pg_sys::NodeTag::T_Param) {
        return Vec::new();
    }
    // SAFETY: the node is well formed.
    unsafe { collected(|found| expression_tree_walker(node.as_ptr(), collect, found)) }
}

/// The expressions of a query, without its CTEs, its FROM subqueries and its join aliases.
pub fn expressions_of(query: Node<Query>) -> Vec<Node> {
    let flags = (pg_sys::QTW_IGNORE_RC_SUBQUERIES | pg_sys::QTW_IGNORE_JOINALIASES) as c_int;
    // SAFETY: the query is well formed.
    unsafe { collected(|found| query_tree_walker(query.as_ptr(), collect, found, flags)) }
}

/// These nodes and all below them, parents first, each with its depth. It does not enter queries.
pub fn descendants(roots: impl IntoIterator<Item = Node>) -> impl Iterator<Item = (Node, usize)> {
    let mut pending: Vec<_> = roots.into_iter().map(|root| (root, 0)).collect();
    pending.reverse();
    std::iter::from_fn(move || {
        let (node, depth) = pending.pop()?;
        pending.extend(children(node).into_iter().rev().map(|child| (child, depth + 1)));
        Some((node, depth))
    })
}

/// The `PARAM_EXEC` parameters of a planned expression: the values that come from enclosing queries and InitPlans.
pub fn parameters_in(expression: Node) -> Vec<Node<Param>> {
    let parameters = descendants([expression]).filter_map(|(node, _)| node.cast::<Param>());
    parameters.filter(|parameter| parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC).collect()
}

/// `pull_var_clause`: the columns, of any relation, that planned expressions read.
pub fn variables_in(expressions: impl IntoIterator<Item = Node>) -> Vec<Node<Var>> {
    let flags = pg_sys::PVC_RECURSE_PLACEHOLDERS | pg_sys::PVC_RECURSE_AGGREGATES | pg_sys::PVC_RECURSE_WINDOWFUNCS;
    // SAFETY: with these flags, the result lists only Vars.
    unsafe { members(pg_sys::pull_var_clause(list_of(expressions).cast(), flags as i32)) }.collect()
}

/// A copy of an expression, in which `replace` may substitute any node below the top.
pub fn copy_replacing(node: Node, mut replace: &mut dyn FnMut(Node) -> Option<Node>) -> Node {
    type Replace<'a> = &'a mut dyn FnMut(Node) -> Option<Node>;

    unsafe extern "C-unwind" fn visit(node: *mut pg_sys::Node, replace: *mut c_void) -> *mut pg_sys::Node {
        // SAFETY: the mutator passes null or a node, and `replace` is the closure below. This frame holds nothing
        // that an error in the recursion could jump over.
        unsafe {
            let Some(node) = Node::from_ptr(node) else { return std::ptr::null_mut() };
            match boundary(|| (*replace.cast::<Replace>())(node)) {
                Some(replacement) => replacement.as_ptr(),
                None => expression_tree_mutator(node.as_ptr(), visit, replace),
            }
        }
    }

    let context = (&raw mut replace).cast();
    // SAFETY: the node is well formed, and so is its copy.
    unsafe { Node::from_ptr(protect(|| expression_tree_mutator(node.as_ptr(), visit, context))) }.unwrap_or(node)
}

/// The conditions that a WHERE or ON clause ANDs together.
pub fn conjuncts(clause: Option<Node>) -> Vec<Node> {
    let (mut found, mut pending) = (Vec::new(), Vec::from_iter(clause));
    while let Some(node) = pending.pop() {
        let is_and = node.cast::<pg_sys::BoolExpr>().is_some_and(|e| e.boolop == pg_sys::BoolExprType::AND_EXPR);
        if is_and || node.is::<List>() {
            pending.extend(children(node).into_iter().rev());
        } else {
            found.push(node);
        }
    }
    found
}
