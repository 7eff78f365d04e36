//! Between a Query and the optimizer's logical plan: lifting one into the other, and lowering it again.

pub mod blocks;
pub mod carrier;
pub mod deparse;
pub mod factory;
pub mod lift;
pub mod lower;
pub mod precheck;
pub mod sql_functions;
pub mod templates;
