//! A generated statement with all that is needed to run it.

use std::collections::BTreeSet;

macro_rules! shapes {
    ($($shape:ident),* $(,)?) => {
        /// Something that a trial contains. A run fails if one of these never occurs.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Shape {
            $($shape),*
        }

        impl Shape {
            pub const ALL: &[Self] = &[$(Self::$shape),*];
        }
    };
}

shapes! {
    Update,
    Delete,
    Merge,
    Insert,
    Lock,
    LargeInput,
    Cte,
    RepeatedSubquery,
    View,
    BarrierView,
    CteBehindBarrier,
    ViewNamedTwice,
    RowPolicy,
    ForeignTable,
    SeveralWindows,
    GroupingSets,
    ConstantInGroupingSets,
    BranchesOfDifferentTypes,
    SetOperationThatCompares,
    OuterJoinOverRank,
    OuterJoinThatAlwaysMatches,
    ProbeForHiddenRow,
    ProbeForInventedValue,
    ProbeOfWindowFunction,
    ErrorInUnreadColumn,
    ErrorInFilteredRow,
    ErrorPastRunCondition,
    VolatileCall,
    VolatileDefaultArgument,
    VolatileSublink,
    GroupExtremes,
    DistinctKeys,
    MaxJoinedBack,
    WindowMax,
    NoNewerRow,
    FirstOfArray,
    DistinctFirstValue,
    Pivot,
    LimitedLookup,
    SqlFunction,
    KeyThroughParent,
    OtherCollation,
    ErrorForUnaskedKey,
    SiblingAggregates,
    GroupedSiblings,
    TwinSubqueries,
    CorrelatedAggregate,
    CorrelatedLookup,
    CorrelatedUpdate,
    TwoLevelsUp,
    JoinedGroups,
    JoinedStoredGroups,
    KeyThatIsAlwaysFound,
    ErrorInRowOfSibling,
    ErrorInSparedSubquery,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub statement: String,
    /// The CREATE VIEW and CREATE FUNCTION statements that come first.
    pub definitions: Vec<String>,
    /// Values for `$1` to `$3`, if the statement uses any.
    pub arguments: Option<String>,
    pub settings: Vec<&'static str>,
    /// Whether SQL determines the order of the rows too.
    pub ordered: bool,
    pub shapes: BTreeSet<Shape>,
}

impl Trial {
    pub fn has_any(&self, shapes: &[Shape]) -> bool {
        shapes.iter().any(|shape| self.shapes.contains(shape))
    }

    pub fn writes(&self) -> bool {
        self.has_any(&[Shape::Update, Shape::Delete, Shape::Merge, Shape::Insert])
    }

    /// Whether views, functions or row policies decide what the statement may see.
    pub fn depends_on_rights(&self) -> bool {
        !self.definitions.is_empty() || self.has_any(&[Shape::RowPolicy])
    }

    /// A query that shows what the statement did, other than return rows.
    pub fn effects_query(&self) -> Option<&'static str> {
        if self.writes() {
            return Some("SELECT * FROM target ORDER BY id, g, v;");
        }
        self.has_any(&[Shape::VolatileCall]).then_some("SELECT currval('calls') - 1 AS calls;")
    }

    /// The script that runs it inside a transaction, with `prefix` (such as EXPLAIN) before the statement.
    pub fn script(&self, mode_settings: &[&str], prefix: &str) -> String {
        let mut lines: Vec<_> = self.settings.iter().chain(mode_settings).map(|it| format!("SET LOCAL {it}")).collect();
        // The role owns the views too, so that row policies hold inside them.
        lines.extend(self.depends_on_rights().then(|| "SET LOCAL ROLE fuzz_user".into()));
        lines.extend(self.has_any(&[Shape::VolatileCall]).then(|| "SELECT setval('calls', 1)".into()));
        lines.extend(self.definitions.iter().cloned());
        match &self.arguments {
            Some(arguments) => lines.extend([
                "DEALLOCATE ALL".into(),
                format!("PREPARE q (int, bigint, int[]) AS {}", self.statement),
                format!("{prefix}EXECUTE q ({arguments})"),
            ]),
            None => lines.push(format!("{prefix}{}", self.statement)),
        }
        lines.join(";\n") + ";"
    }
}
