//! Expressions: opaque calls, plus the little structure that rules need.

use std::cmp::Ordering;
use std::rc::Rc;

use super::BlockId;
use super::facts::Facts;

/// Names a FROM item within its query block.
///
/// The name follows from what the item reads, not from its alias or its place. So equal subqueries get equal columns,
/// in whatever order their joins are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source(pub u64);

impl Source {
    /// The result columns of a block, a set operation or a CTE.
    pub const OUTPUT: Self = Self(0);
    /// Values that a block's own projections, aggregates and window functions compute.
    pub const COMPUTED: Self = Self(1);

    /// Free for the FROM item of a block that a rule makes.
    pub const INNER: Self = Self(2);

    /// The first `width` columns.
    pub fn columns(self, width: usize) -> impl Iterator<Item = Column> + Clone + use<> {
        (1..=width).map(move |position| self.column(position))
    }

    /// Positions count from 1.
    pub fn column(self, position: usize) -> Column {
        Column { source: self, position: position as i32 }
    }
}

/// Unique within a query block. A table's system columns and whole row have positions below 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Column {
    pub source: Source,
    pub position: i32,
}

impl Column {
    /// The position counted from 0.
    pub fn index(self) -> Option<usize> {
        usize::try_from(self.position - 1).ok()
    }
}

/// Stands for something that only the server understands, such as an expression's nodes or a privilege check. Two
/// handles are equal only if what they stand for is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Handle(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
    NotEqual,
}

impl Comparison {
    /// The same test with its operands exchanged.
    pub fn commuted(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::GreaterOrEqual => Self::LessOrEqual,
            Self::Greater => Self::Less,
            Self::Equal | Self::NotEqual => self,
        }
    }

    /// Whether operands in this order pass.
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Equal => order.is_eq(),
            Self::GreaterOrEqual => order.is_ge(),
            Self::Greater => order.is_gt(),
            Self::NotEqual => order.is_ne(),
        }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Equal => Self::NotEqual,
            Self::GreaterOrEqual => Self::Less,
            Self::Greater => Self::LessOrEqual,
            Self::NotEqual => Self::Equal,
        }
    }
}

/// A comparison from the default operator family of its operands' type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Compare {
    pub test: Comparison,
    /// Both sides are integers, numerics or floats.
    pub numbers: bool,
    /// Each operand is compared as ORDER BY would sort it: no cast or collation makes it another comparison.
    pub standard: bool,
    /// Equal operands are identical, so one can stand for the other in any expression.
    pub interchangeable: bool,
    /// Two values that equal a third equal each other, as two timestamps that equal a timestamptz need not.
    pub transitive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Literal {
    Null,
    Boolean(bool),
    Integer(i64),
    /// A hash of its bytes.
    Text(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Meaning {
    Literal(Literal),
    Compare(Compare),
    /// `value <test> ANY (array)`.
    CompareAny(Compare),
    CompareAll,
    /// `(a, b) <test> (c, d)`, with the arguments in that order. Each pair is a [standard](Compare::standard)
    /// comparison that cannot fail.
    CompareRows(Comparison),
    /// A subscript or a slice that reads only so many elements from the start of its one argument.
    FirstElements(i64),
    /// In the test of a sublink, the column of its subquery at this position.
    SublinkColumn(usize),
    /// A cast between number types, which keeps small integers as they are.
    NumberCast,
    /// A function such as `date_trunc`, which gives many moments one value.
    CalendarBucket,
    /// One integer minus another.
    Minus,
    /// `CASE WHEN first THEN second ... ELSE last END`.
    Choice,
    /// A COALESCE that starts with the first argument.
    Coalesce,
    Not,
    IsTrue,
    IsFalse,
    /// It tests the value itself, and not the fields of a row.
    IsNull,
    IsNotNull,
    /// The block's sublink with this number. The arguments are its test, if it has one, and then the columns that its
    /// subquery reads from the block.
    Sublink(SublinkKind, usize),
    Other,
}

/// PostgreSQL's `SubLinkType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SublinkKind {
    Exists,
    /// `IN`, or a comparison with `ANY`.
    Any,
    All,
    /// `(a, b) < (SELECT ...)`
    RowCompare,
    Scalar,
    Array,
}

impl SublinkKind {
    /// Whether an expression compares each row of the subquery with the block's own values.
    pub fn has_test(self) -> bool {
        matches!(self, Self::Any | Self::All | Self::RowCompare)
    }
}

/// An expression with holes, and the arguments that fill them. A constant has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub template: Handle,
    pub meaning: Meaning,
    /// The facts of the template, without those of the arguments.
    pub facts: Facts,
    /// NULL in any argument gives NULL.
    pub strict: bool,
    pub arguments: Vec<Scalar>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scalar {
    Column(Column),
    /// A column of an enclosing block. The block is named, and not counted to as by `varlevelsup`, so that a subplan
    /// can move to another depth unchanged.
    Outer {
        block: BlockId,
        column: Column,
    },
    And(Vec<Scalar>),
    Or(Vec<Scalar>),
    Call(Rc<Call>),
}

impl Scalar {
    pub fn arguments(&self) -> &[Scalar] {
        match self {
            Self::Column(_) | Self::Outer { .. } => &[],
            Self::And(parts) | Self::Or(parts) => parts,
            Self::Call(call) => &call.arguments,
        }
    }

    /// The AND of the conditions. `None` if there are none.
    pub fn all_of(mut conditions: Vec<Scalar>) -> Option<Self> {
        if conditions.len() > 1 { Some(Self::And(conditions)) } else { conditions.pop() }
    }

    pub fn meaning(&self) -> Meaning {
        if let Self::Call(call) = self { call.meaning } else { Meaning::Other }
    }

    pub fn as_column(&self) -> Option<Column> {
        if let Self::Column(column) = self { Some(*column) } else { None }
    }

    pub fn as_literal(&self) -> Option<Literal> {
        if let Meaning::Literal(literal) = self.meaning() { Some(literal) } else { None }
    }

    pub fn as_integer(&self) -> Option<i64> {
        if let Some(Literal::Integer(value)) = self.as_literal() { Some(value) } else { None }
    }

    /// The two operands of a [standard](Compare::standard) comparison that cannot fail, first as they are written and
    /// then exchanged, each time with the test between them.
    pub fn comparisons(&self) -> impl Iterator<Item = (&Scalar, Compare, &Scalar)> {
        let both = match (self, self.meaning(), self.arguments()) {
            (Self::Call(call), Meaning::Compare(compare), [left, right])
                if compare.standard && !call.facts.any(Facts::CAN_RAISE) =>
            {
                Some([(left, compare, right), (right, Compare { test: compare.test.commuted(), ..compare }, left)])
            }
            _ => None,
        };
        both.into_iter().flatten()
    }

    /// Those [`comparisons`](Self::comparisons) that test for equality.
    pub fn equalities(&self) -> impl Iterator<Item = (&Scalar, Compare, &Scalar)> {
        self.comparisons().filter(|(_, compare, _)| compare.test == Comparison::Equal)
    }

    /// The operands of which the condition leaves one value, by equating them with something that reads no row of the
    /// block.
    pub fn pinned_values(&self) -> impl Iterator<Item = &Scalar> {
        let is_fixed = |value: &Scalar| value.reads_no_column() && !value.facts().any(Facts::VOLATILE);
        self.equalities()
            .filter(move |(_, compare, value)| compare.transitive && is_fixed(value))
            .map(|(pinned, ..)| pinned)
    }

    pub fn facts(&self) -> Facts {
        let own = match self {
            Self::Outer { .. } => Facts::OUTER_REFERENCE,
            Self::Call(call) => call.facts,
            Self::And(_) | Self::Or(_) => Facts::SKIPS_ARGUMENTS,
            Self::Column(_) => Facts::NONE,
        };
        own | self.arguments().iter().map(Self::facts).collect()
    }

    /// Whether a copy may be evaluated for any row of its block: it cannot raise, and needs nothing from elsewhere.
    pub fn is_self_contained(&self) -> bool {
        !self.facts().any(Facts::CAN_RAISE | Facts::SUBLINK | Facts::OUTER_REFERENCE)
    }

    /// Whether it can raise an error for some rows of its block and not for others.
    pub fn can_raise_on_row(&self) -> bool {
        matches!(self, Self::Call(call) if call.facts.any(Facts::CAN_RAISE) && !self.reads_no_column())
            || self.arguments().iter().any(Self::can_raise_on_row)
    }

    /// Whether a part that reads a column, of this block or an enclosing one, can raise an error.
    pub fn can_raise_on_any_row(&self) -> bool {
        let reads_row = || !self.reads_no_column() || !self.outer_columns().is_empty();
        matches!(self, Self::Call(call) if call.facts.any(Facts::CAN_RAISE) && reads_row())
            || self.arguments().iter().any(Self::can_raise_on_any_row)
    }

    pub fn size(&self) -> usize {
        1 + self.arguments().iter().map(Self::size).sum::<usize>()
    }

    /// Whether `test` holds for every column of this block that the expression reads.
    pub fn reads_only(&self, test: &impl Fn(Column) -> bool) -> bool {
        self.as_column().map_or_else(|| self.arguments().iter().all(|part| part.reads_only(test)), test)
    }

    pub fn reads_no_column(&self) -> bool {
        self.reads_only(&|_| false)
    }

    pub fn reads(&self, item: Source) -> bool {
        !self.reads_only(&|column| column.source != item)
    }

    /// Whether it reads a column of this FROM item, and of no other.
    pub fn reads_just(&self, item: Source) -> bool {
        self.reads(item) && self.reads_only(&|column| column.source == item)
    }

    pub fn columns(&self) -> Vec<Column> {
        self.as_column()
            .map_or_else(|| self.arguments().iter().flat_map(Self::columns).collect(), |column| vec![column])
    }

    /// The expression with each column replaced, or `None` if one has no replacement.
    pub fn substitute(&self, replace: &impl Fn(Column) -> Option<Scalar>) -> Option<Scalar> {
        if let Self::Column(column) = self {
            return replace(*column);
        }
        Some(self.with_arguments(self.arguments().iter().map(|part| part.substitute(replace)).collect::<Option<_>>()?))
    }

    /// The expression with each outermost part replaced for which `replace` has a value.
    pub fn with_parts(&self, replace: &impl Fn(&Scalar) -> Option<Scalar>) -> Scalar {
        let inside = || self.with_arguments(self.arguments().iter().map(|part| part.with_parts(replace)).collect());
        replace(self).unwrap_or_else(inside)
    }

    /// The expression with each column renamed.
    pub fn renamed(&self, rename: &impl Fn(Column) -> Column) -> Scalar {
        match self {
            Self::Column(column) => Self::Column(rename(*column)),
            _ => self.with_arguments(self.arguments().iter().map(|part| part.renamed(rename)).collect()),
        }
    }

    /// The columns of enclosing blocks that the expression reads.
    pub fn outer_columns(&self) -> Vec<(BlockId, Column)> {
        match self {
            Self::Outer { block, column } => vec![(*block, *column)],
            _ => self.arguments().iter().flat_map(Self::outer_columns).collect(),
        }
    }

    /// The expression with each column of an enclosing block replaced.
    pub fn with_outer_columns(&self, replace: &impl Fn(BlockId, Column) -> Scalar) -> Scalar {
        match self {
            Self::Outer { block, column } => replace(*block, *column),
            _ => self.with_arguments(self.arguments().iter().map(|part| part.with_outer_columns(replace)).collect()),
        }
    }

    /// The numbers of the sublinks in the expression.
    pub fn sublinks(&self) -> Vec<usize> {
        let own = if let Meaning::Sublink(_, number) = self.meaning() { Some(number) } else { None };
        own.into_iter().chain(self.arguments().iter().flat_map(Self::sublinks)).collect()
    }

    /// The expression with `offset` added to the number of each sublink, as it must be on moving to another block.
    pub fn with_sublinks_renumbered(&self, offset: usize) -> Scalar {
        let arguments = self.arguments().iter().map(|part| part.with_sublinks_renumbered(offset)).collect();
        match (self, self.meaning()) {
            (Self::Call(call), Meaning::Sublink(kind, number)) => {
                Self::Call(Rc::new(Call { meaning: Meaning::Sublink(kind, number + offset), arguments, ..**call }))
            }
            _ => self.with_arguments(arguments),
        }
    }

    fn with_arguments(&self, arguments: Vec<Scalar>) -> Scalar {
        match self {
            Self::And(_) => Self::And(arguments),
            Self::Or(_) => Self::Or(arguments),
            Self::Call(call) if !arguments.is_empty() => Self::Call(Rc::new(Call { arguments, ..**call })),
            _ => self.clone(),
        }
    }

    /// Whether the value is NULL when all of its columns are.
    fn is_null_without_rows(&self) -> bool {
        match self {
            Self::Column(_) => true,
            Self::Call(call) => call.strict && call.arguments.iter().any(Self::is_null_without_rows),
            _ => false,
        }
    }

    /// Whether the condition fails when all of its columns are NULL, as in a null-extended row of an outer join.
    pub fn rejects_nulls(&self) -> bool {
        match (self, self.meaning()) {
            (Self::And(parts), _) => parts.iter().any(Self::rejects_nulls),
            (Self::Or(_), _) | (_, Meaning::IsTrue) => self.arguments().iter().all(Self::rejects_nulls),
            (_, Meaning::IsNotNull | Meaning::IsFalse | Meaning::CompareAny(_)) => {
                self.arguments().first().is_some_and(Self::is_null_without_rows)
            }
            _ => self.is_null_without_rows(),
        }
    }

    /// Whether a NULL in any column makes the value NULL, and no function is ever called on it.
    pub fn propagates_nulls(&self) -> bool {
        match self {
            _ if self.reads_no_column() => true,
            Self::Call(call) => call.strict && call.arguments.iter().all(Self::propagates_nulls),
            _ => self.as_column().is_some(),
        }
    }
}
