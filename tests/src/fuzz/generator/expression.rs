//! Scalar expressions and aggregates.

use super::{Generator, Twist, add_new, select, when};
use crate::fuzz::schema::{Class, Role, SortKey, Value};

impl Generator<'_> {
    /// Integers and columns with a role are the likeliest, since most rules look for them.
    pub(super) fn column(&mut self, columns: &[Value]) -> Value {
        let weight = |column: &Value| match column.role {
            Role::Probed => 12,
            Role::Rank | Role::Key | Role::Guarded => 6,
            Role::Plain if column.class == Class::INTEGER => 4,
            Role::Plain | Role::Unique => 1,
        };
        columns[self.weighted(&columns.iter().map(weight).collect::<Vec<_>>())].clone()
    }

    pub(super) fn column_where(&mut self, columns: &[Value], test: impl Fn(&Value) -> bool) -> Option<Value> {
        let fitting: Vec<_> = columns.iter().filter(|column| test(column)).cloned().collect();
        (!fitting.is_empty()).then(|| self.column(&fitting))
    }

    pub(super) fn integer(&mut self, columns: &[Value]) -> Option<Value> {
        self.column_where(columns, |column| column.class == Class::INTEGER)
    }

    /// One to `most` different columns.
    pub(super) fn some(&mut self, columns: &[Value], most: usize) -> Vec<Value> {
        self.part("columns", |this| {
            let mut chosen = Vec::new();
            for _ in 0..=this.position(most) {
                add_new(&mut chosen, [this.column(columns)]);
            }
            chosen
        })
    }

    pub(super) fn sort_keys(&mut self, values: Vec<Value>) -> Vec<SortKey> {
        let key = |this: &mut Self, value| {
            let descending = this.chance(35);
            SortKey { value, descending, nulls_first: descending != this.chance(25) }
        };
        self.part("directions", |this| values.into_iter().map(|value| key(this, value)).collect())
    }

    pub(super) fn literal(&mut self, class: Class) -> String {
        let literals = &self.schema.literals[&class];
        let shift = usize::from(self.twist == Twist::OtherConstants);
        literals[(self.position(literals.len()) + shift) % literals.len()].clone()
    }

    pub(super) fn parameter(&mut self, number: usize) -> String {
        if self.in_view {
            return ["2", "1::bigint", "'{1,2}'::int[]"][number - 1].into();
        }
        self.parameters = true;
        format!("${number}")
    }

    pub(super) fn expression(&mut self, columns: &[Value]) -> Value {
        self.part("expression", |this| {
            let column = this.column(columns);
            let (x, class) = (&column.sql, column.class);
            let integer = class == Class::INTEGER;
            let (rank, guarded) = (column.role == Role::Rank, column.role == Role::Guarded);
            let weights = [
                18,
                1,
                1,
                when(integer, 2),
                when(integer, 1),
                when(guarded, 10),
                when(rank, 3),
                when(class == Class::TEXT, 4),
                when(column.nonzero, if guarded { 10 } else { 4 }),
            ];
            match this.weighted(&weights) {
                0 => column,
                1 => Value::new(format!("coalesce({x}, {})", this.literal(class)), class).nonzero_if(column.nonzero),
                2 => Value::new(format!("({x} IS NULL)"), Class::BOOLEAN),
                3 => Value::new(format!("({x} {})", this.pick(&["+ 1", "% 3", "/ 2", "* -1"])), class),
                4 => Value::new(format!("CASE WHEN {x} <> 0 THEN 12 / {x} END"), class),
                5 => Value::new(format!("(12 / {x})"), class),
                6 => Value::rank(format!("{x}::int")).nonzero_if(column.nonzero),
                7 => Value::new(format!("{}({x})", this.pick(&["lower", "reverse", "md5"])), class),
                _ => this.probe(&column),
            }
        })
    }

    pub(super) fn scalar_subquery(&mut self, columns: &[Value]) -> Value {
        self.below(columns, |this| {
            let from = this.source();
            let rest = this.filtered(&from, Vec::new());
            let first = this.chance(20);
            let value = if first { this.column(&from.columns) } else { this.aggregate(&from.columns) };
            let query = select("SELECT", std::slice::from_ref(&value), &rest, 1);
            Value::new(format!("({}{})", query.sql, if first { " ORDER BY 1 LIMIT 1" } else { "" }), value.class)
        })
    }

    /// An aggregate call whose result does not depend on the order of its input.
    pub(super) fn aggregate(&mut self, columns: &[Value]) -> Value {
        self.part("aggregate", |this| {
            let Value { sql: x, class, .. } = this.column(columns);
            let integer = class == Class::INTEGER;
            let sums = when(integer || class == Class::NUMERIC, 4);
            match this.weighted(&[3, 1, when(class.has_min_and_max(), 3), sums, when(integer, 1)]) {
                0 => Value::new("count(*)", Class::INTEGER),
                1 => Value::new(format!("count({x})"), Class::INTEGER),
                2 => Value::new(format!("{}({x})", this.pick(&["min", "max"])), class),
                3 if integer => Value::new(format!("sum(({x} % 1000)::int)"), class),
                3 => Value::new(format!("sum({x})"), class),
                _ => Value::new(format!("avg({x})"), Class::NUMERIC),
            }
        })
    }
}
