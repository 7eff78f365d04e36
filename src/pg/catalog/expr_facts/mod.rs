//! Finds the [`Facts`] of an expression. Whatever is not known to be harmless counts as harmful.

mod constant;
mod functions;
mod selectivity;

use pgrx::pg_sys::{self, Aggref, FuncExpr, NodeTag, Oid, OpExpr, ScalarArrayOpExpr, WindowFunc};

pub use self::constant::{integer_constant, literal};
pub use self::functions::Function;
pub use self::selectivity::is_blind;
use super::types::ValueType;
use crate::optimizer::plan::facts::Facts;
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::walk::children;

/// The facts of an analyzed or planned expression. Columns and parameters contribute none.
pub fn facts_of(expression: Node) -> Facts {
    facts_above(expression, &|_| false)
}

/// The facts of an expression, without the parts below its top that `is_hole` picks.
pub fn facts_above(expression: Node, is_hole: &dyn Fn(Node) -> bool) -> Facts {
    let (mut facts, mut pending) = (Facts::NONE, vec![expression]);
    while let Some(node) = pending.pop() {
        let own = facts_of_node(node);
        if own.any(Facts::CAN_RAISE) && constant::always_succeeds(node) {
            continue;
        }
        facts |= own;
        pending.extend(children(node).into_iter().filter(|&child| !is_hole(child)));
    }
    facts
}

/// A call of a function or an operator.
pub struct Invocation {
    pub function: Function,
    pub arguments: Vec<Node>,
    pub collation: Oid,
    pub returns_set: bool,
}

impl Invocation {
    pub fn of(node: Node) -> Option<Self> {
        let implementation = |operator| lsyscache::get_opcode(operator);
        let (function, collation, returns_set) = match node.tag() {
            NodeTag::T_FuncExpr => {
                node.cast::<FuncExpr>().map(|call| (call.funcid, call.inputcollid, call.funcretset))?
            }
            NodeTag::T_ScalarArrayOpExpr => {
                node.cast::<ScalarArrayOpExpr>().map(|call| (implementation(call.opno), call.inputcollid, false))?
            }
            NodeTag::T_OpExpr | NodeTag::T_DistinctExpr | NodeTag::T_NullIfExpr => {
                // SAFETY: DistinctExpr and NullIfExpr are typedefs of OpExpr.
                let call = unsafe { Node::from_ptr(node.as_ptr::<OpExpr>()) }?;
                (implementation(call.opno), call.inputcollid, call.opretset)
            }
            _ => return None,
        };
        Some(Self { function: Function::new(function), arguments: children(node), collation, returns_set })
    }
}

/// The facts of the node itself, without those of its arguments.
fn facts_of_node(node: Node) -> Facts {
    if let Some(call) = Invocation::of(node) {
        let result = ValueType::of(node);
        let defaults =
            if node.is::<FuncExpr>() { call.function.default_arguments(&call.arguments, result) } else { vec![] };
        return functions::facts_of_call(&call, result) | defaults.into_iter().map(facts_of).collect();
    }
    if let Some(call) = node.cast::<Aggref>() {
        let arguments = call.arguments().into_iter().filter_map(Node::<pg_sys::TargetEntry>::value).collect();
        return functions::facts_of_aggregate(&Function::new(call.aggfnoid), arguments, !call.aggdistinct.is_null())
            | Facts::SKIPS_ARGUMENTS.when(!call.aggfilter.is_null());
    }
    if let Some(call) = node.cast::<WindowFunc>() {
        let function = Function::new(call.winfnoid);
        let own = if call.winagg {
            functions::facts_of_aggregate(&function, call.arguments(), false)
        } else {
            functions::facts_of_window_function(&function)
        };
        return own | Facts::SKIPS_ARGUMENTS;
    }
    match node.tag() {
        // The planner folds a strict call with a NULL argument away, along with its other arguments.
        NodeTag::T_Const if node.cast::<pg_sys::Const>().is_some_and(|value| value.constisnull) => {
            Facts::SKIPS_ARGUMENTS
        }
        NodeTag::T_Param => Facts::SKIPS_ARGUMENTS,
        NodeTag::T_Var
        | NodeTag::T_Const
        | NodeTag::T_NullTest
        | NodeTag::T_BooleanTest
        | NodeTag::T_RelabelType
        | NodeTag::T_CollateExpr
        | NodeTag::T_CaseTestExpr
        | NodeTag::T_ArrayCoerceExpr
        | NodeTag::T_RowExpr
        | NodeTag::T_NamedArgExpr
        | NodeTag::T_SQLValueFunction
        | NodeTag::T_GroupingFunc
        | NodeTag::T_SortGroupClause
        | NodeTag::T_TargetEntry
        | NodeTag::T_PlaceHolderVar
        | NodeTag::T_RangeTblFunction
        | NodeTag::T_List => Facts::NONE,
        NodeTag::T_BoolExpr | NodeTag::T_CaseExpr | NodeTag::T_CoalesceExpr => Facts::SKIPS_ARGUMENTS,
        NodeTag::T_CoerceViaIO if always_prints(node) => Facts::LEAKS,
        NodeTag::T_ArrayExpr => Facts::CAN_RAISE.when(node.cast::<pg_sys::ArrayExpr>().is_some_and(|a| a.multidims)),
        NodeTag::T_MinMaxExpr if ValueType::of(node).is_number() || ValueType::of(node).is_moment() => Facts::LEAKS,
        NodeTag::T_SubLink => Facts::SUBLINK | Facts::CAN_RAISE | volatility(node),
        // What a SubPlan calls cannot be seen from here. The rules allow no path where a volatile one would matter.
        NodeTag::T_SubPlan | NodeTag::T_AlternativeSubPlan => Facts::SUBLINK | Facts::CAN_RAISE,
        NodeTag::T_CurrentOfExpr => Facts::VOLATILE | Facts::CAN_RAISE,
        NodeTag::T_CoerceViaIO
        | NodeTag::T_CoerceToDomain
        | NodeTag::T_FieldSelect
        | NodeTag::T_MinMaxExpr
        | NodeTag::T_SubscriptingRef => Facts::CAN_RAISE | Facts::LEAKS | volatility(node),
        NodeTag::T_RowCompareExpr => Facts::CAN_RAISE | Facts::LEAKS | Facts::SKIPS_ARGUMENTS | volatility(node),
        _ => Facts::CAN_RAISE | Facts::LEAKS | Facts::COSTLY | Facts::SKIPS_ARGUMENTS | volatility(node),
    }
}

/// Whether the cast is to text, from a type whose output function is known not to fail.
fn always_prints(cast: Node) -> bool {
    matches!(ValueType::of(cast).oid, pg_sys::TEXTOID | pg_sys::VARCHAROID)
        && children(cast).into_iter().all(|value| ValueType::of(value).is_equalimage())
}

/// The volatility of a node whose functions are not looked up here. `contain_volatile_functions` misses default
/// arguments. The walk of the node's children, or the lifting of its subquery, finds those.
fn volatility(node: Node) -> Facts {
    // SAFETY: the node is a well-formed expression or query.
    Facts::VOLATILE.when(unsafe { pg_sys::contain_volatile_functions(node.as_ptr()) })
}
