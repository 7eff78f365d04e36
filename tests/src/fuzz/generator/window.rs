//! Ranking windows and DISTINCT ON.

use super::expression::add_new;
use super::{Generator, clause, list, names, select, when};
use crate::fuzz::schema::{Class, Relation, Role, SortKey, Value};

/// Rows, and the keys by which to group and order them.
struct Ranking {
    /// The FROM and WHERE clauses.
    rest: String,
    rows: usize,
    partition: Vec<SortKey>,
    order: Vec<SortKey>,
    /// The only values that the block may show or compute with.
    carried: Vec<Value>,
}

impl Ranking {
    fn keys(&self) -> impl Iterator<Item = &SortKey> {
        self.partition.iter().chain(&self.order)
    }

    fn partition_by(&self) -> String {
        clause("PARTITION BY", &list(&self.partition, |key| key.value.sql.clone()))
    }
}

impl Generator<'_> {
    /// With `break_ties`, rows that tie on all keys are alike in all that is carried.
    fn ranking(&mut self, break_ties: bool, least_partition_keys: usize) -> Ranking {
        self.part("ranking", |this| {
            let indexed = this.chance(if this.ctes.is_empty() { 40 } else { 10 });
            let (mut ranking, columns) =
                if indexed { this.index_ranking() } else { this.any_ranking(least_partition_keys) };
            let unique = columns.iter().find(|column| column.role == Role::Unique);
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
            Ranking { carried, ..ranking }
        })
    }

    fn any_ranking(&mut self, least_partition_keys: usize) -> (Ranking, Vec<Value>) {
        let from = self.from();
        let rest = self.filtered(&from, Vec::new());
        let mut keys = Vec::new();
        for _ in 0..self.weighted(&[1, 7, 3]).max(least_partition_keys) {
            add_new(&mut keys, [self.expression(&from.columns)]);
        }
        let partition_keys = keys.len();
        for _ in 0..self.weighted(&[1, 6, 3]) {
            add_new(&mut keys, [self.expression(&from.columns)]);
        }
        let mut partition = self.sort_keys(keys);
        let order = partition.split_off(partition_keys);
        let carried = self.some(&from.columns, 3);
        (Ranking { rest, rows: from.rows, partition, order, carried }, from.columns)
    }

    /// Keys that an index supplies, forward or backward, some leading ones perhaps pinned by a filter.
    fn index_ranking(&mut self) -> (Ranking, Vec<Value>) {
        let schema = self.schema;
        let index = &schema.indexes[self.position(schema.indexes.len())];
        let table = &schema.tables[index.table];
        let mut keys = index.keys.clone();
        let mut conditions: Vec<_> = index.predicate.iter().cloned().collect();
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
        (Ranking { rest, rows: table.rows, partition: keys, order, carried }, table.columns.clone())
    }

    /// The rank is the last column.
    pub(super) fn window(&mut self) -> Relation {
        let function = ["row_number", "rank", "dense_rank"][self.weighted(&[3, 1, 1])];
        let break_ties = function == "row_number" || self.chance(20);
        let ranking = self.ranking(break_ties, 0);
        let mut outputs = ranking.carried.clone();
        for _ in 0..self.weighted(&[7, 3, 1]) {
            outputs.push(self.companion(&ranking, break_ties));
        }
        outputs.push(Value::new(format!("{function}() OVER w"), Class::INTEGER).with_role(Role::Rank));
        let window = ranking.partition_by() + &clause("ORDER BY", &list(&ranking.order, SortKey::sql));
        select("SELECT", &outputs, &format!("{} WINDOW w AS ({})", ranking.rest, window.trim()), ranking.rows)
    }

    /// Another window function beside the rank. Many of these need rows past the bound.
    fn companion(&mut self, ranking: &Ranking, ties_broken: bool) -> Value {
        self.part("companion", |this| {
            let aggregate = this.aggregate(&ranking.carried);
            let Value { sql: x, class, .. } = this.column(&ranking.carried);
            let (call, partition) = (&aggregate.sql, ranking.partition_by());
            let by_position = when(ties_broken, 2);
            match this.weighted(&[4, 2, 2, 1, 1, 1, by_position, by_position, by_position / 2]) {
                0 => Value::new(format!("count(*) OVER ({partition})"), Class::INTEGER),
                1 => Value::new(format!("{}() OVER w", this.pick(&["rank", "dense_rank"])), Class::INTEGER)
                    .with_role(Role::Rank),
                2 => Value::new(format!("{call} OVER w"), aggregate.class),
                3 => Value::new(format!("{call} OVER ({})", this.pick(&[&*partition, ""])), aggregate.class),
                4 => {
                    Value::new(format!("rank() OVER ({partition} ORDER BY {x})"), Class::INTEGER).with_role(Role::Rank)
                }
                5 => Value::new(format!("{}() OVER w", this.pick(&["percent_rank", "cume_dist"])), Class("float8")),
                6 => Value::new(
                    format!("{}({x}) OVER w", this.pick(&["lag", "lead", "first_value", "last_value"])),
                    class,
                ),
                7 => {
                    let end = this.pick(&["CURRENT ROW", "1 PRECEDING", "1 FOLLOWING", "UNBOUNDED FOLLOWING"]);
                    Value::new(format!("{call} OVER (w ROWS BETWEEN 2 PRECEDING AND {end})"), aggregate.class)
                }
                _ => Value::new("ntile(3) OVER w", Class::INTEGER),
            }
        })
    }

    pub(super) fn bounded_window(&mut self) -> Relation {
        let mut query = self.window();
        if self.chance(20) {
            let mut from = self.derived(query);
            if self.chance(40) {
                from = self.join_source(from);
            }
            query = select("SELECT", &from.columns, &self.filtered(&from, Vec::new()), from.rows);
        }
        let mut from = self.derived(query);
        let mut conditions = vec![self.bound(&from.columns)];
        from.rows = from.rows.div_ceil(3);
        match self.weighted(&[12, 6, 1]) {
            1 => {
                from = self.join_source(from);
                conditions.truncate(self.weighted(&[1, 2]));
            }
            2 => {
                let tiny = &self.schema.tables[0];
                let key = self.equality(&tiny.columns, &from.columns, None);
                conditions.extend(key.map(|key| format!("EXISTS (SELECT FROM {} WHERE {key})", tiny.sql)));
            }
            _ => {}
        }
        self.projection(from, conditions)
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
