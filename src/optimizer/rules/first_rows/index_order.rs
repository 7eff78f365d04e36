//! Finds the order in which an index would list the rows of a cut.
//!
//! A cut leaves open in which order its partitions come, and where NULLs go in a column that has none. Written as an
//! index has them, the keys need no sort. This is only a forecast: `index_match.rs` decides once there are paths.

use std::collections::BTreeSet;

use super::table::{Cut, Table};
use crate::optimizer::plan::{Column, IndexKey, Key, Meaning, Scalar};

/// A cut's keys, as they are to be written.
pub struct Arrangement {
    /// Each with whether it is descending, and whether NULLs come first.
    pub partition: Vec<(Scalar, bool, bool)>,
    pub order: Vec<Key>,
}

impl Table<'_> {
    /// The first index's that has the partition keys and then the order keys, or else the default.
    pub(super) fn arrangement(&self, cut: &Cut) -> Arrangement {
        self.index_order(cut).unwrap_or_else(|| {
            let not_null = self.not_null(&cut.filter);
            let by_default = |key: &Key| with_nulls(key, key.descending, &not_null).unwrap_or_else(|| key.clone());
            let partition = cut.partition.iter().map(|value| (value.clone(), false, false)).collect();
            Arrangement { partition, order: cut.order.iter().map(by_default).collect() }
        })
    }

    pub fn has_index_for(&self, cut: &Cut) -> bool {
        self.index_order(cut).is_some()
    }

    /// Whether an index can find the rows that pass `filter` by the value of one of these columns.
    pub fn has_index_on(&self, columns: &[Column], filter: &[Scalar]) -> bool {
        let pinned = pinned_columns(filter);
        let is_useful = |index: &Vec<IndexKey>| {
            let mut keys = index.iter().map(|key| self.column(key.position));
            keys.find(|key| columns.contains(key) || !pinned.contains(key)).is_some_and(|key| columns.contains(&key))
        };
        self.scan.relation.indexes.iter().any(is_useful)
    }

    /// The columns of an index for the cut, each with whether it is descending. `None` if a key is an expression.
    pub fn index_advice(&self, cut: &Cut) -> Option<Vec<(i32, bool)>> {
        let mut leading = Vec::from_iter(pinned_columns(&cut.filter));
        for column in cut.partition.iter().map(Scalar::as_column) {
            leading.extend(Some(column?).filter(|column| !leading.contains(column)));
        }
        let order = cut.order.iter().map(|key| Some((key.value.as_column()?.position, key.descending)));
        leading.into_iter().map(|column| Some((column.position, false))).chain(order).collect()
    }

    fn index_order(&self, cut: &Cut) -> Option<Arrangement> {
        let (pinned, not_null) = (pinned_columns(&cut.filter), self.not_null(&cut.filter));
        let mut scans = self.scan.relation.indexes.iter().flat_map(|index| [(index, false), (index, true)]);
        scans.find_map(|(index, is_backward)| {
            let as_met = |key: &IndexKey| IndexKey {
                descending: key.descending != is_backward,
                nulls_first: key.nulls_first != is_backward,
                ..*key
            };
            self.aligned(index.iter().map(as_met), cut, &pinned, &not_null)
        })
    }

    /// Columns that are pinned to one value may lie between the keys. An expression is taken to be the one wanted.
    fn aligned(
        &self,
        index: impl Iterator<Item = IndexKey>,
        cut: &Cut,
        pinned: &BTreeSet<Column>,
        not_null: &BTreeSet<Column>,
    ) -> Option<Arrangement> {
        let is_pinned = |value: &Scalar| value.as_column().is_some_and(|column| pinned.contains(&column));
        let (fixed, mut partition): (Vec<_>, Vec<_>) = cut.partition.iter().cloned().partition(is_pinned);
        let partition_keys = fixed.into_iter().map(|value| (value, false, false)).collect();
        let mut found = Arrangement { partition: partition_keys, order: cut.order.clone() };
        let mut order = found.order.iter_mut().filter(|key| !is_pinned(&key.value)).peekable();
        for IndexKey { position, descending, nulls_first } in index {
            let holds = |value: &Scalar| value.as_column().map_or(0, |column| column.position) == position;
            let sorts = |key: &&mut Key| partition.is_empty() && holds(&key.value) && key.descending == descending;
            if let Some(key) = order.next_if(sorts) {
                *key = with_nulls(key, nulls_first, not_null)?;
            } else if let Some(place) = partition.iter().position(holds) {
                found.partition.push((partition.remove(place), descending, nulls_first));
            } else if !pinned.contains(&self.column(position)) {
                break;
            }
        }
        let is_complete = partition.is_empty() && order.next().is_none();
        is_complete.then_some(found)
    }
}

/// The key with its NULLs in that place, if it still gives the same order.
fn with_nulls(key: &Key, nulls_first: bool, not_null: &BTreeSet<Column>) -> Option<Key> {
    let has_no_nulls = key.value.as_column().is_some_and(|column| not_null.contains(&column));
    (key.nulls_first == nulls_first || has_no_nulls).then(|| Key { nulls_first, ..key.clone() })
}

/// The columns that the conditions compare with one value. No proof rests on it: two timestamps can equal one timestamptz.
pub(super) fn pinned_columns(conditions: &[Scalar]) -> BTreeSet<Column> {
    let pinned = |condition: &Scalar| match (condition.meaning(), condition.arguments()) {
        (Meaning::Not | Meaning::IsNull, [value]) => value.as_column(),
        (Meaning::Compare(_), _) => condition.equalities().find(|(.., value)| value.reads_no_column())?.0.as_column(),
        _ => condition.as_column(),
    };
    conditions.iter().filter_map(pinned).collect()
}
