//! Drops the rows of a stream that cannot rank within a bound in their partition.
//!
//! The output is a superset of the rows that do rank. A sort and a window above decide the rest,
//! so letting a row through is always correct, and it is the answer to every shortage.

mod arena;
pub mod estimate;
mod governor;
pub mod numeric;
mod pruner;
pub mod ranker;
pub mod skipper;
mod table;
#[cfg(test)]
mod tests;

pub use crate::optimizer::decision::RankFunction;
pub use governor::{Forecast, Thresholds};
pub use pruner::{Config, Input, Output, Pruner, ROWS_PER_STREAMED_PARTITION, Statistics};
pub use table::Candidate;
