//! The shapes that rules ask for.

use crate::optimizer::plan::{Logical, Plan};

#[derive(Clone, Copy)]
pub enum Pattern {
    Any,
    /// An operator that passes the test, whose input matches. Any other children are free.
    Operator(fn(&Logical) -> bool, &'static Pattern),
    /// One or more operators that pass the test, each the input of the one before, and then the pattern.
    Chain(fn(&Logical) -> bool, &'static Pattern),
}

impl Pattern {
    /// The patterns that the input of `operator` may match, if the operator fits at all.
    pub fn after(&self, operator: &Logical) -> Vec<Pattern> {
        match *self {
            Self::Any => vec![Self::Any],
            Self::Operator(test, input) if test(operator) => vec![*input],
            Self::Chain(test, input) if test(operator) => vec![*input, *self],
            _ => Vec::new(),
        }
    }

    pub fn matches(&self, plan: &Plan) -> bool {
        let inputs = plan.logical().map(|operator| self.after(operator)).unwrap_or_default();
        inputs.iter().any(|next| matches!(next, Self::Any) || plan.input().is_some_and(|input| next.matches(input)))
    }
}

/// `operator!(Filter, input)` is the pattern for a Filter over `input`.
macro_rules! operator {
    ($kind:ident) => {
        operator!($kind, $crate::optimizer::rules::Pattern::Any)
    };
    ($kind:ident, $input:expr) => {
        $crate::optimizer::rules::Pattern::Operator(
            |operator| matches!(operator, $crate::optimizer::plan::Logical::$kind(..)),
            &$input,
        )
    };
}
pub(super) use operator;
