//! The `custom_private` data of a SharedCteScan's path and plan.

use serde::{Deserialize, Serialize};

/// What was known when the path was built, and can no longer be found out when its plan is.
#[derive(Serialize, Deserialize)]
pub struct PathSpec {
    /// Whether enclosing queries pass parameters to the reader's query.
    pub correlated: bool,
    pub plain_probes: u32,
}

/// What the executor needs beside the keys' equalities, which are the plan's `custom_exprs`.
#[derive(Serialize, Deserialize)]
pub struct PlanSpec {
    /// How many probes scan the CTE before indexing starts.
    pub plain_probes: u32,
    /// For each key, whether its left operand is the one that reads the CTE's row.
    pub row_is_left: Vec<bool>,
}
