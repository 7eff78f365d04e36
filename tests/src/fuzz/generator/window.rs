//! Ranking windows and DISTINCT ON.

use super::{Generator, add_new, clause, list, names, select, when};
use crate::fuzz::schema::{Class, Relation, Role, SortKey, Value};

/// Rows, and the keys by which to group and order them.
#[derive(Default)]
pub(super) struct Ranking {
    /// The FROM and WHERE clauses.
    pub rest: String,
    pub rows: usize,
    pub partition: Vec<SortKey>,
    pub order: Vec<SortKey>,
    /// The only values that the block may show or compute with.
    pub carried: Vec<Value>,
    /// Whether rows that tie on all keys are alike in all that is carried.
    pub ties_broken: bool,
    /// Window functions, each with the column that holds its true result.
    pub known_results: Vec<(&'static str, &'static str)>,
}

impl Ranking {
    fn keys(&self) -> impl Iterator<Item = &SortKey> {
        self.partition.iter().chain(&self.order)
    }

    /// A block that returns `outputs`, in which the window is named `w`.
    pub fn block(&self, outputs: &[Value]) -> Relation {
        let rest = format!("{} WINDOW w AS ({})", self.rest, specification(&self.partition, &self.order));
        select("SELECT", outputs, &rest, self.rows)
    }
}

/// A window's PARTITION BY and ORDER BY.
pub(super) fn specification(partition: &[SortKey], order: &[SortKey]) -> String {
    let partition = clause("PARTITION BY", &list(partition, |key| key.value.sql.clone()));
    (partition + &clause("ORDER BY", &list(order, SortKey::sql))).trim().into()
}

impl Generator<'_> {
    pub(super) fn ranking(&mut self, break_ties: bool, least_partition_keys: usize) -> Ranking {
        self.part("ranking", |this| {
            let indexed = this.chance(if this.ctes.is_empty() { 40 } else { 10 });
            let (mut ranking, columns) =
                if indexed { this.index_ranking() } else { this.any_ranking(least_partition_keys) };
            let unique = columns.iter().find(|column| column.role == Role::Unique);
            // A statement can take a value from a joined row only if no other row matches.
            if this.marks_rows && this.chance(60) {
                add_new(&mut ranking.carried, unique.cloned());
            }
            let keys: Vec<_> = ranking.keys().map(|key| key.value.clone()).collect();
            if break_ties && keys.iter().all(|key| key.role != Role::Unique) {
                if !keys.is_empty() && this.chance(if indexed { 80 } else { 25 }) {
                    ranking.carried = keys;
                } else {
                    let mut order = keys.clone();
                    add_new(&mut order, unique.map_or_else(|| ranking.carried.clone(), |column| vec![column.clone()]));
                    ranking.order.extend(order.into_iter().skip(keys.len()).map(SortKey::ascending));
                }
            }
            let mut carried: Vec<_> =
                ranking.partition.iter().map(|key| key.value.clone().with_role(Role::Key)).collect();
            add_new(&mut carried, ranking.carried);
            Ranking { carried, ties_broken: break_ties, ..ranking }
        })
    }

    fn any_ranking(&mut self, least_partition_keys: usize) -> (Ranking, Vec<Value>) {
        let from = self.from();
        let (guard, quotient) = self.guarded_quotient(&from.columns).unzip();
        let rest = self.filtered(&from, guard.into_iter().collect());
        let mut keys = Vec::new();
        for _ in 0..self.weighted(&[1, 7, 3]).max(least_partition_keys) {
            add_new(&mut keys, [self.expression(&from.columns)]);
        }
        let partition_keys = keys.len();
        for _ in 0..self.weighted(&[1, 6, 3]) {
            add_new(&mut keys, [self.expression(&from.columns)]);
        }
        let mut carried = self.some(&from.columns, 3);
        add_new(if self.chance(40) { &mut keys } else { &mut carried }, quotient);
        let mut partition = self.sort_keys(keys);
        let order = partition.split_off(partition_keys);
        (Ranking { rest, rows: from.rows, partition, order, carried, ..Ranking::default() }, from.columns)
    }

    /// Keys that an index supplies, forward or backward, some leading ones perhaps pinned by a filter.
    fn index_ranking(&mut self) -> (Ranking, Vec<Value>) {
        let schema = self.schema;
        let index = &schema.indexes[self.position(schema.indexes.len())];
        let table = &schema.tables[index.table];
        let mut keys = index.keys.clone();
        let mut conditions: Vec<_> = index.predicate.iter().cloned().collect();
        self.note_table(table);
        if table.has(Role::Guarded) && self.chance(60) {
            conditions.push(self.probing_condition(&table.columns));
        }
        if keys.len() > 2 && self.chance(20) {
            let pinned = keys.remove(0).value;
            conditions.push(format!("{} = {}", pinned.sql, self.literal(pinned.class)));
        }
        for key in &keys {
            if self.chance(18) {
                conditions.push(self.comparison(&key.value));
            }
        }
        let (backward, spoiled) = (self.chance(30), self.chance(8));
        for key in keys.iter_mut().filter(|_| backward) {
            (key.descending, key.nulls_first) = (!key.descending, !key.nulls_first);
        }
        let mut order = keys.split_off(1 + self.weighted(&[3, when(keys.len() > 2, 1)]));
        if self.chance(25) {
            order.pop();
        }
        if let Some(key) = order.first_mut().filter(|_| spoiled) {
            key.nulls_first = !key.nulls_first;
        }
        // The index's expressions name no table, so only this block's own clauses can use its columns.
        let rest = match self.chance(40) {
            true => {
                let depth = std::mem::take(&mut self.depth);
                let rest = self.filtered(table, conditions);
                self.depth = depth;
                rest
            }
            false => format!("{}{}", table.sql, clause("WHERE", &conditions.join(" AND "))),
        };
        let carried = self.some(&table.columns, 3);
        (
            Ranking { rest, rows: table.rows, partition: keys, order, carried, ..Ranking::default() },
            table.columns.clone(),
        )
    }

    /// Every row of `tallied`, whose columns tell what some window functions must return.
    pub(super) fn tallied_ranking(&mut self) -> Ranking {
        self.part("tallied", |this| {
            let table = this.schema.table("tallied");
            let mut carried = vec![table.column("id"), table.column("g").with_role(Role::Key), table.column("p")];
            add_new(&mut carried, this.some(&table.columns, 2));
            let mut known_results =
                vec![("count(*) OVER (PARTITION BY g)", "true_count"), ("sum(id) OVER (PARTITION BY g)", "true_sum")];
            let order = if this.chance(30) {
                let mut keys = this.some(&table.columns, 2);
                add_new(&mut keys, [table.column("id")]);
                this.sort_keys(keys)
            } else {
                known_results.extend([
                    ("lag(id, 1, 0) OVER w", "true_lag"),
                    ("lead(id, 1, 0) OVER w", "true_lead"),
                    ("sum(id) OVER w", "true_running_sum"),
                ]);
                ["v", "id"].map(|name| SortKey::ascending(table.column(name))).into()
            };
            let (rest, partition) = (table.sql.clone(), vec![SortKey::ascending(table.column("g"))]);
            Ranking { rest, rows: table.rows, partition, order, carried, ties_broken: true, known_results }
        })
    }

    /// The rank is the last column.
    pub(super) fn window(&mut self) -> Relation {
        let (ranking, outputs) = self.window_parts();
        ranking.block(&outputs)
    }

    pub(super) fn window_parts(&mut self) -> (Ranking, Vec<Value>) {
        let break_ties = !self.chance(32);
        let ranking = if self.chance(12) { self.tallied_ranking() } else { self.ranking(break_ties, 0) };
        let outputs = self.window_outputs(&ranking);
        (ranking, outputs)
    }

    pub(super) fn window_outputs(&mut self, ranking: &Ranking) -> Vec<Value> {
        let mut outputs = ranking.carried.clone();
        for _ in 0..self.weighted(&[7, 3, 1]) {
            outputs.push(self.companion(ranking));
        }
        if self.chance(if self.marks_rows { 45 } else { 15 }) {
            outputs.extend(self.sibling_windows(ranking));
        }
        if !ranking.known_results.is_empty() && self.chance(80) {
            outputs.push(self.checked_window_function(ranking));
        }
        if self.chance(20) {
            outputs.extend(self.probe_of_any(&ranking.carried));
        }
        outputs.push(self.rank(ranking));
        outputs
    }

    pub(super) fn rank(&mut self, ranking: &Ranking) -> Value {
        let function = ["row_number", "rank", "dense_rank"][self.weighted(&[when(ranking.ties_broken, 14), 1, 1])];
        // PostgreSQL numbers the named windows first.
        let window = match self.chance(20) {
            true => format!("({})", specification(&ranking.partition, &ranking.order)),
            false => "w".into(),
        };
        Value::rank(format!("{function}() OVER {window}"))
    }

    /// LIMIT over a window, directly or through a projection, ordered by the rank or not at all.
    pub(super) fn limited_window(&mut self) -> Relation {
        let mut all = self.window();
        if self.chance(40) {
            let from = self.derived(all);
            let rest = if self.chance(40) { self.filtered(&from, Vec::new()) } else { from.sql.clone() };
            all = select("SELECT", &from.columns, &rest, from.rows);
        }
        let rank = &all.columns[all.columns.len() - 1].sql;
        let (order, total) = match self.weighted(&[3, 3, 2, 1]) {
            0 => (String::new(), "count(*)".to_owned()),
            1 => (format!(" ORDER BY {rank}"), format!("sum({rank})::bigint")),
            2 => {
                let direction = if self.chance(15) { " DESC" } else { "" };
                let groups: Vec<_> = all.columns.iter().filter(|column| column.role == Role::Key).cloned().collect();
                let first = if !groups.is_empty() && self.chance(40) { names(&groups) + ", " } else { String::new() };
                let sql =
                    format!("{} ORDER BY {first}{rank}{direction}, {}{}", all.sql, names(&all.columns), self.limit());
                return Relation { sql, rows: 10, ..all };
            }
            _ => {
                let sql = format!("{} ORDER BY {rank} FETCH FIRST {} ROWS WITH TIES", all.sql, self.pick(&[1, 4, 12]));
                return Relation { sql, ..all };
            }
        };
        // SQL leaves open which rows come, but not how many, nor that each is a row of the whole result.
        let valid = format!("(({0}{order}{1}) INTERSECT ALL ({0})) {2}", all.sql, self.limit(), self.name("r"));
        select("SELECT", &[Value::new("count(*)", Class::INTEGER), Value::new(total, Class::INTEGER)], &valid, 1)
    }

    pub(super) fn distinct_on(&mut self) -> Relation {
        let ranking = self.ranking(true, 1);
        let head = format!("SELECT DISTINCT ON ({})", list(&ranking.partition, |key| key.value.sql.clone()));
        let order = list(&ranking.keys().collect::<Vec<_>>(), |key| key.sql());
        select(&head, &ranking.carried, &format!("{} ORDER BY {order}", ranking.rest), ranking.rows.min(20))
    }
}
