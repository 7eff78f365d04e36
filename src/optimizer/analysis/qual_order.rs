//! Which conditions of a shared CTE's reader may serve as lookup keys.
//!
//! PostgreSQL tests a row against each condition in turn, and stops at the first that fails. So an earlier condition
//! can guard a later one from a row on which it would raise an error.
//! A lookup tests filters and keys ahead of their turn, which is allowed only where that cannot show.

use crate::optimizer::plan::facts::Facts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Gives the same answer for a row on every probe.
    Constant,
    /// A strict, hashable equality between a function of the row alone and a function of the probe alone.
    Equality {
        /// The facts of the two operands, without the operator's.
        operands: Facts,
    },
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub shape: Shape,
    pub facts: Facts,
}

impl Condition {
    /// Whether testing it early can raise no error. A key's operator is only ever applied in its turn.
    pub fn is_harmless(self) -> bool {
        match self.shape {
            Shape::Equality { operands } => !operands.any(Facts::CAN_RAISE),
            Shape::Constant | Shape::Other => !self.facts.any(Facts::CAN_RAISE),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Applied once to each row, before it is indexed.
    Filter,
    /// Hashed, and then rechecked in its turn.
    Key,
    /// Applied in its turn to the rows that a probe finds.
    Recheck,
}

/// The role of each condition, given in the order of evaluation. None may be volatile.
pub fn assign_roles(conditions: &[Condition]) -> Vec<Role> {
    // A condition that has only filters before it sees the very rows that it would have seen anyway.
    let mut leading = true;
    let role = |condition: &Condition| {
        let movable = leading || condition.is_harmless();
        let role = match condition.shape {
            // Behind a key, a costly condition sees only matches. Those may be far fewer than all rows.
            Shape::Constant if movable && (leading || !condition.facts.any(Facts::COSTLY)) => Role::Filter,
            Shape::Equality { .. } if movable => Role::Key,
            _ => Role::Recheck,
        };
        leading &= role == Role::Filter;
        role
    };
    conditions.iter().map(role).collect()
}

/// Puts a join's conditions, given in a nested loop's order, in an order that raises no error that either a nested
/// loop or a hash join would avoid. Returns false if there is none.
///
/// A hash join tests its equalities before all else.
pub fn order_join_conditions<T>(conditions: &mut [T], describe: impl Fn(&T) -> Condition) -> bool {
    conditions.sort_by_key(|condition| !describe(condition).is_harmless());
    let risky = conditions.iter().map(describe).filter(|condition| !condition.is_harmless());
    risky.is_sorted_by_key(|condition| !matches!(condition.shape, Shape::Equality { .. }))
}

#[cfg(test)]
mod tests {
    use super::Role::{Filter, Key, Recheck};
    use super::*;

    const fn equality(facts: Facts) -> Condition {
        Condition { shape: Shape::Equality { operands: facts }, facts }
    }

    const CONSTANT: Condition = Condition { shape: Shape::Constant, facts: Facts::NONE };
    const RAISING_CONSTANT: Condition = Condition { facts: Facts::CAN_RAISE, ..CONSTANT };
    const EQUALITY: Condition = equality(Facts::NONE);
    const RAISING_EQUALITY: Condition = equality(Facts::CAN_RAISE);
    const OTHER: Condition = Condition { shape: Shape::Other, facts: Facts::NONE };
    const RAISING_OTHER: Condition = Condition { facts: Facts::CAN_RAISE, ..OTHER };

    #[test]
    fn harmless_conditions_move_ahead_of_any_other() {
        assert_eq!(assign_roles(&[RAISING_OTHER, EQUALITY, CONSTANT, EQUALITY]), [Recheck, Key, Filter, Key]);
    }

    #[test]
    fn conditions_that_can_raise_may_follow_filters() {
        assert_eq!(assign_roles(&[CONSTANT, RAISING_CONSTANT, RAISING_EQUALITY]), [Filter, Filter, Key]);
    }

    #[test]
    fn conditions_that_can_raise_stay_behind_keys_and_rechecks() {
        assert_eq!(assign_roles(&[EQUALITY, RAISING_CONSTANT, RAISING_EQUALITY]), [Key, Recheck, Recheck]);
        assert_eq!(assign_roles(&[OTHER, CONSTANT, RAISING_EQUALITY]), [Recheck, Filter, Recheck]);
    }

    #[test]
    fn a_costly_condition_is_a_filter_only_if_it_would_see_every_row_anyway() {
        let costly = Condition { facts: Facts::COSTLY, ..CONSTANT };
        assert_eq!(assign_roles(&[costly, EQUALITY, costly]), [Filter, Key, Recheck]);
    }

    #[test]
    fn an_operator_that_can_raise_does_not_stop_a_key() {
        assert_eq!(assign_roles(&[OTHER, Condition { facts: Facts::CAN_RAISE, ..EQUALITY }]), [Recheck, Key]);
    }

    #[test]
    fn harmless_join_conditions_go_first() {
        let mut conditions = [RAISING_OTHER, OTHER, EQUALITY];
        assert!(order_join_conditions(&mut conditions, |condition| *condition));
        assert_eq!(conditions, [OTHER, EQUALITY, RAISING_OTHER]);
    }

    #[test]
    fn join_conditions_that_may_guard_each_other_have_no_order() {
        assert!(!order_join_conditions(&mut [RAISING_OTHER, RAISING_EQUALITY], |condition| *condition));
        assert!(order_join_conditions(&mut [RAISING_EQUALITY, RAISING_OTHER], |condition| *condition));
    }
}
