//! Expressions without columns or parameters.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pgrx::FromDatum;
use pgrx::pg_sys::{self, Const, NodeTag, Oid};

use super::{Invocation, facts_of_node};
use crate::optimizer::facts::Facts;
use crate::optimizer::plan::Literal;
use crate::pg::node::Node;
use crate::pg::subtransaction;
use crate::pg::types::{ValueType, is_built_in, unlabelled};
use crate::pg::walk::descendants;

unsafe extern "C-unwind" {
    fn expression_planner(expression: *mut pg_sys::Expr) -> *mut pg_sys::Expr;
    fn evaluate_expr(expression: *mut pg_sys::Expr, of_type: Oid, modifier: i32, collation: Oid) -> *mut pg_sys::Expr;
}

/// Whether something like `2000 + 1` or `now() - interval '1 day'` evaluates without error. It finds out by trying.
pub fn always_succeeds(expression: Node) -> bool {
    if !descendants([expression]).all(|(node, _)| is_cheap_and_settled(node)) {
        return false;
    }
    let result = ValueType::of(expression);
    let evaluate = || {
        // SAFETY: the expression reads no row and no parameter, and planning it first makes it executable.
        unsafe { evaluate_expr(expression_planner(expression.as_ptr()), result.oid, result.modifier, result.collation) }
    };
    // SAFETY: the closure holds nothing.
    unsafe { subtransaction::attempt(evaluate) }.is_some()
}

/// Whether the node has no side effect, and succeeds later if it does now.
fn is_cheap_and_settled(node: Node) -> bool {
    let Some(call) = Invocation::of(node) else {
        return matches!(
            node.tag(),
            NodeTag::T_Const | NodeTag::T_RelabelType | NodeTag::T_ArrayExpr | NodeTag::T_SQLValueFunction
        );
    };
    is_built_in(call.function.oid)
        && !facts_of_node(node).any(Facts::VOLATILE | Facts::COSTLY | Facts::RETURNS_SET)
        && (call.function.is_immutable() || call.function.is_date_arithmetic(ValueType::of(node)))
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
