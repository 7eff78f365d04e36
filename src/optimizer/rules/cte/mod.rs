//! The rules for CTEs and repeated subqueries.

pub mod bounds_into_producer;
pub mod filter_into_producer;
pub mod inline_cte;
pub mod inline_cte_reader;
pub mod prune_producer_columns;
pub mod share_cte;
pub mod share_repeated_subquery;
