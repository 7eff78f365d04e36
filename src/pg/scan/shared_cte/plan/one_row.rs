//! Tells a plan that returns at most one row from one that is only estimated to.
//!
//! The planner never estimates less than one row, so that figure also stands for "we have no idea": an anti-join that
//! is taken to remove everything, or a product of many selectivities. A loop over such a CTE looks free, and is
//! quadratic.

use pgrx::pg_sys::{self, AggStrategy, JoinType, NodeTag, OpExpr, Plan};

use crate::pg::catalog::expr_facts::integer_constant;
use crate::pg::catalog::relation::unique_key_count;
use crate::pg::ffi::errors::check_recursion;
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::plan_tree::children;
use crate::pg::ffi::plan_tree::scanned_index;

/// The rows that a CTE is planned for if it is guessed at one. That is enough for the planner to avoid running a costly
/// plan again for each of them, and too few to make it give up an index.
pub const GUESSED_ROWS: f64 = 10.0;

pub fn is_guessed_at_one_row(plan: Node<Plan>) -> bool {
    plan.plan_rows <= 1.0 && !has_one_row(plan)
}

fn has_one_row(plan: Node<Plan>) -> bool {
    check_recursion();
    let is_plain_aggregate = plan.cast::<pg_sys::Agg>().is_some_and(|it| it.aggstrategy == AggStrategy::AGG_PLAIN);
    let limit = plan.cast::<pg_sys::Limit>().and_then(|limit| limit.count()).and_then(integer_constant);
    match (plan.type_, children(plan).as_slice()) {
        _ if is_plain_aggregate || limit.is_some_and(|count| count <= 1) || finds_one_row(plan) => true,
        // A function declares its rows.
        (NodeTag::T_Result | NodeTag::T_FunctionScan, []) => plan.qual.is_null(),
        (NodeTag::T_ProjectSet, _) => false,
        (_, &[outer, inner]) if plan.is_join() => {
            // SAFETY: each kind of join starts with a Join.
            let join = unsafe { &*plan.as_ptr::<pg_sys::Join>() };
            let tests_only = matches!(join.jointype, JoinType::JOIN_SEMI | JoinType::JOIN_ANTI);
            has_one_row(outer) && (join.inner_unique || tests_only || has_one_row(inner))
        }
        (_, &[input]) => has_one_row(input),
        _ => false,
    }
}

/// Whether the scan has an equality for each key of a unique index.
pub fn finds_one_row(scan: Node<Plan>) -> bool {
    let index = scanned_index(scan);
    let tests = scan.index_conditions().into_iter().filter_map(Node::cast);
    let equalities =
        tests.filter(|test: &Node<OpExpr>| lsyscache::get_oprrest(test.opno).to_u32() == pg_sys::F_EQSEL).count();
    index.filter(|_| scan.plan_rows <= 1.0).and_then(unique_key_count).is_some_and(|keys| equalities >= keys)
}
