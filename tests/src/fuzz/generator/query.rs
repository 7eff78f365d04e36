//! Query blocks other than windows.

use super::expression::add_new;
use super::{Cte, Generator, Twist, clause, list, names, select, when};
use crate::fuzz::schema::{Class, Relation, Role, SortKey, Value};

impl Generator<'_> {
    pub(super) fn query(&mut self) -> Relation {
        self.part("query", |this| {
            let nests = this.depth > 0;
            let with = when(nests, if this.ctes.is_empty() { 16 } else { 2 });
            match this.weighted(&[4, 4, 3, 3, 12, 3, with, when(nests, 4), when(nests, 2), when(nests, 2)]) {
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
                _ => {
                    let query = this.below(&[], Self::query);
                    this.first_rows(query)
                }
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
            if this.chance(if this.ctes.is_empty() { 5 } else { 30 }) && this.outer.is_empty() && from.rows <= 400 {
                outputs.push(this.scalar_subquery(&from.columns));
            }
            select(if this.chance(7) { "SELECT DISTINCT" } else { "SELECT" }, &outputs, &rest, from.rows)
        })
    }

    fn grouping(&mut self) -> Relation {
        let from = self.from();
        let mut rest = self.filtered(&from, Vec::new());
        let keys = if self.chance(10) { Vec::new() } else { self.some(&from.columns, 2) };
        let rollup = !keys.is_empty() && self.chance(8);
        rest += &clause("GROUP BY", &if rollup { format!("ROLLUP ({})", names(&keys)) } else { names(&keys) });
        let mut outputs: Vec<_> = keys.into_iter().map(|key| key.with_role(Role::Key)).collect();
        let keys = outputs.clone();
        for _ in 0..=self.position(3) {
            outputs.push(self.aggregate(&from.columns));
        }
        if self.chance(15) {
            let aggregate = self.aggregate(&from.columns);
            rest += &clause("HAVING", &self.comparison(&aggregate));
        }
        if self.chance(15) {
            let partition = clause("PARTITION BY", &names(&keys[..keys.len().min(1)]));
            let rank = format!("rank() OVER ({partition} ORDER BY {} DESC)", outputs[keys.len()].sql);
            outputs.push(Value::new(rank, Class::INTEGER).with_role(Role::Rank));
        }
        select("SELECT", &outputs, &rest, from.rows.min(8usize.pow(keys.len() as u32)))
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

    /// `right` is a FROM item, from which columns are picked to fit `left`.
    fn set_operation(&mut self, left: Relation, right: Relation) -> Relation {
        let operator = ["UNION ALL", "UNION", "EXCEPT", "INTERSECT ALL"][self.weighted(&[6, 1, 1, 1])];
        let left = self.derived(left);
        let outputs: Vec<_> = self.some(&left.columns, 4);
        let fit = |this: &mut Self, class: Class| {
            let column = this.column_where(&right.columns, |column| column.class == class);
            column.unwrap_or_else(|| Value::new(this.literal(class), class))
        };
        let fitted: Vec<_> = outputs.iter().map(|output| fit(self, output.class)).collect();
        let first = select("SELECT", &outputs, &self.filtered(&left, Vec::new()), left.rows);
        let second = select("SELECT", &fitted, &self.filtered(&right, Vec::new()), right.rows);
        let either = |column: Value| if column.role == Role::Rank { column } else { column.with_role(Role::Plain) };
        Relation {
            sql: format!("({}) {operator} ({})", first.sql, second.sql),
            columns: first.columns.into_iter().map(either).collect(),
            rows: left.rows + right.rows,
        }
    }

    /// A query that reads both FROM items.
    fn read_both(&mut self, first: Relation, second: Relation) -> Relation {
        self.part("both", |this| match this.weighted(&[4, 2, when(first.rows * second.rows < 20_000, 3)]) {
            0 => {
                let filters = [&first, &second].map(|side| this.chance(60).then(|| this.predicate(&side.columns)));
                let from = this.join(first, second);
                this.projection(from, filters.into_iter().flatten().collect())
            }
            1 => {
                let left = this.projection(first, Vec::new());
                this.set_operation(left, second)
            }
            _ => {
                let lookup = this.below(&first.columns, |this| {
                    let aggregate = this.aggregate(&second.columns);
                    let rest = this.filtered(&second, Vec::new());
                    Value::new(format!("(SELECT {} FROM {rest})", aggregate.sql), aggregate.class)
                });
                let mut outputs = this.some(&first.columns, 3);
                outputs.push(lookup);
                select("SELECT", &outputs, &this.filtered(&first, Vec::new()), first.rows)
            }
        })
    }

    fn with(&mut self) -> Relation {
        let visible = self.ctes.len();
        let mut bodies = Vec::new();
        for _ in 0..=self.weighted(&[6, 2, 1]) {
            let (body, guarded) = self.part("cte", Self::cte_body);
            let relation = Relation { sql: self.name("w"), ..body.clone() };
            self.ctes.push(Cte { relation, references: 0 });
            bodies.push((body.sql, guarded));
        }
        let main = if self.chance(30) {
            self.below(&[], Self::query)
        } else {
            let other = self.position(self.ctes.len());
            let (first, second) = (self.read_cte(self.ctes.len() - 1), self.read_cte(other));
            self.read_both(first, second)
        };
        let mut definitions = Vec::new();
        for (cte, (body, guarded)) in self.ctes.split_off(visible).into_iter().zip(bodies) {
            let keyword = match self.weighted(&[12, 1, 1]) {
                // Stock must store a guarded CTE, or it may divide before it checks.
                _ if guarded && cte.references < 2 => "MATERIALIZED ",
                1 => "MATERIALIZED ",
                2 if !guarded => "NOT MATERIALIZED ",
                _ => "",
            };
            definitions.push(format!("{} AS {keyword}({body})", cte.relation.sql));
        }
        // A query cannot have two WITH clauses.
        let main = if main.sql.starts_with("WITH") {
            Relation { sql: format!("SELECT * FROM {}", self.derived(main.clone()).sql), ..main }
        } else {
            main
        };
        Relation { sql: format!("WITH {} {}", definitions.join(", "), main.sql), ..main }
    }

    /// Also tells whether the body has a guard, which keeps its own division and its readers' from raising.
    fn cte_body(&mut self) -> (Relation, bool) {
        match self.weighted(&[4, 4, 4, 6, 2]) {
            0 => self.below(&[], |this| {
                let from = this.from();
                (this.projection(from, Vec::new()), false)
            }),
            1 => (self.below(&[], Self::grouping), false),
            2 => (self.below(&[], Self::window), false),
            3 => (self.below(&[], Self::query), false),
            _ => {
                let from = self.below(&[], Self::source);
                let mut outputs = self.some(&from.columns, 3);
                let divisor = self.integer(&from.columns).unwrap_or_else(|| Value::new("1", Class::INTEGER));
                let rest = format!("{} WHERE is_nonzero({})", from.sql, divisor.sql);
                if self.chance(50) {
                    outputs.push(Value::new(format!("12 / {}", divisor.sql), Class::INTEGER));
                }
                outputs.push(divisor.with_role(Role::Nonzero));
                (select("SELECT", &outputs, &rest, from.rows), true)
            }
        }
    }

    /// One subquery written twice: alike, with its inner joins the other way round, or nearly alike.
    fn twins(&mut self) -> Relation {
        let make = |this: &mut Self| {
            this.part("twin", |this| {
                let query = this.below(&[], |this| if this.chance(50) { this.query() } else { this.grouping() });
                let query = if this.chance(15) { this.with_unread_division(query) } else { query };
                this.derived(query)
            })
        };
        let first = make(self);
        let again = self.chooser.repeat_last_part();
        let own = self.twist;
        self.twist = [own, Twist::CommuteJoins, Twist::OtherConstants][self.weighted(&[4, 3, 1])];
        let (second, _) = self.choosing(again, make);
        self.twist = own;
        self.read_both(first, second)
    }

    /// Adds a column that would raise, and that stock never computes because nothing reads it.
    fn with_unread_division(&mut self, query: Relation) -> Relation {
        let from = self.derived(query);
        match self.integer(&from.columns) {
            Some(divisor) => {
                let mut outputs = from.columns.clone();
                outputs.push(Value::new(format!("12 / {}", divisor.sql), Class::INTEGER));
                let mut query = select("SELECT", &outputs, &from.sql, from.rows);
                query.columns.pop();
                query
            }
            None => select("SELECT", &from.columns, &from.sql, from.rows),
        }
    }
}
