//! What an Agg node costs beyond the planner's figure.

use pgrx::pg_sys::{self, Aggref, Plan, PlannedStmt, SubPlan};

use crate::optimizer::pricing::outline::FilterCalls;
use crate::pg::catalog::table_columns::TableColumn;
use crate::pg::ffi::compat::plans::is_presorted;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::walk::descendants;

/// The cost of fetching a row from another cached page than the row before. It takes about a microsecond, where the
/// planner charges next to nothing once it has paid for each page.
const SCATTERED_FETCH_COST: f64 = 0.15;

fn calls_of(plan: Node<Plan>) -> impl Iterator<Item = Node<Aggref>> {
    let values = plan.outputs().into_iter().map(Node::erase).chain(plan.conditions());
    descendants(values.filter(move |_| plan.is::<pg_sys::Agg>())).filter_map(|(node, _)| node.cast())
}

/// Zero for any other node.
pub fn surcharge(statement: Node<PlannedStmt>, plan: Node<Plan>) -> f64 {
    let Some(input) = plan.input().filter(|_| plan.is::<pg_sys::Agg>()) else { return 0.0 };
    own_sorts(plan, input.plan_rows) + scattered_fetches(statement, input).unwrap_or(0.0)
}

/// The planner charges for one order at most, and an aggregate with another ORDER BY or DISTINCT sorts for itself.
/// Those with a FILTER are taken to divide the rows among them.
fn own_sorts(plan: Node<Plan>, rows: f64) -> f64 {
    let sorted: Vec<_> =
        calls_of(plan).filter(|call| !call.aggorder.is_null() || !call.aggdistinct.is_null()).collect();
    let own = sorted.iter().filter(|&&call| sorted.len() > 1 && !is_presorted(call));
    let (filtered, whole): (Vec<&Node<Aggref>>, Vec<_>) = own.partition(|call| call.filter().is_some());
    let (sorts, group_rows) = (whole.len() + filtered.len().min(1), rows / plan.plan_rows.max(1.0));
    sorts as f64 * rows * group_rows.max(2.0).log2() * 2.0 * guc::cpu_operator_cost()
}

/// For a scan that reads a whole table in the order of an index.
fn scattered_fetches(statement: Node<PlannedStmt>, input: Node<Plan>) -> Option<f64> {
    let scan = input.cast::<pg_sys::IndexScan>().filter(|scan| scan.indexqual.is_null())?;
    let key = TableColumn::leading(statement, scan)?;
    let share = if input.parallel_aware { input.plan_rows } else { key.table_rows() };
    Some(share * SCATTERED_FETCH_COST * (1.0 - key.correlation()?.powi(2)))
}

/// A SubPlan in an aggregate's argument runs for each row of the input, and not for each group.
pub fn calls_in_argument(plan: Node<Plan>, call: Node<SubPlan>) -> Option<FilterCalls> {
    let is_inside = descendants(calls_of(plan).map(Node::erase)).any(|(node, _)| node == call.erase());
    let rows = plan.input().filter(|_| is_inside)?.plan_rows;
    Some(FilterCalls { charged: rows, likely: rows, is_blind: false })
}
