//! GROUP BY and grouping sets.

use super::window::specification;
use super::{Generator, add_new, clause, names, select};
use crate::fuzz::schema::{Relation, Role, SortKey, Value};
use crate::fuzz::trial::Shape;

impl Generator<'_> {
    pub(super) fn grouping(&mut self) -> Relation {
        let from = self.from();
        let keys = if self.chance(10) { Vec::new() } else { self.some(&from.columns, 2) };
        self.grouped_by(from, keys.into_iter().map(|key| key.with_role(Role::Key)).collect())
    }

    pub(super) fn grouped_by(&mut self, from: Relation, keys: Vec<Value>) -> Relation {
        let (guard, quotient) = self.guarded_quotient(&from.columns).unzip();
        let mut rest = self.filtered(&from, guard.into_iter().collect());
        let has_sets = !keys.is_empty() && self.chance(16);
        let (keys, group_by) = match has_sets {
            true => self.part("sets", |this| this.grouping_sets(keys, &from.columns)),
            false => (keys.clone(), names(&keys)),
        };
        rest += &clause("GROUP BY", &group_by);
        let mut outputs = keys.clone();
        for _ in 0..=self.position(3) {
            outputs.push(self.aggregate(&from.columns));
        }
        outputs.extend(quotient.map(|quotient| Value::integer(format!("sum({}::int)", quotient.sql))));
        if self.chance(if from.has(Role::Rank) { 70 } else { 8 }) {
            outputs.extend(self.probing_aggregate(&from.columns));
        }
        if !keys.is_empty() && !has_sets && self.chance(10) {
            outputs.push(Value::integer("count(*)").nonzero_if(true));
        }
        if self.chance(15) {
            let aggregate = self.aggregate(&from.columns);
            rest += &clause("HAVING", &self.comparison(&aggregate));
        }
        if self.chance(if has_sets { 50 } else { 15 }) {
            let partition: Vec<_> = keys.iter().take(1).cloned().map(SortKey::ascending).collect();
            let largest_first = SortKey { value: outputs[keys.len()].clone(), descending: true, nulls_first: true };
            outputs.push(Value::rank(format!("rank() OVER ({})", specification(&partition, &[largest_first]))));
        }
        select("SELECT", &outputs, &rest, from.rows.min(8usize.pow(keys.len() as u32)))
    }

    /// The keys, perhaps with an expression and a constant more, and a GROUP BY list that names them by position.
    fn grouping_sets(&mut self, mut keys: Vec<Value>, columns: &[Value]) -> (Vec<Value>, String) {
        self.note(Shape::GroupingSets);
        if self.chance(35) {
            add_new(&mut keys, [self.expression(columns).with_role(Role::Key)]);
        }
        if self.chance(35) {
            self.note(Shape::ConstantInGroupingSets);
            keys.push(self.constant().with_role(Role::Key));
        }
        let positions: Vec<_> = (1..=keys.len()).map(|position| position.to_string()).collect();
        let (all, (last, others)) = (positions.join(", "), positions.split_last().expect("a key"));
        let sets = match self.position(4) {
            0 => format!("ROLLUP ({all})"),
            1 => [others, &[format!("ROLLUP ({last})")]].concat().join(", "),
            2 => format!("GROUPING SETS (({all}), ({}))", self.pick(&positions)),
            _ => format!("GROUPING SETS (({}), ({last}))", others.join(", ")),
        };
        (keys.into_iter().map(|key| key.repeated().nonzero_if(false)).collect(), sets)
    }
}
