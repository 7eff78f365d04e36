//! The rules that find two spellings of a join equal.

pub mod commute_join;
pub mod normalize_inner_joins;
