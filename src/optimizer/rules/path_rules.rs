//! The rules that act on the planner's paths and estimates, and not on the logical plan.
//!
//! They need what only the planner knows, so their code is in the path hooks. They run only while one of our rewritten
//! queries is planned. Here they get the names by which users see them and turn them off.

use super::Family;

pub struct PathRule {
    pub name: &'static str,
    pub family: Family,
}

/// Caches a correlated aggregate over a stored CTE for each distinct outer value.
pub const MEMOIZE_CTE_AGGREGATE: PathRule = PathRule { name: "memoize_cte_aggregate", family: Family::Cte };
/// Gives a stored CTE's columns the statistics of the table columns that they come from.
pub const CTE_COLUMN_STATISTICS: PathRule = PathRule { name: "cte_column_statistics", family: Family::Cte };
/// Raises the row estimate of a stored CTE whose join on several columns is taken for about one row.
pub const CTE_ROW_ESTIMATE: PathRule = PathRule { name: "cte_row_estimate", family: Family::Cte };
/// Plans for several rows where nothing proves a stored CTE's estimate of one.
pub const CTE_GUESSED_AT_ONE_ROW: PathRule = PathRule { name: "cte_guessed_at_one_row", family: Family::Cte };
/// Keeps the filter on a rank from counting twice in the estimate of a subquery that is cut, and passes on the numbers
/// of distinct values of a table that is cut.
pub const CUT_ROW_ESTIMATE: PathRule = PathRule { name: "cut_row_estimate", family: Family::TopN };
/// Has postgres_fdw ask each foreign server below a cut for only the rows within the bound.
pub const REMOTE_TOPN: PathRule = PathRule { name: "remote_topn", family: Family::TopN };
/// Replaces a nested loop without an index by a hash join.
pub const HASH_JOIN_FOR_LOOP: PathRule = PathRule { name: "hash_join_for_loop", family: Family::Either };
/// Shows the rules the body of a SQL function in FROM. Unlike the others it runs before lifting, on the Query.
pub const INLINE_SQL_FUNCTION: PathRule = PathRule { name: "inline_sql_function", family: Family::Either };

pub const PATH_RULES: &[PathRule] = &[
    MEMOIZE_CTE_AGGREGATE,
    CTE_COLUMN_STATISTICS,
    CTE_ROW_ESTIMATE,
    CTE_GUESSED_AT_ONE_ROW,
    CUT_ROW_ESTIMATE,
    REMOTE_TOPN,
    HASH_JOIN_FOR_LOOP,
    INLINE_SQL_FUNCTION,
];
