//! The columns of a block's FROM items for which PostgreSQL may derive a condition that it pushes into the item.
//!
//! A demand's `rows` lists conditions that are certain to hold. To know that a subquery is computed in full, we need
//! every condition that *might* be pushed into it. So any condition counts, unless it is known to stay at a join.

use std::collections::BTreeSet;

use super::lineage;
use super::predicate::{pinned_column, with_equal_columns};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Column, Compare, Comparison, Logical, Meaning, Plan, Scalar, Source};

/// The conditions and FROM items of a Filter, Join or Apply, and of those right below it.
#[derive(Default)]
struct JoinTree<'a> {
    conditions: Vec<&'a Scalar>,
    hidden: Vec<&'a Scalar>,
    items: Vec<&'a Plan>,
}

impl<'a> JoinTree<'a> {
    fn of(plan: &'a Plan) -> Self {
        let (mut tree, mut pending) = (Self::default(), vec![plan]);
        while let Some(plan) = pending.pop() {
            match plan.logical() {
                Some(operator @ (Logical::Filter(_) | Logical::Join(_))) => {
                    tree.conditions.extend(operator.conditions());
                    pending.extend(plan.children());
                }
                Some(Logical::Apply(apply)) => {
                    tree.hidden.extend(&apply.hidden);
                    pending.extend(plan.input());
                }
                _ => tree.items.push(plan),
            }
        }
        tree
    }
}

/// Adds to `restricted` what follows from the Filter or Join `plan`, and from the joins below it.
pub fn add_restricted_columns(plan: &Plan, restricted: &mut BTreeSet<Column>) {
    let JoinTree { conditions, hidden, items } = JoinTree::of(plan);
    restricted.extend(hidden.into_iter().flat_map(Scalar::columns));
    let sealed_items: BTreeSet<_> =
        items.into_iter().filter(|item| is_sealed(item)).filter_map(|item| item.logical()?.source()).collect();
    let mut classes = Vec::<BTreeSet<Column>>::new();
    for condition in conditions {
        let mut columns = BTreeSet::from_iter(condition.columns());
        let sources = sources_of(&columns);
        let stays_at_join = sources.len() > 1 && sources.is_subset(&sealed_items) && !can_fold(condition);
        match condition.meaning() {
            Meaning::Compare(Compare { test: Comparison::Equal, .. }) if stays_at_join => {
                for joined in classes.extract_if(.., |class| condition.columns().iter().any(|it| class.contains(it))) {
                    columns.extend(joined);
                }
                classes.push(columns);
            }
            Meaning::Compare(_) if stays_at_join => {}
            _ => restricted.extend(columns),
        }
    }
    // As in `generate_base_implied_equalities`, an equivalence class gives each member a condition if it has a
    // constant, and equates two members that are columns of one item.
    for class in classes {
        if !class.is_disjoint(restricted) || sources_of(&class).len() < class.len() {
            restricted.extend(class);
        }
    }
}

/// Whether `column` of `plan` equals a constant, which PostgreSQL carries into whatever the column is joined to.
pub fn is_pinned(plan: &Plan, column: Column) -> bool {
    let below = |column: Column| plan.input().is_some_and(|input| is_pinned(input, column));
    match plan.logical() {
        Some(Logical::Output(output)) => {
            column.index().and_then(|index| output.columns.get(index).copied()).is_some_and(below)
        }
        Some(Logical::Project(definitions)) => match definitions.iter().find(|it| it.column == column) {
            Some(it) => it.value.reads_no_column() || it.value.as_column().is_some_and(below),
            None => below(column),
        },
        Some(Logical::Subquery(item)) => {
            item.source == column.source && below(Column { source: Source::OUTPUT, ..column })
        }
        Some(Logical::Filter(_) | Logical::Join(_) | Logical::Apply(_)) => {
            let JoinTree { conditions, items, .. } = JoinTree::of(plan);
            let conditions = with_equal_columns(conditions.into_iter().cloned().collect());
            conditions.iter().any(|test| pinned_column(test) == Some(column))
                || items.into_iter().any(|item| is_pinned(item, column))
        }
        _ => false,
    }
}

fn sources_of(columns: &BTreeSet<Column>) -> BTreeSet<Source> {
    columns.iter().map(|column| column.source).collect()
}

/// Whether folding constants could take a column out of the condition, as it can out of a CASE.
fn can_fold(condition: &Scalar) -> bool {
    !condition.propagates_nulls()
}

/// Whether the FROM item brings no condition or constant of its own into the block. A subquery that PostgreSQL pulls up
/// may bring both.
fn is_sealed(item: &Plan) -> bool {
    match item.logical() {
        Some(Logical::Scan(scan)) => scan.policies.is_empty(),
        Some(Logical::CteConsumer(consumer)) => consumer.facts == Facts::NONE,
        Some(Logical::Subquery(_)) => {
            let mut own =
                lineage::spine(item).skip(1).take_while(|it| !matches!(it, Logical::Join(_)) && it.source().is_none());
            own.any(|it| {
                matches!(it, Logical::Aggregate(_) | Logical::Window(_) | Logical::Distinct(_) | Logical::TopN(..))
            })
        }
        _ => false,
    }
}
