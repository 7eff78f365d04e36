//! Operators. None holds its children, or says where in the query it came from.

use std::rc::Rc;

use super::aggregate::Aggregate;
use super::facts::Facts;
use super::scalar::{Column, Handle, Scalar, Source};
use super::window::Window;
use super::{BlockId, GroupId};
use crate::optimizer::decision::{Bound, Hazards, OrderUse, RankFunction, Strategy, TopNClause};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Logical(Logical),
    Physical(Physical),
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
}

/// Two scans of one table have equal relations, although they may read different columns, and so need other rights.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub source: Source,
    pub relation: Rc<Relation>,
    /// The privilege check: its role, its actions and its columns.
    pub rights: Handle,
    /// The conditions of row security policies, and the arguments of TABLESAMPLE.
    pub policies: Vec<Scalar>,
    pub facts: Facts,
    /// Set if postgres_fdw reads the table or some of its children, and nothing else makes it unrepeatable. It names
    /// the role whose user mappings apply. Scans with one role share a remote snapshot, and so return the same rows.
    pub remote_role: Option<Handle>,
}

/// A table, with or without its children. The lists hold attribute numbers. Those after `dropped` are filled only as
/// far as the [triggers](crate::optimizer::rules::Trigger) of the rules ask.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Relation {
    pub id: Handle,
    /// The number of columns, dropped ones included.
    pub width: usize,
    /// Whether reading a row may compute a generated column, which can raise an error.
    pub has_virtual_columns: bool,
    pub dropped: Vec<i32>,
    /// The key columns of each btree.
    pub indexes: Vec<Vec<IndexKey>>,
    /// The columns that are keys of an index of any kind.
    pub indexed: Vec<i32>,
    pub not_null: Vec<i32>,
    /// The columns of each unique index that binds every row, under their types' default equality.
    pub unique_keys: Vec<Vec<i32>>,
}

impl Relation {
    /// Whether the column with this attribute number is the first key of a btree.
    pub fn starts_index(&self, position: i32) -> bool {
        self.indexes.iter().any(|keys| keys.first().is_some_and(|key| key.position == position))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexKey {
    /// An attribute number, or 0 for an expression.
    pub position: i32,
    pub descending: bool,
    pub nulls_first: bool,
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
    /// A rule has made it of the first rows of a table, whose statistics its columns are to get.
    pub is_cut_table: bool,
    /// What EXPLAIN is to call a subquery that a rule adds. By default it is named after what it replaces.
    pub alias: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FilterKind {
    Where,
    Having,
    /// Copied into a CTE's producer from its readers.
    Moved,
    /// A condition that holds for every row that is used further up. It is never evaluated.
    Implied,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub kind: FilterKind,
    pub conditions: Vec<Scalar>,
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
    /// The same join with its inputs exchanged.
    pub fn commuted(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
            Self::Inner | Self::Full => self,
        }
    }

    /// Whether the join may give NULLs in place of a row of its first (0) or second (1) input.
    pub fn null_extends(self, side: usize) -> bool {
        matches!((self, side), (Self::Full, _) | (Self::Left, 1) | (Self::Right, 0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Join {
    pub kind: JoinKind,
    pub conditions: Vec<Scalar>,
}

/// How a column is used further up, from the most harmless use to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    /// Only by an expression that can raise or is volatile, and that PostgreSQL may compute although nothing reads it.
    Incidental,
    /// Read, but perhaps from only some of the rows, as under a CASE or a LIMIT.
    Conditional,
    /// Read from each row that has passed every condition.
    Read,
    /// In a condition, which PostgreSQL may evaluate as early as it can.
    Tested,
    /// In a condition that can raise an error.
    RaisingTest,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Apply {
    /// For each child after the first, the sublink's number and how its columns are used. EXISTS uses none.
    pub sublinks: Vec<(usize, Option<Use>)>,
    /// Expressions that PostgreSQL may evaluate anywhere among the joins, and that no other operator shows: what
    /// LATERAL items read from their neighbours, and the join condition of a MERGE.
    pub hidden: Vec<Scalar>,
}

/// The OID of an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperatorId(pub u32);

/// A key to sort, group or partition by. In PostgreSQL that is a `SortGroupClause`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub value: Scalar,
    pub equality: OperatorId,
    pub order: OperatorId,
    pub descending: bool,
    pub nulls_first: bool,
    /// Whether the two operators are the defaults of the value's type.
    pub standard: bool,
    /// Values that the key finds equal are identical, as 1.0 and 1.00 are not.
    pub is_equalimage: bool,
    pub is_collatable: bool,
    pub hashable: bool,
}

impl Key {
    pub fn of_column(&self, column: Column) -> Self {
        Self { value: Scalar::Column(column), ..self.clone() }
    }

    /// The key's expression, which may be that of one of the `definitions` below it.
    pub fn value_among<'a>(&'a self, definitions: &'a [Definition]) -> &'a Scalar {
        let defined = definitions.iter().find(|definition| self.value.as_column() == Some(definition.column));
        defined.map_or(&self.value, |definition| &definition.value)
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

impl Limit {
    pub fn is_one_row(&self) -> bool {
        !self.with_ties && self.count.as_ref().and_then(Scalar::as_integer) == Some(1)
    }

    /// Whether it is certain to return the first row of its input.
    pub fn takes_first_row(&self) -> bool {
        self.offset.is_none() && self.count.as_ref().and_then(Scalar::as_integer).is_some_and(|count| count > 0)
    }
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
    /// Set for a correlated block whose rows are to be kept for each combination of outer values.
    pub cache: Option<KeyCache>,
}

/// How a Memoize node over a block gets the rows of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KeyCache {
    /// As the block's reader asks for them.
    AsRead,
    /// To their end, since Memoize drops an entry whose reader stops early, as EXISTS and a unique join do.
    Drained,
    /// The block returns at most one row, which completes the entry.
    OneRow,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PartitionTopN {
    pub clause: TopNClause,
    pub function: RankFunction,
    pub partition: Vec<Key>,
    pub order: Vec<Key>,
    pub bound: Bound<Scalar>,
    pub lower_bound: Option<u64>,
    pub order_use: OrderUse,
    pub counting_windows: Vec<u32>,
    pub hazards: Hazards,
}

impl PartitionTopN {
    /// Whether the windows above depend on the rows that this cut drops, so that no row may go any earlier.
    pub fn needs_dropped_rows(&self) -> bool {
        self.lower_bound.is_some() || !self.counting_windows.is_empty() || !self.hazards.spoiled_functions.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CteId {
    /// The CTE whose body is this block.
    Written(BlockId),
    /// A new CTE, which holds the subquery that the blocks of this group repeat.
    Repeated(GroupId),
    /// A new CTE, whose body is this block.
    Made(BlockId),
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
        Source::OUTPUT.columns(self.width)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CteConsumer {
    pub source: Source,
    pub cte: CteId,
    pub width: usize,
    /// The facts of the CTE's body if PostgreSQL will inline it. Reading stored rows has no facts.
    pub facts: Facts,
}

/// Anything else. Without a child it is a FROM item, such as a function. With one, it needs every row of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Opaque {
    pub label: &'static str,
    pub source: Source,
    /// The number of a FROM item's columns.
    pub width: usize,
    /// Equal for operators that do the same with equal arguments.
    pub identity: Handle,
    pub arguments: Vec<Scalar>,
    pub facts: Facts,
}

/// The label of a recursive CTE's reference to itself.
pub const WORK_TABLE: &str = "WorkTable";

impl Logical {
    pub fn is_work_table(&self) -> bool {
        matches!(self, Self::Opaque(opaque) if opaque.label == WORK_TABLE)
    }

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

    /// Whether the operator's expressions are conditions, which PostgreSQL may evaluate as early as it can.
    pub fn tests_rows(&self) -> bool {
        matches!(self, Self::Filter(_) | Self::Join(_) | Self::Apply(_))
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
            Self::Project(definitions) => definitions.iter().collect(),
            Self::Aggregate(aggregate) => aggregate.calls.iter().map(|call| &call.definition).collect(),
            Self::Window(windows) => windows.iter().flat_map(|w| &w.functions).map(|f| &f.definition).collect(),
            _ => Vec::new(),
        }
    }

    /// Every expression of the operator.
    pub fn scalars(&self) -> Vec<&Scalar> {
        let others: Vec<_> = match self {
            Self::Opaque(opaque) => opaque.arguments.iter().collect(),
            Self::Apply(apply) => apply.hidden.iter().collect(),
            Self::Window(windows) => windows.iter().flat_map(|window| &window.offsets).collect(),
            Self::TopN(_, limit) | Self::Limit(limit) => limit.count.iter().chain(&limit.offset).collect(),
            _ => Vec::new(),
        };
        let keys = self.keys().into_iter().map(|key| &key.value);
        let values = self.definitions().into_iter().map(|definition| &definition.value);
        self.conditions().iter().chain(keys).chain(values).chain(others).collect()
    }

    /// The operator with `change` applied to each of its [`scalars`](Self::scalars).
    pub fn with_scalars(&self, change: impl Fn(&Scalar) -> Scalar) -> Self {
        let each = |values: &mut dyn Iterator<Item = &mut Scalar>| values.for_each(|value| *value = change(value));
        let each_key = |keys: &mut [Key]| each(&mut keys.iter_mut().map(|key| &mut key.value));
        let mut changed = self.clone();
        match &mut changed {
            Self::Filter(Filter { conditions: values, .. })
            | Self::Join(Join { conditions: values, .. })
            | Self::Scan(Scan { policies: values, .. })
            | Self::Apply(Apply { hidden: values, .. })
            | Self::Opaque(Opaque { arguments: values, .. }) => each(&mut values.iter_mut()),
            Self::Project(definitions) => each(&mut definitions.iter_mut().map(|it| &mut it.value)),
            Self::Aggregate(aggregate) => {
                each_key(&mut aggregate.keys);
                each(&mut aggregate.calls.iter_mut().map(|it| &mut it.definition.value));
            }
            Self::Window(windows) => windows.iter_mut().for_each(|window| {
                each_key(&mut window.partition);
                each_key(&mut window.order);
                each(&mut window.functions.iter_mut().map(|it| &mut it.definition.value).chain(&mut window.offsets));
            }),
            Self::Distinct(distinct) => {
                each_key(&mut distinct.keys);
                each_key(distinct.first_by.as_deref_mut().unwrap_or_default());
            }
            Self::Sort(keys) => each_key(keys),
            Self::TopN(keys, limit) => {
                each_key(keys);
                each(&mut limit.count.iter_mut().chain(&mut limit.offset));
            }
            Self::Limit(limit) => each(&mut limit.count.iter_mut().chain(&mut limit.offset)),
            _ => {}
        }
        changed
    }

    /// The facts of the operator and its expressions, without those of its children.
    pub fn facts(&self) -> Facts {
        let own = match self {
            Self::Filter(Filter { kind: FilterKind::Implied, .. }) => return Facts::NONE,
            Self::Scan(Scan { facts, .. })
            | Self::Opaque(Opaque { facts, .. })
            | Self::Union(Union { facts, .. })
            | Self::CteConsumer(CteConsumer { facts, .. }) => *facts,
            Self::Distinct(Distinct { first_by: Some(_), .. }) => Facts::UNREPEATABLE,
            Self::Distinct(distinct) => facts_of_grouping(&distinct.keys),
            Self::Aggregate(aggregate) => {
                facts_of_grouping(&aggregate.keys) | Facts::IMMOVABLE.when(aggregate.grouping_sets.is_some())
            }
            Self::TopN(..) | Self::Limit(_) => Facts::UNREPEATABLE,
            _ => Facts::NONE,
        };
        own | self.scalars().into_iter().map(Scalar::facts).collect()
    }
}

/// Of values that are equal but not identical, chance picks the one that stands for their group.
fn facts_of_grouping(keys: &[Key]) -> Facts {
    Facts::UNREPEATABLE.when(!keys.iter().all(|key| key.is_equalimage))
}
