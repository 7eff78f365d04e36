//! Uncorrelated blocks that aggregate the same rows, each with conditions of its own.

use super::rows::{Rows, group_size};
use super::{With, as_integer, sublink};
use crate::fuzz::generator::from::joined_columns;
use crate::fuzz::generator::{Generator, clause, names, select};
use crate::fuzz::schema::{Relation, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    pub(super) fn siblings(&mut self) -> Relation {
        let (mut rows, mut with) = (self.rows(400), With::default());
        if self.chance(10) {
            let query = select("SELECT", &rows.from.columns, &rows.sql(), rows.from.rows);
            let cte = self.define(&mut with, query, true);
            rows = Rows { from: self.aliased(cte), conditions: Vec::new() };
        }
        let keys = if self.chance(45) { self.keys_of(&rows) } else { Vec::new() };
        self.note(if keys.is_empty() { Shape::SiblingAggregates } else { Shape::GroupedSiblings });
        let count = 2 + self.weighted(&[5, 3, 1]);
        let query = match self.weighted(&[3, 1]) {
            1 => self.siblings_in_union(&rows, &keys, count),
            _ if keys.is_empty() && self.chance(65) => self.scalar_siblings(&rows, count),
            _ => self.joined_siblings(&rows, &keys, count, &mut with),
        };
        with.before(query)
    }

    /// Its results, the keys first, and the rest of its text. In a near miss, it joins or groups in another way.
    fn sibling(&mut self, rows: &Rows, keys: &[Value]) -> (Vec<Value>, String) {
        self.part("sibling", |this| {
            let mut rows = this.narrowed(rows);
            let mut outputs = [keys, &[this.aggregate_of(&mut rows)]].concat();
            let mut group_by = names(keys);
            match this.weighted(&[30, 2, 1, 1]) {
                0 => {}
                1 => rows.from.sql = rows.from.sql.replacen(" LEFT JOIN ", " JOIN ", 1),
                2 => drop(rows.conditions.drain(..rows.conditions.len().saturating_sub(1))),
                _ if keys.is_empty() => {}
                _ => group_by += &format!(", {}", this.column(&rows.from.columns).sql),
            }
            if !keys.is_empty() {
                let size = if this.chance(25) { this.probe(&group_size()) } else { group_size() };
                outputs.push(size);
            }
            let having = this.having(&rows, !keys.is_empty(), 15);
            (outputs, rows.sql() + &clause("GROUP BY", &group_by) + &having)
        })
    }

    fn scalar_siblings(&mut self, rows: &Rows, count: usize) -> Relation {
        let table = self.chance(35).then(|| self.aliased(self.schema.table("tiny").clone()));
        let mut outputs = Vec::new();
        for _ in 0..count {
            let (results, rest) = self.sibling(rows, &[]);
            let value = sublink(&select("SELECT", &results, &rest, 1));
            outputs.push(match &table {
                Some(table) if self.chance(50) => self.under_case(value, &table.columns),
                _ => value,
            });
        }
        if self.chance(15) {
            outputs[0] = self.spared_by_case(rows);
        }
        let Some(from) = table else { return select("SELECT", &outputs, "(SELECT) once", 1) };
        let conditions = Vec::from_iter(self.chance(30).then(|| self.comparison(&outputs.remove(0))));
        select("SELECT", &outputs, &self.filtered(&from, conditions), from.rows)
    }

    pub(super) fn under_case(&mut self, value: Value, columns: &[Value]) -> Value {
        Value::new(format!("CASE WHEN {} THEN {} END", self.plain_test(columns), value.sql), value.class)
    }

    fn siblings_in_union(&mut self, rows: &Rows, keys: &[Value], count: usize) -> Relation {
        let mut branches = Vec::new();
        for number in 1..=count {
            let (mut outputs, rest) = self.sibling(rows, keys);
            outputs[keys.len()] = as_integer(outputs[keys.len()].clone()).nonzero_if(false);
            outputs.push(Value::integer(number.to_string()));
            branches.push(select("SELECT", &outputs, &rest, count * 8usize.pow(keys.len() as u32)));
        }
        let sql = branches.iter().map(|branch| &branch.sql[..]).collect::<Vec<_>>().join(" UNION ALL ");
        let union = Relation { sql, ..branches.remove(0) };
        if self.chance(60) {
            return union;
        }
        let from = self.derived(union);
        self.projection(from, Vec::new())
    }

    /// Subqueries or CTEs, joined on their keys if they have any.
    fn joined_siblings(&mut self, rows: &Rows, keys: &[Value], count: usize, with: &mut With) -> Relation {
        let as_ctes = self.chance(40);
        let mut item = |this: &mut Self| {
            let (outputs, rest) = this.sibling(rows, keys);
            let query = select("SELECT", &outputs, &rest, rows.from.rows.min(8usize.pow(keys.len() as u32)));
            if !as_ctes {
                return this.derived(query);
            }
            let materialized = this.chance(15);
            let cte = this.define(with, query, materialized);
            this.aliased(cte)
        };
        let mut from = item(self);
        for _ in 1..count {
            let next = item(self);
            let kind = ["JOIN", "LEFT JOIN", "FULL JOIN"][self.weighted(&[4, 3, 1])];
            let pairs = from.columns.iter().zip(&next.columns).take(keys.len());
            let on: Vec<_> = pairs.map(|(left, right)| format!("{} = {}", left.sql, right.sql)).collect();
            let on = if on.is_empty() { "true".into() } else { on.join(" AND ") };
            let sql = format!("({} {kind} {} ON {on})", from.sql, next.sql);
            from = Relation { sql, columns: joined_columns(&from, kind, &next), rows: from.rows };
        }
        let conditions = Vec::from_iter(self.chance(25).then(|| self.probing_condition(&from.columns)));
        if self.chance(40) {
            return self.projection(from, conditions);
        }
        select("SELECT", &from.columns.clone(), &Rows { from, conditions }.sql(), 8)
    }
}
