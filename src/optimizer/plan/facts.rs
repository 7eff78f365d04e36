//! What the rules may know about an expression without understanding it.

use std::ops::{BitOr, BitOrAssign};

/// A set of properties. Each one is a reason for caution, so the facts of an expression are the union of its parts'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Facts(u16);

impl Facts {
    pub const NONE: Self = Self(0);
    /// Has side effects, or gives another value on each call.
    pub const VOLATILE: Self = Self(1);
    /// Not known to succeed on every input.
    pub const CAN_RAISE: Self = Self(1 << 1);
    /// Reads a column of an enclosing query.
    pub const OUTER_REFERENCE: Self = Self(1 << 2);
    pub const SUBLINK: Self = Self(1 << 3);
    /// May give different results for inputs that compare equal, as `scale(x)` does for 1.0 and 1.00.
    pub const TELLS_EQUALS_APART: Self = Self(1 << 4);
    /// May take far longer than the cost that the catalog declares.
    pub const COSTLY: Self = Self(1 << 5);
    /// Two evaluations under one snapshot may differ, as a float sum does when rows arrive in another order.
    pub const UNREPEATABLE: Self = Self(1 << 6);
    /// Returns a set, so it decides how many rows there are.
    pub const RETURNS_SET: Self = Self(1 << 7);
    /// May leave an argument unevaluated, as CASE does, and a strict call does beside a NULL.
    pub const SKIPS_ARGUMENTS: Self = Self(1 << 8);
    /// Not leakproof, so it must never see a row that a security barrier or a row policy hides.
    pub const LEAKS: Self = Self(1 << 9);

    /// Whether any of `others` holds.
    pub fn any(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    /// These facts if `condition` holds, otherwise none.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    /// The same as `|`, for constants.
    pub const fn and(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}

impl BitOr for Facts {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Facts {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl FromIterator<Facts> for Facts {
    fn from_iter<I: IntoIterator<Item = Facts>>(parts: I) -> Self {
        parts.into_iter().fold(Self::NONE, BitOr::bitor)
    }
}
