//! Blocks that need only the ends of each group, or one row of it.

use std::mem::take;

use super::parent::above_joins;
use crate::fuzz::generator::{Generator, add_new, clause, names, select, when};
use crate::fuzz::schema::{Class, Relation, Role, Value};
use crate::fuzz::trial::Shape;

/// The input of a grouping that an index is likely to serve.
struct Input {
    /// The FROM and WHERE clauses.
    rest: String,
    columns: Vec<Value>,
    keys: Vec<Value>,
    /// The index column that follows the keys.
    next: Value,
}

impl Generator<'_> {
    /// GROUP BY with `min` and `max`.
    pub(super) fn group_extremes(&mut self) -> Relation {
        self.note(Shape::GroupExtremes);
        let input = self.indexed_input();
        let mut aggregates = Vec::new();
        for _ in 0..=self.weighted(&[5, 4, 1]) {
            aggregates.push(self.part("aggregate", |this| this.end_of_group(&input)));
        }
        if self.chance(12) {
            aggregates.push(self.extreme(&input.keys[0]));
        }
        self.aggregated(input, aggregates)
    }

    /// DISTINCT, GROUP BY without aggregates, or aggregates over distinct values.
    pub(super) fn distinct_keys(&mut self) -> Relation {
        self.note(Shape::DistinctKeys);
        let mut input = self.indexed_input();
        let kind = self.weighted(&[4, 2, 4]);
        if self.chance(if kind == 2 { 50 } else { 20 }) {
            add_new(&mut input.keys, [input.next.clone().with_role(Role::Key)]);
        }
        match kind {
            0 => select("SELECT DISTINCT", &input.keys, &input.rest, 8usize.pow(input.keys.len() as u32).min(90)),
            1 => self.aggregated(input, Vec::new()),
            _ => {
                let value = input.keys.pop().expect("a key");
                let mut aggregates = vec![self.distinct_aggregate(&value, &input.columns)];
                match self.weighted(&[6, 2, 2, 1]) {
                    0 => {}
                    1 => aggregates.push(self.distinct_aggregate(&value, &input.columns)),
                    2 => aggregates.push(self.extreme(&value)),
                    _ => aggregates.push(self.end_of_group(&input)),
                }
                self.aggregated(input, aggregates)
            }
        }
    }

    fn indexed_input(&mut self) -> Input {
        let groups = self.groups(90, 20);
        let reference = self.reference(&groups);
        let parent = self.perhaps_parent(&reference.keys, 25);
        let keys = self.keys_through(parent.as_ref(), &reference.keys);
        let (mut from, mut conditions) = self.join_parent(parent, reference.table, reference.filters);
        let mut keys = above_joins(&from, &[keys, vec![reference.order[0].value.clone()]].concat());
        if self.chance(20) {
            (from, keys) = self.part("layer", |this| this.behind_subquery(&from, take(&mut conditions), &keys));
        }
        let next = keys.pop().expect("the order column");
        match self.weighted(&[24, 1, 1]) {
            0 => {}
            1 => add_new(&mut keys, [self.expression(&from.columns)]),
            _ => keys = vec![self.expression(&keys)],
        }
        keys[0] = self.perhaps_collated(keys[0].clone());
        let keys = keys.into_iter().map(|key| key.with_role(Role::Key)).collect();
        Input { rest: self.filtered(&from, conditions), columns: from.columns, keys, next }
    }

    fn end_of_group(&mut self, input: &Input) -> Value {
        let value = if self.chance(10) { self.expression(&input.columns) } else { input.next.clone() };
        let (extreme, filter) = (self.extreme(&value), self.aggregate_filter(&input.columns, 15));
        let nonzero = value.nonzero && filter.is_empty() && !input.keys.is_empty();
        Value::new(extreme.sql + &filter, extreme.class).nonzero_if(nonzero)
    }

    fn distinct_aggregate(&mut self, value: &Value, columns: &[Value]) -> Value {
        let (x, filter) = (&value.sql, self.aggregate_filter(columns, 10));
        let integer = when(value.class == Class::INTEGER, 1);
        match self.weighted(&[3, integer, integer]) {
            0 => Value::integer(format!("count(DISTINCT {x}){filter}")),
            1 => Value::integer(format!("(sum(DISTINCT {x}){filter})::bigint")),
            _ => Value::new(format!("(array_agg(DISTINCT {x} ORDER BY {x} DESC){filter})::int[]"), Class("int[]")),
        }
    }

    /// In a near miss, another aggregate needs every row, or there are grouping sets.
    fn aggregated(&mut self, input: Input, mut aggregates: Vec<Value>) -> Relation {
        let Input { mut rest, columns, mut keys, .. } = input;
        match self.weighted(&[30, 2, 1]) {
            0 => {}
            1 => aggregates.push(self.aggregate(&columns)),
            _ => aggregates.extend(self.probing_aggregate(&columns)),
        }
        let mut group_by = names(&keys);
        if !keys.is_empty() && self.chance(3) {
            self.note(Shape::GroupingSets);
            group_by = format!("ROLLUP ({group_by})");
            keys.iter_mut().chain(&mut aggregates).for_each(|value| value.nonzero = false);
        }
        rest += &clause("GROUP BY", &group_by);
        let rows = 8usize.pow(keys.len() as u32).min(90);
        let mut outputs = [keys, aggregates].concat();
        if self.chance(20) {
            let tested = if self.chance(20) { self.aggregate(&columns) } else { self.pick(&outputs) };
            rest += &clause("HAVING", &self.comparison(&tested));
        }
        if self.chance(15) {
            outputs.extend(self.probe_of_any(&outputs.clone()));
        }
        if outputs.len() > 1 && self.chance(10) {
            outputs.remove(0);
        }
        select("SELECT", &outputs, &rest, rows)
    }
}
