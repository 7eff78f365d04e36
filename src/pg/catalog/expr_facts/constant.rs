//! Expressions without columns or parameters.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pgrx::FromDatum;
use pgrx::pg_sys::{self, Const, NodeTag};

use super::{Invocation, facts_of_node};
use crate::optimizer::plan::Literal;
use crate::optimizer::plan::facts::Facts;
use crate::pg::catalog::types::{ValueType, is_built_in, unlabelled};
use crate::pg::ffi::node::Node;
use crate::pg::ffi::raw::{evaluate_expr, expression_planner};
use crate::pg::ffi::subtransaction;
use crate::pg::ffi::walk::descendants;

/// The stable functions that only read the clock or the time zone, and the date arithmetic that may stand above them.
/// They fail only if a result is out of range.
const CLOCK_FUNCTIONS: &[&str] = &[
    "now",
    "statement_timestamp",
    "transaction_timestamp",
    "date",
    "timestamp",
    "timestamptz",
    "date_trunc",
    "date_pli",
    "date_mii",
    "integer_pl_date",
    "date_pl_interval",
    "date_mi_interval",
    "timestamp_pl_interval",
    "timestamp_mi_interval",
    "timestamptz_pl_interval",
    "timestamptz_mi_interval",
];

/// Three thousand years. A date this close to PostgreSQL's epoch, the year 2000, is far from both ends of its type's
/// range.
const NEAR_DAYS: u64 = 3000 * 365;

/// Whether an expression such as `2000 + 1` or `now() - interval '1 day'` succeeds whenever a plan may run.
pub fn always_succeeds(expression: Node) -> bool {
    if is_immutable_constant(expression) { evaluated(expression).is_some() } else { is_near_the_present(expression) }
}

/// Whether the expression always has the same outcome, so that evaluating it once proves that it cannot fail.
fn is_immutable_constant(expression: Node) -> bool {
    descendants([expression]).all(|(node, _)| match Invocation::of(node) {
        Some(call) => {
            is_built_in(call.function.oid)
                && call.function.is_immutable()
                && !facts_of_node(node).any(Facts::VOLATILE | Facts::COSTLY | Facts::RETURNS_SET)
        }
        None => matches!(node.tag(), NodeTag::T_Const | NodeTag::T_RelabelType | NodeTag::T_ArrayExpr),
    })
}

/// Whether the expression is the current time moved by constants, with every intermediate result far from overflowing.
/// Running it on another day or in another time zone shifts those results by too little to change that.
fn is_near_the_present(expression: Node) -> bool {
    let Some(call) = Invocation::of(expression) else {
        return expression.tag() == NodeTag::T_SQLValueFunction && ValueType::of(expression).is_moment();
    };
    let of_type = ValueType::of(expression);
    let is_near = |moment: Node<Const>| {
        let bits = moment.constvalue.value();
        let days = if of_type.oid == pg_sys::DATEOID { i64::from(bits as i32) } else { bits as i64 / 86_400_000_000 };
        days.unsigned_abs() < NEAR_DAYS
    };
    of_type.is_moment()
        && CLOCK_FUNCTIONS.contains(&call.function.built_in_name())
        && call.arguments.iter().all(|&argument| is_immutable_constant(argument) || is_near_the_present(argument))
        && evaluated(expression).is_some_and(is_near)
}

/// The value of an expression that reads no row and no parameter, or `None` if it raises an error.
fn evaluated(expression: Node) -> Option<Node<Const>> {
    let result = ValueType::of(expression);
    // SAFETY: planning the expression makes it executable, the result is a Const, and the closure has nothing to drop.
    unsafe {
        let evaluate =
            || evaluate_expr(expression_planner(expression.as_ptr()), result.oid, result.modifier, result.collation);
        Node::from_ptr(subtransaction::attempt(evaluate)?.cast())
    }
}

fn constant(expression: Node) -> Option<Node<Const>> {
    unlabelled(expression).cast::<Const>().filter(|constant| !constant.constisnull)
}

/// The value of an integer literal, also one that is cast to a wider number type.
pub fn integer_constant(expression: Node) -> Option<i64> {
    if let Some(Invocation { function, arguments, .. }) = Invocation::of(expression) {
        let is_widening = matches!(function.built_in_name(), "int8" | "numeric") && arguments.len() == 1;
        return integer_constant(*arguments.first().filter(|_| is_widening)?);
    }
    let constant = constant(expression)?;
    let bits = constant.constvalue.value();
    match constant.consttype {
        pg_sys::INT2OID => Some(i64::from(bits as i16)),
        pg_sys::INT4OID => Some(i64::from(bits as i32)),
        pg_sys::INT8OID => Some(bits as i64),
        _ => None,
    }
}

/// What the rules may know of a literal's value.
pub fn literal(expression: Node) -> Option<Literal> {
    let hash = |bytes: Vec<u8>| BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes);
    match expression.cast::<Const>() {
        Some(constant) if constant.constisnull => Some(Literal::Null),
        Some(constant) if constant.consttype == pg_sys::BOOLOID => {
            Some(Literal::Boolean(constant.constvalue.value() != 0))
        }
        Some(constant) if constant.consttype == pg_sys::TEXTOID => {
            text_constant(expression).map(hash).map(Literal::Text)
        }
        _ => integer_constant(expression).map(Literal::Integer),
    }
}

/// The bytes of a text literal.
pub fn text_constant(expression: Node) -> Option<Vec<u8>> {
    let constant = constant(expression).filter(|constant| constant.consttype == pg_sys::TEXTOID)?;
    // SAFETY: text is laid out as bytea is.
    unsafe { Vec::<u8>::from_datum(constant.constvalue, false) }
}
