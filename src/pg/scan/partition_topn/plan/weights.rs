//! Keeps whole-partition counts right although rows are dropped.
//!
//! `count(*) OVER (PARTITION BY g)` becomes `sum(marker)` over the same window. The marker is an expression that
//! evaluates to 1, so the two are equal over any input. PartitionTopN lists the marker among its outputs and puts
//! each row's weight there, and the planner then reads that column instead of evaluating it.

use pgrx::pg_sys::{self, CoalesceExpr, EquivalenceClass, EquivalenceMember, PathTarget, PlannerInfo, WindowFunc};

use crate::pg::ffi::node::{Node, list_of, members};

/// The marker, `COALESCE(1)`. Constant folding removes that form from the query, so no expression of the query equals
/// it.
fn marker() -> Node {
    // SAFETY: the arguments describe an int4 that is not NULL.
    let one = unsafe { pg_sys::makeConst(pg_sys::INT4OID, -1, pg_sys::InvalidOid, 4, 1.into(), false, true) };
    Node::make(|marker: &mut CoalesceExpr| {
        marker.coalescetype = pg_sys::INT4OID;
        // SAFETY: the constant is well formed.
        marker.args = list_of(unsafe { Node::from_ptr(one) });
        marker.location = -1;
    })
    .erase()
}

/// A copy of `target` with the weight as its last column.
pub fn with_weight(target: Node<PathTarget>) -> Node<PathTarget> {
    let target = target.copy();
    // SAFETY: the copy has lists of its own, so the original stays as it is.
    unsafe { pg_sys::add_column_to_pathtarget(target.as_ptr(), marker().as_ptr(), 0) };
    target.edit(|target| target.width += size_of::<i32>() as i32);
    target
}

/// Every call of a window function in a list of expressions or target entries.
pub fn window_functions(expressions: impl IntoIterator<Item = Node>) -> Vec<Node<WindowFunc>> {
    let flags = pg_sys::PVC_INCLUDE_WINDOWFUNCS | pg_sys::PVC_INCLUDE_AGGREGATES | pg_sys::PVC_INCLUDE_PLACEHOLDERS;
    // SAFETY: the expressions are well formed, and the result lists their own nodes.
    let found = unsafe { members::<pg_sys::Node>(pg_sys::pull_var_clause(list_of(expressions).cast(), flags as _)) };
    found.filter_map(Node::cast).collect()
}

/// Turns each whole-partition `count` into `sum(marker)`. setrefs.c matches expressions by structure, so every copy
/// must change: those in the target list, in equivalence classes, and in `copies`, the expressions of the window paths.
pub fn sum_weights(root: Node<PlannerInfo>, copies: Vec<Node>) {
    let Some(carried) = root.query().and_then(|query| crate::pg::rewrite::carrier::find_topn(query, false)) else {
        return;
    };
    // SAFETY: the planner's list holds equivalence classes, each with a list of members.
    let sort_keys = unsafe {
        members::<EquivalenceClass>(root.eq_classes)
            .flat_map(|class| members::<EquivalenceMember>(class.ec_members))
            .filter(|member| !member.em_is_const && !member.em_is_child)
            .filter_map(|member| Node::from_ptr(member.em_expr.cast()))
    };
    // SAFETY: the list holds target entries.
    let targets = unsafe { members(root.processed_tlist) };
    for function in window_functions(targets.chain(copies).chain(sort_keys)) {
        let counts = matches!(function.winfnoid.to_u32(), pg_sys::F_COUNT_ | pg_sys::F_COUNT_ANY);
        if counts && carried.decision.counting_windows.contains(&function.winref) {
            let arguments = list_of([marker()]);
            function.edit(|function| {
                function.winfnoid = pg_sys::F_SUM_INT4.into();
                function.args = arguments;
                function.winstar = false;
                function.inputcollid = pg_sys::InvalidOid;
            });
        }
    }
}
