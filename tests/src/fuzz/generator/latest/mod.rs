//! The spellings of "the first rows of each group" that bound no rank.
//!
//! Each shape is most often one that a rule rewrites. Otherwise it is a near miss, which differs in a detail that the
//! rule must notice.

mod extremes;
mod first_values;
mod groups;
mod lookup;
mod parent;
mod self_join;

use super::Generator;
use crate::fuzz::schema::{Class, Relation, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    pub(super) fn latest(&mut self) -> Relation {
        let shapes = [
            Self::group_extremes,
            Self::distinct_keys,
            Self::max_joined_back,
            Self::window_max,
            Self::no_newer_row,
            Self::first_of_array,
            Self::distinct_first_value,
            Self::pivot,
            Self::limited_lookup,
        ];
        self.part("query", |this| shapes[this.weighted(&[4, 3, 7, 2, 5, 3, 2, 3, 4])](this))
    }

    /// `usual`, or now and then one of the near misses.
    pub(super) fn mostly<T: Clone>(&mut self, usual: T, near_misses: &[T]) -> T {
        if self.chance(8) { self.pick(near_misses) } else { usual }
    }

    /// Now and then, text in an explicit collation. Two such values must not meet in one expression.
    fn perhaps_collated(&mut self, value: Value) -> Value {
        if value.class != Class::TEXT || !self.chance(25) {
            return value;
        }
        self.note(Shape::OtherCollation);
        Value { sql: format!("({} COLLATE {})", value.sql, self.pick(&["lexical", "\"default\""])), ..value }
    }

    /// `min` or `max` of `value`, or a count if its type has neither.
    fn extreme(&mut self, value: &Value) -> Value {
        if !value.class.has_min_and_max() {
            return Value::integer(format!("count({})", value.sql));
        }
        let input = self.perhaps_collated(value.clone());
        Value::new(format!("{}({})", self.pick(&["max", "min"]), input.sql), value.class)
    }

    /// A condition with no generated subquery in it.
    fn simple_predicate(&mut self, columns: &[Value]) -> String {
        let depth = std::mem::take(&mut self.depth);
        let predicate = self.predicate(columns);
        self.depth = depth;
        predicate
    }

    /// With this chance in a hundred, a FILTER clause.
    pub(super) fn aggregate_filter(&mut self, columns: &[Value], percent: usize) -> String {
        if self.chance(percent) { format!(" FILTER (WHERE {})", self.simple_predicate(columns)) } else { String::new() }
    }

    /// Equalities between the pairs. In a near miss, one matches NULLs too or is an inequality.
    fn matching(&mut self, left: &[Value], right: &[Value]) -> Vec<String> {
        let equality = |(left, right): (&Value, &Value)| {
            let operator = self.mostly("=", &["IS NOT DISTINCT FROM", "<="]);
            let (left, right) = if self.chance(30) { (right, left) } else { (left, right) };
            format!("{} {operator} {}", left.sql, right.sql)
        };
        left.iter().zip(right).map(equality).collect()
    }
}
