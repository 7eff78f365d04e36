//! Views, with and without a security barrier. Each trial creates its own.

use super::{Generator, select};
use crate::fuzz::schema::{Relation, Role};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    /// A new view, whose name is the result's SQL.
    pub(super) fn any_view(&mut self) -> Relation {
        let ctes = std::mem::take(&mut self.ctes);
        let in_view = std::mem::replace(&mut self.in_view, true);
        let barrier = self.chance(65);
        let query = self.below(&[], if barrier { Self::hiding_rows } else { Self::query });
        (self.ctes, self.in_view) = (ctes, in_view);
        self.create_view(query, barrier)
    }

    pub(super) fn view_named_twice(&mut self) -> Relation {
        self.note(Shape::ViewNamedTwice);
        let view = self.part("view", Self::any_view);
        let [first, second] = [view.clone(), view].map(|view| self.aliased(view));
        self.read_both(first, second)
    }

    /// `query` as a FROM item: now and then through a view, if it can stand alone.
    pub(super) fn subquery_or_view(&mut self, query: Relation) -> Relation {
        if self.chance(7) && self.ctes.is_empty() && self.outer.is_empty() && !query.sql.contains('$') {
            let barrier = self.chance(40);
            let view = self.create_view(query, barrier);
            return self.aliased(view);
        }
        self.derived(query)
    }

    /// The body of a security barrier view. It hides the rows in which its last column is zero or NULL.
    fn hiding_rows(&mut self) -> Relation {
        let from = if self.chance(40) {
            self.note(Shape::CteBehindBarrier);
            let query = self.part("query", Self::with);
            self.derived(query)
        } else {
            self.from()
        };
        let mut outputs = self.some(&from.columns, 3);
        outputs.extend(self.column_where(&from.columns, |column| column.role == Role::Rank));
        let secret = self.divisor(&from.columns);
        let test = self.nonzero_test(&secret.sql);
        outputs.push(secret.with_role(Role::Guarded).nonzero_if(true));
        select("SELECT", &outputs, &self.filtered(&from, vec![test]), from.rows)
    }

    pub(super) fn create_view(&mut self, query: Relation, barrier: bool) -> Relation {
        self.note(if barrier { Shape::BarrierView } else { Shape::View });
        let (name, options) = (self.name("view"), if barrier { " WITH (security_barrier)" } else { "" });
        self.definitions.push(format!("CREATE VIEW {name}{options} AS {}", query.sql));
        Relation { sql: name, ..query }
    }
}
