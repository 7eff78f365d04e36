//! Windows, and how far each window function looks.

use super::operator::{Definition, Key};
use super::scalar::{Handle, Scalar};
use crate::optimizer::decision::RankFunction;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub number: u32,
    pub partition: Vec<Key>,
    pub order: Vec<Key>,
    pub frame: Handle,
    pub offsets: Vec<Scalar>,
    pub functions: Vec<WindowFunction>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowFunction {
    pub name: String,
    pub definition: Definition,
    pub reach: Reach,
}

/// The rows of its partition on which a window function's value depends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Rank(RankFunction),
    /// The first row.
    First,
    /// The rows up to the current one.
    Earlier,
    /// The rows up to the last peer of the current one.
    Peers,
    /// Only the number of rows in the partition.
    PartitionCount,
    /// The least value of the argument in the partition, or if `descending` the greatest, as for `min` and `max`.
    Extreme {
        descending: bool,
    },
    /// Rows after the current one too.
    Later,
}

impl Window {
    /// The ranking functions, with the one that keeps the fewest rows first.
    pub fn ranks(&self) -> impl Iterator<Item = (RankFunction, &WindowFunction)> {
        [RankFunction::RowNumber, RankFunction::Rank, RankFunction::DenseRank].into_iter().flat_map(|rank| {
            self.functions.iter().filter(move |function| function.reach == Reach::Rank(rank)).map(move |f| (rank, f))
        })
    }

    /// Whether each of this window's partitions lies within one of `other`'s.
    pub fn partitions_within(&self, other: &Window) -> bool {
        other.partition.iter().all(|key| self.partition.iter().any(|own| own.groups_like(key)))
    }
}
