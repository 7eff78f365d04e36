//! UNION, EXCEPT and INTERSECT. PostgreSQL flattens only a UNION ALL whose branches agree in every type.

use super::{Generator, list, select};
use crate::fuzz::schema::{Class, Relation, Role, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    /// `right` is a FROM item, from which columns are picked to fit `left`.
    pub(super) fn set_operation(&mut self, left: Relation, right: Relation) -> Relation {
        let left = self.derived(left);
        let outputs: Vec<_> = self.some(&left.columns, 4);
        let fit = |this: &mut Self, class: Class| {
            let column = this.column_where(&right.columns, |column| column.class == class);
            column.unwrap_or_else(|| Value::new(this.literal(class), class))
        };
        let fitted: Vec<_> = outputs.iter().map(|output| fit(self, output.class)).collect();
        let first = select("SELECT", &outputs, &self.filtered(&left, Vec::new()), left.rows);
        let second = select("SELECT", &fitted, &self.filtered(&right, Vec::new()), right.rows);
        self.combine(first, second)
    }

    /// The same columns of two FROM items that are alike.
    pub(super) fn set_operation_of_alike(&mut self, items: [Relation; 2]) -> Relation {
        let items = match self.chance(30) {
            true => self.twice("probe", |this, side| this.with_probe_in_two_steps(items[side].clone())),
            false => items,
        };
        let [first, mut second] = self.twice("branch", |this, side| {
            let mut outputs = this.some(&items[side].columns, 4);
            outputs
                .extend(items[side].columns.iter().filter(|column| column.role != Role::Plain).rev().take(3).cloned());
            if this.chance(30) {
                outputs.extend(this.probe_of_any(&items[side].columns));
            }
            outputs
        });
        if let Some(column) = second.iter_mut().find(|column| column.class == Class::INTEGER)
            && self.chance(50)
        {
            self.note(Shape::BranchesOfDifferentTypes);
            column.sql += self.pick(&["::bigint", "::int"]);
        }
        let [first, second] = [(first, &items[0]), (second, &items[1])]
            .map(|(outputs, item)| select("SELECT", &outputs, &self.filtered(item, Vec::new()), item.rows));
        self.combine(first, second)
    }

    /// Every column of `from`, and a row of constants. Its integers are narrower than a rank, or wider than an id.
    pub(super) fn combined_with_one_row(&mut self, from: Relation) -> Relation {
        self.note(Shape::BranchesOfDifferentTypes);
        let integer = self.pick(&["2", "2::bigint"]);
        let constant = |column: &Value| match column.class {
            Class::INTEGER => Value::integer(integer).nonzero_if(true),
            class => Value::new(self.literal(class), class),
        };
        let columns: Vec<_> = from.columns.iter().map(constant).collect();
        let row = Relation { sql: format!("SELECT {}", list(&columns, |column| column.sql.clone())), columns, rows: 1 };
        self.combine(select("SELECT", &from.columns, &from.sql, from.rows), row)
    }

    fn combine(&mut self, first: Relation, second: Relation) -> Relation {
        let operators = ["UNION ALL", "UNION", "EXCEPT", "EXCEPT ALL", "INTERSECT", "INTERSECT ALL"];
        let operator = operators[self.weighted(&[16, 3, 2, 1, 1, 1])];
        if operator != "UNION ALL" {
            self.note(Shape::SetOperationThatCompares);
        }
        let either = |(left, right): (Value, Value)| {
            let keeps_role = left.role == Role::Rank || left.role == right.role;
            let role = if keeps_role { left.role } else { Role::Plain };
            Value { role, nonzero: left.nonzero && right.nonzero, ..left }.repeated()
        };
        Relation {
            sql: format!("({}) {operator} ({})", first.sql, second.sql),
            columns: first.columns.into_iter().zip(second.columns).map(either).collect(),
            rows: first.rows + second.rows,
        }
    }
}
