//! The other window functions of a block that ranks its rows.

use super::window::{Ranking, specification};
use super::{Generator, when};
use crate::fuzz::schema::{Class, Role, Value};
use crate::fuzz::trial::Shape;

/// How another window differs from the ranking's.
#[derive(Clone, Copy, PartialEq)]
enum Difference {
    Frame,
    FewerPartitionKeys,
    PartitionKeys,
    Order,
}

impl Generator<'_> {
    /// Another window function beside the rank. Many of these need rows past the bound.
    pub(super) fn companion(&mut self, ranking: &Ranking) -> Value {
        self.part("companion", |this| {
            let aggregate = this.aggregate(&ranking.carried);
            let Value { sql: x, class, .. } = this.column(&ranking.carried);
            let (call, partition) = (&aggregate.sql, specification(&ranking.partition, &[]));
            let by_position = when(ranking.ties_broken, 2);
            match this.weighted(&[4, 2, 2, 1, 1, 1, by_position, by_position, by_position / 2]) {
                0 => Value::integer(format!("count(*) OVER ({partition})")).nonzero_if(true),
                1 => Value::rank(format!("{}() OVER w", this.pick(&["rank", "dense_rank"]))),
                2 => Value::new(format!("{call} OVER w"), aggregate.class),
                3 => Value::new(format!("{call} OVER ({})", this.pick(&[&*partition, ""])), aggregate.class),
                4 => Value::rank(format!("rank() OVER ({partition} ORDER BY {x})")),
                5 => Value::new(format!("{}() OVER w", this.pick(&["percent_rank", "cume_dist"])), Class("float8")),
                6 => Value::new(
                    format!("{}({x}) OVER w", this.pick(&["lag", "lead", "first_value", "last_value"])),
                    class,
                ),
                7 => {
                    let end = this.pick(&["CURRENT ROW", "1 PRECEDING", "1 FOLLOWING", "UNBOUNDED FOLLOWING"]);
                    Value::new(format!("{call} OVER (w ROWS BETWEEN 2 PRECEDING AND {end})"), aggregate.class)
                }
                _ => Value::integer("ntile(3) OVER w"),
            }
        })
    }

    /// Functions over windows that resemble the ranking's.
    /// From 16 on, PostgreSQL gives each rank a ROWS frame, and then merges the windows that have become equal.
    pub(super) fn sibling_windows(&mut self, ranking: &Ranking) -> Vec<Value> {
        use Difference::*;
        let mut calls = Vec::new();
        for (difference, chance) in [(FewerPartitionKeys, 75), (Frame, 75), (PartitionKeys, 15), (Order, 15)] {
            if self.chance(chance) {
                self.note(Shape::SeveralWindows);
                calls.push(self.sibling_window(ranking, difference));
            }
        }
        calls
    }

    fn sibling_window(&mut self, ranking: &Ranking, difference: Difference) -> Value {
        self.part("companion", |this| {
            let (mut partition, mut order) = (ranking.partition.clone(), ranking.order.clone());
            let other_keys = this.some(&ranking.carried, 2);
            match difference {
                Difference::Frame => {}
                Difference::FewerPartitionKeys => drop(partition.pop()),
                Difference::PartitionKeys => partition = this.sort_keys(other_keys),
                Difference::Order => order = this.sort_keys(other_keys),
            }
            let same_keys = difference == Difference::Frame;
            let frames = ["", " ROWS UNBOUNDED PRECEDING", " ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"];
            let frame = frames[this.weighted(&[when(!same_keys, 12), 4, 1])];
            let window = format!("({}{frame})", specification(&partition, &order));
            // Under other keys, rows that are alike could come in another order than under the ranking's.
            let by_position =
                same_keys && ranking.ties_broken || order.iter().any(|key| key.value.role == Role::Unique);
            let ranks = if same_keys { 1 } else { 8 };
            match this.weighted(&[ranks, when(by_position, 1), when(by_position || frame.is_empty(), 3)]) {
                0 => Value::rank(format!("{}() OVER {window}", this.pick(&["rank", "dense_rank"]))),
                1 => Value::rank(format!("row_number() OVER {window}")),
                _ => {
                    let aggregate = this.aggregate(&ranking.carried);
                    Value::new(format!("{} OVER {window}", aggregate.sql), aggregate.class)
                }
            }
        })
    }
}
