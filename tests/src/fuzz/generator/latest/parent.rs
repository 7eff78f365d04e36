//! A small table that is joined to the groups by their first key.

use crate::fuzz::generator::from::joined_columns;
use crate::fuzz::generator::{Generator, select, when};
use crate::fuzz::schema::{Class, Relation, Value};
use crate::fuzz::trial::Shape;

pub(super) struct Parent {
    table: Relation,
    key: Value,
    child_key: Value,
}

impl Generator<'_> {
    /// With this chance in a hundred, if the table drawn has a column that compares with the first of `keys`.
    pub(super) fn perhaps_parent(&mut self, keys: &[Value], percent: usize) -> Option<Parent> {
        self.part("parent", |this| {
            let child_key = keys.first().filter(|_| this.chance(percent))?.clone();
            let table = this.schema.table(this.pick(&["tiny", "tiny", "plain"]));
            let table = this.aliased(table.clone());
            let key = match child_key.class == Class::INTEGER && !this.chance(35) {
                true => table.column("id"),
                false => this.column_where(&table.columns, |column| column.class == child_key.class)?,
            };
            Some(Parent { table, key, child_key })
        })
    }

    /// `keys`, the first of them perhaps replaced by the parent's column that is joined to it.
    pub(super) fn keys_through(&mut self, parent: Option<&Parent>, keys: &[Value]) -> Vec<Value> {
        let mut keys = keys.to_vec();
        if let Some(parent) = parent.filter(|_| self.chance(50)) {
            self.note(Shape::KeyThroughParent);
            keys[0] = parent.key.clone();
        }
        keys
    }

    /// Gives the FROM clause, and those of `conditions` that are left for WHERE. Above an outer join they could meet a
    /// NULL that they do not expect, so there they go into the ON clause.
    pub(super) fn join_parent(
        &mut self,
        parent: Option<Parent>,
        child: Relation,
        mut conditions: Vec<String>,
    ) -> (Relation, Vec<String>) {
        let Some(Parent { table, key, child_key }) = parent else { return (child, conditions) };
        let weights = [6, 5, 2, when(key.class == Class::INTEGER, 1)];
        let kind = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"][self.weighted(&weights)];
        let mut on = vec![format!("{} = {}", child_key.sql, key.sql)];
        if matches!(kind, "LEFT JOIN" | "FULL JOIN") || self.chance(35) {
            on.append(&mut conditions);
        }
        if self.chance(12) {
            on.push(self.simple_predicate(&[&table.columns[..], &child.columns].concat()));
        }
        let sql = format!("({} {kind} {} ON {})", table.sql, child.sql, on.join(" AND "));
        let rows = child.rows * table.rows.div_ceil(8);
        (Relation { sql, columns: joined_columns(&table, kind, &child), rows }, conditions)
    }

    /// Moves `from` into a subquery, which may be joined in turn. Also gives `values` as they are called outside it.
    pub(super) fn behind_subquery(
        &mut self,
        from: &Relation,
        conditions: Vec<String>,
        values: &[Value],
    ) -> (Relation, Vec<Value>) {
        let mut outputs = values.to_vec();
        outputs.push(self.expression(&from.columns));
        let query = select("SELECT", &outputs, &self.filtered(from, conditions), from.rows);
        let item = self.subquery_or_view(query);
        let values = item.columns[..values.len()].to_vec();
        let parent = self.perhaps_parent(&values, 50);
        let (from, _) = self.join_parent(parent, item, Vec::new());
        let values = above_joins(&from, &values);
        (from, values)
    }
}

/// `values` as they are above the joins of `from`, which may have made them nullable.
pub(super) fn above_joins(from: &Relation, values: &[Value]) -> Vec<Value> {
    let find = |value: &Value| from.columns.iter().find(|column| column.sql == value.sql).expect("a column").clone();
    values.iter().map(find).collect()
}
