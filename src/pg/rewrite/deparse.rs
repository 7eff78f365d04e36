//! Prints an expression that has parameters in place of its columns and constants.

use pgrx::pg_sys::{self, CoercionForm, FuncExpr, NodeTag, Param};

use crate::pg::ffi::node::{Node, rust_string};
use crate::pg::ffi::raw::deparse_expression;
use crate::pg::ffi::subtransaction;
use crate::pg::ffi::walk::descendants;

/// The nodes that `deparse_expression` prints without a query around them, and whose arguments may be any expression.
/// For others, such as XML and JSON syntax, ruleutils.c casts an argument to a Const without checking.
const PRINTABLE: &[NodeTag] = &[
    NodeTag::T_Aggref,
    NodeTag::T_ArrayCoerceExpr,
    NodeTag::T_ArrayExpr,
    NodeTag::T_BoolExpr,
    NodeTag::T_BooleanTest,
    NodeTag::T_CaseExpr,
    NodeTag::T_CaseTestExpr,
    NodeTag::T_CaseWhen,
    NodeTag::T_CoalesceExpr,
    NodeTag::T_CoerceToDomain,
    NodeTag::T_CoerceViaIO,
    NodeTag::T_CollateExpr,
    NodeTag::T_Const,
    NodeTag::T_DistinctExpr,
    NodeTag::T_FuncExpr,
    NodeTag::T_List,
    NodeTag::T_MinMaxExpr,
    NodeTag::T_NamedArgExpr,
    NodeTag::T_NullIfExpr,
    NodeTag::T_NullTest,
    NodeTag::T_OpExpr,
    NodeTag::T_Param,
    NodeTag::T_RelabelType,
    NodeTag::T_RowCompareExpr,
    NodeTag::T_SQLValueFunction,
    NodeTag::T_ScalarArrayOpExpr,
    NodeTag::T_SortGroupClause,
    NodeTag::T_SubscriptingRef,
    NodeTag::T_TargetEntry,
];

/// The expression as SQL, or `None` if PostgreSQL cannot print it safely.
pub fn template_text(template: Node) -> Option<String> {
    let template = template.deep_copy();
    for (node, _) in descendants([template]) {
        PRINTABLE.contains(&node.tag()).then_some(())?;
        // Outside a plan, ruleutils.c can print only a `PARAM_EXTERN`.
        if let Some(parameter) = node.cast::<Param>() {
            parameter.edit(|parameter| parameter.paramkind = pg_sys::ParamKind::PARAM_EXTERN);
        }
        // `EXTRACT(year FROM ...)` is one of the forms that need a constant.
        if let Some(call) = node.cast::<FuncExpr>().filter(|call| call.funcformat == CoercionForm::COERCE_SQL_SYNTAX) {
            call.edit(|call| call.funcformat = CoercionForm::COERCE_EXPLICIT_CALL);
        }
    }
    // SAFETY: every node is printable without a context, and the result is a C string.
    unsafe {
        rust_string(subtransaction::attempt(|| {
            deparse_expression(template.as_ptr(), std::ptr::null_mut(), false, false)
        })?)
    }
}
