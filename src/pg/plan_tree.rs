//! Reads a finished plan.

use pgrx::pg_sys::{self, NodeTag, Oid, Plan, PlannedStmt, RangeTblEntry};

use super::node::{Node, accessors, cells, members};

accessors!(PlannedStmt { top: node(planTree) -> Plan });

/// The table that a scan node reads.
pub fn scanned_table(statement: Node<PlannedStmt>, plan: Node<Plan>) -> Option<Oid> {
    use NodeTag::{
        T_BitmapHeapScan, T_CustomScan, T_ForeignScan, T_IndexOnlyScan, T_IndexScan, T_SampleScan, T_SeqScan,
        T_TidRangeScan, T_TidScan,
    };
    let scans = [
        T_SeqScan,
        T_SampleScan,
        T_IndexScan,
        T_IndexOnlyScan,
        T_BitmapHeapScan,
        T_TidScan,
        T_TidRangeScan,
        T_ForeignScan,
        T_CustomScan,
    ];
    scans.contains(&plan.type_).then_some(())?;
    // SAFETY: each of these nodes starts with a Scan, and the list holds range table entries.
    unsafe {
        let index = ((*plan.as_ptr::<pg_sys::Scan>()).scanrelid as usize).checked_sub(1)?;
        Some(Node::<RangeTblEntry>::from_ptr(cells(statement.rtable).get(index)?.ptr_value.cast())?.relid)
    }
}

pub fn children(plan: Node<Plan>) -> Vec<Node<Plan>> {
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
