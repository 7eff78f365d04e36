//! The places where correlated subqueries stand.

use super::rows::Rows;
use super::{Level, as_integer, sublink};
use crate::fuzz::generator::from::joined_columns;
use crate::fuzz::generator::{Generator, add_new, clause, names, select, when};
use crate::fuzz::schema::{Class, Relation, Role, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    pub(super) fn with_correlated(&mut self, level: Level) -> Relation {
        let askers = self.askers();
        match self.weighted(&[6, 3, 2, 2, 3]) {
            0 => self.in_results(askers, level),
            1 => self.in_conditions(askers),
            2 => self.below_grouping(askers),
            3 => self.above_grouping(askers),
            _ => self.in_lateral(askers),
        }
    }

    /// The outer rows, which have an integer column. Most are filtered, so that they ask for only some keys.
    pub(super) fn askers(&mut self) -> Rows {
        self.part("askers", |this| {
            let mut from = this.table_or_view(100);
            if this.chance(20) {
                let small = this.aliased(this.schema.table("tiny").clone());
                from = this.join(from, small);
            }
            let mut conditions = Vec::from_iter(this.chance(80).then(|| this.plain_test(&from.columns)));
            if !this.outer.is_empty() && this.chance(70) {
                conditions.push(this.correlation(&from.columns));
            }
            Rows { from, conditions }
        })
    }

    fn subqueries(&mut self, outer: &[Value]) -> Vec<Relation> {
        let rows = self.rows(400);
        self.correlated(outer, rows)
    }

    fn sublinks(&mut self, outer: &[Value]) -> Vec<Value> {
        let mut values: Vec<_> = self.subqueries(outer).iter().map(sublink).collect();
        if self.chance(12) {
            values[0] = self.under_case(values[0].clone(), outer);
        } else if values[0].nonzero && self.chance(50) {
            values[0] = self.probe(&values[0]);
        }
        values
    }

    /// Sublinks that may raise for a key of zero, from which a CASE or the statement's WHERE keeps them.
    fn guarded_sublinks(&mut self, askers: &mut Rows, level: Level) -> Vec<Value> {
        let key = self.divisor(&askers.from.columns).nonzero_if(true);
        let values = self.subqueries(std::slice::from_ref(&key)).into_iter().map(|query| sublink(&query));
        if level == Level::Statement && self.chance(70) {
            askers.conditions.push(self.nonzero_test(&key.sql));
            return values.map(|value| value.nonzero_if(false)).collect();
        }
        values.map(|it| Value::new(format!("CASE WHEN {} <> 0 THEN {} END", key.sql, it.sql), it.class)).collect()
    }

    /// Also as the sort key of a LIMIT, or above a LIMIT or DISTINCT.
    fn in_results(&mut self, mut askers: Rows, level: Level) -> Relation {
        let columns = askers.from.columns.clone();
        let values = if self.chance(20) { self.guarded_sublinks(&mut askers, level) } else { self.sublinks(&columns) };
        let (shown, mut rest) = (self.some(&columns, 2), askers.sql());
        let mut outputs = [&shown[..], &values].concat();
        let id = self.column_where(&columns, |column| column.role == Role::Unique);
        let mut head = "SELECT".to_owned();
        match (self.weighted(&[6, 4, 2, 1, 1]), id) {
            (1, Some(id)) => rest += &self.page(shown, &[id]),
            (2, id) => {
                rest += &self.page(vec![values[0].clone()], &id.map_or_else(|| outputs.clone(), |id| vec![id]));
                if self.chance(50) {
                    outputs.remove(outputs.len() - values.len());
                }
            }
            (3, Some(id)) => {
                head += &format!(" DISTINCT ON ({})", shown[0].sql);
                rest += &format!(" ORDER BY {}, {}", shown[0].sql, id.sql);
            }
            (4, _) => head += " DISTINCT",
            _ => {}
        }
        select(&head, &outputs, &rest, askers.from.rows)
    }

    /// One in WHERE, and its twins there or among the results.
    fn in_conditions(&mut self, mut askers: Rows) -> Relation {
        let mut outputs = self.some(&askers.from.columns, 2);
        for (position, value) in self.sublinks(&askers.from.columns).into_iter().enumerate() {
            if position > 0 && self.chance(60) {
                outputs.push(value);
                continue;
            }
            let mut test = self.comparison(&value);
            if self.chance(25) {
                test = format!("({} OR {test})", self.plain_test(&askers.from.columns));
            }
            askers.conditions.insert(0, test);
        }
        select("SELECT", &outputs, &askers.sql(), askers.from.rows)
    }

    /// One as the key, and its twins as the arguments of aggregates.
    fn below_grouping(&mut self, askers: Rows) -> Relation {
        let mut values = self.sublinks(&askers.from.columns);
        let key = if self.chance(60) { values.remove(0) } else { self.column(&askers.from.columns) };
        // The column makes it an aggregate of this block, whatever the subquery reads.
        let own = askers.from.column("id").sql;
        let sum = |value| Value::integer(format!("max({own} + {})", as_integer(value).sql));
        let group_by = if self.chance(25) { key.sql.clone() } else { "1".into() };
        let mut outputs = vec![key.with_role(Role::Key), Value::integer("count(*)")];
        outputs.extend(values.into_iter().map(sum));
        select("SELECT", &outputs, &format!("{} GROUP BY {group_by}", askers.sql()), 8)
    }

    fn above_grouping(&mut self, askers: Rows) -> Relation {
        let mut keys = Vec::from_iter(self.integer(&askers.from.columns));
        if self.chance(30) {
            add_new(&mut keys, [self.column(&askers.from.columns)]);
        }
        let mut group_by = names(&keys);
        if self.chance(6) {
            self.note(Shape::GroupingSets);
            group_by = format!("ROLLUP ({group_by})");
            keys = keys.into_iter().map(|key| key.repeated().nonzero_if(false)).collect();
        }
        let mut values = self.sublinks(&keys);
        let having = if self.chance(20) { self.comparison(&values.remove(0)) } else { String::new() };
        let outputs = [keys, vec![self.aggregate(&askers.from.columns)], values].concat();
        select("SELECT", &outputs, &format!("{} GROUP BY {group_by}{}", askers.sql(), clause("HAVING", &having)), 8)
    }

    fn in_lateral(&mut self, Rows { mut from, conditions }: Rows) -> Relation {
        let mut outputs = self.some(&from.columns, 2);
        for query in self.subqueries(&from.columns) {
            let (item, kind) = (self.derived(query), self.pick(&["LEFT JOIN", "JOIN"]));
            let sql = format!("({} {kind} LATERAL {} ON true)", from.sql, item.sql);
            from = Relation { sql, columns: joined_columns(&from, kind, &item), rows: from.rows };
            outputs.extend(item.columns);
        }
        let mut rows = Rows { from, conditions };
        if self.chance(30) {
            rows.conditions.push(self.predicate(&outputs));
        }
        select("SELECT", &outputs, &rows.sql(), rows.from.rows)
    }

    /// An UPDATE whose subqueries may read the table that it changes.
    pub(in crate::fuzz::generator) fn correlated_update(&mut self) -> String {
        self.note(Shape::Update);
        self.note(Shape::CorrelatedUpdate);
        let columns = ["id", "g", "v"].map(|name| Value::new(name, Class::INTEGER)).into();
        let target = Relation { sql: "target".into(), columns, rows: 45 };
        let changed = self.aliased(target.clone());
        let rows = match self.chance(35) {
            true => Rows { from: self.aliased(target), conditions: Vec::new() },
            false => self.rows(400),
        };
        let mut values: Vec<_> = self.correlated(&changed.columns, rows).iter().map(sublink).collect();
        let mut conditions = Vec::from_iter(self.chance(50).then(|| self.plain_test(&changed.columns)));
        if self.weighted(&[2, when(values.len() > 1, 1)]) == 1 {
            conditions.push(self.comparison(&values.remove(0)));
        }
        let set = |(column, value)| format!("{column} = {}", as_integer(value).sql);
        let assignments: Vec<_> = ["v", "g", "id"].into_iter().zip(values).map(set).collect();
        format!("UPDATE {} SET {}{}", changed.sql, assignments.join(", "), clause("WHERE", &conditions.join(" AND ")))
    }
}
