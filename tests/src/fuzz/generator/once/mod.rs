//! Work that a statement does more than once: aggregates over the same rows, subqueries that run for each outer row,
//! and groups of which only a few join.
//!
//! As in `latest`, each shape is most often one that a rule rewrites, and otherwise a near miss.

mod correlated;
mod joined_groups;
mod placement;
mod rows;
mod siblings;

use super::{Generator, add_new, list};
use crate::fuzz::schema::{Class, Relation, SortKey, Value};
use crate::fuzz::trial::Shape;

/// Where a query stands. Rules move more that can raise in the statement itself, which is certain to be computed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    /// No condition outside it reads its results.
    Statement,
    Anywhere,
}

/// The definitions of a WITH clause.
#[derive(Default)]
struct With(Vec<String>);

impl With {
    fn before(self, query: Relation) -> Relation {
        if self.0.is_empty() {
            return query;
        }
        Relation { sql: format!("WITH {} {}", self.0.join(", "), query.sql), ..query }
    }
}

impl Generator<'_> {
    pub(super) fn once(&mut self, level: Level) -> Relation {
        self.part("query", |this| {
            // A generated subquery in a condition would make most of these too long, and no two of them alike.
            let depth = std::mem::take(&mut this.depth);
            let query = match this.weighted(&[3, 5, 4]) {
                0 => this.siblings(),
                1 => this.with_correlated(level),
                _ => this.joined_groups(),
            };
            this.depth = depth;
            query
        })
    }

    /// Makes a CTE of `query`. The result's SQL is its name.
    fn define(&mut self, with: &mut With, query: Relation, materialized: bool) -> Relation {
        self.note(Shape::Cte);
        let name = self.name("w");
        with.0.push(format!("{name} AS {}({})", if materialized { "MATERIALIZED " } else { "" }, query.sql));
        Relation { sql: name, ..query }
    }

    /// ORDER BY and LIMIT. Rows that agree on `deciding` must be alike.
    fn page(&mut self, mut leading: Vec<Value>, deciding: &[Value]) -> String {
        add_new(&mut leading, deciding.iter().cloned());
        format!(" ORDER BY {}{}", list(&self.sort_keys(leading), SortKey::sql), self.limit())
    }
}

/// A query of one column and at most one row, as a value. Its column's `nonzero` must hold where it has no row.
fn sublink(query: &Relation) -> Value {
    Value { sql: format!("({})", query.sql), ..query.columns[0].clone().repeated() }
}

/// For places that need one type.
fn as_integer(value: Value) -> Value {
    if value.class == Class::INTEGER { value } else { Value::integer(format!("({} IS NULL)::int", value.sql)) }
}
