//! The columns of a block's FROM items for which PostgreSQL may derive a condition that it pushes into the item.
//!
//! [`super::demand`] lists conditions that certainly hold. To know that a subquery is computed in full we need the
//! opposite, every condition that might, so whatever is not known to stay at a join counts.

use std::collections::BTreeSet;

use super::facts::Facts;
use super::plan::{Column, Compare, Comparison, Logical, Meaning, Plan, Scalar, Source, lineage};

/// Adds to `restricted` what follows from the Filter or Join `plan`, and from the joins below it.
pub fn add_restricted_columns(plan: &Plan, restricted: &mut BTreeSet<Column>) {
    let (mut conditions, mut sealed_items, mut pending) = (Vec::new(), BTreeSet::<Source>::new(), vec![plan]);
    while let Some(plan) = pending.pop() {
        let Some(operator) = plan.logical() else { continue };
        match operator {
            Logical::Filter(_) | Logical::Join(_) => {
                conditions.extend(operator.conditions());
                pending.extend(plan.children());
            }
            Logical::Apply(apply) => {
                restricted.extend(apply.hidden.iter().flat_map(Scalar::columns));
                pending.extend(plan.input());
            }
            _ => sealed_items.extend(operator.source().filter(|_| is_sealed(plan))),
        }
    }
    let mut classes = Vec::<BTreeSet<Column>>::new();
    for condition in conditions {
        let mut columns = BTreeSet::from_iter(condition.columns());
        let stays_at_join = sources_of(&columns).len() > 1 && sources_of(&columns).is_subset(&sealed_items);
        match condition.meaning() {
            Meaning::Compare(Compare { test: Comparison::Equal, .. }) if stays_at_join && !can_fold(condition) => {
                for joined in classes.extract_if(.., |class| condition.columns().iter().any(|it| class.contains(it))) {
                    columns.extend(joined);
                }
                classes.push(columns);
            }
            Meaning::Compare(_) if stays_at_join && !can_fold(condition) => {}
            _ => restricted.extend(columns),
        }
    }
    // An equivalence class carries a constant to all of its members, and equates those of one item with each other.
    for class in classes {
        if !class.is_disjoint(restricted) || sources_of(&class).len() < class.len() {
            restricted.extend(class);
        }
    }
}

fn sources_of(columns: &BTreeSet<Column>) -> BTreeSet<Source> {
    columns.iter().map(|column| column.source).collect()
}

/// Whether folding constants could take a column out of the condition, as it can out of a CASE.
fn can_fold(condition: &Scalar) -> bool {
    !condition.propagates_nulls()
}

/// Whether the FROM item brings no condition or constant of its own into the block, as a subquery that is merged may.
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
