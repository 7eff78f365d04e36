//! Drops the rows of a stream that cannot rank within a bound in their partition.
//!
//! [`Pruner`] is the hash strategy and [`skipper`] the index strategy. Their output is a superset of the rows that do
//! rank, and a Sort and a WindowAgg above decide the rest. So passing a row through is always correct, and is the last
//! resort whenever memory is short.
//!
//! [`ranker`] is the sorted strategy, and [`exact`] the exact strategy. These return just the rows that rank.

mod arena;
pub mod estimate;
pub mod exact;
mod governor;
pub mod numeric;
mod pruner;
pub mod ranker;
pub mod skipper;
mod table;
#[cfg(test)]
mod tests;

pub use governor::{Forecast, Thresholds};
pub use pruner::{Config, Emitted, Input, Pruner, ROWS_PER_STREAMED_PARTITION, Statistics};
pub use table::Candidate;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum RankFunction {
    RowNumber,
    Rank,
    DenseRank,
}

impl RankFunction {
    pub fn name(self) -> &'static str {
        match self {
            Self::RowNumber => "row_number",
            Self::Rank => "rank",
            Self::DenseRank => "dense_rank",
        }
    }
}
