//! Queries whose volatile calls are counted.
//!
//! A join or a LIMIT may stop its input early or run it again, so a call below one has no fixed count. Here a call
//! stands above all joins of its subquery, or filters a lone table, and aggregates read that subquery to its end.

use super::window::Ranking;
use super::{Cte, Generator, add_new, clause, select};
use crate::fuzz::schema::{Relation, Role, SortKey, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    /// Scalar subqueries over one volatile subquery or CTE, once or for each row of a table.
    pub(super) fn counted_query(&mut self) -> Relation {
        let (body, filterable) = self.below(&[], |this| this.part("counted", Self::counted_subquery));
        let stored = self.chance(50);
        let item = Relation { sql: if stored { self.name("w") } else { format!("({})", body.sql) }, ..body.clone() };
        let outer = self.chance(40).then(|| self.aliased(self.schema.table("tiny").clone()));
        let outer_columns = outer.as_ref().map_or(&[][..], |table| &table.columns);
        let mut outputs: Vec<_> = match self.weighted(&[2, 3, 3]) {
            0 => vec![self.part("reader", |this| this.full_read(&item, &filterable, outer_columns, stored))],
            1 => self.twice("reader", |this, _| this.full_read(&item, &filterable, outer_columns, stored)).into(),
            _ => [(); 2]
                .map(|()| self.part("reader", |this| this.full_read(&item, &filterable, outer_columns, stored)))
                .into(),
        };
        if stored && self.chance(40) {
            // Once one reader has asked for every row, the others may do anything.
            outputs.push(Value::integer(format!("(SELECT count(*) FROM {})", item.sql)));
            outputs.push(self.any_read(item.clone()));
        }
        // PostgreSQL would inline a CTE with one reader, if only a default argument made it volatile.
        let keyword = if outputs.len() == 1 { "MATERIALIZED " } else { "" };
        let with = if stored { format!("WITH {} AS {keyword}({}) ", item.sql, body.sql) } else { String::new() };
        if stored {
            self.note(Shape::Cte);
        }
        let from = outer.map_or("(SELECT) once".into(), |table| table.sql);
        // The fence keeps a block above from computing a column twice, or not at all.
        select(&format!("{with}SELECT"), &outputs, &format!("{from} OFFSET 0"), 7)
    }

    /// Also gives the positions of the columns that a reader may filter by without making the count depend on the plan.
    fn counted_subquery(&mut self) -> (Relation, Vec<usize>) {
        match self.position(3) {
            0 => {
                let from = self.from();
                let mut outputs = self.some(&from.columns, 3);
                let filterable = (0..outputs.len()).collect();
                outputs.push(self.counted_call(&from.columns));
                (select("SELECT", &outputs, &self.filtered(&from, Vec::new()), from.rows), filterable)
            }
            1 => {
                let ranking = self.ranking(true, 0);
                let mut outputs = ranking.carried.clone();
                outputs.extend([self.counted_call(&ranking.carried), self.rank(&ranking)]);
                (ranking.block(&outputs), vec![outputs.len() - 1])
            }
            // With a partition key, the window reads all of its input whatever the bound.
            _ => {
                let table = self.table();
                let rest = format!("{} WHERE {} <> 0", table.sql, self.counted_call(&table.columns).sql);
                let (partition, mut order) = (self.some(&table.columns, 2), self.some(&table.columns, 2));
                add_new(&mut order, [table.column("id")]);
                let mut outputs = self.some(&table.columns, 2);
                let (partition, order) =
                    (partition.into_iter().map(SortKey::ascending).collect(), self.sort_keys(order));
                let ranking =
                    Ranking { rest, rows: table.rows, partition, order, ties_broken: true, ..Ranking::default() };
                outputs.push(self.rank(&ranking));
                (ranking.block(&outputs), vec![outputs.len() - 1])
            }
        }
    }

    /// One of the integers, by way of a call that is counted.
    fn counted_call(&mut self, columns: &[Value]) -> Value {
        self.note(Shape::VolatileCall);
        let input = self.integer(columns);
        let x = input.as_ref().map_or("1", |input| &input.sql);
        Value::integer(match self.position(if input.is_some() { 3 } else { 2 }) {
            0 => format!("counted({x})"),
            1 => {
                self.note(Shape::VolatileDefaultArgument);
                format!("counted_by_default({x})")
            }
            _ => {
                self.note(Shape::VolatileSublink);
                format!("(SELECT counted({x}))")
            }
        })
    }

    /// An aggregate over `item`, with no join and no way to stop early.
    fn full_read(&mut self, item: &Relation, filterable: &[usize], outer: &[Value], stored: bool) -> Value {
        self.below(outer, |this| {
            let from = this.aliased(item.clone());
            let columns: Vec<_> = filterable.iter().map(|position| from.columns[*position].clone()).collect();
            let mut conditions = Vec::new();
            if this.chance(75) {
                let column = this.column(&columns);
                conditions.push(match column.role {
                    Role::Rank => this.bound(&columns),
                    _ if !outer.is_empty() => this.correlation(&columns),
                    _ => this.comparison(&column),
                });
            }
            // A scan of a stored CTE tests its conditions in order of cost, and this one is the dearest.
            if stored && this.chance(25) {
                conditions.push(format!("{} <> 0", this.counted_call(&from.columns).sql));
            }
            let Value { sql, class, .. } = this.aggregate(&from.columns);
            Value::new(format!("(SELECT {sql} FROM {}{})", from.sql, clause("WHERE", &conditions.join(" AND "))), class)
        })
    }

    fn any_read(&mut self, cte: Relation) -> Value {
        self.ctes.push(Cte { relation: cte, references: 0 });
        let [first, second] = self.two_readers();
        let query = self.below(&[], |this| this.read_both(first, second));
        self.ctes.pop();
        let from = self.derived(query);
        let Value { sql, class, .. } = self.aggregate(&from.columns);
        Value::new(format!("(SELECT {sql} FROM {})", from.sql), class)
    }
}
