//! What the rules share that replace a table by the first rows of its groups.
//!
//! A [`Cut`] says which rows those are, and a [`Table`] makes the subquery that returns them: a `DISTINCT ON` or a rank
//! with a filter, which the push-down step then gives a `PartitionTopN`. The subquery has the table's name and all of
//! its columns, so the rest of the block stays as it is.

pub mod clauses;
mod index_order;
pub mod ranked;
mod table;
pub mod thinning;

pub use self::table::{Cut, Table, check_new_keys};
