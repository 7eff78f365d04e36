//! What a statement must contain for a rule to be worth trying.
//!
//! Lifting a statement takes about as long as planning it, so the planner hook lifts one only if the trigger of some
//! rule holds. From then on every rule is tried.

use super::RULES;

/// Something that the server can see in a statement without lifting it. It may stand in any query block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// `row_number`, `rank`, `dense_rank` or `DISTINCT ON`.
    Rank,
    /// An aggregate or GROUP BY.
    Aggregate,
    /// DISTINCT, with or without ON.
    Distinct,
    /// GROUP BY or a DISTINCT aggregate, where each aggregate is a minimum, a maximum or DISTINCT.
    DuplicateBlindGrouping,
    /// An aggregate such as `min` or `max`.
    Extreme,
    /// The same as a window function.
    WindowExtreme,
    /// `array_agg` with ORDER BY.
    OrderedArray,
    /// ORDER BY with LIMIT in a subquery, and a sublink or a LATERAL item through which it may read an outer row.
    CorrelatedLimit,
    Sublink,
    /// One FROM list with an outer join, and with one table twice.
    SelfJoin,
    /// One table twice, in any blocks.
    TableReadTwice,
    /// More than one table, subquery or other FROM item.
    SeveralItems,
    /// A CTE that is stored whatever we do: it is MATERIALIZED or recursive, or changes data.
    FixedCte,
    /// A plain SELECT in WITH that is read more than once, or once if `winnow.inline_cte_referenced_threshold` is 0.
    RereadCte,
    /// A subquery with GROUP BY or DISTINCT.
    GroupedSubquery,
    /// A subquery whose FROM or WHERE reads an outer row, other than an EXISTS or IN that PostgreSQL can join.
    CorrelatedSubquery,
    /// Two blocks that aggregate the same tables.
    SiblingAggregates,
    /// Two uncorrelated subqueries with the same tables, constants and aggregates.
    LookalikeSubqueries,
}

impl Feature {
    const COUNT: usize = Self::LookalikeSubqueries as usize + 1;
}

bitflags::bitflags! {
    /// The parts of a [`Relation`](crate::optimizer::plan::Relation) that take catalog look-ups to fill.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct CatalogDetail: u8 {
        /// `indexes` and `indexed`.
        const INDEXES = 1;
        /// `not_null` and `unique_keys`.
        const CONSTRAINTS = 1 << 1;
    }
}

#[derive(Clone, Copy)]
pub struct Trigger {
    /// The trigger holds if the statement has every feature in one of these lists. The rarest comes first.
    any_of: &'static [&'static [Feature]],
    reads: CatalogDetail,
}

impl Trigger {
    /// For a rule that only serves other rules.
    pub const NEVER: Self = Self::any_of(&[]);

    pub const fn any_of(any_of: &'static [&'static [Feature]]) -> Self {
        Self { any_of, reads: CatalogDetail::empty() }
    }

    /// Has lifting look these up for the statement's tables, if the trigger holds.
    pub const fn reading(self, reads: CatalogDetail) -> Self {
        Self { reads, ..self }
    }

    #[inline]
    pub fn holds(&self, has: &impl Fn(Feature) -> bool) -> bool {
        self.any_of.iter().any(|features| features.iter().all(|&feature| has(feature)))
    }

    pub fn is_never(&self) -> bool {
        self.any_of.is_empty()
    }

    /// What lifting must look up for the rule.
    pub fn catalog_detail(&self, has: &impl Fn(Feature) -> bool) -> CatalogDetail {
        if !self.reads.is_empty() && self.holds(has) { self.reads } else { CatalogDetail::empty() }
    }
}

/// The first feature of each list in any rule's trigger, so no trigger holds without one of them. Every statement is
/// tested, and as a constant this compiles to a few tests of its flags.
pub const LEADING_FEATURES: [Option<Feature>; Feature::COUNT] = {
    let (mut leading, mut rules) = ([None; Feature::COUNT], RULES);
    while let [rule, other_rules @ ..] = rules {
        let mut lists = rule.trigger.any_of;
        while let [features, other_lists @ ..] = lists {
            leading[features[0] as usize] = Some(features[0]);
            lists = other_lists;
        }
        rules = other_rules;
    }
    leading
};
