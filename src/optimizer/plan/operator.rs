//! Operators. None holds its children, or says where in the query it came from.

use super::facts::Facts;
use super::scalar::{Column, Handle, Scalar, Source};
use super::window::Window;
use super::{BlockId, GroupId};
use crate::optimizer::decision::{Bound, Hazards, RankFunction, Strategy, TopNClause};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Logical(Logical),
    Physical(Physical),
    /// Stands for a group of the Memo. Its one child is a plan of that group, there only to be inspected.
    Group(GroupId),
}

/// Project, Aggregate and Window add columns to those of their input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Logical {
    Scan(Scan),
    /// Gives its child's result columns the name of a FROM item.
    Subquery(Subquery),
    Filter(Filter),
    Project(Vec<Definition>),
    Join(Join),
    /// The rows of its first child. The others are the block's sublinks.
    Apply(Apply),
    Aggregate(Aggregate),
    Window(Vec<Window>),
    Distinct(Distinct),
    Sort(Vec<Key>),
    /// ORDER BY with LIMIT.
    TopN(Vec<Key>, Limit),
    Limit(Limit),
    Union(Union),
    /// The top of every query block.
    Output(Output),
    PartitionTopN(PartitionTopN),
    /// Children: a producer, and the plan in which its consumers are valid.
    CteAnchor(CteId),
    CteProducer(CteProducer),
    CteConsumer(CteConsumer),
    Opaque(Opaque),
}

/// What implementation rules choose. PostgreSQL implements everything else.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Physical {
    PartitionTopN(PartitionTopN, Strategy),
    SharedCteScan(CteConsumer),
    /// A private copy of a CTE's body.
    InlinedScan(Subquery),
    /// A nested loop that runs a ranked subquery once for each outer row, on that row's groups alone.
    KeyedLoop(Box<Logical>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub source: Source,
    /// The table, ONLY, and the privileges checked on it.
    pub table: Handle,
    pub policies: Vec<Scalar>,
    /// The columns that are keys of an index.
    pub indexed: Vec<i32>,
    /// Whether reading a row may compute a generated column, which can raise.
    pub has_virtual_columns: bool,
    pub facts: Facts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subquery {
    pub source: Source,
    /// The privileges checked on a view.
    pub view: Option<Handle>,
    pub security_barrier: bool,
    /// It may be made LATERAL: its block is a plain SELECT in which no FROM item refers to another, and no JOIN has an
    /// alias that hides the names of its tables.
    pub may_become_lateral: bool,
    pub inlined_from: Option<CteId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FilterKind {
    Where,
    Having,
    /// Copied into a producer from its readers.
    Moved,
    /// Holds for every row that is used further up. It is never evaluated.
    Implied,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub kind: FilterKind,
    pub conditions: Vec<Scalar>,
    pub passes_keys: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    pub column: Column,
    pub value: Scalar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

impl JoinKind {
    /// Whether the join may give NULLs in place of a row of its first (0) or second (1) input.
    pub fn null_extends(self, side: usize) -> bool {
        matches!((self, side), (Self::Full, _) | (Self::Left, 1) | (Self::Right, 0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Scalar>,
    pub passes_keys: bool,
}

/// How a column is used further up, from the most harmless use to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    /// Only by something unused that can raise or is volatile, and that PostgreSQL may compute all the same.
    Incidental,
    /// Perhaps from only some of the rows, as under a CASE or a LIMIT.
    Conditional,
    /// From the rows that have passed every condition.
    Read,
    /// In a condition, which PostgreSQL may evaluate as early as it can.
    Tested,
    /// Likewise, by something that can raise.
    RaisingTest,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Apply {
    /// How each sublink's columns are used. EXISTS uses none.
    pub sublinks: Vec<Option<Use>>,
    /// Expressions that may run anywhere among the joins: lateral references, and the join condition of a MERGE.
    pub hidden: Vec<Scalar>,
}

/// A key to sort, group or partition by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub value: Scalar,
    pub equality: Handle,
    pub order: Handle,
    pub descending: bool,
    pub nulls_first: bool,
    /// The operators are the type's default ones.
    pub standard: bool,
    /// Values that the key finds equal are identical, as 1.0 and 1.00 are not.
    pub is_equalimage: bool,
    pub hashable: bool,
}

impl Key {
    /// Groups as the column's type does. Its operators have no handles, and nothing else is known of it.
    pub fn by_default_equality(column: Column) -> Self {
        Self {
            value: Scalar::Column(column),
            equality: Handle(0),
            order: Handle(0),
            descending: false,
            nulls_first: false,
            standard: true,
            is_equalimage: false,
            hashable: false,
        }
    }

    pub fn of_column(&self, column: Column) -> Self {
        Self { value: Scalar::Column(column), ..self.clone() }
    }

    pub fn groups_like(&self, other: &Key) -> bool {
        self.value == other.value && self.equality == other.equality
    }

    /// The column, if rows fall together exactly when a default comparison finds it equal.
    pub fn standard_column(&self) -> Option<Column> {
        self.value.as_column().filter(|_| self.standard)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Aggregate {
    pub keys: Vec<Key>,
    pub grouping_sets: Option<Handle>,
    pub calls: Vec<Definition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Distinct {
    pub keys: Vec<Key>,
    /// For DISTINCT ON, the keys that pick each group's row.
    pub first_by: Option<Vec<Key>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Limit {
    pub count: Option<Scalar>,
    pub offset: Option<Scalar>,
    pub with_ties: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnionKind {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Union {
    pub kind: UnionKind,
    pub all: bool,
    /// For each column, whether some branch gives it another type or collation.
    pub coerced: Vec<bool>,
    pub facts: Facts,
}

impl Union {
    pub fn only_appends(&self) -> bool {
        self.kind == UnionKind::Union && self.all
    }

    pub fn passes_unchanged(&self, column: Column) -> bool {
        column.index().and_then(|index| self.coerced.get(index)) == Some(&false)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Output {
    pub columns: Vec<Column>,
    /// Privilege checks on relations that the block does not read itself.
    pub checks: Vec<Handle>,
    /// The block reads no outer row, and no CTE outside itself but the statement's own.
    pub self_contained: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PartitionTopN {
    pub clause: TopNClause,
    pub function: RankFunction,
    pub partition: Vec<Key>,
    pub order: Vec<Key>,
    pub bound: Bound<Scalar>,
    pub counting_windows: Vec<u32>,
    pub hazards: Hazards,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CteId {
    /// The CTE whose body is this block.
    Written(BlockId),
    /// One that would hold the subquery that this group repeats.
    Repeated(GroupId),
}

/// What PostgreSQL does with a CTE that we leave alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CteKind {
    /// Inlined: read once, or NOT MATERIALIZED.
    Inlined {
        explicitly: bool,
    },
    /// Stored, only because it is read more than once.
    Stored,
    Materialized,
    Recursive,
    /// Volatile, data-modifying or locking.
    SideEffects,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CteProducer {
    pub cte: CteId,
    pub kind: CteKind,
    pub width: usize,
    pub references: usize,
    /// Columns that are stored as NULL.
    pub pruned: Vec<Column>,
}

impl CteProducer {
    pub fn columns(&self) -> impl Iterator<Item = Column> + use<> {
        (1..=self.width).map(|position| Source::OUTPUT.column(position))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CteConsumer {
    pub source: Source,
    pub cte: CteId,
    /// None for stored rows. If PostgreSQL will inline the CTE, those of its body.
    pub facts: Facts,
}

/// Anything else. Without a child it is a FROM item, such as a function. With one, it needs every row of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Opaque {
    pub label: &'static str,
    pub source: Source,
    pub identity: Handle,
    pub arguments: Vec<Scalar>,
    pub facts: Facts,
}

impl Logical {
    /// The name that the operator gives to the columns of a FROM item.
    pub fn source(&self) -> Option<Source> {
        match self {
            Self::Scan(Scan { source, .. })
            | Self::Subquery(Subquery { source, .. })
            | Self::CteConsumer(CteConsumer { source, .. })
            | Self::Opaque(Opaque { source, .. }) => Some(*source),
            _ => None,
        }
    }

    /// The conditions that decide which rows pass.
    pub fn conditions(&self) -> &[Scalar] {
        match self {
            Self::Filter(Filter { conditions, .. }) | Self::Join(Join { conditions, .. }) => conditions,
            Self::Scan(scan) => &scan.policies,
            _ => &[],
        }
    }

    pub fn keys(&self) -> Vec<&Key> {
        match self {
            Self::Aggregate(Aggregate { keys, .. }) | Self::Sort(keys) | Self::TopN(keys, _) => keys.iter().collect(),
            Self::Distinct(distinct) => distinct.keys.iter().chain(distinct.first_by.iter().flatten()).collect(),
            Self::Window(windows) => windows.iter().flat_map(|w| w.partition.iter().chain(&w.order)).collect(),
            _ => Vec::new(),
        }
    }

    /// The columns that the operator adds.
    pub fn definitions(&self) -> Vec<&Definition> {
        match self {
            Self::Project(definitions) | Self::Aggregate(Aggregate { calls: definitions, .. }) => {
                definitions.iter().collect()
            }
            Self::Window(windows) => windows.iter().flat_map(|w| &w.functions).map(|f| &f.definition).collect(),
            _ => Vec::new(),
        }
    }

    /// Those of the operator and its expressions, without its children.
    pub fn facts(&self) -> Facts {
        let own = match self {
            Self::Filter(Filter { kind: FilterKind::Implied, .. }) => return Facts::NONE,
            Self::Scan(Scan { facts, .. })
            | Self::Union(Union { facts, .. })
            | Self::CteConsumer(CteConsumer { facts, .. }) => *facts,
            Self::Distinct(Distinct { first_by: Some(_), .. }) => Facts::UNREPEATABLE,
            // Which of several spellings stands for its group is a matter of chance.
            Self::Aggregate(Aggregate { keys, .. }) | Self::Distinct(Distinct { keys, .. }) => {
                Facts::UNREPEATABLE.when(!keys.iter().all(|key| key.is_equalimage))
            }
            Self::Opaque(opaque) => opaque.facts | opaque.arguments.iter().map(Scalar::facts).collect(),
            Self::Apply(apply) => apply.hidden.iter().map(Scalar::facts).collect(),
            Self::Window(windows) => windows.iter().flat_map(|window| &window.offsets).map(Scalar::facts).collect(),
            Self::TopN(_, limit) | Self::Limit(limit) => {
                Facts::UNREPEATABLE | limit.count.iter().chain(&limit.offset).map(Scalar::facts).collect()
            }
            _ => Facts::NONE,
        };
        let keys = self.keys().into_iter().map(|key| &key.value);
        let values = self.definitions().into_iter().map(|definition| &definition.value);
        own | self.conditions().iter().chain(keys).chain(values).map(Scalar::facts).collect()
    }
}
