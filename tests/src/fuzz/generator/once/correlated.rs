//! Correlated subqueries of one column and at most one row: alone, or as twins that read the same rows.

use super::rows::{Rows, group_size};
use super::{as_integer, sublink};
use crate::fuzz::generator::{Generator, add_new, clause, list, select, when};
use crate::fuzz::schema::{Class, Relation, Role, SortKey, Value};
use crate::fuzz::trial::Shape;

/// The rows that belong to an outer row.
struct Matches {
    rows: Rows,
    /// The column that equals an outer value, unless the correlation is a near miss.
    key: Option<Value>,
    /// The key, if it may be zero in rows that no outer row asks for, and only there.
    divisor: Option<String>,
}

impl Generator<'_> {
    /// One to three subqueries that read `outer`, which must have an integer. Most are over `rows`.
    pub(super) fn correlated(&mut self, outer: &[Value], rows: Rows) -> Vec<Relation> {
        self.part("correlated", |this| {
            let count = 1 + this.weighted(&[4, 5, 2]);
            if count > 1 {
                this.note(Shape::TwinSubqueries);
            }
            let (unique, always) = (rows.from.has(Role::Unique), always_found_key(outer));
            match (this.weighted(&[8, 4, when(unique, 3), when(always.is_some(), 3), 1]), always) {
                (0, _) => this.correlated_aggregates(outer, rows, count),
                (1, _) => this.first_row_lookups(outer, rows, count),
                (2, _) => this.unique_lookups(outer, rows, count),
                (3, Some(key)) => this.always_found(&key, count),
                _ => vec![this.two_levels_up(outer, rows)],
            }
        })
    }

    /// A value of this class for a key to equal. Products can overflow, as far as a rule knows.
    pub(super) fn asked_value(&mut self, outer: &[Value], class: Class) -> Option<Value> {
        let value = self.column_where(outer, |column| column.class == class)?;
        if class != Class::INTEGER {
            return Some(value);
        }
        Some(match self.weighted(&[14, 2, 1, 1]) {
            0 => value,
            1 => Value::integer(format!("{} * {}", value.sql, self.integer(outer)?.sql)),
            2 => Value::integer(format!("{} + 1", value.sql)),
            _ => Value::integer(format!("coalesce({}, 2)", value.sql)),
        })
    }

    /// One of `columns`, and an outer value that compares with it.
    fn key_pair(&mut self, outer: &[Value], columns: &[Value]) -> Option<[Value; 2]> {
        let key = self.column_where(columns, |column| outer.iter().any(|other| other.class == column.class))?;
        Some([key.clone(), self.asked_value(outer, key.class)?])
    }

    fn matches(&mut self, outer: &[Value], mut rows: Rows) -> Matches {
        let columns = rows.from.columns.clone();
        let Some([key, value]) = self.key_pair(outer, &columns) else {
            return Matches { rows, key: None, divisor: None };
        };
        let operator = self.mostly("=", &["IS NOT DISTINCT FROM", "<="]);
        rows.conditions.push(format!("{} {operator} {}", key.sql, value.sql));
        if let Some([key, value]) = self.chance(20).then(|| self.key_pair(outer, &columns)).flatten() {
            rows.conditions.push(format!("{} {} {}", key.sql, self.pick(&["=", ">", "<>"]), value.sql));
        }
        if !self.outer.is_empty() && self.chance(60) {
            rows.conditions.push(self.correlation(&columns));
        }
        if self.chance(4) {
            rows.conditions.push(self.plain_test(outer));
        }
        let key = (operator == "=").then_some(key);
        let divisor = key.as_ref().filter(|key| value.nonzero && !key.nonzero).map(|key| key.sql.clone());
        Matches { rows, key, divisor }
    }

    fn unasked_quotient(&mut self, matches: &Matches) -> Option<String> {
        let divisor = matches.divisor.as_ref().filter(|_| self.chance(35))?;
        self.note(Shape::ErrorForUnaskedKey);
        Some(format!("(60 / {divisor})::int"))
    }

    fn correlated_aggregates(&mut self, outer: &[Value], rows: Rows, count: usize) -> Vec<Relation> {
        self.note(Shape::CorrelatedAggregate);
        let matches = self.matches(outer, rows);
        // Django groups by the correlated key, so that a key without rows gives NULL.
        let group_by = matches.key.as_ref().filter(|_| self.chance(25)).map_or("", |key| &key.sql);
        let aggregate = |this: &mut Self| {
            let mut rows = this.narrowed(&matches.rows);
            let value = match (this.unasked_quotient(&matches), this.weighted(&[20, 1, 1, 2])) {
                (Some(quotient), _) => Value::integer(format!("sum({quotient})")),
                (_, 1) => return select("SELECT", &[this.spared_by_case(&rows)], "(SELECT) once", 1),
                (_, 2) => match this.integer(&rows.from.columns).zip(this.integer(outer)) {
                    Some((own, other)) => Value::integer(format!("max({} + {})", own.sql, other.sql)),
                    None => Value::integer("count(*)"),
                },
                (_, 3) if !group_by.is_empty() => this.probe(&group_size()).nonzero_if(false),
                _ => this.aggregate_of(&mut rows),
            };
            let having = this.having(&rows, !group_by.is_empty(), 8);
            let limit = this.mostly("", &[" LIMIT 1", " LIMIT 1", " OFFSET 1"]);
            select("SELECT", &[value], &format!("{}{}{having}{limit}", rows.sql(), clause("GROUP BY", group_by)), 1)
        };
        (0..count).map(|_| self.part("twin", aggregate)).collect()
    }

    /// In a near miss, one has another order, offset or condition.
    fn first_row_lookups(&mut self, outer: &[Value], rows: Rows, count: usize) -> Vec<Relation> {
        self.note(Shape::CorrelatedLookup);
        let matches = self.matches(outer, rows);
        let (shown, mut order) = (self.some(&matches.rows.from.columns, 3), self.some(&matches.rows.from.columns, 2));
        let unique = self.column_where(&matches.rows.from.columns, |column| column.role == Role::Unique);
        add_new(&mut order, unique.map_or_else(|| shown.clone(), |id| vec![id]));
        let (order, usual_offset) = (self.sort_keys(order), self.mostly("", &[" OFFSET 1"]));
        let lookup = |this: &mut Self| {
            let (mut rows, mut order, mut offset) = (matches.rows.clone(), order.clone(), usual_offset);
            match this.weighted(&[20, 1, 1, 1, 1]) {
                0 => {}
                1 => order[0].descending ^= true,
                2 => order[0].nulls_first ^= true,
                3 => offset = " OFFSET 2",
                _ => rows = this.narrowed(&rows),
            }
            let value = this.unasked_quotient(&matches).map_or_else(|| this.found_value(&shown), Value::integer);
            let rest = format!("{} ORDER BY {} LIMIT 1{offset}", rows.sql(), list(&order, SortKey::sql));
            select("SELECT", &[value], &rest, 1)
        };
        (0..count).map(|_| self.part("twin", lookup)).collect()
    }

    /// Only some of the tables declare that their `id` is unique.
    fn unique_lookups(&mut self, outer: &[Value], rows: Rows, count: usize) -> Vec<Relation> {
        self.note(Shape::CorrelatedLookup);
        let id = self.column_where(&rows.from.columns, |column| column.role == Role::Unique).expect("a unique column");
        let value = self.asked_value(outer, id.class).map_or("NULL".into(), |value| value.sql);
        let rows = rows.and(format!("{} = {value}", id.sql));
        let lookup = |this: &mut Self| {
            let rows = if this.chance(10) { this.narrowed(&rows) } else { rows.clone() };
            select("SELECT", &[this.found_value(&rows.from.columns)], &rows.sql(), 1)
        };
        (0..count).map(|_| self.part("twin", lookup)).collect()
    }

    /// It may turn a NULL into something else or raise on one, which it must not do for a row that is not found.
    fn found_value(&mut self, columns: &[Value]) -> Value {
        let value = if self.chance(50) { self.expression(columns) } else { self.column(columns) };
        Value::new(value.sql, value.class)
    }

    /// Their results are zero or NULL only if a rewrite has left out a key.
    fn always_found(&mut self, asked: &Value, count: usize) -> Vec<Relation> {
        self.note(Shape::KeyThatIsAlwaysFound);
        let (rows, key) = self.rows_with_every_p();
        let (id, rest) = (rows.from.column("id").sql, rows.and(format!("{} = {}", key.sql, asked.sql)).sql());
        let query = |this: &mut Self| {
            let (value, rest) = match this.position(3) {
                0 => (group_size(), rest.clone()),
                1 => (group_size(), format!("{rest} GROUP BY {}", key.sql)),
                _ => (Value { sql: id.clone(), ..group_size() }, format!("{rest} ORDER BY {id} LIMIT 1")),
            };
            let value = if this.chance(25) { this.probe(&value) } else { value };
            select("SELECT", &[value], &rest, 1)
        };
        (0..count).map(|_| self.part("twin", query)).collect()
    }

    /// A table, and a column of it that holds each value of any table's `p`.
    pub(super) fn rows_with_every_p(&mut self) -> (Rows, Value) {
        let table = self.schema.table(self.pick(&["plain", "indexed", "tallied"]));
        let from = self.aliased(table.clone());
        let key = from.column(self.pick(&["p", "g", "id"]));
        (Rows { from, conditions: Vec::new() }, key)
    }

    /// An aggregate over a few rows, of subqueries that read both those and `outer`.
    fn two_levels_up(&mut self, outer: &[Value], rows: Rows) -> Relation {
        self.note(Shape::TwoLevelsUp);
        self.below(outer, |this| {
            let middle = this.aliased(this.schema.table("tiny").clone());
            let queries = this.correlated(&middle.columns, rows);
            let terms: Vec<_> =
                queries.iter().map(|it| format!("coalesce({}, 0)", as_integer(sublink(it)).sql)).collect();
            // The column makes it an aggregate of this block, whatever the subqueries read.
            let sum = Value::integer(format!("max({} + {})", middle.column("id").sql, terms.join(" + ")));
            select("SELECT", &[sum], &this.filtered(&middle, Vec::new()), 1)
        })
    }
}

/// A table's `p`, which is between 1 and 5.
pub(super) fn always_found_key(columns: &[Value]) -> Option<Value> {
    columns.iter().find(|column| column.nonzero && column.sql.ends_with(".p")).cloned()
}
