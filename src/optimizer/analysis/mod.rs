//! What can be proved about a plan. The rules rest on these, and none of them changes a plan.

pub mod certainty;
pub mod cte_catalog;
pub mod demand;
pub mod early_errors;
pub mod equivalence;
pub mod lineage;
pub mod order_use;
pub mod predicate;
pub mod qual_order;
pub mod rank_bound;
pub mod restriction;
pub mod walk;
