//! Expressions.

use std::rc::Rc;

use sqlparser::ast::{AccessExpr, BinaryOperator, DataType, Expr, Ident, Query, Subscript, UnaryOperator};

use super::Lifter;
use super::function::facts_of;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Call, Column, Compare, Comparison, Literal, Meaning, Plan, Scalar, Sublink, SublinkKind, Use,
};

/// What lifting knows of a constant that is written like this.
pub(super) fn meaning_of_constant(text: &str) -> Meaning {
    let literal = if text == "NULL" { Some(Literal::Null) } else { text.parse().ok().map(Literal::Integer) };
    literal.map_or(Meaning::Other, Meaning::Literal)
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

fn fields_of(row: &Expr) -> &[Expr] {
    if let Expr::Tuple(fields) = row { fields } else { std::slice::from_ref(row) }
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
            Expr::BinaryOp { left, op, right } if matches!(**left, Expr::Tuple(_)) => {
                let fields = [fields_of(left), fields_of(right)].concat().iter().map(|it| self.scalar(it)).collect();
                self.call("rows", Meaning::CompareRows(comparison(op).unwrap()), Facts::CAN_RAISE, false, fields)
            }
            Expr::Case { operand: None, conditions, else_result, .. } => {
                let branches = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
                let mut parts: Vec<_> = branches.map(|part| self.scalar(part)).collect();
                parts.push(if let Some(value) = else_result { self.scalar(value) } else { self.constant("NULL") });
                self.call("CASE", Meaning::Choice, Facts::SKIPS_ARGUMENTS, false, parts)
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                let [AccessExpr::Subscript(Subscript::Index { index })] = access_chain.as_slice() else {
                    panic!("{expr}")
                };
                let meaning = Meaning::FirstElements(index.to_string().parse().unwrap());
                unary(&format!("({{}})[{index}]"), meaning, Facts::CAN_RAISE, false, root)
            }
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
            Expr::Exists { subquery, negated: true } => {
                let exists = self.sublink(SublinkKind::Exists, subquery, None, None);
                self.call("NOT ({})", Meaning::Not, Facts::NONE, true, vec![exists])
            }
            Expr::InSubquery { expr, subquery, negated: false } => {
                let test = |(field, position)| {
                    let theirs = self.call("its column", Meaning::SublinkColumn(position), Facts::NONE, false, vec![]);
                    let operands = vec![self.scalar(field), theirs];
                    self.binary(&BinaryOperator::Eq, operands)
                };
                let mut tests: Vec<_> = fields_of(expr).iter().zip(1..).map(test).collect();
                let test = if tests.len() == 1 { tests.remove(0) } else { Scalar::And(tests) };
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
        self.call(text, meaning_of_constant(text), Facts::NONE, false, Vec::new())
    }

    fn compare(&self, test: Comparison, operands: &[Scalar]) -> Compare {
        let interchangeable = !operands.iter().any(|operand| self.is_called(operand, "n"));
        Compare { test, numbers: true, standard: true, interchangeable, transitive: true }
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
