//! Expressions that can raise an error, placed so that no plan of stock's lets them.
//!
//! SQL fixes no order of joins and conditions, so it is not enough that some filter removes the rows at fault. Each
//! expression here is safe for one of these reasons:
//!
//! - It raises only on a value that its input never holds. Such a *probe* catches an invented NULL, a row that an outer
//!   join should not have made, a window function over too few rows, or a hidden row.
//! - It is computed after its own block's WHERE, or after a run condition, and no condition from outside can read it
//!   earlier.
//! - Nothing reads it, in a subquery whose unread columns PostgreSQL always drops.

use super::window::Ranking;
use super::{Generator, select};
use crate::fuzz::schema::{Class, Relation, Role, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    /// Raises if `input` is zero, and in most forms if it is NULL. The result is neither, so probes can follow probes.
    pub(super) fn probe(&mut self, input: &Value) -> Value {
        self.note_probe(input);
        let x = &input.sql;
        let sql = match self.weighted(&[3, 4, 1, 1]) {
            0 => format!("(abs(12 / {x}) + 1)"),
            1 => format!("(abs(12 / coalesce({x}, 0)) + 1)"),
            2 => format!("(CASE WHEN {x} <> 0 THEN '1' ELSE 'none' END)::int"),
            _ => format!("CASE WHEN {} THEN {x} END", truncation(&format!("{x} <> 0"))),
        };
        probed(sql)
    }

    /// `from` with one more column, a probe in two blocks: each tolerates a NULL, and together they do not.
    pub(super) fn with_probe_in_two_steps(&mut self, mut from: Relation) -> Relation {
        let Some(input) = self.column_where(&from.columns, |column| column.nonzero) else { return from };
        self.note_probe(&input);
        from.columns.push(Value::integer(format!("coalesce({}, 0)", input.sql)));
        let mut from = self.derived(select("SELECT", &from.columns, &from.sql, from.rows));
        let last = from.columns.last_mut().expect("the new column");
        *last = probed(format!("(abs(12 / {}) + 1)", last.sql));
        from
    }

    pub(super) fn probe_of_any(&mut self, columns: &[Value]) -> Option<Value> {
        self.part("probe", |this| this.column_where(columns, |column| column.nonzero).map(|input| this.probe(&input)))
    }

    pub(super) fn probing_condition(&mut self, columns: &[Value]) -> String {
        let guarded = self.column_where(columns, |column| column.role == Role::Guarded);
        let Some(input) = guarded.or_else(|| self.column_where(columns, |column| column.nonzero)) else {
            return "true".into();
        };
        if input.nonzero && self.chance(40) {
            let probe = self.probe(&input);
            return self.comparison(&probe);
        }
        self.note_probe(&input);
        // An outer join may have made a guarded column NULL.
        truncation(&format!("{} {} 0", input.sql, if input.nonzero { "<>" } else { "IS DISTINCT FROM" }))
    }

    pub(super) fn probing_aggregate(&mut self, columns: &[Value]) -> Option<Value> {
        let input = self.column_where(columns, |column| column.nonzero && column.role != Role::Rank)?;
        self.note_probe(&input);
        let sql = match self.chance(50) {
            // A key must not be NULL.
            true => format!("length(jsonb_object_agg({}, 1)::text)", input.sql),
            false => format!("max({})", self.probe(&input).sql),
        };
        Some(Value::integer(sql).with_role(Role::Probed))
    }

    fn note_probe(&mut self, input: &Value) {
        self.note(if input.role == Role::Guarded { Shape::ProbeForHiddenRow } else { Shape::ProbeForInventedValue });
    }

    /// Raises if a window function does not return what it does over all rows.
    pub(super) fn checked_window_function(&mut self, ranking: &Ranking) -> Value {
        self.note(Shape::ProbeOfWindowFunction);
        let (call, truth) = self.pick(&ranking.known_results);
        probed(format!("(12 / ({call} = {truth})::int)"))
    }

    /// An integer to guard against zero. One that cannot be zero would leave the guard nothing to do.
    pub(super) fn divisor(&mut self, columns: &[Value]) -> Value {
        self.column_where(columns, |column| column.class == Class::INTEGER && !column.nonzero)
            .or_else(|| self.integer(columns))
            .unwrap_or_else(|| Value::integer("1::int"))
    }

    /// Now and then, a condition for a block's WHERE and a division that it makes safe. The division must not become a
    /// partition or grouping key, since PostgreSQL moves conditions on those into the WHERE.
    pub(super) fn guarded_quotient(&mut self, columns: &[Value]) -> Option<(String, Value)> {
        self.part("quotient", |this| {
            this.chance(8).then(|| {
                this.note(Shape::ErrorInFilteredRow);
                let x = this.divisor(columns).sql;
                let guard = this.nonzero_test(&x);
                (guard, Value::integer(format!("(60 / {x})")))
            })
        })
    }

    /// A condition that rejects zero and NULL: a cheap one, a costly one or a join.
    pub(super) fn nonzero_test(&mut self, x: &str) -> String {
        match self.position(3) {
            0 => format!("{x} <> 0"),
            1 => format!("is_nonzero({x})"),
            _ => format!("{x} IN (SELECT id FROM tiny)"),
        }
    }

    /// A column that raises a few rows past the bound, where PostgreSQL has stopped computing the partition.
    pub(super) fn raising_past_run_condition(&mut self) -> Relation {
        self.note(Shape::ErrorPastRunCondition);
        let (ranking, bound) = (self.ranking(true, 0), 1 + self.position(3));
        let mut outputs = ranking.carried.clone();
        outputs.push(Value::integer(format!("12 / (row_number() OVER w <= {})::int", bound + 2)));
        outputs.push(Value::rank("row_number() OVER w"));
        let from = self.derived(ranking.block(&outputs));
        let condition = format!("{} <= {bound}", from.columns[outputs.len() - 1].sql);
        self.projection(from, vec![condition])
    }

    /// Adds a column that would raise, and hides it. The result must be used as a subquery in FROM.
    pub(super) fn with_unread_error(&mut self, query: Relation) -> Relation {
        let from = self.derived(query);
        self.hiding_error(from.columns.clone(), |outputs| select("SELECT", outputs, &from.sql, from.rows))
    }

    /// A FROM item with a rank, and with a hidden column that would raise.
    pub(super) fn window_with_unread_error(&mut self) -> Relation {
        let (ranking, outputs) = self.window_parts();
        let query = self.hiding_error(outputs, |outputs| ranking.block(outputs));
        self.derived(query)
    }

    fn hiding_error(&mut self, mut outputs: Vec<Value>, block: impl FnOnce(&[Value]) -> Relation) -> Relation {
        self.note(Shape::ErrorInUnreadColumn);
        let x = self.integer(&outputs).map_or("2".into(), |column| column.sql);
        outputs.push(Value::integer(format!("12 / ({x} - 2)")));
        let mut query = block(&outputs);
        query.columns.pop();
        query
    }
}

fn probed(sql: String) -> Value {
    Value::integer(sql).with_role(Role::Probed).nonzero_if(true)
}

/// True if `test` is, and otherwise an error, from a function that looks as if it could raise none.
fn truncation(test: &str) -> String {
    let moment = format!("CASE WHEN {test} THEN timestamp '2000-01-01' ELSE timestamp '4714-11-24 BC' END");
    format!("date_trunc('year', {moment}) IS NOT NULL")
}
