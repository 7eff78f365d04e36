//! Tells which conditions the planner can estimate from statistics.

use pgrx::pg_sys::{self, BoolExpr, OpExpr, Param, Var};

use crate::pg::catalog::types::unlabelled;
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::walk::{children, descendants};

/// Whether a condition is *blind*: `selfuncs.c` gives it a default selectivity, because it tests an expression,
/// compares several columns, or is a range whose end is a parameter.
pub fn is_blind(condition: Node) -> bool {
    let reads_column = |operand: &Node| descendants([*operand]).any(|(node, _)| node.is::<Var>());
    let tests = descendants([condition]).map(|(node, _)| node).filter_map(Node::cast::<BoolExpr>);
    let tests = tests.flat_map(|combination| children(combination.erase())).chain([condition]);
    tests.filter(|test| !test.is::<BoolExpr>() && !test.is::<Var>()).any(|test| {
        let operands: Vec<_> = children(test).into_iter().filter(reads_column).collect();
        let has_parameter = || descendants([test]).any(|(node, _)| node.is::<Param>());
        match operands[..] {
            [] => false,
            [only] => !unlabelled(only).is::<Var>() || test.cast().is_some_and(is_range) && has_parameter(),
            _ => true,
        }
    })
}

/// Whether the operator is estimated as anything but `=` or `<>`.
fn is_range(test: Node<OpExpr>) -> bool {
    ![pg_sys::F_EQSEL, pg_sys::F_NEQSEL].contains(&lsyscache::get_oprrest(test.opno).to_u32())
}
