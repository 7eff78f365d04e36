//! The cost by which trial plans are compared.

use std::collections::BTreeMap;

use pgrx::pg_sys::{self, Const, NodeTag, Plan, PlannedStmt, TargetEntry};

use super::compat::parse::total_cost;
use super::node::{Node, cells, members};

/// A stored row's header and length.
const ROW_OVERHEAD_BYTES: f64 = 24.0;

/// PostgreSQL's own, plus what it leaves out: writing and reading the CTEs that do not fit in memory.
pub fn of(statement: Node<PlannedStmt>) -> Option<f64> {
    // SAFETY: a finished statement has a tree, and lists subplans or nulls.
    let (top, subplans) = unsafe { (Node::from_ptr(statement.planTree)?, cells(statement.subplans)) };
    // SAFETY: as above.
    let subplan = |index: usize| unsafe { Node::<Plan>::from_ptr(subplans.get(index)?.ptr_value.cast()) };
    let mut pending: Vec<_> = (0..subplans.len()).filter_map(subplan).chain([top]).collect();
    let mut readers = BTreeMap::<usize, f64>::new();
    while let Some(plan) = pending.pop() {
        if let Some(reader) = plan.cast::<pg_sys::CteScan>() {
            *readers.entry(reader.ctePlanId as usize - 1).or_default() += 1.0;
        }
        pending.extend(children(plan));
    }
    let spills = readers.into_iter().filter_map(|(cte, readers)| Some(spill_cost(subplan(cte)?) * (1.0 + readers)));
    Some(total_cost(top) + spills.sum::<f64>())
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

fn children(plan: Node<Plan>) -> Vec<Node<Plan>> {
    // SAFETY: each arm reads the type that the tag names. All of these fields hold plans or nulls.
    unsafe {
        let (others, single) = match plan.type_ {
            NodeTag::T_Append => ((*plan.as_ptr::<pg_sys::Append>()).appendplans, plan.lefttree),
            NodeTag::T_MergeAppend => ((*plan.as_ptr::<pg_sys::MergeAppend>()).mergeplans, plan.lefttree),
            NodeTag::T_CustomScan => ((*plan.as_ptr::<pg_sys::CustomScan>()).custom_plans, plan.lefttree),
            NodeTag::T_SubqueryScan => (std::ptr::null_mut(), (*plan.as_ptr::<pg_sys::SubqueryScan>()).subplan),
            _ => (std::ptr::null_mut(), plan.lefttree),
        };
        members(others).chain(Node::from_ptr(single)).chain(Node::from_ptr(plan.righttree)).collect()
    }
}
