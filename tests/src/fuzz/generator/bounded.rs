//! A bound on a rank, and what may stand between it and the window.

use super::{Generator, add_new, names, select, when};
use crate::fuzz::schema::{Relation, Role};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    pub(super) fn bounded_window(&mut self) -> Relation {
        let (from, conditions) = self.bounded_ranks();
        self.projection(from, conditions)
    }

    /// A FROM clause with a rank, and the conditions that go with it.
    pub(super) fn bounded_ranks(&mut self) -> (Relation, Vec<String>) {
        let mut from = self.ranked_item();
        let mut conditions = vec![self.bound(&from.columns)];
        from.rows = from.rows.div_ceil(3);
        let tiny = self.schema.table("tiny");
        // A grouping by the rank puts it first.
        let is_grouped = from.columns[0].role == Role::Rank;
        match self.weighted(&[12, 6, 1, if is_grouped { 20 } else { 1 }]) {
            1 => {
                from = self.join_source(from);
                conditions.truncate(self.weighted(&[1, 2]));
            }
            2 => {
                let key = self.equality(&tiny.columns, &from.columns, None);
                conditions.extend(key.map(|key| format!("EXISTS (SELECT FROM {} WHERE {key})", tiny.sql)));
            }
            // The bound is on a column that equals the rank, so PostgreSQL does not apply it early.
            3 => {
                let places = self.aliased(tiny.clone());
                let place = places.column("id").with_role(Role::Rank);
                let rank = self.rank_column(&from.columns);
                let key = rank.map_or("true".into(), |rank| format!("{} = {}", place.sql, rank.sql));
                from.sql = format!("({} JOIN {} ON {key})", from.sql, places.sql);
                conditions = vec![self.bound(&[place])];
            }
            _ => {}
        }
        (from, conditions)
    }

    /// A FROM item with a rank, which may come from several blocks further down.
    pub(super) fn ranked_item(&mut self) -> Relation {
        self.part("ranked", |this| {
            let mut from = match this.weighted(&[30, when(!this.marks_rows, 2), 1]) {
                0 => {
                    let window = this.window();
                    let window = this.perhaps_sorted(window);
                    this.subquery_or_view(window)
                }
                1 => this.window_with_unread_error(),
                _ => this.outer_join_that_always_matches(),
            };
            for _ in 0..this.weighted(&[12, 6, 1]) {
                from = this.part("layer", |this| this.layer(from));
            }
            from
        })
    }

    /// A subquery's ORDER BY changes no answer, but it does change the order in which PostgreSQL runs its windows.
    fn perhaps_sorted(&mut self, query: Relation) -> Relation {
        let ranks = query.columns.iter().filter(|column| column.role == Role::Rank).count();
        if !self.chance(if ranks > 1 { 50 } else { 8 }) {
            return query;
        }
        let mut keys: Vec<_> = query.columns.iter().filter(|column| column.role == Role::Key).cloned().collect();
        if keys.is_empty() || self.chance(25) {
            keys = self.some(&query.columns, 2);
        }
        Relation { sql: format!("{} ORDER BY {}", query.sql, names(&keys)), ..query }
    }

    /// Puts a block around `from` that passes its rank on.
    fn layer(&mut self, mut from: Relation) -> Relation {
        let query = match self.weighted(&[3, 3, 4, 3]) {
            kind @ (0 | 1) => {
                if kind == 1 {
                    from = self.join_source(from);
                }
                let mut outputs = from.columns.clone();
                if self.chance(30) {
                    outputs.extend(self.probe_of_any(&from.columns));
                }
                select("SELECT", &outputs, &self.filtered(&from, Vec::new()), from.rows)
            }
            2 => self.combined_with_one_row(from),
            _ => {
                let mut keys = Vec::from_iter(self.rank_column(&from.columns));
                if self.chance(30) {
                    add_new(&mut keys, [self.column(&from.columns)]);
                }
                self.grouped_by(from, keys)
            }
        };
        self.subquery_or_view(query)
    }

    /// Each row finds its partner, so the nullable side's columns are never NULL. A cut on that side would change that.
    pub(super) fn outer_join_that_always_matches(&mut self) -> Relation {
        self.note(Shape::OuterJoinThatAlwaysMatches);
        let ranking = self.tallied_ranking();
        let outputs = match self.chance(40) {
            true => self.window_outputs(&ranking),
            false => [ranking.carried.clone(), vec![self.rank(&ranking)]].concat(),
        };
        let ranked = self.derived(ranking.block(&outputs));
        let table = self.schema.table(self.pick(&["plain", "tiny", "tallied"]));
        let preserved = self.aliased(table.clone());
        // The first column of a ranking of `tallied` is its id.
        let key = format!("{} = {}", preserved.column("id").sql, ranked.columns[0].sql);
        let mut outputs = self.some(&preserved.columns, 2);
        outputs.extend(self.probe_of_any(&ranked.columns));
        outputs.extend(ranked.columns);
        let join = format!("{} LEFT JOIN {} ON {key}", preserved.sql, ranked.sql);
        self.derived(select("SELECT", &outputs, &join, preserved.rows))
    }
}
