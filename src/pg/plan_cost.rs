//! The cost by which trial plans are compared.

use std::collections::{BTreeMap, HashSet};

use pgrx::pg_sys::{self, Const, NodeTag, Oid, Plan, PlannedStmt, TargetEntry};

use super::compat::parse::total_cost;
use super::node::{Node, cells, members};
use super::plan_tree::{children, scanned_table};

/// A stored row's header and length.
const ROW_OVERHEAD_BYTES: f64 = 24.0;

/// The share of a page's price that a second scan of a table saves by finding it cached.
const CACHED_PAGE_SAVING: f64 = 0.5;
/// A scan under a LIMIT was never charged in full, so the savings count for at most this share of the cost.
const MOST_SAVED: f64 = 0.3;
const UNFORESEEN_LOOPS: f64 = 3.0;

/// PostgreSQL's own, corrected for what favours a stored CTE over copies. It charges nothing for writing and reading a
/// CTE that does not fit in memory, and charges each scan of a table as if it were the first.
pub fn of(statement: Node<PlannedStmt>) -> f64 {
    let Some(top) = statement.top() else { return 0.0 };
    // SAFETY: a finished statement lists subplans or nulls.
    let subplans = unsafe { cells(statement.subplans) };
    // SAFETY: as above.
    let subplan = |index: usize| unsafe { Node::<Plan>::from_ptr(subplans.get(index)?.ptr_value.cast()) };
    let mut pending: Vec<_> = (0..subplans.len()).filter_map(subplan).chain([top]).collect();
    let mut readers = BTreeMap::<usize, f64>::new();
    let (mut scanned, mut saved, mut at_risk) = (HashSet::new(), 0.0, 0.0);
    while let Some(plan) = pending.pop() {
        at_risk += repeated_work(plan).unwrap_or(0.0);
        let table = scanned_table(statement, plan).filter(|_| plan.is::<pg_sys::SeqScan>());
        if let Some(table) = table.filter(|&table| !scanned.insert(table)) {
            saved += saving_on_second_scan(table);
        }
        if let Some(reader) = plan.cast::<pg_sys::CteScan>() {
            *readers.entry(reader.ctePlanId as usize - 1).or_default() += 1.0;
        }
        pending.extend(children(plan));
    }
    let spills = readers.into_iter().filter_map(|(cte, readers)| Some(spill_cost(subplan(cte)?) * (1.0 + readers)));
    total_cost(top) + spills.sum::<f64>() + at_risk - saved.min(MOST_SAVED * top.total_cost)
}

/// What a loop that computes its whole inner side for each outer row would add, were its few outer rows a few more.
fn repeated_work(plan: Node<Plan>) -> Option<f64> {
    let join = plan.cast::<pg_sys::NestLoop>().filter(|it| it.nestParams.is_null() && !it.join.joinqual.is_null())?;
    // SAFETY: a join has both sides.
    let inner = unsafe { Node::from_ptr(join.join.plan.righttree) }?;
    (inner.type_ != NodeTag::T_Material).then_some(UNFORESEEN_LOOPS * inner.total_cost)
}

fn saving_on_second_scan(table: Oid) -> f64 {
    // SAFETY: the planner has locked the table. The rest are plain reads of settings.
    unsafe {
        let pages = (*pgrx::PgRelation::open(table).rd_rel).relpages;
        let is_cached = pages <= pg_sys::effective_cache_size;
        if is_cached { f64::from(pages) * pg_sys::seq_page_cost * CACHED_PAGE_SAVING } else { 0.0 }
    }
}

/// One pass over the producer's rows on disk, or nothing if they stay in memory.
fn spill_cost(producer: Node<Plan>) -> f64 {
    // SAFETY: a plan lists target entries. The rest are a catalog lookup and plain reads of settings.
    unsafe {
        let constants = members::<TargetEntry>(producer.targetlist).filter_map(|entry| entry.value()?.cast::<Const>());
        let pruned = constants.filter(|constant| constant.constisnull);
        let unused: i32 = pruned.map(|null| pg_sys::get_typavgwidth(null.consttype, null.consttypmod)).sum();
        let bytes = producer.plan_rows * (f64::from((producer.plan_width - unused).max(0)) + ROW_OVERHEAD_BYTES);
        let spills = bytes > f64::from(pg_sys::work_mem) * 1024.0;
        if spills { bytes / f64::from(pg_sys::BLCKSZ) * pg_sys::seq_page_cost } else { 0.0 }
    }
}
