//! Window functions and aggregates whose results come from the first rows of a partition.

use super::parent::above_joins;
use crate::fuzz::generator::window::{Ranking, specification};
use crate::fuzz::generator::{Generator, add_new, clause, list, names, select, when};
use crate::fuzz::schema::{Class, Relation, Role, SortKey, Value};
use crate::fuzz::trial::Shape;

const WHOLE_PARTITION: &str = " ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING";

/// A ranking's partition keys, which lead what it carries.
fn partition_keys(ranking: &Ranking) -> Vec<Value> {
    ranking.carried[..ranking.partition.len()].to_vec()
}

impl Generator<'_> {
    /// `v = max(v) OVER (PARTITION BY g)`, tested outside the subquery.
    pub(super) fn window_max(&mut self) -> Relation {
        self.note(Shape::WindowMax);
        let mut ranking = if self.chance(10) { self.tallied_ranking() } else { self.ranking(false, 0) };
        let first = ranking.order.first().map(|key| key.value.clone());
        let value = first.unwrap_or_else(|| self.column(&ranking.carried));
        let value = if value.class.has_min_and_max() { value } else { self.constant() };
        let mut outputs = ranking.carried.clone();
        if !ranking.known_results.is_empty() {
            outputs.push(self.checked_window_function(&ranking));
        } else if self.chance(15) {
            outputs.push(self.companion(&ranking));
        }
        if self.chance(15) {
            outputs.extend(self.probe_of_any(&ranking.carried));
        }
        let window = match self.weighted(&[14, 1, 1, 1]) {
            0 => specification(&ranking.partition, &[]),
            1 => specification(&ranking.partition, &ranking.order) + WHOLE_PARTITION,
            2 => specification(&ranking.partition, &ranking.order),
            _ => specification(&ranking.partition, &[]) + WHOLE_PARTITION + " EXCLUDE CURRENT ROW",
        };
        let call = self.extreme(&value).sql + &self.aggregate_filter(&ranking.carried, 5);
        outputs.extend([value.clone(), Value::new(format!("{call} OVER ({window})"), value.class)]);
        // A window that no function uses still computes its keys.
        if outputs.iter().all(|output| !output.sql.contains("OVER w") && !output.sql.contains("OVER (w")) {
            ranking.order.clear();
        }
        let mut from = self.subquery_or_view(ranking.block(&outputs));
        let [.., value, extreme] = &from.columns[..] else { unreachable!("both were just added") };
        let tested = if self.chance(6) { self.like(&from, value) } else { value.clone() };
        let test = self.matching(&[tested], std::slice::from_ref(extreme));
        if self.chance(20) {
            from = self.join_source(from);
        }
        self.projection(from, test)
    }

    /// Elements and slices of `array_agg(x ORDER BY ...)`.
    pub(super) fn first_of_array(&mut self) -> Relation {
        self.note(Shape::FirstOfArray);
        let ranking = if self.chance(60) { self.table_ranking() } else { self.ranking(true, 0) };
        let keys = partition_keys(&ranking);
        let mut outputs = keys.clone();
        for _ in 0..=self.weighted(&[4, 4, 1]) {
            outputs.push(self.part("element", |this| this.array_element(&ranking)));
        }
        if self.chance(8) {
            outputs.push(self.aggregate(&ranking.carried));
        }
        let mut rest = ranking.rest.clone() + &clause("GROUP BY", &names(&keys));
        if self.chance(12) {
            let tested = if self.chance(25) { self.aggregate(&ranking.carried) } else { self.array_element(&ranking) };
            rest += &clause("HAVING", &self.comparison(&tested));
        }
        if self.chance(15) {
            outputs.extend(self.probe_of_any(&outputs.clone()));
        }
        select("SELECT", &outputs, &rest, ranking.rows.min(20))
    }

    /// The groups of one table, which may be joined to a parent. Only the table's columns are carried beside the keys.
    fn table_ranking(&mut self) -> Ranking {
        let groups = self.groups(40, 20);
        let reference = self.reference(&groups);
        let order = self.order_ending_with(&reference, reference.table.column("id"));
        let shown = self.some(&reference.table.columns, 3);
        let parent = self.perhaps_parent(&reference.keys, 30);
        let keys = self.keys_through(parent.as_ref(), &reference.keys);
        let (from, conditions) = self.join_parent(parent, reference.table, reference.filters);
        let mut carried: Vec<_> = above_joins(&from, &keys).into_iter().map(|key| key.with_role(Role::Key)).collect();
        let partition = carried.iter().cloned().map(SortKey::ascending).collect();
        add_new(&mut carried, above_joins(&from, &shown));
        let rest = self.filtered(&from, conditions);
        Ranking { rest, rows: from.rows, partition, order, carried, ties_broken: true, ..Ranking::default() }
    }

    fn array_element(&mut self, ranking: &Ranking) -> Value {
        // Arrays of different lengths cannot be aggregated.
        let input = self.column_where(&ranking.carried, |column| column.class != Class("int[]"));
        let input = input.unwrap_or_else(|| self.constant());
        let mut order = ranking.order.clone();
        if let Some(key) = order.first_mut().filter(|_| self.chance(12)) {
            key.descending = !key.descending;
        }
        let filter = self.aggregate_filter(&ranking.carried, 6);
        let array = format!("(array_agg({}{}){filter})", input.sql, clause("ORDER BY", &list(&order, SortKey::sql)));
        let slice = when(input.class == Class::INTEGER, 8);
        match self.weighted(&[16, 8, slice, 1, 1]) {
            0 => {
                let always_there = filter.is_empty() && !ranking.partition.is_empty();
                Value::new(format!("{array}[1]"), input.class).nonzero_if(input.nonzero && always_there)
            }
            1 => Value::new(format!("{array}[{}]", self.pick(&["2", "3", "2", "40", "0", "NULL"])), input.class),
            2 => {
                let bounds = self.pick(&["1:3", "2:3", ":2", "1:1", "0:2", "3:2", "2:"]);
                Value::new(format!("{array}[{bounds}]::int[]"), Class("int[]"))
            }
            3 => Value::new(format!("{array}[{}]", self.parameter(1)), input.class),
            _ => Value::integer(format!("cardinality({array})")),
        }
    }

    /// `SELECT DISTINCT g, first_value(x) OVER (PARTITION BY g ORDER BY ...)`.
    pub(super) fn distinct_first_value(&mut self) -> Relation {
        self.note(Shape::DistinctFirstValue);
        let ranking = self.ranking(true, 0);
        let mut outputs = partition_keys(&ranking);
        if self.chance(10) {
            outputs.pop();
        }
        for _ in 0..=self.weighted(&[3, 1]) {
            let input = self.column(&ranking.carried);
            let function = self.mostly("first_value", &["last_value", "lag"]);
            let frames = ["", WHOLE_PARTITION, " ROWS UNBOUNDED PRECEDING", " ROWS 1 PRECEDING"];
            let excluding = " ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW";
            let frame = frames[self.weighted(&[12, 2, 2, 1])];
            let frame = self.mostly(frame, &[excluding, " ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING"]);
            let window = if frame.is_empty() { "w".into() } else { format!("(w{frame})") };
            let nonzero = input.nonzero && function == "first_value" && frame.is_empty();
            outputs
                .push(Value::new(format!("{function}({}) OVER {window}", input.sql), input.class).nonzero_if(nonzero));
        }
        match self.weighted(&[16, 1, 1, 2]) {
            0 => {}
            1 => outputs.push(self.column(&ranking.carried)),
            2 => outputs.push(Value::integer(format!("count(*) OVER ({})", specification(&ranking.partition, &[])))),
            _ => outputs.extend(self.probe_of_any(&outputs.clone())),
        }
        let block = ranking.block(&outputs);
        let head = self.mostly("SELECT DISTINCT", &["SELECT"]);
        Relation { sql: block.sql.replacen("SELECT", head, 1), ..block }
    }

    /// A grouping of ranked rows whose aggregates each read a few ranks.
    pub(super) fn pivot(&mut self) -> Relation {
        self.note(Shape::Pivot);
        let ranking = self.ranking(true, 1);
        let mut outputs = ranking.carried.clone();
        if self.chance(12) {
            outputs.push(self.companion(&ranking));
        }
        outputs.push(self.rank(&ranking));
        let ranked = self.subquery_or_view(ranking.block(&outputs));
        let (keys, rank) =
            (ranked.columns[..ranking.partition.len()].to_vec(), ranked.columns[outputs.len() - 1].clone());
        let parent = self.perhaps_parent(&keys, 30);
        let mut keys = self.keys_through(parent.as_ref(), &keys);
        let (from, _) = self.join_parent(parent, ranked, Vec::new());
        match self.weighted(&[16, 1, 1]) {
            0 => {}
            1 => drop(keys.pop()),
            _ => add_new(&mut keys, [self.column(&from.columns)]),
        }
        let mut outputs: Vec<_> = above_joins(&from, &keys).into_iter().map(|key| key.with_role(Role::Key)).collect();
        for _ in 0..=self.position(3) {
            outputs.push(self.part("cell", |this| this.pivot_cell(&rank, &from.columns)));
        }
        // A filter can remove a group's first rows, and leave its later ones.
        let mut rest = if self.chance(25) { self.filtered(&from, Vec::new()) } else { from.sql.clone() };
        rest += &clause("GROUP BY", &names(&keys));
        if self.chance(12) {
            let cell = self.pivot_cell(&rank, &from.columns);
            rest += &clause("HAVING", &self.comparison(&cell));
        }
        select("SELECT", &outputs, &rest, from.rows.min(20))
    }

    /// In a near miss, the rows of other ranks count too.
    fn pivot_cell(&mut self, rank: &Value, columns: &[Value]) -> Value {
        let (rn, k) = (&rank.sql, self.pick(&["1", "2", "3"]));
        let test = match self.weighted(&[6, 3, 2]) {
            0 => format!("{rn} = {k}"),
            1 => format!("{rn} <= {k}"),
            _ => self.bound(std::slice::from_ref(rank)),
        };
        let Value { sql: x, class, .. } = self.expression(columns);
        let is_simple = self.chance(25);
        let mut otherwise = String::new();
        if self.chance(10) {
            let condition = if self.chance(50) { format!("{rn} = 4") } else { self.simple_predicate(columns) };
            otherwise += &format!(" WHEN {} THEN {x}", if is_simple { "4" } else { &condition });
        }
        if self.chance(12) {
            otherwise += &format!(" ELSE {}", self.literal(class));
        }
        let case = match is_simple {
            true => format!("CASE {rn} WHEN {k} THEN {x}{otherwise} END"),
            false => format!("CASE WHEN {test} THEN {x}{otherwise} END"),
        };
        match self.weighted(&[18, 12, 3, 1, when(class == Class::INTEGER, 6), when(class != Class("int[]"), 1)]) {
            0 => self.extreme(&Value::new(case, class)),
            1 => {
                let aggregate = self.aggregate(columns);
                Value::new(format!("{} FILTER (WHERE {test})", aggregate.sql), aggregate.class)
            }
            2 => Value::integer(format!("count({case})")),
            3 => self.aggregate(columns),
            4 => Value::integer(format!("sum({case})::bigint")),
            _ => Value::integer(format!("cardinality(array_agg({case}))")),
        }
    }
}
