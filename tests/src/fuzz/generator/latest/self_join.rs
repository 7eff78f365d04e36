//! A table that is compared with itself, to keep the first rows of each group.

use super::groups::Reference;
use crate::fuzz::generator::from::joined_columns;
use crate::fuzz::generator::{Generator, clause, list, names, select};
use crate::fuzz::schema::{Class, Relation, SortKey, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    /// The rows that equal their group's maximum, or whose id is among its first.
    pub(super) fn max_joined_back(&mut self) -> Relation {
        self.note(Shape::MaxJoinedBack);
        let groups = self.groups(40, 8);
        let [mut outer, mut inner] = self.two_references(&groups);
        let kind = self.weighted(&[4, 3, 4, 3]);
        // A unique column identifies the row without the keys.
        let by_id = kind < 2 && self.chance(35);
        if by_id {
            outer.order[0].value = self.identifier(&outer);
            inner.order[0].value = inner.own(&outer.order[0].value);
        }
        let parent = self.perhaps_parent(&outer.keys, 30);
        let keys = self.keys_through(parent.as_ref(), &outer.keys);
        let mut compared = if by_id { Vec::new() } else { keys.clone() };
        compared.push(outer.order[0].value.clone());
        let test = match kind {
            0 => {
                let (from, conditions) = self.join_parent(parent, outer.table, outer.filters);
                return self.join_to_extremes(from, conditions, &compared, &inner);
            }
            1 => {
                let extremes = self.extremes_of(&inner, &[], !by_id);
                format!("({}) {} ({})", names(&compared), self.mostly("IN", &["NOT IN"]), extremes.sql)
            }
            2 => self.equals_correlated_extreme(&outer, &keys, &inner),
            _ => self.among_first_rows(&outer, &keys, &inner),
        };
        outer.filters.push(self.perhaps_weakened(test, &outer));
        let (from, conditions) = self.join_parent(parent, outer.table, outer.filters);
        self.projection(from, conditions)
    }

    /// NOT EXISTS, or LEFT JOIN with IS NULL.
    pub(super) fn no_newer_row(&mut self) -> Relation {
        self.note(Shape::NoNewerRow);
        let groups = self.groups(40, 8);
        let [mut outer, inner] = self.two_references(&groups);
        let parent = self.perhaps_parent(&outer.keys, 30);
        let keys = self.keys_through(parent.as_ref(), &outer.keys);
        let mut partner = if self.chance(4) { Vec::new() } else { self.matching(&inner.keys, &keys) };
        partner.push(self.part("newer", |this| this.newer(&inner, &outer)));
        if !self.chance(45) {
            let rest = inner.with_where(&partner) + self.mostly("", &[" LIMIT 1", " LIMIT 0", " OFFSET 1"]);
            let test = format!("{} (SELECT FROM {rest})", self.mostly("NOT EXISTS", &["EXISTS"]));
            outer.filters.push(self.perhaps_weakened(test, &outer));
            let (from, conditions) = self.join_parent(parent, outer.table, outer.filters);
            return self.projection(from, conditions);
        }
        let absent = match self.weighted(&[6, 1, 1, 2]) {
            0 => inner.table.column("id"),
            1 => inner.keys[0].clone(),
            2 => inner.order[0].value.clone(),
            _ => self.column(&inner.table.columns),
        };
        let (left, mut conditions) = self.join_parent(parent, outer.table, outer.filters);
        conditions.push(format!("{} IS NULL", absent.sql));
        let on = [partner, inner.filters].concat().join(" AND ");
        let mut columns = joined_columns(&left, "LEFT JOIN", &inner.table);
        if !self.chance(15) {
            columns.truncate(left.columns.len());
        }
        let sql = format!("({} LEFT JOIN {} ON {on})", left.sql, inner.table.sql);
        self.projection(Relation { sql, columns, rows: left.rows }, conditions)
    }

    /// The id. In a near miss, an integer that repeats or can be NULL.
    fn identifier(&mut self, reference: &Reference) -> Value {
        let id = reference.table.column("id");
        if self.chance(20) { self.like(&reference.table, &id) } else { id }
    }

    /// In a near miss, rows can pass without `test`.
    fn perhaps_weakened(&mut self, test: String, outer: &Reference) -> String {
        match self.weighted(&[30, 1, 1]) {
            0 => test,
            1 => format!("({test} OR {})", self.simple_predicate(&outer.table.columns)),
            _ => format!("({test}) IS NOT FALSE"),
        }
    }

    /// The extreme of the first order column, in that column's class.
    fn first_extreme(&mut self, inner: &Reference) -> Value {
        let value = &inner.order[0].value;
        if !value.class.has_min_and_max() {
            return Value::new(format!("(array_agg({0} ORDER BY {0}))[1]", value.sql), value.class);
        }
        let extreme = self.extreme(value);
        Value::new(extreme.sql + &self.aggregate_filter(&inner.table.columns, 4), value.class)
    }

    /// A query for each group's keys if they are shown, its extreme, and `more`.
    fn extremes_of(&mut self, inner: &Reference, more: &[Value], shows_keys: bool) -> Relation {
        let extreme = self.first_extreme(inner);
        let mut group_by = inner.keys.clone();
        if self.chance(5) {
            group_by.push(self.column(&inner.table.columns));
        }
        let mut rest = inner.with_where(&[]) + &clause("GROUP BY", &names(&group_by));
        if self.chance(8) {
            let tested = if self.chance(50) { self.aggregate(&inner.table.columns) } else { extreme.clone() };
            rest += &clause("HAVING", &self.comparison(&tested));
        }
        let keys = if shows_keys { &inner.keys[..] } else { &[] };
        let outputs: Vec<_> = [keys, &[extreme], more].concat().into_iter().map(Value::repeated).collect();
        select("SELECT", &outputs, &rest, 8)
    }

    /// `compared` holds the keys and then the value, or the value alone.
    fn join_to_extremes(
        &mut self,
        from: Relation,
        mut conditions: Vec<String>,
        compared: &[Value],
        inner: &Reference,
    ) -> Relation {
        let more = match self.weighted(&[16, 1, 3]) {
            0 => Vec::new(),
            1 => vec![self.aggregate(&inner.table.columns)],
            _ => vec![inner.keys[0].clone()],
        };
        let extremes = self.extremes_of(inner, &more, compared.len() > 1);
        let extremes = self.derived(extremes);
        let mut on = self.matching(compared, &extremes.columns);
        if on.len() > 1 && self.chance(5) {
            on.remove(0);
        }
        let kind = ["JOIN", "LEFT JOIN", "RIGHT JOIN"][self.weighted(&[10, 1, 1])];
        if kind == "RIGHT JOIN" {
            on.append(&mut conditions);
        }
        let columns = joined_columns(&from, kind, &extremes);
        let (first, second) = if kind == "JOIN" && self.chance(30) { (&extremes, &from) } else { (&from, &extremes) };
        let sql = format!("({} {kind} {} ON {})", first.sql, second.sql, on.join(" AND "));
        let joined = Relation { sql, columns, rows: from.rows.div_ceil(2) };
        let parent = self.perhaps_parent(compared, 15);
        let (joined, conditions) = self.join_parent(parent, joined, conditions);
        self.projection(joined, conditions)
    }

    fn equals_correlated_extreme(&mut self, outer: &Reference, keys: &[Value], inner: &Reference) -> String {
        let mut correlation = self.matching(&inner.keys, keys);
        if self.chance(5) {
            correlation.extend(self.equality(&outer.table.columns, &inner.table.columns, Some(Class::INTEGER)));
        }
        let mut extreme = self.first_extreme(inner);
        // FILTER removes no group, so that the first one need not be the outer row's.
        if self.chance(8) && !extreme.sql.contains("FILTER") && extreme.class.has_min_and_max() {
            extreme.sql += &format!(" FILTER (WHERE {})", std::mem::take(&mut correlation).join(" AND "));
        }
        let mut rest = inner.with_where(&correlation);
        if self.chance(if correlation.is_empty() { 50 } else { 12 }) {
            rest += &format!(" GROUP BY {0} ORDER BY {0} LIMIT 1", names(&inner.keys));
        }
        let query = Value::new(format!("(SELECT {} FROM {rest})", extreme.sql), extreme.class);
        self.matching(&[outer.order[0].value.clone()], &[query]).concat()
    }

    /// The subquery's order ends with the column that it returns, so ties do not matter.
    fn among_first_rows(&mut self, outer: &Reference, keys: &[Value], inner: &Reference) -> String {
        let id = self.identifier(outer);
        let order = list(&self.order_ending_with(inner, inner.own(&id)), SortKey::sql);
        let rest = inner.with_where(&self.matching(&inner.keys, keys));
        let (operator, limit) = match self.weighted(&[5, 1, 5]) {
            0 => ("=", " LIMIT 1".into()),
            1 => ("=", " LIMIT 1 OFFSET 1".into()),
            _ => (self.mostly("IN", &["NOT IN"]), self.limit()),
        };
        format!("{} {operator} (SELECT {} FROM {rest} ORDER BY {order}{limit})", id.sql, inner.own(&id).sql)
    }

    /// Tests whether the inner row comes before the outer one: by one column, or with tie-breaks.
    fn newer(&mut self, inner: &Reference, outer: &Reference) -> String {
        let mut pairs: Vec<_> =
            inner.order.iter().zip(&outer.order).map(|(new, old)| [new.value.clone(), old.value.clone()]).collect();
        pairs.truncate(1 + self.weighted(&[4, 1]));
        if self.chance(55) {
            let id = self.identifier(outer);
            pairs.push([inner.own(&id), id]);
        }
        pairs[0][0] = self.perhaps_collated(pairs[0][0].clone());
        let direction = self.pick(&[">", "<"]);
        if pairs.len() > 1 && self.chance(40) {
            let [new, old] = [0, 1].map(|side| list(&pairs, |pair| pair[side].sql.clone()));
            return self.precedes(&format!("({new})"), direction, &format!("({old})"));
        }
        let [new, old] = pairs.pop().expect("an order column");
        let mut test = self.precedes(&new.sql, direction, &old.sql);
        for [new, old] in pairs.into_iter().rev() {
            let direction = if self.chance(25) { self.pick(&[">", "<"]) } else { direction };
            let tied = if self.chance(6) { self.like(&inner.table, &new) } else { new.clone() };
            let tie = format!("{} AND {test}", self.matching(&[tied], std::slice::from_ref(&old)).concat());
            let strict = self.precedes(&new.sql, direction, &old.sql);
            test = if self.chance(20) { format!("({tie} OR {strict})") } else { format!("({strict} OR {tie})") };
        }
        if self.chance(6) {
            test += &format!(" AND {} <> {}", inner.table.column("id").sql, outer.table.column("id").sql);
        }
        test
    }

    /// `new > old` or `new < old`, either way round. In a near miss, equal values pass too.
    fn precedes(&mut self, new: &str, direction: &str, old: &str) -> String {
        let (opposite, or_equal) = (if direction == ">" { "<" } else { ">" }, self.mostly("", &["="]));
        match self.weighted(&[12, 6, 1]) {
            0 => format!("{new} {direction}{or_equal} {old}"),
            1 => format!("{old} {opposite}{or_equal} {new}"),
            _ => format!("NOT {new} {opposite}{} {old}", if or_equal.is_empty() { "=" } else { "" }),
        }
    }
}
