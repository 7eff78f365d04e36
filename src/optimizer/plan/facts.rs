//! What the rules may know about an expression without understanding it.

bitflags::bitflags! {
    /// Each fact is a reason for caution, so the facts of an expression are the union of its parts'.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Facts: u16 {
        /// Has side effects, or gives another value on each call.
        const VOLATILE = 1;
        /// Not known to succeed on every input.
        const CAN_RAISE = 1 << 1;
        /// Reads a column of an enclosing query.
        const OUTER_REFERENCE = 1 << 2;
        const SUBLINK = 1 << 3;
        /// May give different results for inputs that compare equal but are not the same bytes, as `scale(x)` does for
        /// 1.0 and 1.00. That cannot happen for a type that PostgreSQL calls *equalimage*.
        const IMAGE_SENSITIVE = 1 << 4;
        /// May take far longer than the cost that the catalog declares.
        const COSTLY = 1 << 5;
        /// Two evaluations under one snapshot may differ, as a float sum does when rows arrive in another order.
        const UNREPEATABLE = 1 << 6;
        /// Returns a set, so it decides how many rows there are.
        const RETURNS_SET = 1 << 7;
        /// May leave an argument unevaluated, as CASE does, and as a strict call does beside a NULL.
        const SKIPS_ARGUMENTS = 1 << 8;
        /// Not leakproof, so it must never see a row that a security barrier or a row policy hides.
        const LEAKS = 1 << 9;
        /// The plan describes it, but cannot rebuild it: the whole row of a subquery, an outer query's aggregate, or
        /// grouping sets. A rule must leave it as it is, in its own clause.
        const IMMOVABLE = 1 << 10;
    }
}

impl Facts {
    pub const NONE: Self = Self::empty();

    /// Whether any of `others` holds.
    pub fn any(self, others: Self) -> bool {
        self.intersects(others)
    }

    /// These facts if `condition` holds, otherwise none.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}
