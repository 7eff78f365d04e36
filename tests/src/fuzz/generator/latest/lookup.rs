//! Subqueries that fetch the first rows of one group for each outer row.

use super::groups::Reference;
use super::parent::above_joins;
use crate::fuzz::generator::from::joined_columns;
use crate::fuzz::generator::{Generator, list, select, when};
use crate::fuzz::schema::{Class, Relation, SortKey, Value};
use crate::fuzz::trial::Shape;

/// A correlated subquery, but for its LIMIT.
struct Lookup {
    outputs: Vec<Value>,
    /// The FROM and WHERE clauses.
    rest: String,
    /// Leaves no ties. Its first key alone may.
    order: Vec<SortKey>,
}

impl Lookup {
    fn query(&self, limit: &str) -> Relation {
        let rest = format!("{} ORDER BY {}{limit}", self.rest, list(&self.order, SortKey::sql));
        select("SELECT", &self.outputs, &rest, 3)
    }
}

impl Generator<'_> {
    /// `(SELECT ... WHERE g = outer.x ORDER BY ... LIMIT k)`, under LATERAL or ARRAY or as a scalar.
    pub(super) fn limited_lookup(&mut self) -> Relation {
        self.note(Shape::LimitedLookup);
        let small = self.schema.table(if self.outer.is_empty() && self.chance(35) { "plain" } else { "tiny" });
        let any = (self.outer.is_empty() && self.chance(25)).then(|| self.source());
        let parent = any.unwrap_or_else(|| self.aliased(small.clone()));
        let groups = self.groups(10, 20);
        let mut child = self.reference(&groups);
        // The child's columns alone are shown and sorted, so the rows that this join repeats are alike.
        let other = self.perhaps_parent(&child.keys, 15);
        let (joined, filters) = self.join_parent(other, child.table.clone(), child.filters);
        child.table.columns = above_joins(&joined, &child.table.columns);
        (child.table.sql, child.filters) = (joined.sql, filters);
        let mut lookup = self.part("lookup", |this| this.lookup(&parent, &child));
        let is_integer = lookup.outputs[0].class == Class::INTEGER;
        let kind = self.weighted(&[6, 3, when(is_integer, 2)]);
        if kind == 0 {
            let limit = self.lookup_limit(&mut lookup, &parent);
            return self.join_laterally(parent, lookup.query(&limit));
        }
        lookup.outputs.truncate(1);
        let value = if kind == 1 {
            let query = lookup.query(self.pick(&[" LIMIT 1", " LIMIT 1", " LIMIT 1 OFFSET 1"]));
            Value::new(format!("({})", query.sql), query.columns[0].class)
        } else {
            Value::new(format!("ARRAY({})::int[]", lookup.query(&self.limit()).sql), Class("int[]"))
        };
        let mut outputs = self.some(&parent.columns, 2);
        let conditions = Vec::from_iter(self.chance(15).then(|| self.comparison(&value)));
        outputs.push(value);
        select("SELECT", &outputs, &self.filtered(&parent, conditions), parent.rows)
    }

    /// In a near miss, more than the keys depends on the outer row.
    fn lookup(&mut self, parent: &Relation, child: &Reference) -> Lookup {
        let mut outputs = self.some(&child.table.columns, 3);
        let mut order = self.order_ending_with(child, child.table.column("id"));
        let mut conditions = Vec::new();
        for key in &child.keys {
            let partner = self.column_where(&parent.columns, |column| column.class == key.class);
            let partner = partner.unwrap_or_else(|| Value::new(self.literal(key.class), key.class));
            if partner.nonzero && self.chance(35) {
                // Raises only in a group that no outer row asks for.
                self.note(Shape::ErrorForUnaskedKey);
                conditions.push(format!("{} = {}", key.sql, partner.sql));
                let quotient = Value::integer(format!("({} / {})", child.table.column("id").sql, key.sql));
                if self.chance(40) {
                    order.insert(0, SortKey::ascending(quotient))
                } else {
                    outputs.insert(0, quotient)
                }
            } else {
                let partner = if self.chance(12) { self.shifted(partner) } else { self.perhaps_collated(partner) };
                conditions.extend(self.matching(std::slice::from_ref(key), &[partner]));
            }
        }
        let (own, outer) = (self.integer(&child.table.columns).expect("an id"), self.integer(&parent.columns));
        match (self.weighted(&[24, 1, 1, 2, 3]), outer) {
            (1, Some(outer)) => conditions.push(format!("{} >= {}", own.sql, outer.sql)),
            (2, Some(outer)) => {
                order.insert(0, SortKey::ascending(Value::integer(format!("abs({} - {})", own.sql, outer.sql))));
            }
            (3, Some(outer)) => outputs.push(Value::integer(format!("({} + {})", own.sql, outer.sql))),
            (4, _) => outputs.extend(self.probe_of_any(&child.table.columns)),
            _ => {}
        }
        Lookup {
            outputs: outputs.into_iter().map(Value::repeated).collect(),
            rest: child.with_where(&conditions),
            order,
        }
    }

    fn shifted(&mut self, value: Value) -> Value {
        match value.class {
            Class::INTEGER => Value::integer(format!("({} {})", value.sql, self.pick(&["+ 1", "% 3"]))),
            _ => value,
        }
    }

    fn lookup_limit(&mut self, lookup: &mut Lookup, parent: &Relation) -> String {
        match (self.weighted(&[12, 3, 1]), self.integer(&parent.columns)) {
            (1, _) => {
                lookup.order.truncate(1);
                format!(" FETCH FIRST {} ROWS WITH TIES", self.pick(&[1, 2, 4]))
            }
            (2, Some(count)) => format!(" LIMIT abs({}) % 4", count.sql),
            _ => self.limit(),
        }
    }

    fn join_laterally(&mut self, parent: Relation, query: Relation) -> Relation {
        let child = self.derived(query);
        let kind = self.pick(&["JOIN", "LEFT JOIN"]);
        let on = if self.chance(15) { self.simple_predicate(&child.columns) } else { "true".into() };
        let sql = format!("({} {kind} LATERAL {} ON {on})", parent.sql, child.sql);
        let columns = joined_columns(&parent, kind, &child);
        // Without a column of the subquery, a wrong choice of rows would not show.
        let mut outputs = self.some(&columns, 2);
        outputs.extend_from_slice(&columns[parent.columns.len()..]);
        let from = Relation { sql, columns, rows: parent.rows * child.rows };
        select("SELECT", &outputs, &self.filtered(&from, Vec::new()), from.rows)
    }
}
