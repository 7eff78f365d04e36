//! The rows that several blocks read, and aggregates over them.

use crate::fuzz::generator::{Generator, clause, when};
use crate::fuzz::schema::{Class, Relation, Role, Value};
use crate::fuzz::trial::Shape;

/// A FROM clause and the conditions of its WHERE. Blocks that do not see each other can each use a copy.
#[derive(Clone)]
pub(super) struct Rows {
    pub from: Relation,
    pub conditions: Vec<String>,
}

impl Rows {
    pub fn sql(&self) -> String {
        format!("{}{}", self.from.sql, clause("WHERE", &self.conditions.join(" AND ")))
    }

    pub fn and(mut self, condition: String) -> Self {
        self.conditions.push(condition);
        self
    }
}

impl Generator<'_> {
    /// A table of at most this many rows, or a view or CTE, perhaps joined to a small table.
    pub(super) fn rows(&mut self, most: usize) -> Rows {
        self.part("rows", |this| {
            let mut from = match this.ctes.len() {
                count @ 1.. if this.chance(30) => {
                    let position = this.position(count);
                    this.read_cte(position)
                }
                _ => this.table_or_view(most),
            };
            if this.chance(15) {
                let small = this.aliased(this.schema.table("tiny").clone());
                from = this.join(from, small);
            }
            let conditions = Vec::from_iter(this.chance(25).then(|| this.predicate(&from.columns)));
            Rows { from, conditions }
        })
    }

    pub(super) fn table_or_view(&mut self, most: usize) -> Relation {
        let most = if self.outer.is_empty() { most } else { most.min(50) };
        // `plain` has no index, which some rules need.
        let weight =
            |table: &Relation| when(table.rows <= most && !table.is_remote(), if table.sql == "plain" { 3 } else { 1 });
        let weights: Vec<_> = self.schema.tables.iter().map(weight).collect();
        let table = self.schema.tables[self.weighted(&weights)].clone();
        self.note_table(&table);
        let item = if self.chance(12) { self.part("wrapped", |this| this.wrapped(table)) } else { table };
        self.aliased(item)
    }

    /// The rows of one block among several: most often with a condition of its own.
    pub(super) fn narrowed(&mut self, rows: &Rows) -> Rows {
        let mut rows = rows.clone();
        if self.chance(3) {
            rows.conditions.push(self.probing_condition(&rows.from.columns));
        }
        for _ in 0..self.weighted(&[3, 6, 1]) {
            rows.conditions.push(self.plain_test(&rows.from.columns));
        }
        rows
    }

    /// Most often a condition that cannot raise.
    pub(super) fn plain_test(&mut self, columns: &[Value]) -> String {
        if self.chance(20) {
            return self.predicate(columns);
        }
        let column = self.column(columns);
        self.comparison(&column)
    }

    /// An aggregate, or an expression over some. It may add the condition that keeps it from raising.
    pub(super) fn aggregate_of(&mut self, rows: &mut Rows) -> Value {
        self.part("own aggregate", |this| {
            let columns = &rows.from.columns;
            let Some(Value { sql: x, .. }) = this.integer(columns) else { return Value::integer("count(*)") };
            Value::integer(match this.weighted(&[10, 3, 2, 1, 2, 3, 1, 1]) {
                0 => return this.aggregate(columns),
                1 => {
                    let call = this.aggregate(columns);
                    return Value::new(call.sql + &this.aggregate_filter(columns, 100), call.class);
                }
                2 => format!("count(DISTINCT {}){}", this.column(columns).sql, this.aggregate_filter(columns, 30)),
                // Over no rows these are neither zero nor NULL.
                3 => format!("coalesce((array_agg({x} ORDER BY {x}))[2], 7)"),
                4 => format!("(coalesce(max({x}), -1) + count(*))"),
                5 => {
                    this.note(Shape::ErrorInRowOfSibling);
                    let column = this.column(columns);
                    let (test, distinct) = (this.comparison(&column), this.mostly("", &["DISTINCT "]));
                    rows.conditions.push(test.clone());
                    // A constant zero would raise in planning, where a NULL parameter decides the test.
                    format!("sum({distinct}12 / CASE WHEN {test} THEN 1 ELSE coalesce({x}, 0)::int * 0 END)")
                }
                6 => format!("sum((60 / {x})::int) FILTER (WHERE {x} <> 0)"),
                _ => return this.probing_aggregate(columns).unwrap_or_else(|| Value::integer("count(*)")),
            })
        })
    }

    /// With this chance in a hundred, a HAVING clause. That of a block with keys may probe for an empty group.
    pub(super) fn having(&mut self, rows: &Rows, has_keys: bool, percent: usize) -> String {
        if !self.chance(percent) {
            return String::new();
        }
        let tested = match has_keys && self.chance(40) {
            true => self.probe(&group_size()),
            false => self.aggregate(&rows.from.columns),
        };
        clause("HAVING", &self.comparison(&tested))
    }

    /// `(SELECT sum(12 / x) ...)`, under a CASE whose own aggregate over the same rows finds out whether it would
    /// raise.
    pub(super) fn spared_by_case(&mut self, rows: &Rows) -> Value {
        self.note(Shape::ErrorInSparedSubquery);
        let Some(Value { sql: x, .. }) = self.integer(&rows.from.columns) else { return self.constant() };
        let zeros = format!("SELECT count(*) FROM {}", rows.clone().and(format!("{x} = 0")).sql());
        Value::integer(format!("CASE WHEN ({zeros}) = 0 THEN (SELECT sum((12 / {x})::int) FROM {}) END", rows.sql()))
    }

    /// One or two columns to group by.
    pub(super) fn keys_of(&mut self, rows: &Rows) -> Vec<Value> {
        let columns = &rows.from.columns;
        let mut keys = if self.chance(25) { self.some(columns, 2) } else { vec![self.column(columns)] };
        if keys[0].class == Class::INTEGER && self.chance(6) {
            keys[0] = Value::integer(format!("({} % 3)", keys[0].sql));
        }
        keys.into_iter().map(|key| key.with_role(Role::Key)).collect()
    }
}

/// Zero only for a group that a rewrite has invented.
pub(super) fn group_size() -> Value {
    Value::integer("count(*)").with_role(Role::Probed).nonzero_if(true)
}
