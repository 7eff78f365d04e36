//! What the planner tells the executor, in `custom_private`.

use pgrx::pg_sys::{List, Oid};
use serde::{Deserialize, Serialize};

use crate::algo::topn::Forecast;
use crate::optimizer::decision::{Bound, RankFunction, TopNClause};
use crate::pg::ffi::private_data;
use crate::pg::scan::tuple::key_spec::KeySpec;

/// Which part of the input a node sees. The terms are those of partial aggregation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodePhase {
    /// Sees every row.
    Complete,
    /// Sees one worker's rows, or one table's.
    Partial,
    /// Sees what the partial nodes kept.
    Final,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StrategySpec {
    Hash(HashSpec),
    Exact(ExactSpec),
    Index(IndexSpec),
    /// Reads sorted rows, and returns exactly those within the bound.
    Sorted,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HashSpec {
    pub forecast: Forecast,
    /// Whether a rescan that changes only the bound may return the same rows again.
    pub replay: bool,
    /// Whether to keep only keys and TIDs, if the child allows it. Never with `replay` or with weights.
    pub refetch: bool,
    /// Whether the input is ordered by the partition keys, and the output must be. Never with `refetch`.
    pub streams: bool,
    /// Whether rows that do not fit may go to files.
    pub spills: bool,
    /// Whether the best rows are expected at the end of the child's table, so that its scan is to start there.
    pub starts_near_end: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExactSpec {
    /// The expected size of all stored rows, in all processes.
    pub bytes: f64,
    /// Whether to keep only keys and TIDs, if the child allows it.
    pub refetch: bool,
    /// The rows up to this rank are dropped.
    pub lower_bound: u64,
    /// The ranks that follow the child's columns in the scan tuple. There are none for DISTINCT ON.
    pub functions: Vec<RankFunction>,
}

/// A partition key that is a column of the index.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IndexColumn {
    /// Its position in the index, from 1.
    pub number: i16,
    /// The key, with the order in which the scan meets its values.
    pub key: KeySpec,
    /// Whether the scan meets larger values first.
    pub descending: bool,
    /// The operator for which `column op value` holds if the scan meets the column's value after `value`.
    pub later_operator: Oid,
    /// The type that the index's operators take.
    pub input_type: Oid,
}

/// `= ANY (array)` on the first partition key, whose values the node takes one at a time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeyList {
    /// Sorts the array's elements in the order of the scan.
    pub key: KeySpec,
    pub element_type: Oid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexSpec {
    pub index: Oid,
    /// The columns of the partition keys, in index order. The one that `list` fixes is left out.
    pub columns: Vec<IndexColumn>,
    pub list: Option<KeyList>,
    /// See [`crate::algo::topn::skipper::Walk::locates_partitions`].
    pub locates_partitions: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The query block and the clause that are cut, for the trace.
    pub origin: (u32, TopNClause),
    pub function: RankFunction,
    /// Each value is a position in the plan's `custom_exprs`.
    pub bound: Bound<usize>,
    pub partition: Vec<KeySpec>,
    pub order: Vec<KeySpec>,
    pub phase: NodePhase,
    /// Whether the last output column counts the input rows that a row stands for.
    pub weighted: bool,
    pub strategy: StrategySpec,
}

impl Spec {
    /// Whether the child's last column is a weight already.
    pub fn reads_weight(&self) -> bool {
        self.weighted && self.phase == NodePhase::Final
    }

    /// Splits the child's columns into those that a stored row holds, and the position of any weight.
    pub fn split_weight<'a>(&self, sources: &'a [(usize, Oid)]) -> (&'a [(usize, Oid)], Option<usize>) {
        match sources.split_last() {
            Some(((weight, _), others)) if self.reads_weight() => (others, Some(*weight)),
            _ => (sources, None),
        }
    }

    /// The spec in a `custom_private` list, and the lists that were packed with it.
    ///
    /// # Safety
    /// `private` came from [`private_data::pack`], or is a copy of such a list.
    pub unsafe fn unpack<const N: usize>(private: *mut List) -> (Self, [*mut List; N]) {
        // SAFETY: the list has the layout that `pack` gives.
        unsafe { private_data::unpack(private) }
            .unwrap_or_else(|| pgrx::error!("PartitionTopN was planned by another version of pg_winnow"))
    }
}
