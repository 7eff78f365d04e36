//! What holds for a plan's rows whichever way they are computed.

use std::collections::BTreeSet;

use super::facts::Facts;
use super::{
    BlockId, Column, Compare, Comparison, Distinct, Filter, FilterKind, Join, JoinKind, Key, Literal, Logical, Meaning,
    Operator, Physical, Plan, Reach, Scalar, Scan, Source, UnionKind, Window,
};
use crate::optimizer::decision::RankFunction;

/// The attribute number of `tableoid`, the lowest of a table's system columns.
const FIRST_SYSTEM_COLUMN: i32 = -6;
/// Joins multiply keys. Forgetting one is always right.
const MOST_KEYS: usize = 8;

type Columns = BTreeSet<Column>;

/// `not_null` and `keys` list only what is proved, and know a table's constraints only if a rule's trigger asks for
/// them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    /// The columns that an operator above may read.
    pub output: Columns,
    /// The columns that the plan reads from blocks outside it. For a FROM item, those of its own block make it LATERAL.
    /// Those that the body of a CTE reads count for its producer, and not for its readers.
    pub outer: BTreeSet<(BlockId, Column)>,
    pub not_null: Columns,
    /// No two rows agree on all columns of a key, where NULL agrees with NULL. An empty key means at most one row.
    pub keys: Vec<Columns>,
}

impl Properties {
    pub(super) fn of(plan: &Plan) -> Self {
        let input = || plan.input().map(Plan::properties).cloned().unwrap_or_default();
        let operator = match &**plan.operator() {
            Operator::Logical(operator) => operator,
            Operator::Physical(Physical::SharedCteScan(reader)) => return Self::of_width(reader.source, reader.width),
            Operator::Physical(Physical::PartitionTopN(..)) => return input(),
        };
        let mut properties = match (operator, plan.children()) {
            (Logical::Scan(scan), _) => Self::of_scan(scan),
            (Logical::CteConsumer(consumer), _) => Self::of_width(consumer.source, consumer.width),
            (Logical::Opaque(opaque), []) => Self::of_width(opaque.source, opaque.width),
            (Logical::Join(join), [left, right]) => Self::of_join(join, left.properties(), right.properties()),
            (Logical::Union(_), _) => Self::of_set_operation(plan),
            (Logical::Subquery(subquery), _) => {
                let results = Source::OUTPUT.columns(plan.width());
                input().renamed(results.zip(subquery.source.columns(plan.width())).collect())
            }
            (Logical::Output(output), _) => {
                input().renamed(output.columns.iter().copied().zip(Source::OUTPUT.columns(plan.width())).collect())
            }
            // PostgreSQL may compute a set-returning target after DISTINCT ON.
            (Logical::Distinct(Distinct { first_by: Some(_), .. }), [rows]) if rows.facts().any(Facts::RETURNS_SET) => {
                input()
            }
            _ => input().above(operator),
        };
        properties.keys.truncate(MOST_KEYS);
        properties.outer = plan.children().iter().flat_map(|child| &child.properties().outer).copied().collect();
        // An implied filter is never evaluated, and may tell what a reader of a CTE compares with its own outer row.
        if !matches!(operator, Logical::Filter(Filter { kind: FilterKind::Implied, .. })) {
            properties.outer.extend(operator.scalars().into_iter().flat_map(Scalar::outer_columns));
        }
        if matches!(operator, Logical::Output(_)) {
            properties.outer.retain(|&(block, _)| block != plan.origin().block);
        }
        properties
    }

    /// Whether no two rows agree on all of these columns.
    pub fn is_unique_on(&self, columns: &Columns) -> bool {
        self.keys.iter().any(|key| key.is_subset(columns))
    }

    /// Whether the plan reads a column of `neighbour` from outside. Another block's item may have the same name.
    fn reads(&self, neighbour: &Self) -> bool {
        self.outer.iter().any(|(_, column)| neighbour.output.contains(column))
    }

    fn of_width(source: Source, width: usize) -> Self {
        Self { output: source.columns(width).collect(), ..Self::default() }
    }

    fn of_scan(scan: &Scan) -> Self {
        let column = |position| Column { source: scan.source, position };
        let columns = |positions: &Vec<i32>| positions.iter().copied().map(column).collect::<Columns>();
        let not_null = columns(&scan.relation.not_null);
        // A unique index lets any number of rows have a NULL in it.
        let keys = scan.relation.unique_keys.iter().map(columns).filter(|key| key.is_subset(&not_null)).collect();
        let output = (FIRST_SYSTEM_COLUMN..=scan.relation.width as i32).map(column).collect();
        Self { output, not_null, keys, ..Self::default() }
    }

    fn of_join(join: &Join, left: &Self, right: &Self) -> Self {
        let mut joined = Self { output: &left.output | &right.output, ..Self::default() };
        for (index, (side, other)) in [(left, right), (right, left)].into_iter().enumerate() {
            if join.kind.null_extends(index) {
                continue;
            }
            joined.not_null.extend(&side.not_null);
            // A LATERAL side has its keys only among the partners of one row.
            if side.reads(other) {
                continue;
            }
            // Each row of this side has at most one partner.
            if other.is_unique_on(&equated_columns(&join.conditions, other, side)) {
                joined.keys.extend(side.keys.iter().cloned());
            }
        }
        // A full join can make two rows that are NULL in every column.
        if join.kind != JoinKind::Full {
            joined.keys.extend(left.keys.iter().flat_map(|key| right.keys.iter().map(move |other| key | other)));
        }
        if join.kind == JoinKind::Inner {
            joined.not_null.extend(join.conditions.iter().flat_map(null_rejected_columns));
        }
        joined
    }

    fn of_set_operation(plan: &Plan) -> Self {
        let mut result = Self::of_width(Source::OUTPUT, plan.width());
        let Some(Logical::Union(union)) = plan.logical() else { return result };
        let branches = &plan.children()[..if union.kind == UnionKind::Union { plan.children().len() } else { 1 }];
        let is_never_null = |column: &Column| {
            union.passes_unchanged(*column) && branches.iter().all(|it| it.properties().not_null.contains(column))
        };
        result.not_null = result.output.iter().copied().filter(is_never_null).collect();
        result.keys.extend((!union.all).then(|| result.output.clone()));
        result
    }

    /// The same rows under other names, given as pairs of the old and the new.
    fn renamed(&self, names: Vec<(Column, Column)>) -> Self {
        let new_name = |column: &Column| names.iter().find(|(old, _)| old == column).map(|&(_, new)| new);
        Self {
            output: names.iter().map(|&(_, new)| new).collect(),
            not_null: names.iter().filter(|(old, _)| self.not_null.contains(old)).map(|&(_, new)| new).collect(),
            keys: self.keys.iter().filter_map(|key| key.iter().map(new_name).collect()).collect(),
            outer: BTreeSet::new(),
        }
    }

    /// The properties above an operator with one input, given those of the input.
    fn above(mut self, operator: &Logical) -> Self {
        self.output.extend(operator.definitions().into_iter().map(|definition| definition.column));
        match operator {
            Logical::Filter(Filter { kind: FilterKind::Implied, .. }) => {}
            Logical::Filter(filter) => self.not_null.extend(filter.conditions.iter().flat_map(null_rejected_columns)),
            Logical::Project(definitions) => {
                let has_value = |value: &Scalar| value.as_literal().is_some_and(|literal| literal != Literal::Null);
                self.not_null.extend(definitions.iter().filter(|it| has_value(&it.value)).map(|it| it.column));
                self.keys.retain(|_| !operator.facts().any(Facts::RETURNS_SET));
            }
            Logical::Aggregate(aggregate) if aggregate.grouping_sets.is_some() => {
                (self.not_null, self.keys) = Default::default();
            }
            Logical::Aggregate(aggregate) => {
                self.not_null.retain(|&column| aggregate.keys.iter().any(|key| key.value.as_column() == Some(column)));
                self.keys = Vec::from_iter(key_columns(&aggregate.keys));
            }
            Logical::Distinct(distinct) => self.keys.extend(key_columns(&distinct.keys)),
            Logical::Limit(limit) | Logical::TopN(_, limit) if limit.is_one_row() => self.keys = vec![Columns::new()],
            Logical::Window(windows) => windows.iter().for_each(|window| self.add_ranks(window)),
            _ => {}
        }
        self
    }

    fn add_ranks(&mut self, window: &Window) {
        for (_, function) in window.ranks() {
            self.not_null.insert(function.definition.column);
            if function.reach == Reach::Rank(RankFunction::RowNumber) {
                let numbered = |partition: Columns| &partition | &Columns::from([function.definition.column]);
                self.keys.extend(key_columns(&window.partition).map(numbered));
            }
        }
    }
}

/// `None` unless each key is a plain column under its type's default equality.
fn key_columns(keys: &[Key]) -> Option<Columns> {
    keys.iter().map(Key::standard_column).collect()
}

/// The columns that are not NULL in any row which passes the condition.
fn null_rejected_columns(condition: &Scalar) -> Vec<Column> {
    let columns = condition.columns();
    let reads_one_column = columns.windows(2).all(|pair| pair[0] == pair[1]);
    if condition.propagates_nulls() || reads_one_column && condition.rejects_nulls() { columns } else { Vec::new() }
}

/// The columns of `side` that the conditions equate with a column of `other`.
fn equated_columns(conditions: &[Scalar], side: &Properties, other: &Properties) -> Columns {
    let pair = |condition: &Scalar| match (condition.meaning(), condition.arguments()) {
        (Meaning::Compare(Compare { test: Comparison::Equal, interchangeable: true, .. }), [left, right]) => {
            left.as_column().zip(right.as_column())
        }
        _ => None,
    };
    let pairs = conditions.iter().filter_map(pair).flat_map(|(left, right)| [(left, right), (right, left)]);
    pairs.filter(|(own, far)| side.output.contains(own) && other.output.contains(far)).map(|(own, _)| own).collect()
}
