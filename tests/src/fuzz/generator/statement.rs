//! Statements that change or lock rows of the table `target`.

use super::{Generator, names, select, when};
use crate::fuzz::schema::{Class, Relation, Role, Value};
use crate::fuzz::trial::Shape;

/// What a statement joins to `target t`.
struct Input {
    from: Relation,
    conditions: Vec<String>,
    /// Whether a row of the target has at most one partner. Otherwise SQL leaves open which one an UPDATE reads.
    one_partner: bool,
}

impl Generator<'_> {
    pub(super) fn modification(&mut self) -> String {
        let kind = self.weighted(&[4, 2, 3, 2, 2]);
        self.marks_rows = kind != 3;
        self.perhaps_with_ctes(|this| {
            let sql = [Self::update, Self::delete, Self::merge, Self::insert, Self::correlated_update][kind](this);
            Relation { sql, columns: Vec::new(), rows: 0 }
        })
        .sql
    }

    pub(super) fn locking_query(&mut self) -> Relation {
        self.note(Shape::Lock);
        self.marks_rows = true;
        self.perhaps_with_ctes(|this| {
            let Input { from, conditions, .. } = this.input();
            let outputs = [vec![Value::integer("t.id")], this.some(&from.columns, 2)].concat();
            let rest = this.filtered(&from, conditions);
            let strength = this.pick(&["UPDATE", "SHARE"]);
            select("SELECT", &outputs, &format!("target t, {rest} FOR {strength} OF t"), from.rows)
        })
    }

    fn perhaps_with_ctes(&mut self, statement: impl FnOnce(&mut Self) -> Relation) -> Relation {
        if self.chance(25) { self.with_ctes(statement) } else { statement(self) }
    }

    fn input(&mut self) -> Input {
        self.part("input", |this| {
            let (from, mut conditions) = match this.weighted(&[2, 5, when(!this.ctes.is_empty(), 14)]) {
                0 => (this.from(), Vec::new()),
                1 => this.below(&[], Self::bounded_ranks),
                _ => {
                    let [first, second] = this.two_readers();
                    let filters = this.filters_on_both([&first, &second]);
                    (this.join(first, second), filters)
                }
            };
            let unique = this.column_where(&from.columns, |column| column.role == Role::Unique);
            let key = unique.or_else(|| this.integer(&from.columns)).unwrap_or_else(|| Value::integer("1"));
            conditions.push(format!("t.id = {}", key.sql));
            Input { from, conditions, one_partner: key.role == Role::Unique }
        })
    }

    fn integer_or_null(&mut self, columns: &[Value]) -> Value {
        self.integer(columns).unwrap_or_else(|| Value::new("NULL::int", Class::INTEGER))
    }

    fn new_value(&mut self, input: &Input) -> String {
        if input.one_partner && self.chance(60) { self.integer_or_null(&input.from.columns).sql } else { "100".into() }
    }

    fn returning(&mut self, input: &Input) -> String {
        if self.chance(30) { format!(" RETURNING t.id, t.v, {}", self.new_value(input)) } else { String::new() }
    }

    fn update(&mut self) -> String {
        self.note(Shape::Update);
        let input = self.input();
        let (value, returning) = (self.new_value(&input), self.returning(&input));
        format!("UPDATE target t SET v = {value} FROM {}{returning}", self.filtered(&input.from, input.conditions))
    }

    fn delete(&mut self) -> String {
        self.note(Shape::Delete);
        let input = self.input();
        let returning = self.returning(&input);
        format!("DELETE FROM target t USING {}{returning}", self.filtered(&input.from, input.conditions))
    }

    fn merge(&mut self) -> String {
        self.note(Shape::Merge);
        let input = self.input();
        let mut actions = String::new();
        // MERGE raises an error if it would change a row twice.
        if input.one_partner {
            if self.chance(30) {
                actions += &format!(" WHEN MATCHED AND {} THEN DELETE", self.predicate(&input.from.columns));
            }
            actions += &format!(" WHEN MATCHED THEN UPDATE SET v = {}", self.new_value(&input));
        }
        if !input.one_partner || self.chance(25) {
            let values = [(); 2].map(|()| self.integer_or_null(&input.from.columns));
            actions += &format!(" WHEN NOT MATCHED THEN INSERT VALUES ({})", names(&values));
        }
        format!("MERGE INTO target t USING {} ON {}{actions}", input.from.sql, input.conditions.join(" AND "))
    }

    fn insert(&mut self) -> String {
        self.note(Shape::Insert);
        let query = self.query();
        let from = self.derived(query);
        let values = [(); 3].map(|()| self.integer_or_null(&from.columns));
        let returning = if self.chance(30) { " RETURNING *" } else { "" };
        format!("INSERT INTO target SELECT {} FROM {}{returning}", names(&values), from.sql)
    }
}
