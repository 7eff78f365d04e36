//! Expressions.

use std::rc::Rc;

use sqlparser::ast::{
    BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query,
    UnaryOperator, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};

use super::Lifter;
use crate::optimizer::decision::RankFunction;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Call, Column, Compare, Comparison, Definition, Meaning, Plan, Reach, Scalar, Sublink, SublinkKind, Use, Window,
    WindowFunction,
};

const AGGREGATES: &[&str] = &["count", "sum", "max", "array_agg"];

fn facts_of(function: &str) -> Facts {
    match function {
        "volatile" => Facts::VOLATILE,
        "raises" | "+" | "/" => Facts::CAN_RAISE,
        "costly" => Facts::COSTLY,
        "leaks" => Facts::LEAKS,
        "generate_series" => Facts::RETURNS_SET | Facts::CAN_RAISE,
        "array_agg" | "ntile" => Facts::UNREPEATABLE | Facts::CAN_RAISE,
        "row_number" | "lag" | "lead" => Facts::UNREPEATABLE,
        "harmless" | "coalesce" | "rank" | "dense_rank" | "count" | "sum" | "max" => Facts::NONE,
        _ => panic!("no function {function}"),
    }
}

fn comparison(operator: &BinaryOperator) -> Option<Comparison> {
    Some(match operator {
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::LessOrEqual,
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::GtEq => Comparison::GreaterOrEqual,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::NotEq => Comparison::NotEqual,
        _ => return None,
    })
}

fn reach(function: &str, window: &WindowSpec) -> Reach {
    match (function, &window.window_frame) {
        ("row_number", _) => Reach::Rank(RankFunction::RowNumber),
        ("rank", _) => Reach::Rank(RankFunction::Rank),
        ("dense_rank", _) => Reach::Rank(RankFunction::DenseRank),
        ("lag", _) => Reach::Earlier,
        ("lead" | "ntile", _) => Reach::Later,
        ("count", None) if window.order_by.is_empty() => Reach::PartitionCount,
        (_, Some(frame)) if matches!(frame.end_bound, Some(WindowFrameBound::Following(_))) => Reach::Later,
        (_, Some(frame)) if frame.units == WindowFrameUnits::Rows => Reach::Earlier,
        _ => Reach::Peers,
    }
}

impl Lifter {
    pub(super) fn conjuncts(&mut self, condition: Option<&Expr>) -> Vec<Scalar> {
        condition.map_or(Vec::new(), |condition| self.parts(condition, &BinaryOperator::And))
    }

    fn parts(&mut self, expr: &Expr, joiner: &BinaryOperator) -> Vec<Scalar> {
        match expr {
            Expr::BinaryOp { left, op, right } if op == joiner => {
                [self.parts(left, op), self.parts(right, op)].concat()
            }
            _ => vec![self.scalar(expr)],
        }
    }

    pub(super) fn scalar(&mut self, expr: &Expr) -> Scalar {
        let mut unary = |text: &str, meaning, facts, strict, operand: &Expr| {
            let operand = self.scalar(operand);
            self.call(text, meaning, facts, strict, vec![operand])
        };
        match expr {
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => unary("NOT ({})", Meaning::Not, Facts::NONE, true, expr),
            Expr::IsTrue(expr) => unary("({}) IS TRUE", Meaning::IsTrue, Facts::NONE, false, expr),
            Expr::IsNull(expr) => unary("{} IS NULL", Meaning::IsNull, Facts::NONE, false, expr),
            Expr::IsNotNull(expr) => unary("{} IS NOT NULL", Meaning::IsNotNull, Facts::NONE, false, expr),
            Expr::Cast { expr, data_type: DataType::Int(_), .. } => {
                unary("{}::int", Meaning::NumberCast, Facts::CAN_RAISE, true, expr)
            }
            Expr::Cast { expr, data_type: DataType::Text, .. } => {
                unary("{}::text", Meaning::Other, Facts::CAN_RAISE, false, expr)
            }
            Expr::Nested(inner) => self.scalar(inner),
            Expr::Value(value) => self.constant(&value.to_string()),
            Expr::Identifier(name) => self.column(None, name),
            Expr::CompoundIdentifier(parts) => self.column(Some(&parts[0]), &parts[1]),
            Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => Scalar::And(self.parts(expr, op)),
            Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => Scalar::Or(self.parts(expr, op)),
            Expr::BinaryOp { left, op, right } => {
                let operands = vec![self.scalar(left), self.scalar(right)];
                self.binary(op, operands)
            }
            Expr::InList { expr, list, negated } => {
                let list = list.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
                let operands = vec![self.scalar(expr), self.constant(&format!("[{list}]"))];
                let any = Meaning::CompareAny(self.compare(Comparison::Equal, &operands));
                let (text, meaning) = if *negated { ("{} NOT IN {}", Meaning::CompareAll) } else { ("{} IN {}", any) };
                self.call(text, meaning, Facts::NONE, false, operands)
            }
            Expr::Function(function) => self.function(function),
            Expr::Subquery(query) => self.sublink(SublinkKind::Scalar, query, None, Some(Use::Read)),
            Expr::Exists { subquery, negated: false } => self.sublink(SublinkKind::Exists, subquery, None, None),
            Expr::InSubquery { expr, subquery, negated: false } => {
                let operands = vec![self.scalar(expr), self.constant("its column")];
                let test = self.binary(&BinaryOperator::Eq, operands);
                self.sublink(SublinkKind::Any, subquery, Some(test), Some(Use::Tested))
            }
            _ => panic!("{expr}"),
        }
    }

    pub(super) fn call(&mut self, text: &str, meaning: Meaning, facts: Facts, strict: bool, of: Vec<Scalar>) -> Scalar {
        let tells_apart = meaning == Meaning::Other && of.iter().any(|argument| self.is_called(argument, "n"));
        let facts = facts | Facts::IMAGE_SENSITIVE.when(tells_apart);
        Scalar::Call(Rc::new(Call { template: self.handle(text), meaning, facts, strict, arguments: of }))
    }

    fn constant(&mut self, text: &str) -> Scalar {
        self.call(text, Meaning::Other, Facts::NONE, false, Vec::new())
    }

    fn compare(&self, test: Comparison, operands: &[Scalar]) -> Compare {
        Compare { test, numbers: true, interchangeable: !operands.iter().any(|operand| self.is_called(operand, "n")) }
    }

    fn binary(&mut self, operator: &BinaryOperator, mut operands: Vec<Scalar>) -> Scalar {
        let text = format!("{{}} {operator} {{}}");
        let Some(compare) = comparison(operator).map(|test| self.compare(test, &operands)) else {
            return self.call(&text, Meaning::Other, facts_of(&operator.to_string()), true, operands);
        };
        if compare.test == Comparison::Equal && compare.interchangeable {
            operands.sort();
        }
        self.call(&text, Meaning::Compare(compare), Facts::NONE, true, operands)
    }

    fn column(&mut self, item: Option<&Ident>, name: &Ident) -> Scalar {
        let found = self.scopes.iter().enumerate().rev().find_map(|(depth, scope)| {
            let is_meant = |&column: &Column| {
                self.labels.columns[&(scope.id, column)] == name.value
                    && item.is_none_or(|item| self.labels.sources[&(scope.id, column.source)].1 == item.value)
            };
            Some((depth, scope.columns.iter().copied().find(is_meant)?))
        });
        let (depth, column) = found.expect(&name.value);
        if depth + 1 == self.scopes.len() {
            return Scalar::Column(column);
        }
        self.tie_to(depth);
        self.scopes[depth].read_from_inside.push(Scalar::Column(column));
        Scalar::Outer { block: self.scopes[depth].id, column }
    }

    fn function(&mut self, function: &Function) -> Scalar {
        let (name, FunctionArguments::List(list)) = (function.name.to_string(), &function.args) else {
            panic!("{function}")
        };
        let arguments = list.args.iter().filter_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(self.scalar(expr)),
            _ => None,
        });
        let arguments: Vec<_> = arguments.collect();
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
            None => self.scope().aggregates.push(definition),
        }
        Scalar::Column(column)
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

    /// Lifts a block inside the current one, and lists the columns of the current one that it reads.
    pub(super) fn inner_block(&mut self, name: &str, query: &Query) -> (Plan, Vec<Scalar>) {
        let before = self.scope().read_from_inside.len();
        (self.query(name, query), self.scope().read_from_inside.split_off(before))
    }

    fn sublink(&mut self, kind: SublinkKind, query: &Query, test: Option<Scalar>, usage: Option<Use>) -> Scalar {
        let (plan, read) = self.inner_block("sublink", query);
        // In a scalar subquery, a second row is an error.
        let facts = Facts::SUBLINK
            | Facts::CAN_RAISE.when(usage == Some(Use::Read))
            | plan.facts().difference(Facts::RETURNS_SET | Facts::IMAGE_SENSITIVE);
        let number = self.scope().sublinks.len() + 1;
        self.scope().sublinks.push(Sublink { number, usage, plan });
        let arguments = test.into_iter().chain(read).collect();
        self.call("sublink", Meaning::Sublink(kind, number), facts, false, arguments)
    }
}
