//! Corrects the row estimates of a stored CTE: one that joins on several columns, one that is guessed at one row, and
//! one that is filtered for its readers.
//!
//! PostgreSQL multiplies the selectivities of a join's equalities as if the columns were independent, and the estimate
//! *collapses* to about one row. But a relation has no more combinations of keys than rows. A reader that is estimated
//! at one row ends up driving nested loops over whole tables.

use pgrx::pg_sys::{self, EquivalenceClass, Plan, PlannerInfo, RangeTblEntry, RelOptInfo, RestrictInfo};

use super::one_row::{GUESSED_ROWS, is_guessed_at_one_row};
use super::reader::{cte_title, producer_of, selectivity};
use crate::optimizer::decision::SharedReadDecision;
use crate::optimizer::report::Decline;
use crate::optimizer::rules::path_rules::{CTE_GUESSED_AT_ONE_ROW, CTE_ROW_ESTIMATE};
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::{Node, members};
use crate::pg::ffi::raw::set_cte_size_estimates;
use crate::pg::ffi::walk::{parameters_in, variables_in};
use crate::pg::report::trace::path_rule;

/// The largest estimate that counts as collapsed. Larger ones seldom lead to a nested loop, and raising the limit would
/// override more estimates that are right.
pub const COLLAPSED_ROWS: f64 = 10.0;

/// The number of rows in the CTE that `entry` reads: the planner's estimate, unless that has collapsed or is a guess.
pub fn stored_rows(entry: Node<RangeTblEntry>, producer: Node<PlannerInfo>, plan: Node<Plan>) -> f64 {
    let raised =
        || Some(corrected_rows(producer, plan)).filter(|&rows| rows > plan.plan_rows).ok_or(Decline::NotApplicable);
    let rows = path_rule(&CTE_ROW_ESTIMATE, || cte_title(entry), raised).unwrap_or(plan.plan_rows);
    let doubted =
        || (rows < GUESSED_ROWS && is_guessed_at_one_row(plan)).then_some(GUESSED_ROWS).ok_or(Decline::NotApplicable);
    path_rule(&CTE_GUESSED_AT_ONE_ROW, || cte_title(entry), doubted).unwrap_or(rows)
}

fn corrected_rows(producer: Node<PlannerInfo>, plan: Node<Plan>) -> f64 {
    let is_plain_join = producer.query().is_some_and(|query| {
        query.limitCount.is_null() && query.havingQual.is_null() && !(query.hasAggs && query.groupClause.is_null())
    });
    if plan.plan_rows > COLLAPSED_ROWS || !is_plain_join {
        return plan.plan_rows;
    }
    let indexes = 1..producer.simple_rel_array_size as pg_sys::Index;
    let inputs = indexes.filter_map(|index| producer.rel(index));
    let inputs: Vec<_> = inputs.filter(|rel| rel.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL).collect();
    // SAFETY: the list holds the producer's join relations.
    let joins = unsafe { members::<RelOptInfo>(producer.join_rel_list) };
    joins.filter_map(|join| rows_with_sane_join(producer, &inputs, join, plan.plan_rows)).fold(plan.plan_rows, f64::max)
}

/// The producer's rows if the keys of `join` find their partners. `None` unless it joins two relations on several
/// columns.
fn rows_with_sane_join(
    producer: Node<PlannerInfo>,
    inputs: &[Node<RelOptInfo>],
    join: Node<RelOptInfo>,
    rows: f64,
) -> Option<f64> {
    // SAFETY: all are sets of relations, and the list holds equivalence classes.
    let (is_within, classes) =
        unsafe { (|part, whole| pg_sys::bms_is_subset(part, whole), members::<EquivalenceClass>(producer.eq_classes)) };
    let (pair, others): (Vec<Node<RelOptInfo>>, Vec<_>) =
        inputs.iter().partition(|rel| is_within(rel.relids, join.relids));
    let [left, right] = pair[..] else { return None };
    let keys = classes.filter(|class| !class.ec_has_const && is_within(join.relids, class.ec_relids)).count();
    // `clamp_row_est` stops at one row, which hides how much the other relations' filters remove.
    let hides_filters = rows <= 1.0 && others.iter().any(|rel| rel.rows < rel.tuples);
    if keys < 2 || hides_filters || join.rows < 1.0 {
        return None;
    }
    // The keys have as many combinations as one side has rows. Which side is unknown, so take the geometric mean.
    let sane = left.rows * right.rows / (left.tuples * right.tuples).sqrt().max(1.0);
    Some((sane * (rows / join.rows).min(1.0)).round())
}

/// Makes a reader's estimates follow [`stored_rows`].
pub fn correct_reader(root: Node<PlannerInfo>, rel: Node<RelOptInfo>, entry: Node<RangeTblEntry>) {
    let Some((producer, plan)) = producer_of(root, entry).filter(|_| !entry.self_reference) else { return };
    let factor = stored_rows(entry, producer, plan) / plan.plan_rows.max(1.0);
    if factor <= 1.0 || rel.rows <= 0.0 {
        return;
    }
    // SAFETY: the relation is a CTE of `root`, and no join has used its size yet.
    unsafe { protect(|| set_cte_size_estimates(root.as_ptr(), rel.as_ptr(), rel.tuples * factor)) };
    for path in rel.paths().into_iter().filter(|path| path.pathtype == pg_sys::NodeTag::T_CteScan) {
        // SAFETY: the path is a CTE Scan of that relation.
        unsafe { pg_sys::cost_ctescan(path.as_ptr(), root.as_ptr(), rel.as_ptr(), path.param_info) };
    }
}

/// Raises a reader's row estimate if its filter was also pushed into the CTE, where its selectivity has already
/// counted.
pub fn discount_producer_filter(root: Node<PlannerInfo>, rel: Node<RelOptInfo>, decision: &SharedReadDecision) {
    if decision.producer_filters == 0 || rel.rows <= 0.0 {
        return;
    }
    let is_counted = |condition: &Node<RestrictInfo>| {
        // A comparison with an outer value cannot have moved into the producer.
        condition.condition().is_some_and(|expression| parameters_in(expression).is_empty())
            && variables_in(condition.condition())
                .iter()
                .all(|column| decision.filtered_columns.contains(&(column.varattno as usize)))
    };
    let others = rel.restrictions().into_iter().filter(|condition| !is_counted(condition));
    // The CTE holds the rows that pass any reader's filter. Assume that each filter contributes equally many.
    let share = rel.tuples / decision.producer_filters as f64 * selectivity(root, rel, others);
    let rows = rel.rows.max(share.round());
    rel.edit(|rel| rel.rows = rows);
    rel.paths().into_iter().for_each(|path| path.edit(|path| path.rows = rows));
}
