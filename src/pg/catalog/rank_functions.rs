//! The `pg_proc` entries of the window functions that rank rows.

use pgrx::pg_sys::{self, Oid};

use crate::optimizer::decision::RankFunction;

pub fn oid_of(function: RankFunction) -> Oid {
    Oid::from(match function {
        RankFunction::RowNumber => pg_sys::F_ROW_NUMBER,
        RankFunction::Rank => pg_sys::F_RANK_,
        RankFunction::DenseRank => pg_sys::F_DENSE_RANK_,
    })
}

/// The inverse of [`oid_of`]. `None` for any other function.
pub fn rank_function(oid: Oid) -> Option<RankFunction> {
    [RankFunction::RowNumber, RankFunction::Rank, RankFunction::DenseRank].into_iter().find(|&it| oid_of(it) == oid)
}
