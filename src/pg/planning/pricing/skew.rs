//! Prices skewed keys under an index nested loop or a correlated subquery.
//!
//! The planner charges each probe for an average key. But if one key is common on both sides, many probes each read all
//! of its entries, where a hash join would have read them once.

use std::collections::HashMap;

use pgrx::pg_sys::{self, Memoize, NestLoopParam, OpExpr, Param, Plan, PlannedStmt, SubPlan};

use crate::pg::catalog::table_columns::TableColumn;
use crate::pg::catalog::types::unlabelled;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::{Node, cells, members};
use crate::pg::ffi::plan_tree::{nodes_from, scanned_table};

/// Reading an index entry and its row, in rows of a sequential scan. A higher value keeps stock's plan for more skewed
/// joins.
const ROWS_PER_ENTRY: f64 = 5.0;

/// For each parameter of a nested loop or a SubPlan, by its number: the table column that it comes from, and the node
/// whose rows have it.
pub type ParameterSources = HashMap<i32, (TableColumn, Node<Plan>)>;

/// The sources of the parameters that `plan` sets, if it is a nested loop.
pub fn sources_of(statement: Node<PlannedStmt>, plan: Node<Plan>) -> ParameterSources {
    let source = |parameter: Node<NestLoopParam>| {
        // SAFETY: the field is the outer side's column.
        let value = unsafe { Node::from_ptr(parameter.paramval.cast()) }?;
        Some((parameter.paramno, (TableColumn::behind(statement, plan, value)?, plan.input()?)))
    };
    // SAFETY: the field lists the loop's parameters.
    let parameters = plan.cast::<pg_sys::NestLoop>().into_iter().flat_map(|join| unsafe { members(join.nestParams) });
    parameters.filter_map(source).collect()
}

/// The sources of the parameters of `call`, a SubPlan in an expression of `plan`.
pub fn arguments_of(statement: Node<PlannedStmt>, plan: Node<Plan>, call: Node<SubPlan>) -> ParameterSources {
    // SAFETY: the fields list the parameters' numbers and their values, in the same order.
    let arguments = unsafe { cells(call.parParam).iter().map(|cell| cell.int_value).zip(members(call.args)) };
    arguments
        .filter_map(|(number, value)| Some((number, (TableColumn::behind(statement, plan, value)?, plan))))
        .collect()
}

/// If `plan` is a Memoize, removes its cache keys from `sources` and returns them. Below it, each value of a key is
/// probed for once, so skew does not matter. Any other parameter empties the cache when it changes.
pub fn take_cached(plan: Node<Plan>, sources: &mut ParameterSources) -> ParameterSources {
    let Some(cache) = plan.cast::<Memoize>() else { return ParameterSources::new() };
    // SAFETY: a set may be null, and no parameter's id is negative.
    sources.extract_if(|&number, _| unsafe { pg_sys::bms_is_member(number, cache.keyparamids) }).collect()
}

/// The extra cost of an average probe of `scan`, if the most common values of its key are also those of the parameter.
pub fn cost(statement: Node<PlannedStmt>, scan: Node<Plan>, sources: &ParameterSources) -> Option<f64> {
    let [condition] = scan.index_conditions()[..] else { return None };
    let [key, value] = condition.cast::<OpExpr>()?.arguments()[..] else { return None };
    let (source, outer) = sources.get(&unlabelled(value).cast::<Param>()?.paramid)?;
    let key = TableColumn::behind(statement, scan, key)?;
    // In a self-join, the parameter may come from a small table whose rows an earlier scan of this table has
    // multiplied. Its values are then as skewed as the key's own.
    let table = scanned_table(statement, scan);
    let is_self_join = nodes_from(vec![*outer]).any(|node| node != *outer && scanned_table(statement, node) == table);
    let source = if is_self_join && source.common_frequencies().is_empty() { &key } else { source };
    let meetings: f64 = key.common_frequencies().into_iter().zip(source.common_frequencies()).map(|(a, b)| a * b).sum();
    let entries = key.table_rows() * (meetings - 1.0 / key.distinct_values()?).max(0.0);
    Some(entries * ROWS_PER_ENTRY * guc::cpu_tuple_cost())
}
