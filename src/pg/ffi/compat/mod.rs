//! Every difference between PostgreSQL versions, behind one signature.

pub mod parse;
pub mod plans;

pub mod shared_cte;

pub mod topn;
