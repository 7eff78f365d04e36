//! What the catalog says about types, tables and functions.

pub mod aggregates;
pub mod expr_facts;
pub mod foreign;
pub mod hypothetical;
pub mod rank_functions;
pub mod relation;
pub mod table_columns;
pub mod types;
