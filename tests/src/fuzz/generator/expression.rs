//! Scalar expressions, predicates and aggregates.

use super::{Generator, Twist, select, when};
use crate::fuzz::schema::{Class, Role, SortKey, Value};

impl Generator<'_> {
    /// Integers and columns with a role are the likeliest, since most rules look for them.
    pub(super) fn column(&mut self, columns: &[Value]) -> Value {
        let weight = |column: &Value| match column.role {
            Role::Rank | Role::Key | Role::Nonzero => 6,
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
        self.parameters = true;
        format!("${number}")
    }

    pub(super) fn expression(&mut self, columns: &[Value]) -> Value {
        self.part("expression", |this| {
            let column = this.column(columns);
            let (x, class) = (&column.sql, column.class);
            let integer = class == Class::INTEGER;
            let (rank, nonzero) = (column.role == Role::Rank, column.role == Role::Nonzero);
            let weights = [
                18,
                1,
                1,
                when(integer, 2),
                when(integer, 1),
                when(nonzero, 20),
                when(rank, 3),
                when(class == Class::TEXT, 4),
            ];
            match this.weighted(&weights) {
                0 => column,
                1 => Value::new(format!("coalesce({x}, {})", this.literal(class)), class),
                2 => Value::new(format!("({x} IS NULL)"), Class::BOOLEAN),
                3 => Value::new(format!("({x} {})", this.pick(&["+ 1", "% 3", "/ 2", "* -1"])), class),
                4 => Value::new(format!("CASE WHEN {x} <> 0 THEN 12 / {x} END"), class),
                5 => Value::new(format!("(12 / {x})"), class),
                6 => Value::new(format!("{x}::int"), class).with_role(Role::Rank),
                _ => Value::new(format!("{}({x})", this.pick(&["lower", "reverse", "md5"])), class),
            }
        })
    }

    pub(super) fn predicate(&mut self, columns: &[Value]) -> String {
        self.part("predicate", |this| {
            let ranked = columns.iter().any(|column| column.role == Role::Rank);
            let nested = when(this.depth > 0 && this.outer.is_empty(), if this.ctes.is_empty() { 1 } else { 5 });
            match this.weighted(&[10, when(ranked, 20), 2, 1, 1, 1, nested]) {
                1 => this.bound(columns),
                2 => format!("({} OR {})", this.predicate(columns), this.predicate(columns)),
                3 => format!("({} AND {})", this.predicate(columns), this.predicate(columns)),
                4 => {
                    format!("({}) {}", this.predicate(columns), this.pick(&["IS NOT TRUE", "IS NOT FALSE", "= false"]))
                }
                // The guard is cheaper than the division and written first, so stock runs it first.
                5 => match this.integer(columns) {
                    Some(Value { sql: x, .. }) => format!("({x} <> 0 AND 12 / {x} > {})", this.literal(Class::INTEGER)),
                    None => "true".into(),
                },
                6 => this.sublink_predicate(columns),
                _ => {
                    let value = this.expression(columns);
                    this.comparison(&value)
                }
            }
        })
    }

    pub(super) fn comparison(&mut self, value: &Value) -> String {
        let (x, class) = (&value.sql, value.class);
        let integer = class == Class::INTEGER;
        match self.weighted(&[12, 1, 3, 1, 1, when(integer, 2), when(integer, 1), when(integer, 1)]) {
            0 => format!("{x} {} {}", self.pick(&["=", "<=", ">", ">=", "<>", "<"]), self.literal(class)),
            1 => format!("{x} {}", self.pick(&["IS NOT NULL", "IS NULL"])),
            2 => format!("{x} IN ({}, {}, {})", self.literal(class), self.literal(class), self.literal(class)),
            3 => format!("{x} BETWEEN SYMMETRIC {} AND {}", self.literal(class), self.literal(class)),
            4 => format!("({x} IS DISTINCT FROM {})", self.literal(class)),
            5 => format!("{x} {} {}", self.pick(&["=", ">=", "<"]), self.parameter(2)),
            6 => format!("{x} {} ({})", self.pick(&["= ANY", "<> ALL"]), self.parameter(3)),
            _ => format!("{x} >= (SELECT min(g) FROM tiny)"),
        }
    }

    /// A test of a rank column. Most forms limit it from above; some only look as if they did.
    pub(super) fn bound(&mut self, columns: &[Value]) -> String {
        self.part("bound", |this| {
            let Some(rank) = this.column_where(columns, |column| column.role == Role::Rank) else {
                return "true".into();
            };
            let cast = ["", "::int", "::numeric", "::float8", "::real"][this.weighted(&[20, 2, 1, 1, 1])];
            let (x, k) = (format!("{}{cast}", rank.sql), this.limit_value());
            match this.weighted(&[10, 4, 3, 2, 2, 2, 1, 1, 1, 1, 1, 2, 2, 1, 1]) {
                0 => format!("{x} <= {k}"),
                1 => format!("{x} = {k}"),
                2 => format!("{x} < {k}"),
                3 => format!("{k} {} {x}", this.pick(&[">=", ">", "=", "<"])),
                4 => format!("{x} BETWEEN {} AND {k}", this.pick(&["1", "2"])),
                5 => format!("{x} IN ({k}, {})", this.limit_value()),
                6 => format!("{x} {} ({})", this.pick(&["= ANY", "<= ANY", "<= ALL", "< ALL"]), this.parameter(3)),
                7 => format!("({x} = {k} OR {x} < {})", this.limit_value()),
                8 => format!("({x} <= {k} OR {x} IS NULL)"),
                9 => format!("NOT {x} {} {k}", this.pick(&[">", "<="])),
                10 => format!("coalesce({x}, 0) <= {k}"),
                11 => {
                    let test = this.pick(&["= true", "= false", "<> true", "IS FALSE", "IS NOT FALSE"]);
                    format!("({x} {} {k}) {test}", this.pick(&["<=", ">"]))
                }
                12 => format!(
                    "CASE WHEN {x} {} {k} THEN 1 {}END {}",
                    this.pick(&["<=", ">"]),
                    this.pick(&["ELSE 0 ", ""]),
                    this.pick(&["= 1", "= 0", "<> 1", ">= 0"])
                ),
                13 => format!("{} - 1 {} {}", rank.sql, this.pick(&["<", "=", ">"]), this.pick(&["2", "0"])),
                _ => format!("{x} {} {k}", this.pick(&[">", ">=", "<>"])),
            }
        })
    }

    fn limit_value(&mut self) -> String {
        let outer = self.outer.clone();
        match self.weighted(&[14, 2, 2, 1, when(!outer.is_empty(), 8)]) {
            0 => self.pick(&["1", "2", "3", "5"]).into(),
            1 => self.pick(&["2::bigint", "2.5", "3.0", "0", "-1", "NULL::int", "40", "9223372036854775807"]).into(),
            2 => self.parameter(1),
            3 => self.pick(&["(SELECT 2)", "(SELECT max(h) FROM tiny)"]).into(),
            _ => self.integer(&outer).map_or("2".into(), |column| column.sql),
        }
    }

    /// An equality between one value of each side, if they have a class in common.
    pub(super) fn equality(&mut self, left: &[Value], right: &[Value], only: Option<Class>) -> Option<String> {
        self.part("equality", |this| {
            let shared = |column: &Value| {
                only.is_none_or(|class| class == column.class) && left.iter().any(|other| other.class == column.class)
            };
            let keyed = this.chance(60);
            let second = this
                .column_where(right, |column| shared(column) && (column.role == Role::Key || !keyed))
                .or_else(|| this.column_where(right, shared))?;
            let first = this.column_where(left, |column| column.class == second.class)?;
            let shift = if first.class == Class::INTEGER && this.chance(12) { " + 1" } else { "" };
            Some(format!("{}{shift} = {}", first.sql, second.sql))
        })
    }

    pub(super) fn correlation(&mut self, columns: &[Value]) -> String {
        let outer = self.outer.clone();
        let conditions: Vec<_> =
            (0..=self.weighted(&[4, 1])).filter_map(|_| self.equality(&outer, columns, None)).collect();
        match conditions.join(" AND ") {
            none if none.is_empty() => "true".into(),
            equal if self.chance(10) => equal.replacen(" = ", self.pick(&[" < ", " IS NOT DISTINCT FROM "]), 1),
            equal => equal,
        }
    }

    fn sublink_predicate(&mut self, columns: &[Value]) -> String {
        let negation = self.pick(&["", "", "NOT "]);
        if self.chance(30) {
            let scalar = self.scalar_subquery(columns);
            let left = self.column_where(columns, |column| column.class == scalar.class);
            let left = left.map_or_else(|| self.literal(scalar.class), |column| column.sql);
            return format!("{left} {} {}", self.pick(&["<=", "=", ">"]), scalar.sql);
        }
        let outer = if self.chance(35) { &[] } else { columns };
        self.below(outer, |this| {
            let from = this.source();
            let rest = this.filtered(&from, Vec::new());
            let inner = this.column(&from.columns);
            match this.column_where(columns, |column| column.class == inner.class) {
                Some(left) if this.chance(50) => {
                    format!("{} {negation}IN (SELECT {} FROM {rest})", left.sql, inner.sql)
                }
                _ => format!("{negation}EXISTS (SELECT FROM {rest})"),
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

/// Appends the values that are not there yet.
pub(super) fn add_new(values: &mut Vec<Value>, more: impl IntoIterator<Item = Value>) {
    for value in more {
        if values.iter().all(|other| other.sql != value.sql) {
            values.push(value);
        }
    }
}
