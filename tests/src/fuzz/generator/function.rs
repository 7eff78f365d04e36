//! Set-returning SQL functions in FROM. Each trial creates its own.

use std::mem::{replace, take};

use super::from::joined_columns;
use super::{Generator, list, select};
use crate::fuzz::schema::{Class, Relation, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    /// A query over a new function, whose parameters are those of a prepared trial.
    pub(super) fn function_call(&mut self) -> Relation {
        let function = self.part("function", Self::create_function);
        let caller = self.chance(20).then(|| self.aliased(self.schema.table("tiny").clone()));
        let bound = if self.chance(20) { self.parameter(1) } else { self.pick(&["2", "1", "3", "NULL"]).into() };
        let visible = caller.as_ref().map_or(&self.outer, |table| &table.columns).clone();
        let key = self.integer(&visible).map_or_else(|| self.literal(Class::INTEGER), |column| column.sql);
        let mut from = self.aliased(Relation { sql: format!("{}({bound}, {key})", function.sql), ..function });
        if let Some(caller) = caller {
            let kind = self.pick(&["JOIN", "LEFT JOIN"]);
            let sql = format!("({} {kind} LATERAL {} ON true)", caller.sql, from.sql);
            from = Relation { sql, columns: joined_columns(&caller, kind, &from), rows: caller.rows * from.rows };
        }
        self.projection(from, Vec::new())
    }

    /// The function's name is the result's SQL.
    fn create_function(&mut self) -> Relation {
        self.note(Shape::SqlFunction);
        let (ctes, outer) = (take(&mut self.ctes), take(&mut self.outer));
        let (in_view, parameters) = (replace(&mut self.in_view, false), self.parameters);
        let kind = [Self::bounded_window, Self::latest, Self::query][self.weighted(&[3, 3, 2])];
        let body = self.below(&[], kind);
        (self.ctes, self.outer, self.in_view, self.parameters) = (ctes, outer, in_view, parameters);
        let body = self.in_default_collation(body);

        // PostgreSQL inlines only the first two.
        let labels = ["STABLE", "STABLE PARALLEL SAFE", "STABLE STRICT", "STABLE SECURITY DEFINER"];
        let labels = labels[self.weighted(&[8, 8, 1, 1])];
        let definition = match self.chance(30) {
            true => format!("BEGIN ATOMIC {}; END", body.sql),
            false => format!("AS $body$ {} $body$", body.sql),
        };
        let name = self.name("function");
        let columns = list(&body.columns, |column| format!("{} {}", column.sql, column.class.0));
        self.definitions.push(format!(
            "CREATE FUNCTION {name}(int, bigint, int[] = '{{3,1}}') RETURNS TABLE ({columns}) \
             LANGUAGE sql {labels} {definition}"
        ));
        Relation { sql: name, ..body }
    }

    /// A function's text has the default collation, but PostgreSQL sorts it by the body's if it pulls the body up.
    fn in_default_collation(&mut self, query: Relation) -> Relation {
        if query.columns.iter().all(|column| column.class != Class::TEXT) {
            return query;
        }
        let from = self.derived(query);
        let collated = |column: &Value| match column.class {
            Class::TEXT => Value { sql: format!("{} COLLATE \"default\"", column.sql), ..column.clone() },
            _ => column.clone(),
        };
        select("SELECT", &from.columns.iter().map(collated).collect::<Vec<_>>(), &from.sql, from.rows)
    }
}
