//! Plans a statement's rewritten forms, and decides whether one of them replaces PostgreSQL's own plan.

pub mod cursor;
pub mod hazards;
pub mod hypothetical;
pub mod incumbent;
pub mod loop_guard;
pub mod next_planner;
pub mod pipeline;
pub mod pricing;
pub mod rollout;
pub mod trial;
