//! What a plan node's expressions cost beyond the planner's figure, which is one operator for nearly any function.
//!
//! Matching a pattern or fetching a toasted value takes a hundred times that, so a plan that does it twice has lost.

use std::collections::{BTreeSet, HashSet};

use pgrx::pg_sys::{self, NodeTag, Plan, PlannedStmt, SubPlan};

use super::columns::TableColumn;
use crate::optimizer::pricing::outline::{Access, Kind, Step};
use crate::pg::catalog::expr_facts::Invocation;
use crate::pg::catalog::types::{ValueType, unlabelled};
use crate::pg::ffi::guc;
use crate::pg::ffi::node::{Node, cells};
use crate::pg::ffi::walk::{children, descendants, parameters_in};

/// For text without statistics.
const GUESSED_BYTES: f64 = 32.0;
/// A value of this size as it is stored is likely to be compressed or external.
const TOASTED_BYTES: f64 = 500.0;
/// In operators, like the figures below.
const DETOASTING_BYTE: f64 = 0.3;
const CAST_THROUGH_TEXT: (f64, f64) = (5.0, 0.5);

/// What a call costs, and what each byte of its first argument does.
fn function_cost(name: &str) -> (f64, f64) {
    match name {
        _ if name.contains("regex") => (40.0, 1.5),
        _ if name.ends_with("iclike") || name.ends_with("icnlike") => (30.0, 1.0),
        _ if name.ends_with("like") => (1.0, 0.1),
        "lower" | "upper" | "initcap" => (10.0, 0.5),
        "date_trunc" | "date_part" | "extract" | "timezone" | "to_char" => (10.0, 0.0),
        _ if name.starts_with("jsonb_") => (10.0, 0.0),
        _ if name.starts_with("json_") => (10.0, 0.5),
        _ => (0.0, 0.0),
    }
}

#[derive(Default)]
pub struct Found {
    /// For a whole run of the node.
    pub surcharge: f64,
    pub subplans: Vec<Node<SubPlan>>,
}

/// `step` is the node's outline so far. The work of all `processes` counts, since workers may not be free.
pub fn examine(statement: Node<PlannedStmt>, plan: Node<Plan>, step: &Step, processes: f64) -> Found {
    let returned = processes * plan.plan_rows;
    let read = match (step.kind, step.inputs.as_slice()) {
        (Kind::Scan { access: Access::Keyed, .. } | Kind::CteScan { access: Access::Keyed, .. }, _) => returned,
        (Kind::Scan { source, .. }, _) => source,
        (Kind::CteScan { source, .. }, _) => source.likely,
        (_, [input]) => processes * input.estimate.rows,
        _ => returned,
    };
    // The first condition meets every row. A later one is taken to be what removes most of them.
    let met = std::iter::once(read).chain(std::iter::repeat(read.min(returned / pg_sys::DEFAULT_EQ_SEL)));
    let conditions = plan.conditions().into_iter().zip(met);
    let join_conditions = plan.join_conditions().into_iter().map(|condition| (condition, returned));
    let computed = if plan.type_ == NodeTag::T_Agg { read } else { returned };
    let outputs = plan.outputs().into_iter().filter_map(|target| Some((target.value()?, computed)));

    let mut found = Found::default();
    for (expression, rows) in conditions.chain(join_conditions).chain(outputs) {
        for (node, _) in descendants([expression]) {
            found.subplans.extend(node.cast());
            found.surcharge += rows * operators_for(statement, plan, node) * guc::cpu_operator_cost();
        }
    }
    found
}

/// The node's InitPlans that run only if an earlier one leaves the value of an output undecided.
pub fn conditional_init_plans(plan: Node<Plan>) -> Vec<Node<SubPlan>> {
    let mut calls = plan.init_plans();
    let outputs = plan.outputs().into_iter().filter(|_| calls.len() > 1).filter_map(|target| target.value());
    let is_choice =
        |node: &Node| matches!(node.tag(), NodeTag::T_CaseExpr | NodeTag::T_CoalesceExpr | NodeTag::T_BoolExpr);
    let mut later = HashSet::new();
    for choice in descendants(outputs).map(|(node, _)| node).filter(is_choice) {
        // Parameters are numbered as they are written.
        let read: BTreeSet<_> = parameters_in(choice).into_iter().map(|parameter| parameter.paramid).collect();
        later.extend(read.into_iter().skip(1));
    }
    // SAFETY: the field lists the numbers of parameters.
    calls.retain(|call| unsafe { cells(call.setParam).iter().any(|result| later.contains(&result.int_value)) });
    calls
}

/// What one evaluation of the node itself takes.
fn operators_for(statement: Node<PlannedStmt>, plan: Node<Plan>, node: Node) -> f64 {
    use NodeTag::{T_CoerceViaIO, T_FuncExpr, T_OpExpr, T_ScalarArrayOpExpr, T_SubscriptingRef};
    if !matches!(node.tag(), T_FuncExpr | T_OpExpr | T_ScalarArrayOpExpr | T_SubscriptingRef | T_CoerceViaIO) {
        return 0.0;
    }
    let is_long =
        |argument: &Node| !unlabelled(*argument).is::<pg_sys::Const>() && !ValueType::of(*argument).is_small();
    let bytes = |argument| TableColumn::behind(statement, plan, argument)?.stored_bytes();
    let sizes: Vec<_> =
        children(node).into_iter().filter(is_long).map(|it| bytes(it).unwrap_or(GUESSED_BYTES)).collect();
    let first = sizes.first().unwrap_or(&0.0);
    let (call, each_byte) = match Invocation::of(node) {
        Some(call) => function_cost(call.function.built_in_name()),
        None if node.tag() == T_CoerceViaIO => CAST_THROUGH_TEXT,
        None => (0.0, 0.0),
    };
    call + each_byte * first + DETOASTING_BYTE * sizes.iter().filter(|&&bytes| bytes >= TOASTED_BYTES).sum::<f64>()
}
