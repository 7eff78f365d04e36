//! Reads a finished plan.

use pgrx::pg_sys::{self, NodeTag, Oid, Plan, PlannedStmt, RangeTblEntry};

use super::node::{Node, accessors, cells, members};

accessors!(PlannedStmt { top: node(planTree) -> Plan });
accessors!(Plan {
    input: node(lefttree) -> Plan,
    outputs: list(targetlist) -> TargetEntry,
    conditions: list(qual) -> Node,
    init_plans: list(initPlan) -> SubPlan,
});
accessors!(Limit { count: node(limitCount) -> Node, offset: node(limitOffset) -> Node });
accessors!(ForeignScan { parameters: list(fdw_exprs) -> Node, remote_conditions: list(fdw_recheck_quals) -> Node });
accessors!(WindowAgg { run_conditions: list(runConditionOrig) -> Node });

impl Node<Plan> {
    /// The `Index Cond` or `Recheck Cond` of a scan. Empty for any other node.
    pub fn index_conditions(self) -> Vec<Node> {
        // SAFETY: each arm reads the type that the tag names, and a list of expressions.
        unsafe {
            members(match self.type_ {
                NodeTag::T_IndexScan => (*self.as_ptr::<pg_sys::IndexScan>()).indexqualorig,
                NodeTag::T_IndexOnlyScan => (*self.as_ptr::<pg_sys::IndexOnlyScan>()).indexqual,
                NodeTag::T_BitmapHeapScan => (*self.as_ptr::<pg_sys::BitmapHeapScan>()).bitmapqualorig,
                _ => std::ptr::null_mut(),
            })
            .collect()
        }
    }

    pub fn is_join(self) -> bool {
        matches!(self.type_, NodeTag::T_NestLoop | NodeTag::T_HashJoin | NodeTag::T_MergeJoin)
    }

    /// The `Join Filter`. Empty for a node that is not a join.
    pub fn join_conditions(self) -> Vec<Node> {
        if self.is_join() {
            // SAFETY: each kind of join starts with a Join, whose field lists expressions.
            unsafe { members((*self.as_ptr::<pg_sys::Join>()).joinqual) }.collect()
        } else {
            Vec::new()
        }
    }
}

/// The subplan with this `plan_id`, from 1. `None` if the planner removed it as unused.
pub fn subplan(statement: Node<PlannedStmt>, id: usize) -> Option<Node<Plan>> {
    // SAFETY: a finished statement lists subplans or nulls.
    unsafe { Node::from_ptr(cells(statement.subplans).get(id.checked_sub(1)?)?.ptr_value.cast()) }
}

/// Each subplan, with its id.
pub fn subplans(statement: Node<PlannedStmt>) -> impl Iterator<Item = (usize, Node<Plan>)> {
    // SAFETY: the list is live.
    let count = unsafe { cells(statement.subplans) }.len();
    (1..=count).filter_map(move |id| Some((id, subplan(statement, id)?)))
}

/// The range table entry with this index, from 1.
pub fn range_entry(statement: Node<PlannedStmt>, index: pg_sys::Index) -> Option<Node<RangeTblEntry>> {
    // SAFETY: the list holds range table entries.
    unsafe { Node::from_ptr(cells(statement.rtable).get((index as usize).checked_sub(1)?)?.ptr_value.cast()) }
}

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
    // SAFETY: each of these nodes starts with a Scan.
    Some(range_entry(statement, unsafe { (*plan.as_ptr::<pg_sys::Scan>()).scanrelid })?.relid)
}

/// The index that a node reads.
pub fn scanned_index(plan: Node<Plan>) -> Option<Oid> {
    let only = || plan.cast::<pg_sys::IndexOnlyScan>().map(|scan| scan.indexid);
    let bitmap = || plan.cast::<pg_sys::BitmapIndexScan>().map(|scan| scan.indexid);
    plan.cast::<pg_sys::IndexScan>().map(|scan| scan.indexid).or_else(only).or_else(bitmap)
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

/// Every node of the statement, those of its subplans too.
pub fn all_nodes(statement: Node<PlannedStmt>) -> impl Iterator<Item = Node<Plan>> {
    nodes_from(subplans(statement).map(|(_, plan)| plan).chain(statement.top()).collect())
}

/// These nodes, and all below them.
pub fn nodes_from(mut pending: Vec<Node<Plan>>) -> impl Iterator<Item = Node<Plan>> {
    std::iter::from_fn(move || pending.pop().inspect(|&plan| pending.extend(children(plan))))
}
