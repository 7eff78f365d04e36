//! FROM clauses.

use super::{Generator, Twist, clause, when};
use crate::fuzz::schema::{Class, Relation, Role, Value};
use crate::fuzz::trial::Shape;

/// Two inputs whose sizes multiply to more than this are joined on more conditions.
const JOIN_PAIRS: usize = 9000;
/// More rows than this may outgrow the smallest `work_mem`.
const LARGE_INPUT: usize = 100;

impl Generator<'_> {
    pub(super) fn from(&mut self) -> Relation {
        self.part("from", |this| {
            let mut from = this.source();
            let chance = if this.ctes.is_empty() { 25 } else { 45 };
            for _ in 0..2 {
                if this.chance(chance) {
                    from = if this.chance(15) && this.depth > 0 { this.lateral(from) } else { this.join_source(from) };
                }
            }
            from
        })
    }

    /// The FROM clause and its WHERE, which has `required` among its conditions.
    pub(super) fn filtered(&mut self, from: &Relation, mut required: Vec<String>) -> String {
        self.part("where", |this| {
            if !this.outer.is_empty() && this.chance(70) {
                required.push(this.correlation(&from.columns));
            }
            for _ in 0..this.weighted(&[5, 4, 1]) {
                required.push(this.predicate(&from.columns));
            }
            format!("{}{}", from.sql, clause("WHERE", &required.join(" AND ")))
        })
    }

    pub(super) fn source(&mut self) -> Relation {
        let nests = self.depth > 0;
        let weights = [8, when(!self.ctes.is_empty(), 28), when(nests, 10), when(nests && self.outer.is_empty(), 1)];
        self.part("from", |this| match this.weighted(&weights) {
            0 => this.table(),
            1 => {
                let position = this.position(this.ctes.len());
                this.read_cte(position)
            }
            2 => {
                let query = this.below(&[], Self::query);
                this.derived(query)
            }
            _ => {
                let view = this.any_view();
                this.aliased(view)
            }
        })
    }

    pub(super) fn table(&mut self) -> Relation {
        let weight = |table: &Relation| match table.rows {
            101.. => when(self.outer.is_empty(), 2),
            // A scan for each outer row would take a round trip.
            _ if table.is_remote() => when(self.outer.is_empty(), 2),
            _ if table.has(Role::Guarded) => 1,
            _ => 8,
        };
        let weights: Vec<_> = self.schema.tables.iter().map(weight).collect();
        let table = self.schema.tables[self.weighted(&weights)].clone();
        self.note_table(&table);
        self.aliased(table)
    }

    pub(super) fn note_table(&mut self, table: &Relation) {
        self.note_size(table.rows);
        if table.has(Role::Guarded) {
            self.note(Shape::RowPolicy);
        }
        if table.is_remote() {
            self.note(Shape::ForeignTable);
        }
    }

    fn note_size(&mut self, rows: usize) {
        if rows > LARGE_INPUT {
            self.note(Shape::LargeInput);
        }
    }

    pub(super) fn read_cte(&mut self, position: usize) -> Relation {
        self.ctes[position].references += 1;
        self.aliased(self.ctes[position].relation.clone())
    }

    pub(super) fn derived(&mut self, query: Relation) -> Relation {
        self.aliased(Relation { sql: format!("({})", query.sql), ..query })
    }

    pub(super) fn aliased(&mut self, item: Relation) -> Relation {
        self.note_size(item.rows);
        let alias = self.name("r");
        let qualify = |column: Value| Value { sql: format!("{alias}.{}", column.sql), ..column };
        Relation {
            sql: format!("{} {alias}", item.sql),
            columns: item.columns.into_iter().map(qualify).collect(),
            rows: item.rows,
        }
    }

    pub(super) fn join_source(&mut self, from: Relation) -> Relation {
        let source = if from.rows > 100 { self.aliased(self.schema.tables[0].clone()) } else { self.source() };
        self.join(source, from)
    }

    pub(super) fn join(&mut self, left: Relation, right: Relation) -> Relation {
        self.part("join", |this| {
            let (left, right) = if this.chance(30) { (right, left) } else { (left, right) };
            let kind = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"][this.weighted(&[6, 4, 1, 1])];
            let columns = joined_columns(&left, kind, &right);
            if kind != "JOIN" && columns.iter().any(|column| column.role == Role::Rank) {
                this.note(Shape::OuterJoinOverRank);
            }
            let mut conditions = Vec::new();
            let mut rows = left.rows * right.rows;
            // A full join needs an equality that hashes.
            let only = (kind == "FULL JOIN").then_some(Class::INTEGER);
            for _ in 0..if rows > JOIN_PAIRS { 3 } else { 1 + this.weighted(&[4, 1]) } {
                conditions.extend(this.equality(&left.columns, &right.columns, only));
                rows /= 6;
            }
            if conditions.is_empty() {
                let sql = format!("({} CROSS JOIN {})", left.sql, right.sql);
                return Relation { sql, columns, rows: left.rows * right.rows };
            }
            if this.chance(45) {
                conditions.push(this.predicate(&columns));
            }
            let rows = rows.max(left.rows).max(right.rows);
            this.note_size(rows);
            let commute = kind == "JOIN" && this.twist == Twist::CommuteJoins;
            let (first, second) = if commute { (right.sql, left.sql) } else { (left.sql, right.sql) };
            Relation { sql: format!("({first} {kind} {second} ON {})", conditions.join(" AND ")), columns, rows }
        })
    }

    fn lateral(&mut self, left: Relation) -> Relation {
        if left.rows > 100 {
            return left;
        }
        let query = self.below(&left.columns, Self::query);
        let right = self.derived(query);
        let kind = self.pick(&["JOIN", "LEFT JOIN"]);
        let sql = format!("({} {kind} LATERAL {} ON true)", left.sql, right.sql);
        Relation { sql, columns: joined_columns(&left, kind, &right), rows: left.rows * right.rows.div_ceil(4) }
    }
}

pub(super) fn joined_columns(left: &Relation, kind: &str, right: &Relation) -> Vec<Value> {
    let columns_of = |side: &Relation, nullable: bool| -> Vec<_> {
        side.columns.iter().map(|column| column.clone().repeated().nonzero_if(column.nonzero && !nullable)).collect()
    };
    let nullable = (matches!(kind, "RIGHT JOIN" | "FULL JOIN"), matches!(kind, "LEFT JOIN" | "FULL JOIN"));
    [columns_of(left, nullable.0), columns_of(right, nullable.1)].concat()
}
