//! Refuses a plan of ours that would run into a known fault of PostgreSQL's planner. Stock's plan for the same query
//! may have another shape, and so avoid it.

use pgrx::pg_sys::{
    self, Bitmapset, BoolExpr, BoolExprType, GatherMerge, NodeTag, NullTest, NullTestType, Plan, PlannedStmt,
    RelOptInfo, ScalarArrayOpExpr, TargetEntry, Var, WindowAgg,
};

use crate::optimizer::plan::facts::Facts;
use crate::pg::catalog::expr_facts::facts_of;
use crate::pg::ffi::node::{Node, cells};
use crate::pg::ffi::plan_tree::{all_nodes, children, subplan};
use crate::pg::ffi::walk::{descendants, parameters_in, variables_in};
use crate::pg::report::setback::Setback;
use crate::pg::report::trace::Trace;

pub fn check_hazards(statement: Node<PlannedStmt>, trace: &Trace) -> Result<(), Setback> {
    if trace.may_lack_partition {
        return Err(Setback::Unsupported("IS NOT NULL beside IN or OR on the key of a default range partition"));
    }
    let mut join_sides = all_nodes(statement).filter(|plan| plan.is_join()).flat_map(children);
    match join_sides.any(sorts_early_by_raising_key) {
        true => Err(Setback::Unsupported("a sort key that can raise, computed in workers ahead of a join")),
        false => check_rescans(statement),
    }
}

/// For `key IS NOT NULL AND key IN (...)`, PostgreSQL can prune a default range partition that holds such keys: see
/// `get_matching_range_bounds` in partprune.c. 15.18, 16.14 and 17.10 do so, and 18.6 does not. Our rules add such tests,
/// and bring together those that stood apart.
pub fn may_prune_wrongly(rel: Node<RelOptInfo>) -> bool {
    let keys = rel.range_keys_beside_default();
    if keys.is_empty() {
        return false;
    }
    let keys = variables_in(keys);
    let is_key =
        |column: &Node<Var>| keys.iter().any(|key| (key.varno, key.varattno) == (column.varno, column.varattno));
    let conditions = [rel.restrictions(), rel.join_conditions()].concat();
    let has_on_key = |is_wanted: fn(Node) -> bool| {
        let mut parts = descendants(conditions.iter().filter_map(|it| it.condition()));
        parts.any(|(part, _)| is_wanted(part) && variables_in([part]).iter().any(is_key))
    };
    has_on_key(|part| part.cast::<NullTest>().is_some_and(|test| test.nulltesttype == NullTestType::IS_NOT_NULL))
        && has_on_key(|part| {
            part.is::<ScalarArrayOpExpr>()
                || part.cast::<BoolExpr>().is_some_and(|it| it.boolop == BoolExprType::OR_EXPR)
        })
}

/// To sort in parallel workers, the planner may compute the query's sort keys on one side of a join, and so for rows
/// that the join drops. See `generate_useful_gather_paths` in allpaths.c.
fn sorts_early_by_raising_key(side: Node<Plan>) -> bool {
    let source = if side.tag() == NodeTag::T_Material { side.input() } else { Some(side) };
    let sort = source.filter(|plan| plan.is::<GatherMerge>()).and_then(Node::<Plan>::input);
    let sorted = sort.filter(|plan| matches!(plan.tag(), NodeTag::T_Sort | NodeTag::T_IncrementalSort));
    let computed = sorted.and_then(Node::<Plan>::input).into_iter().flat_map(Node::<Plan>::outputs);
    computed.filter_map(Node::<TargetEntry>::value).any(|value| facts_of(value).any(Facts::CAN_RAISE))
}

/// PostgreSQL 15 and 16 leave the parameters of a WindowAgg's run condition out of its `allParam` (`finalize_plan`). A
/// Hash, a Sort or a Memoize above it then keeps stale rows when one changes.
fn check_rescans(statement: Node<PlannedStmt>) -> Result<(), Setback> {
    // SAFETY: a set may be null, and no parameter's id is negative.
    let has = |set, parameter| unsafe { pg_sys::bms_is_member(parameter, set) };
    let overlooked_by = |window: Node<WindowAgg>| {
        let parameters = window.run_conditions().into_iter().flat_map(parameters_in);
        parameters.map(|parameter| parameter.paramid).filter(move |&id| !has(window.plan.allParam, id))
    };
    let mut overlooked = all_nodes(statement).filter_map(Node::cast).flat_map(overlooked_by).peekable();
    let unchanging = if overlooked.peek().is_some() { unchanging_parameters(statement) } else { return Ok(()) };
    match overlooked.all(|parameter| has(unchanging, parameter)) {
        true => Ok(()),
        false => Err(Setback::Unsupported("a window that stops at a value from an outer row")),
    }
}

/// The output parameters of the InitPlans that run only once, because they read no parameter that can change.
fn unchanging_parameters(statement: Node<PlannedStmt>) -> *mut Bitmapset {
    let mut calls: Vec<_> = all_nodes(statement).flat_map(|plan| plan.init_plans()).collect();
    // A subplan is numbered after those that it reads.
    calls.sort_by_key(|call| call.plan_id);
    // SAFETY: a set may be null, and `setParam` lists ids of parameters.
    calls.into_iter().fold(std::ptr::null_mut(), |known, call| unsafe {
        let plan = subplan(statement, call.plan_id as usize);
        let runs_once = plan.is_some_and(|plan| pg_sys::bms_is_subset(plan.extParam, known));
        let results = cells(call.setParam).iter().filter(|_| runs_once);
        results.fold(known, |known, result| pg_sys::bms_add_member(known, result.int_value))
    })
}
