//! Finds the [`Facts`] of an expression.

use pgrx::pg_sys;

use super::node::Node;
use crate::optimizer::facts::Facts;

/// The facts of an analyzed or planned expression. Columns and parameters contribute none.
pub fn facts_of(expression: Node) -> Facts {
    // SAFETY: the expression is well formed.
    unsafe {
        Facts::VOLATILE.when(pg_sys::contain_volatile_functions(expression.as_ptr()))
            | Facts::CAN_RAISE.when(pg_sys::contain_leaked_vars(expression.as_ptr()))
    }
}
