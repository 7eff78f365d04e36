//! How often a scan's filter calls a SubPlan.
//!
//! The planner charges each condition for every row that the scan reads. The executor tests the cheapest first, so a
//! SubPlan runs only for the rows that pass the others, and on a foreign table only for those that its server sends.

use pgrx::pg_sys::{self, ForeignScan, OpExpr, Plan, PlannedStmt, SubPlan};

use crate::optimizer::pricing::outline::{FilterCalls, Kind};
use crate::pg::catalog::expr_facts::is_blind;
use crate::pg::catalog::table_columns::{TableColumn, size_of_table};
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::plan_tree::scanned_table;
use crate::pg::ffi::walk::descendants;

/// What the planner takes to pass a condition that is no comparison, such as IN or EXISTS.
const DEFAULT_BOOLEAN_SEL: f64 = 0.5;

/// `None` unless the node is a scan, and the call stands in its filter.
pub fn of(statement: Node<PlannedStmt>, scan: Node<Plan>, kind: Kind, call: Node<SubPlan>) -> Option<FilterCalls> {
    let foreign = scan.cast::<ForeignScan>();
    let source = match kind {
        // A table that was never analyzed has no count, and the charge below stands in.
        _ if foreign.is_some() => {
            Some(size_of_table(scanned_table(statement, scan)?).rows).filter(|&it| it >= 0.0).unwrap_or(f64::INFINITY)
        }
        Kind::Scan { source, .. } => source,
        Kind::CteScan { source, .. } => source.likely,
        _ => return None,
    };
    let conditions = [foreign.map(|scan| scan.remote_conditions()).unwrap_or_default(), scan.conditions()].concat();
    let holds_call = |&condition: &Node| descendants([condition]).any(|(node, _)| node == call.erase());
    let (earlier, rest) = conditions.split_at(conditions.iter().position(holds_call)?);
    // An index scan does not record how many rows it reads, but cannot have been charged more than its cost.
    let charged = source.min(scan.total_cost / call.per_call_cost);
    let by_result = scan.plan_rows / rest.iter().copied().map(default_selectivity).product::<f64>();
    // An estimate of one row may have been rounded up from far less.
    let by_equalities = || {
        let values = earlier.iter().map(|&condition| distinct_values_tested(statement, scan, condition));
        values.product::<Option<f64>>().map_or(1.0, |values| (charged / values).clamp(1.0, by_result.max(1.0)))
    };
    let likely = match earlier {
        [] => charged,
        _ if scan.plan_rows > 1.0 => by_result,
        _ => by_equalities(),
    };
    Some(FilterCalls { charged, likely: likely.min(charged), is_blind: earlier.iter().copied().any(is_blind) })
}

fn as_equality(condition: Node) -> Option<Node<OpExpr>> {
    condition.cast().filter(|test: &Node<OpExpr>| lsyscache::get_oprrest(test.opno).to_u32() == pg_sys::F_EQSEL)
}

/// No statistics describe a condition that holds a SubPlan.
fn default_selectivity(condition: Node) -> f64 {
    match as_equality(condition) {
        Some(_) => pg_sys::DEFAULT_EQ_SEL,
        None if condition.is::<OpExpr>() => pg_sys::DEFAULT_INEQ_SEL,
        None => DEFAULT_BOOLEAN_SEL,
    }
}

/// For an equality on a column with statistics, how many values that column has.
fn distinct_values_tested(statement: Node<PlannedStmt>, scan: Node<Plan>, condition: Node) -> Option<f64> {
    let mut operands = as_equality(condition)?.arguments().into_iter();
    operands.find_map(|operand| TableColumn::behind(statement, scan, operand)?.distinct_values())
}
