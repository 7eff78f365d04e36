//! What the catalog says about types, tables and functions.

pub mod expr_facts;
pub mod relation;
pub mod types;
