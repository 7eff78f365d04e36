//! Calls of functions, aggregates and window functions.

use sqlparser::ast::{
    DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArgumentList,
    FunctionArguments, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};

use super::Lifter;
use crate::optimizer::decision::RankFunction;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    AggregateCall, Definition, EmptyValue, GroupReach, Meaning, OperandOrder, Reach, Scalar, Window, WindowFunction,
};

const AGGREGATES: &[&str] = &["count", "sum", "min", "max", "array_agg", "own_aggregate"];

pub(super) fn facts_of(function: &str) -> Facts {
    match function {
        "volatile" => Facts::VOLATILE,
        "raises" | "+" | "/" => Facts::CAN_RAISE,
        "costly" => Facts::COSTLY,
        "leaks" => Facts::LEAKS,
        "generate_series" => Facts::RETURNS_SET | Facts::CAN_RAISE,
        "array_agg" | "ntile" => Facts::UNREPEATABLE | Facts::CAN_RAISE,
        "row_number" | "lag" | "lead" | "first_value" => Facts::UNREPEATABLE,
        "harmless" | "coalesce" | "rank" | "dense_rank" | "count" | "sum" | "min" | "max" | "own_aggregate" => {
            Facts::NONE
        }
        _ => panic!("no function {function}"),
    }
}

fn reach(function: &str, window: &WindowSpec) -> Reach {
    match (function, &window.window_frame) {
        ("row_number", _) => Reach::Rank(RankFunction::RowNumber),
        ("rank", _) => Reach::Rank(RankFunction::Rank),
        ("dense_rank", _) => Reach::Rank(RankFunction::DenseRank),
        ("first_value", None) => Reach::First,
        ("lag", _) => Reach::Earlier,
        ("lead" | "ntile", _) => Reach::Later,
        ("count", None) if window.order_by.is_empty() => Reach::PartitionCount,
        ("min" | "max", None) if window.order_by.is_empty() => Reach::Extreme { descending: function == "max" },
        (_, Some(frame)) if matches!(frame.end_bound, Some(WindowFrameBound::Following(_))) => Reach::Later,
        (_, Some(frame)) if frame.units == WindowFrameUnits::Rows => Reach::Earlier,
        _ => Reach::Peers,
    }
}

impl Lifter {
    pub(super) fn function(&mut self, function: &Function) -> Scalar {
        let (name, FunctionArguments::List(list)) = (function.name.to_string(), &function.args) else {
            panic!("{function}")
        };
        let arguments = list.args.iter().filter_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(self.scalar(expr)),
            _ => None,
        });
        let mut arguments: Vec<_> = arguments.collect();
        let group_reach = self.group_reach(&name, list, &mut arguments);
        arguments.extend(function.filter.as_ref().map(|filter| self.scalar(filter)));
        let text = format!("{name}({})", vec!["{}"; arguments.len()].join(", "));
        let is_aggregate = AGGREGATES.contains(&name.as_str());
        let strict = !is_aggregate && function.over.is_none() && name != "coalesce";
        let value = self.call(&text, Meaning::Other, facts_of(&name), strict, arguments);
        if !is_aggregate && function.over.is_none() {
            return value;
        }
        let column = self.new_column(function.to_string());
        let definition = Definition { column, value };
        match &function.over {
            Some(WindowType::WindowSpec(window)) => {
                let function = WindowFunction { reach: reach(&name, window), name, definition };
                self.window(window).functions.push(function);
            }
            Some(named) => panic!("{named}"),
            None => {
                let (has_filter, skips_nulls) = (function.filter.is_some(), name != "array_agg");
                let is_sorted = !list.clauses.is_empty() || list.duplicate_treatment.is_some();
                let over_no_rows = match name.as_str() {
                    "count" => Some(EmptyValue::Zero),
                    name => (name != "own_aggregate").then_some(EmptyValue::Null),
                };
                let call = AggregateCall {
                    name,
                    definition,
                    reach: group_reach,
                    has_filter,
                    skips_nulls,
                    is_sorted,
                    over_no_rows,
                };
                self.scope().aggregates.push(call);
            }
        }
        Scalar::Column(column)
    }

    /// Also adds the keys of an ORDER BY to the operands.
    fn group_reach(&mut self, name: &str, list: &FunctionArgumentList, operands: &mut Vec<Scalar>) -> GroupReach {
        match (name, list.clauses.as_slice()) {
            ("min" | "max", _) => GroupReach::Extreme { descending: name == "max" },
            _ if list.duplicate_treatment == Some(DuplicateTreatment::Distinct) => GroupReach::DistinctValues,
            ("array_agg", [FunctionArgumentClause::OrderBy(keys)]) => {
                let order = keys.iter().map(|by| {
                    let (key, operand) = (self.column_key(&by.expr, by.options), operands.len());
                    operands.push(key.value);
                    OperandOrder { operand, descending: key.descending, nulls_first: key.nulls_first }
                });
                GroupReach::OrderedArray(order.collect())
            }
            _ => GroupReach::EveryRow,
        }
    }

    fn window(&mut self, window: &WindowSpec) -> &mut Window {
        let partition = self.group_keys(&window.partition_by);
        let order: Vec<_> = window.order_by.iter().map(|by| self.column_key(&by.expr, by.options)).collect();
        let frame = self.handle(&format!("{:?}", window.window_frame));
        let windows = &mut self.scope().windows;
        let is_same = |known: &Window| (known.frame, &known.partition, &known.order) == (frame, &partition, &order);
        let index = windows.iter().position(is_same).unwrap_or_else(|| {
            let number = windows.len() as u32 + 1;
            windows.push(Window { number, partition, order, frame, offsets: Vec::new(), functions: Vec::new() });
            windows.len() - 1
        });
        &mut windows[index]
    }
}
