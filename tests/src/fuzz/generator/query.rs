//! The choice of a query's kind, and the plain kinds.

use super::once::Level;
use super::{Generator, add_new, list, select, when};
use crate::fuzz::schema::{Relation, Role, SortKey, Value};

impl Generator<'_> {
    pub(super) fn query(&mut self) -> Relation {
        self.part("query", |this| {
            let nests = this.depth > 0;
            let with = when(nests, if this.ctes.is_empty() { 16 } else { 2 });
            let view = when(nests && this.outer.is_empty(), 2);
            let (twins, nested) = (when(nests, 5), when(nests, 2));
            match this.weighted(&[4, 4, 3, 3, 14, 3, with, twins, nested, nested, view, 1, 16, nested, 6]) {
                0 => {
                    let from = this.from();
                    this.projection(from, Vec::new())
                }
                1 => this.grouping(),
                2 => this.window(),
                3 => this.distinct_on(),
                4 => this.bounded_window(),
                5 => this.limited_window(),
                6 => this.with(),
                7 => this.twins(),
                8 => {
                    let [left, right] = [(); 2].map(|()| this.below(&[], Self::query));
                    let right = this.derived(right);
                    this.set_operation(left, right)
                }
                9 => {
                    let query = this.below(&[], Self::query);
                    this.first_rows(query)
                }
                10 => this.view_named_twice(),
                11 => this.raising_past_run_condition(),
                12 => this.latest(),
                13 => this.function_call(),
                _ => this.once(Level::Anywhere),
            }
        })
    }

    pub(super) fn projection(&mut self, from: Relation, conditions: Vec<String>) -> Relation {
        let rest = self.filtered(&from, conditions);
        self.part("targets", |this| {
            let mut outputs = this.some(&from.columns, 4);
            if this.chance(50) {
                add_new(&mut outputs, from.columns.iter().filter(|column| column.role != Role::Plain).take(4).cloned());
            }
            if this.chance(30) {
                outputs.push(this.expression(&from.columns));
            }
            if this.chance(12) {
                outputs.extend(this.probe_of_any(&from.columns));
            }
            if this.chance(3) {
                outputs.push(this.constant());
            }
            if this.chance(if this.ctes.is_empty() { 5 } else { 30 }) && this.outer.is_empty() && from.rows <= 400 {
                outputs.push(this.scalar_subquery(&from.columns));
            }
            select(if this.chance(7) { "SELECT DISTINCT" } else { "SELECT" }, &outputs, &rest, from.rows)
        })
    }

    /// The cast keeps ORDER BY from taking it for a column's number.
    pub(super) fn constant(&mut self) -> Value {
        Value::integer(self.pick(&["2::int", "0::int", "3::bigint"]))
    }

    fn first_rows(&mut self, query: Relation) -> Relation {
        let from = self.derived(query);
        let mut order = self.some(&from.columns, 2);
        let with_ties = self.chance(25);
        if !with_ties {
            add_new(&mut order, from.columns.iter().cloned());
        }
        let order = list(&self.sort_keys(order), SortKey::sql);
        let count = self.pick(&[3, 1, 10]);
        let limit = if with_ties { format!(" FETCH FIRST {count} ROWS WITH TIES") } else { self.limit() };
        select("SELECT", &from.columns, &format!("{} ORDER BY {order}{limit}", from.sql), from.rows.min(20))
    }

    pub(super) fn limit(&mut self) -> String {
        let count = match self.weighted(&[10, 1, 1]) {
            0 => self.pick(&["3", "1", "10", "25"]).into(),
            1 => self.pick(&["0", "NULL", "(SELECT 4)"]).into(),
            _ => self.parameter(1),
        };
        format!(" LIMIT {count}{}", ["", " OFFSET 2", " OFFSET 9"][self.weighted(&[6, 1, 1])])
    }
}
