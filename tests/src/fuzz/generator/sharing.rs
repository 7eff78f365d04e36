//! CTEs and repeated subqueries.

use super::{Cte, Generator, Twist, select, when};
use crate::fuzz::schema::{Relation, Role, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    pub(super) fn with(&mut self) -> Relation {
        self.with_ctes(|this| {
            let main = if this.chance(30) {
                this.below(&[], Self::query)
            } else {
                let [first, second] = this.two_readers();
                this.read_both(first, second)
            };
            // A query cannot have two WITH clauses.
            match main.sql.starts_with("WITH") {
                true => Relation { sql: format!("SELECT * FROM {}", this.derived(main.clone()).sql), ..main },
                false => main,
            }
        })
    }

    /// Puts a WITH clause before the statement that `main` makes.
    pub(super) fn with_ctes(&mut self, main: impl FnOnce(&mut Self) -> Relation) -> Relation {
        self.note(Shape::Cte);
        let visible = self.ctes.len();
        let mut bodies = Vec::new();
        for _ in 0..=self.weighted(&[6, 2, 1]) {
            let (body, guarded) = self.part("cte", Self::cte_body);
            let relation = Relation { sql: self.name("w"), ..body.clone() };
            self.ctes.push(Cte { relation, references: 0 });
            bodies.push((body.sql, guarded));
        }
        let main = main(self);
        let mut definitions = Vec::new();
        for (cte, (body, guarded)) in self.ctes.split_off(visible).into_iter().zip(bodies) {
            let keyword = match self.weighted(&[12, 1, 1]) {
                // Stock must store a guarded CTE, or it may divide before it checks.
                _ if guarded && cte.references < 2 => "MATERIALIZED ",
                1 => "MATERIALIZED ",
                2 if !guarded => "NOT MATERIALIZED ",
                _ => "",
            };
            definitions.push(format!("{} AS {keyword}({body})", cte.relation.sql));
        }
        Relation { sql: format!("WITH {} {}", definitions.join(", "), main.sql), ..main }
    }

    /// Readers of the newest CTE and of any.
    pub(super) fn two_readers(&mut self) -> [Relation; 2] {
        [self.ctes.len() - 1, self.position(self.ctes.len())].map(|position| self.read_cte(position))
    }

    /// Also tells whether the body has a guard, which keeps its own division and its readers' from raising.
    fn cte_body(&mut self) -> (Relation, bool) {
        match self.weighted(&[4, 4, 3, 5, 2, 3]) {
            0 => self.below(&[], |this| {
                let from = this.from();
                (this.projection(from, Vec::new()), false)
            }),
            1 => (self.below(&[], Self::grouping), false),
            2 => (self.below(&[], Self::window), false),
            3 => (self.below(&[], Self::query), false),
            4 => {
                let from = self.below(&[], Self::source);
                let mut outputs = self.some(&from.columns, 3);
                let divisor = self.divisor(&from.columns);
                let rest = format!("{} WHERE is_nonzero({})", from.sql, divisor.sql);
                if self.chance(50) {
                    outputs.push(Value::integer(format!("12 / {}", divisor.sql)));
                }
                outputs.push(divisor.with_role(Role::Guarded).nonzero_if(true));
                (select("SELECT", &outputs, &rest, from.rows), true)
            }
            _ => {
                let item = if self.chance(35) { Self::outer_join_that_always_matches } else { Self::ranked_item };
                let from = self.below(&[], item);
                (select("SELECT", &from.columns, &from.sql, from.rows), false)
            }
        }
    }

    /// A query that reads both FROM items.
    pub(super) fn read_both(&mut self, first: Relation, second: Relation) -> Relation {
        let kinds = |item: &Relation| item.columns.iter().map(|it| (it.class, it.role, it.nonzero)).collect::<Vec<_>>();
        let alike = kinds(&first) == kinds(&second);
        let weights = [8, 3, when(first.rows * second.rows < 20_000, 6), when(alike, 4)];
        self.part("both", |this| match this.weighted(&weights) {
            0 => {
                let filters = this.filters_on_both([&first, &second]);
                let from = this.join(first, second);
                this.projection(from, filters)
            }
            1 => {
                let left = this.projection(first, Vec::new());
                this.set_operation(left, second)
            }
            2 => {
                let lookup = this.below(&first.columns, |this| {
                    let aggregate = this.aggregate(&second.columns);
                    let rest = this.filtered(&second, Vec::new());
                    Value::new(format!("(SELECT {} FROM {rest})", aggregate.sql), aggregate.class)
                });
                let mut outputs = this.some(&first.columns, 3);
                outputs.push(lookup);
                select("SELECT", &outputs, &this.filtered(&first, Vec::new()), first.rows)
            }
            _ => this.set_operation_of_alike([first, second]),
        })
    }

    /// Conditions for a WHERE clause above a join of the two items. A filter enters a CTE only if every reader has one.
    pub(super) fn filters_on_both(&mut self, items: [&Relation; 2]) -> Vec<String> {
        // Whatever the join turns out to be, it may put either item on its nullable side.
        let columns = items.map(|item| item.columns.iter().map(|it| it.clone().nonzero_if(false)).collect::<Vec<_>>());
        match self.weighted(&[5, 2, when(items.iter().all(|item| item.has(Role::Rank)), 4)]) {
            1 => return self.twice("predicate", |this, side| this.predicate(&columns[side])).into(),
            2 => return self.twice("bound", |this, side| this.bound(&columns[side])).into(),
            _ => {}
        }
        columns.map(|columns| self.chance(60).then(|| self.predicate(&columns))).into_iter().flatten().collect()
    }

    /// One subquery written twice: alike, with its inner joins the other way round, or nearly alike.
    pub(super) fn twins(&mut self) -> Relation {
        self.note(Shape::RepeatedSubquery);
        let own = self.twist;
        let twists = [own, [own, Twist::CommuteJoins, Twist::OtherConstants][self.weighted(&[4, 4, 1])]];
        let [first, second] = self.twice("twin", |this, side| {
            this.twist = twists[side];
            let query = this.below(&[], |this| if this.chance(50) { this.query() } else { this.grouping() });
            let query = if this.chance(15) && !this.marks_rows { this.with_unread_error(query) } else { query };
            this.derived(query)
        });
        self.twist = own;
        self.read_both(first, second)
    }
}
