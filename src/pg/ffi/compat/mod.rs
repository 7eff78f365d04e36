//! Every difference between PostgreSQL versions, behind one signature.

pub mod columns;
pub mod files;
pub mod parse;
pub mod plans;
pub mod privileges;
pub mod server;
pub mod shared_cte;
pub mod topn;
