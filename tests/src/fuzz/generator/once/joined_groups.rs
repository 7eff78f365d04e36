//! Grouped or ranked subqueries and CTEs, joined by their first key to a table that asks for only some.

use super::With;
use super::correlated::always_found_key;
use super::rows::{Rows, group_size};
use crate::fuzz::generator::from::joined_columns;
use crate::fuzz::generator::{Generator, add_new, names, select, when};
use crate::fuzz::schema::{Relation, Role, Value};
use crate::fuzz::trial::Shape;

#[derive(Clone)]
struct Groups {
    /// Its first column is the key.
    query: Relation,
    has_one_row_per_key: bool,
    has_every_p: bool,
}

impl Generator<'_> {
    pub(super) fn joined_groups(&mut self) -> Relation {
        let (mut rows, mut with) = (self.askers(), With::default());
        let askers = rows.from.columns.clone();
        let mut id = self.column_where(&askers, |column| column.role == Role::Unique);
        let mut outputs = self.some(&askers, 2);
        let order = outputs.clone();
        let stored = self.chance(50).then(|| self.stored_groups(&askers, &mut with));
        let count = 1 + self.weighted(if stored.is_some() { &[1, 12, 2] } else { &[6, 4, 1] });
        self.note(if stored.is_some() { Shape::JoinedStoredGroups } else { Shape::JoinedGroups });
        for _ in 0..count {
            let groups = stored.clone().unwrap_or_else(|| self.groups_to_join(&askers, 1));
            let item = if stored.is_some() {
                self.aliased(groups.query.clone())
            } else {
                self.subquery_or_view(groups.query.clone())
            };
            let (columns, finds_one_row) =
                self.part("join", |this| this.join_groups(&mut rows, &askers, item, &groups));
            id = id.filter(|_| finds_one_row);
            outputs.extend(columns);
        }
        // In a near miss, one more reader needs every key.
        if let Some(groups) = stored.filter(|_| self.chance(8)) {
            outputs.push(Value::integer(format!("(SELECT count(*) FROM {})", groups.query.sql)));
        }
        if self.chance(20) {
            rows.conditions.push(self.probing_condition(&outputs));
        }
        if self.chance(15) {
            outputs.extend(self.probe_of_any(&outputs.clone()));
        }
        let mut rest = rows.sql();
        if self.chance(35) {
            rest += &self.page(order, &id.map_or_else(|| outputs.clone(), |id| vec![id]));
        }
        with.before(select("SELECT", &outputs, &rest, rows.from.rows))
    }

    fn stored_groups(&mut self, askers: &[Value], with: &mut With) -> Groups {
        let groups = self.groups_to_join(askers, 5);
        let materialized = self.chance(6);
        Groups { query: self.define(with, groups.query, materialized), ..groups }
    }

    /// `ranked` is the weight of a window, against eight for a grouping.
    fn groups_to_join(&mut self, askers: &[Value], ranked: usize) -> Groups {
        self.part("joined groups", |this| {
            if this.weighted(&[6, when(always_found_key(askers).is_some(), 1)]) == 1 {
                this.note(Shape::KeyThatIsAlwaysFound);
                let (rows, key) = this.rows_with_every_p();
                let rest = format!("{} GROUP BY {}", rows.sql(), key.sql);
                let query = select("SELECT", &[key.with_role(Role::Key), group_size()], &rest, 8);
                return Groups { query, has_one_row_per_key: true, has_every_p: true };
            }
            let mut rows = this.rows(400);
            let mut outputs = this.keys_of(&rows);
            // The askers may have no column of another type.
            if askers.iter().all(|column| column.class != outputs[0].class) {
                outputs =
                    vec![this.integer(&rows.from.columns).unwrap_or_else(|| outputs[0].clone()).with_role(Role::Key)];
            }
            let (keys, mut has_one_row_per_key) = (names(&outputs), outputs.len() == 1);
            let query = match this.weighted(&[6, 2, ranked]) {
                0 => {
                    outputs.extend([this.aggregate_of(&mut rows), group_size()]);
                    let rest = format!("{} GROUP BY {keys}{}", rows.sql(), this.having(&rows, true, 15));
                    select("SELECT", &outputs, &rest, 8)
                }
                1 => select("SELECT DISTINCT", &outputs, &rows.sql(), 8),
                _ => {
                    let (order, function) = (this.column(&rows.from.columns), this.pick(&["row_number", "rank"]));
                    let rank = Value::rank(format!("{function}() OVER (PARTITION BY {keys} ORDER BY {})", order.sql));
                    add_new(&mut outputs, [order, rank]);
                    has_one_row_per_key = false;
                    select("SELECT", &outputs, &rows.sql(), rows.from.rows)
                }
            };
            Groups { query, has_one_row_per_key, has_every_p: false }
        })
    }

    /// Gives the item's columns as they are above the join, and whether each row finds at most one partner.
    fn join_groups(
        &mut self,
        rows: &mut Rows,
        askers: &[Value],
        item: Relation,
        groups: &Groups,
    ) -> (Vec<Value>, bool) {
        let (key, kind) = (&item.columns[0], self.pick(&["LEFT JOIN", "JOIN"]));
        let always = always_found_key(askers).filter(|_| groups.has_every_p);
        // The key of an earlier item passes the askers' keys on.
        let partners = if self.chance(15) { rows.from.columns.clone() } else { askers.to_vec() };
        let value = always.clone().or_else(|| self.asked_value(&partners, key.class));
        let value = value.map_or_else(|| self.literal(key.class), |value| value.sql);
        let operator = if always.is_some() { "=" } else { self.mostly("=", &["IS NOT DISTINCT FROM", "<="]) };
        let mut on = vec![format!("{} {operator} {value}", key.sql)];
        if item.has(Role::Rank) {
            on.push(self.bound(&item.columns));
        } else if always.is_none() && self.chance(20) {
            on.push(self.predicate(&[askers, &item.columns].concat()));
        }
        let mut columns = joined_columns(&rows.from, if always.is_some() { "JOIN" } else { kind }, &item);
        let own = columns.split_off(rows.from.columns.len());
        // Most of these make an inner join of a LEFT JOIN.
        if self.chance(25) {
            rows.conditions.push(self.plain_test(&own));
        }
        let sql = format!("({} {kind} {} ON {})", rows.from.sql, item.sql, on.join(" AND "));
        rows.from = Relation { sql, columns: [columns, own.clone()].concat(), rows: rows.from.rows };
        (own, groups.has_one_row_per_key && operator == "=")
    }
}
