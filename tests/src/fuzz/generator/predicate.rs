//! Conditions.

use super::{Generator, when};
use crate::fuzz::schema::{Class, Role, Value};

impl Generator<'_> {
    pub(super) fn predicate(&mut self, columns: &[Value]) -> String {
        self.part("predicate", |this| {
            let ranked = columns.iter().any(|column| column.role == Role::Rank);
            let nested = when(this.depth > 0 && this.outer.is_empty(), if this.ctes.is_empty() { 1 } else { 5 });
            let guarded = columns.iter().any(|column| column.role == Role::Guarded);
            match this.weighted(&[10, when(ranked, 20), 2, 1, 1, 1, nested, if guarded { 14 } else { 1 }]) {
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
                7 => this.probing_condition(columns),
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
            let Some(rank) = this.rank_column(columns) else { return "true".into() };
            let cast = ["", "::int", "::numeric", "::float8", "::real"][this.weighted(&[20, 4, 1, 1, 1])];
            let (x, k) = (format!("{}{cast}", rank.sql), this.limit_value(columns));
            match this.weighted(&[10, 4, 3, 2, 2, 2, 1, 1, 1, 1, 1, 2, 2, 1, 3]) {
                0 => format!("{x} <= {k}"),
                1 => format!("{x} = {k}"),
                2 => format!("{x} < {k}"),
                3 => format!("{k} {} {x}", this.pick(&[">=", ">", "=", "<"])),
                4 => format!("{x} BETWEEN {} AND {k}", this.pick(&["1", "2"])),
                5 => format!("{x} IN ({k}, {})", this.limit_value(columns)),
                6 => format!("{x} {} ({})", this.pick(&["= ANY", "<= ANY", "<= ALL", "< ALL"]), this.parameter(3)),
                7 => format!("({x} = {k} OR {x} < {})", this.limit_value(columns)),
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

    /// Most often the last, which is that of the block's main window.
    pub(super) fn rank_column(&mut self, columns: &[Value]) -> Option<Value> {
        let is_rank = |column: &Value| column.role == Role::Rank;
        if self.chance(50) {
            self.column_where(columns, is_rank)
        } else {
            columns.iter().rfind(|it| is_rank(it)).cloned()
        }
    }

    fn limit_value(&mut self, columns: &[Value]) -> String {
        let outer = self.outer.clone();
        match self.weighted(&[14, 2, 2, 1, when(!outer.is_empty(), 8), 1]) {
            0 => self.pick(&["1", "2", "3", "5"]).into(),
            1 => self.pick(&["2::bigint", "2.5", "3.0", "0", "-1", "NULL::int", "40", "9223372036854775807"]).into(),
            2 => self.parameter(1),
            3 => self.pick(&["(SELECT 2)", "(SELECT max(h) FROM tiny)"]).into(),
            4 => self.integer(&outer).map_or("2".into(), |column| column.sql),
            // A column of the row itself bounds the rank only if it is a constant.
            _ => match self.column_where(columns, |column| column.class == Class::INTEGER && column.role != Role::Rank)
            {
                Some(column) if self.chance(60) => format!("coalesce({}, 40)", column.sql),
                column => column.map_or("2".into(), |column| column.sql),
            },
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
}
