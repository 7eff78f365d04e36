//! The optimizer's output: changes to the Query. A list of edits is applied in order.

use super::decision::{Bound, RankFunction, SharedReadDecision, TopNClause, TopNDecision};
use super::plan::{BlockId, Column, Origin, Scalar};

/// A CTE is named by the block that is its body. Conditions read its columns as [`super::plan::Source::OUTPUT`].
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    /// Gives a reader its own copy of the body.
    Inline {
        reader: Origin,
        cte: BlockId,
        /// If set, the copy is planned apart, and of the reader's conditions only these reach it.
        fence: Option<Vec<Scalar>>,
    },
    /// Stores a CTE that PostgreSQL would inline.
    Store(BlockId),
    /// Makes one CTE of these equal blocks, and each of them a plain reader of it.
    Share(Vec<BlockId>),
    PassKeys(KeyPass),
    CutEarly(EarlyCut),
    RewriteProducer {
        cte: BlockId,
        filter: Vec<Scalar>,
        pruned: Vec<Column>,
    },
    TopN {
        decision: TopNDecision,
        values: Vec<Scalar>,
    },
    SharedRead {
        reader: Origin,
        decision: SharedReadDecision,
    },
}

impl Edit {
    /// What the edit does, for the report of one that could not be applied.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Inline { .. } => "inline a CTE",
            Self::Store(_) => "store a CTE",
            Self::Share(_) => "share a subquery",
            Self::PassKeys(_) => "pass join keys into a window",
            Self::CutEarly(_) => "cut a table below its join",
            Self::RewriteProducer { .. } => "filter or prune a CTE",
            Self::TopN { .. } => "mark a cut",
            Self::SharedRead { .. } => "mark a reader of a CTE",
        }
    }

    pub fn relies_on_exact_cut(&self) -> bool {
        matches!(self, Self::CutEarly(cut) if cut.needs_exact_cut_above)
    }

    /// Whether it has no use on a server without the extension.
    pub fn is_for_our_nodes(&self) -> bool {
        matches!(self, Self::TopN { .. } | Self::SharedRead { .. })
    }
}

/// Ranks a table's rows below its joins, and keeps those within the bound.
#[derive(Clone, Debug, PartialEq)]
pub struct EarlyCut {
    pub table: Origin,
    /// The clause of the table's block that the cut follows from.
    pub ranking: TopNClause,
    pub function: RankFunction,
    pub partition: Vec<Column>,
    /// Each with its place among that clause's order keys.
    pub order: Vec<(Column, usize)>,
    pub bound: Bound<Scalar>,
    /// The conditions that move below the cut, and their clauses and places there.
    pub filter: Vec<Scalar>,
    pub moved: Vec<(Origin, usize)>,
    /// It changes the rows past the bound above the join, which could raise an error unless an exact cut drops them.
    pub needs_exact_cut_above: bool,
}

/// Puts conditions on a ranked subquery's partition keys below its window.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyPass {
    /// The WHERE or ON clause that holds the conditions.
    pub clause: Origin,
    /// Their places among that clause's ANDed conditions.
    pub conditions: Vec<usize>,
    /// The subquery's place in the same block.
    pub subquery: usize,
    /// The blocks from that subquery down to the one with the window.
    pub path: Vec<BlockId>,
    pub ranking: TopNClause,
    /// For each column of the subquery that the conditions read (from 1), its place among the partition keys.
    pub keys: Vec<(usize, usize)>,
    pub kind: KeyPassKind,
    /// The conditions read no FROM item that is written after the subquery.
    pub reads_earlier_items: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyPassKind {
    /// Equalities with other FROM items. They are copied, and the subquery becomes LATERAL.
    Lateral,
    /// Equalities with an outer query's row. They are copied.
    Correlated,
    /// IN or EXISTS tests. They are moved, since a second copy could give another answer.
    SemiJoin,
    /// The subquery is that of an IN test, and no FROM item. It gets a copy of the test's equality.
    IntoSublink,
}
