//! Safe ways to call PostgreSQL, and to read and build its nodes. Nothing here knows what pg_winnow is for.

pub mod allocator;
pub mod compat;
pub mod error_copies;
pub mod errors;
pub mod guc;
pub mod lsyscache;
pub mod memory;
pub mod node;
pub mod pathkeys;
pub mod plan_cache;
pub mod plan_tree;
pub mod planner_fields;
pub mod private_data;
pub mod query_fields;
pub mod raw;
pub mod shared_table;
pub mod subtransaction;
pub mod temp_file;
pub mod unbuffered_file;
pub mod walk;
