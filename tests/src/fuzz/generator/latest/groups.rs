//! A table whose rows fall into ordered groups, and the references to it.

use crate::fuzz::generator::{Generator, add_new, clause, when};
use crate::fuzz::schema::{Index, Relation, Role, SortKey, Value};

/// Its values name no table, so that each reference can qualify them.
pub(super) struct Groups {
    /// A table, or a view or subquery with the same columns.
    item: Relation,
    keys: Vec<Value>,
    order: Vec<SortKey>,
    /// Index columns that a condition fixes.
    pinned: Vec<Value>,
    /// The Boolean column that a partial index requires.
    required: Option<Value>,
}

/// One mention of the groups' table in a FROM clause.
pub(super) struct Reference {
    pub table: Relation,
    pub keys: Vec<Value>,
    /// At least one.
    pub order: Vec<SortKey>,
    pub filters: Vec<String>,
}

impl Reference {
    /// The table and a WHERE clause with its filters and `conditions`.
    pub fn with_where(&self, conditions: &[String]) -> String {
        format!("{}{}", self.table.sql, clause("WHERE", &[conditions, &self.filters].concat().join(" AND ")))
    }

    /// This reference's column of the same name as `other`.
    pub fn own(&self, other: &Value) -> Value {
        self.table.column(other.sql.rsplit('.').next().expect("a name"))
    }
}

impl Generator<'_> {
    /// The arguments are the chances in a hundred that an index gives the keys, and that the table is not named
    /// directly.
    pub(super) fn groups(&mut self, indexed: usize, wrapped: usize) -> Groups {
        self.part("groups", |this| {
            let mut groups = if this.chance(indexed) { this.index_groups() } else { this.any_groups() };
            this.note_table(&groups.item);
            for column in &mut groups.item.columns {
                if column.role == Role::Plain && groups.keys.iter().any(|key| key.sql == column.sql) {
                    column.role = Role::Key;
                }
            }
            if this.chance(wrapped) {
                groups.item = this.part("wrapped", |this| this.wrapped(groups.item.clone()));
            }
            groups
        })
    }

    /// These shapes take quadratic time, and run for each row of an enclosing query.
    fn table_weight(&self, table: &Relation) -> usize {
        match table.rows {
            101.. => when(self.outer.is_empty(), 1),
            51.. => when(self.outer.is_empty(), 4),
            _ if table.is_remote() => when(self.outer.is_empty(), 1),
            _ if table.sql == "constrained" => 8,
            _ => 4,
        }
    }

    fn any_groups(&mut self) -> Groups {
        let weights: Vec<_> = self.schema.tables.iter().map(|table| self.table_weight(table)).collect();
        let item = self.schema.tables[self.weighted(&weights)].clone();
        let keys = if self.chance(30) { self.some(&item.columns, 2) } else { vec![self.column(&item.columns)] };
        let mut others = item.columns.clone();
        others.retain(|column| keys.iter().all(|key| key.sql != column.sql));
        let order = self.some(&others, 2);
        Groups { item, keys, order: self.sort_keys(order), pinned: Vec::new(), required: None }
    }

    fn index_groups(&mut self) -> Groups {
        let schema = self.schema;
        let weight = |index: &Index| {
            let has_expression = index.keys.iter().any(|key| key.value.sql.contains('('));
            when(!has_expression, self.table_weight(&schema.tables[index.table]))
        };
        let weights: Vec<_> = schema.indexes.iter().map(weight).collect();
        let index = &schema.indexes[self.weighted(&weights)];
        let (item, mut order) = (schema.tables[index.table].clone(), index.keys.clone());
        let mut pinned = Vec::new();
        if order.len() > 2 && self.chance(25) {
            pinned.push(order.remove(self.position(2)).value);
        }
        let count = 1 + self.weighted(&[3, when(order.len() > 2, 2)]);
        let mut keys: Vec<_> = order.drain(..count).map(|key| key.value).collect();
        if self.chance(30) {
            keys.reverse();
        }
        if self.chance(40) {
            order.iter_mut().for_each(|key| (key.descending, key.nulls_first) = (!key.descending, !key.nulls_first));
        }
        let required = index.predicate.as_ref().map(|name| item.column(name));
        Groups { item, keys, order, pinned, required }
    }

    /// The table behind a subquery, a view or a security barrier view.
    pub(in crate::fuzz::generator) fn wrapped(&mut self, mut table: Relation) -> Relation {
        let kind = self.weighted(&[3, 2, 2]);
        let in_view = std::mem::replace(&mut self.in_view, true);
        let mut conditions = Vec::from_iter(self.chance(40).then(|| self.simple_predicate(&table.columns)));
        self.in_view = in_view;
        if kind == 2 {
            let secret = self.divisor(&table.columns);
            conditions.push(self.nonzero_test(&secret.sql));
            for column in table.columns.iter_mut().filter(|column| column.sql == secret.sql) {
                (column.role, column.nonzero) = (Role::Guarded, true);
            }
        }
        let sql = format!("SELECT * FROM {}{}", table.sql, clause("WHERE", &conditions.join(" AND ")));
        match kind {
            0 => Relation { sql: format!("({sql})"), ..table },
            _ => self.create_view(Relation { sql, ..table }, kind == 2),
        }
    }

    pub(super) fn reference(&mut self, groups: &Groups) -> Reference {
        let table = self.aliased(groups.item.clone());
        let own = |value: &Value| table.column(&value.sql);
        let keys: Vec<_> = groups.keys.iter().map(own).collect();
        let order: Vec<_> = groups.order.iter().map(|key| SortKey { value: own(&key.value), ..key.clone() }).collect();
        let mut filters = Vec::from_iter(groups.required.as_ref().map(|column| own(column).sql));
        for column in &groups.pinned {
            filters.push(format!("{} = {}", own(column).sql, self.literal(column.class)));
        }
        for value in keys.iter().chain([&order[0].value]) {
            if self.chance(10) {
                filters.push(self.comparison(value));
            }
        }
        if self.chance(if table.has(Role::Guarded) { 50 } else { 15 }) {
            filters.push(self.simple_predicate(&table.columns));
        }
        Reference { table, keys, order, filters }
    }

    /// An outer and an inner reference. Their filters are the same, except in a near miss.
    pub(super) fn two_references(&mut self, groups: &Groups) -> [Reference; 2] {
        let [mut outer, mut inner] = self.twice("reference", |this, _| this.reference(groups));
        match self.weighted(&[20, 2, 2, 1, 1, 1, when(!self.outer.is_empty(), 10)]) {
            0 => {}
            1 => inner.filters.push(self.comparison(&inner.keys[0])),
            2 => inner.filters.push(self.simple_predicate(&inner.table.columns)),
            3 => outer.filters.clear(),
            4 => inner.keys[0] = self.like(&inner.table, &inner.keys[0]),
            5 => inner.order[0].value = self.like(&inner.table, &inner.order[0].value),
            _ => {
                let sides = [&outer.table.columns, &inner.table.columns];
                let [first, second] = self.twice("correlation", |this, side| this.correlation(sides[side]));
                outer.filters.push(first);
                inner.filters.push(second);
            }
        }
        [outer, inner]
    }

    /// Any of the table's columns that compares with `column`, which is one of them.
    pub(super) fn like(&mut self, table: &Relation, column: &Value) -> Value {
        self.column_where(&table.columns, |other| other.class == column.class).expect("the column itself")
    }

    /// The reference's order, and then `last` if that is not among its keys.
    pub(super) fn order_ending_with(&mut self, reference: &Reference, last: Value) -> Vec<SortKey> {
        let mut values: Vec<_> = reference.order.iter().map(|key| key.value.clone()).collect();
        add_new(&mut values, [last]);
        let mut order = [reference.order.clone(), self.sort_keys(values.split_off(reference.order.len()))].concat();
        order[0].value = self.perhaps_collated(order[0].value.clone());
        order
    }
}
