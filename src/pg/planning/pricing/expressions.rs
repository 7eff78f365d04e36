//! What a plan node's expressions cost beyond the planner's figure, which is one operator for nearly any function.
//!
//! Matching a pattern or fetching a toasted value can take a hundred times as long, so a plan that does it twice must
//! not look as cheap as one that does it once.

use std::collections::{BTreeSet, HashSet};

use pgrx::pg_sys::{self, NodeTag, Plan, PlannedStmt, SubPlan};

use crate::optimizer::pricing::outline::{Access, Kind, Step};
use crate::pg::catalog::expr_facts::Invocation;
use crate::pg::catalog::table_columns::TableColumn;
use crate::pg::catalog::types::{ValueType, unlabelled};
use crate::pg::ffi::guc;
use crate::pg::ffi::node::{Node, cells};
use crate::pg::ffi::walk::{children, descendants, parameters_in};

/// The size of a value without statistics. It is also the default of `get_typavgwidth`.
const GUESSED_BYTES: f64 = 32.0;
/// A value whose stored size is this large is likely to be compressed or external.
const TOASTED_BYTES: f64 = 500.0;
/// The cost of detoasting one byte, in multiples of `cpu_operator_cost`.
const DETOASTING_BYTE: f64 = 0.3;
/// The cost of a cast through text, in the form that [`function_cost`] returns.
const CAST_THROUGH_TEXT: (f64, f64) = (5.0, 0.5);

/// The extra cost of a call and of each byte of its first variable-length argument, in multiples of
/// `cpu_operator_cost`. These are rough magnitudes, which need only show when one plan repeats costly work that another
/// does once.
fn function_cost(name: &str) -> (f64, f64) {
    match name {
        _ if name.contains("regex") => (40.0, 1.5),
        _ if name.ends_with("iclike") || name.ends_with("icnlike") => (30.0, 1.0),
        _ if name.ends_with("like") => (1.0, 0.1),
        "lower" | "upper" | "initcap" => (10.0, 0.5),
        "date_trunc" | "date_part" | "extract" | "timezone" | "to_char" => (10.0, 0.0),
        "timestamptz_pl_interval" | "timestamptz_mi_interval" => (15.0, 0.0),
        _ if name.starts_with("jsonb_") => (10.0, 0.0),
        _ if name.starts_with("json_") => (10.0, 0.5),
        _ => (0.0, 0.0),
    }
}

#[derive(Default)]
pub struct Found {
    /// The extra cost of the expressions, over a whole run of the node.
    pub surcharge: f64,
    pub subplans: Vec<Node<SubPlan>>,
}

/// Prices the node's expressions, and lists the SubPlans that they call. `step` is the node's outline so far. The rows
/// of all `processes` count, since parallel workers may not be available.
pub fn examine(statement: Node<PlannedStmt>, plan: Node<Plan>, step: &Step, processes: f64) -> Found {
    let returned = processes * plan.plan_rows;
    let read = match (step.kind, step.inputs.as_slice()) {
        (Kind::Scan { access: Access::Keyed, .. } | Kind::CteScan { access: Access::Keyed, .. }, _) => returned,
        (Kind::Scan { source, .. }, _) => source,
        (Kind::CteScan { source, .. }, _) => source.likely,
        (_, [input]) => processes * input.estimate.rows,
        _ => returned,
    };
    // The first condition is tested on every row. A later one is assumed to be the selective one, with
    // `DEFAULT_EQ_SEL`.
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

/// The node's InitPlans that may never run, since only a later branch of a CASE, COALESCE, AND or OR reads them.
pub fn conditional_init_plans(plan: Node<Plan>) -> Vec<Node<SubPlan>> {
    let mut calls = plan.init_plans();
    let outputs = plan.outputs().into_iter().filter(|_| calls.len() > 1).filter_map(|target| target.value());
    let is_choice =
        |node: &Node| matches!(node.tag(), NodeTag::T_CaseExpr | NodeTag::T_CoalesceExpr | NodeTag::T_BoolExpr);
    let mut later = HashSet::new();
    for choice in descendants(outputs).map(|(node, _)| node).filter(is_choice) {
        // The planner numbers the parameters in the order of the query text, so the lowest is the first branch's.
        let read: BTreeSet<_> = parameters_in(choice).into_iter().map(|parameter| parameter.paramid).collect();
        later.extend(read.into_iter().skip(1));
    }
    // SAFETY: the field lists the numbers of parameters.
    calls.retain(|call| unsafe { cells(call.setParam).iter().any(|result| later.contains(&result.int_value)) });
    calls
}

/// The extra cost of evaluating `node` once, without its arguments, in multiples of `cpu_operator_cost`.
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
