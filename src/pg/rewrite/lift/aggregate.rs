//! Works out which rows of its group an aggregate depends on.

use pgrx::pg_sys::{Aggref, Oid, SortGroupClause, TargetEntry};

use crate::optimizer::plan::{AggregateCall, Definition, GroupReach, OperandOrder};
use crate::pg::catalog::aggregates::{is_array_agg, over_no_rows, skips_nulls, sort_operator};
use crate::pg::catalog::expr_facts::Function;
use crate::pg::catalog::types::{ValueType, unlabelled};
use crate::pg::ffi::node::Node;

/// `node` is an Aggref or a GroupingFunc, and `definition` holds its lifted form.
pub(super) fn aggregate_call(node: Node, definition: Definition) -> AggregateCall {
    let Some(call) = node.cast::<Aggref>() else { return grouping_call(definition) };
    let function = Function::new(call.aggfnoid);
    AggregateCall {
        name: function.name().to_owned(),
        definition,
        reach: reach(call).unwrap_or(GroupReach::EveryRow),
        has_filter: call.is_plain() && call.filter().is_some(),
        skips_nulls: call.is_plain() && skips_nulls(&function),
        is_sorted: !call.aggorder.is_null() || !call.aggdistinct.is_null(),
        over_no_rows: over_no_rows(&function),
    }
}

pub(super) fn grouping_call(definition: Definition) -> AggregateCall {
    let (name, reach) = ("GROUPING".to_owned(), GroupReach::EveryRow);
    let (has_filter, skips_nulls, is_sorted, over_no_rows) = Default::default();
    AggregateCall { name, definition, reach, has_filter, skips_nulls, is_sorted, over_no_rows }
}

fn reach(call: Node<Aggref>) -> Option<GroupReach> {
    let entries = call.is_plain().then(|| call.arguments())?;
    let values: Vec<_> = entries.iter().copied().map(Node::<TargetEntry>::value).collect::<Option<_>>()?;
    let order_of = |key: Node<SortGroupClause>| {
        let operand = entries.iter().position(|entry| entry.ressortgroupref == key.tleSortGroupRef)?;
        let descending = direction(*values.get(operand)?, key.sortop)?;
        Some(OperandOrder { operand, descending, nulls_first: key.nulls_first })
    };
    let orders = |keys: Vec<_>| keys.into_iter().map(order_of).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
    if let Some(descending) = extreme_direction(call.aggfnoid, &values) {
        Some(GroupReach::Extreme { descending })
    } else if !call.aggdistinct.is_null() {
        orders(call.distinct_keys()).map(|_| GroupReach::DistinctValues)
    } else {
        orders(call.sort_keys()).filter(|_| is_array_agg(call.aggfnoid)).map(GroupReach::OrderedArray)
    }
}

/// For an aggregate such as `min` or `max`, whether it gives the last value in its argument's default order.
pub(super) fn extreme_direction(aggregate: Oid, arguments: &[Node]) -> Option<bool> {
    let &[argument] = arguments else { return None };
    direction(argument, sort_operator(aggregate)?)
}

/// Whether the operator sorts the value in descending order. `None` if that is no default order of the lifted operand,
/// which lacks any cast that only changes a label.
fn direction(value: Node, operator: Oid) -> Option<bool> {
    let of_type = ValueType::of(unlabelled(value));
    (of_type.collation == ValueType::of(value).collation).then_some(())?;
    [false, true].into_iter().find(|&descending| of_type.sort_operators(descending).is_some_and(|it| it.0 == operator))
}
