//! A *reader* is one reference to a stored CTE. This module decides whether a SharedCteScan can stand in for its CTE
//! Scan.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys::{
    self, CommonTableExpr, NodeTag, Path, Plan, PlanRowMark, PlannerInfo, RangeTblEntry, RelOptInfo, RestrictInfo, Var,
};

use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::{Node, cells, list_of, members, rust_string};
use crate::pg::ffi::raw::clauselist_selectivity;
use crate::pg::ffi::walk::variables_in;
use crate::pg::rewrite::carrier;
use crate::pg::scan::shared_cte::NAME;

/// A reader that a rule has marked, and that a SharedCteScan may run.
#[derive(Clone, Copy)]
pub struct CteReader {
    pub root: Node<PlannerInfo>,
    pub rel: Node<RelOptInfo>,
    /// Whether enclosing queries pass in values, which can change from one scan to the next.
    pub correlated: bool,
    /// Whether the reader's query is likely to run many times over the same stored rows.
    pub repeated: bool,
}

impl CteReader {
    /// Call it while the reader's query is being planned: only then is `plan_params` of the enclosing queries filled
    /// in.
    pub fn new(root: Node<PlannerInfo>, rel: Node<RelOptInfo>) -> Option<Self> {
        if rel.rtekind != pg_sys::RTEKind::RTE_CTE || rel.relid == 0 {
            return None;
        }
        let entry = root.entry(rel.relid).filter(|entry| !entry.self_reference)?;
        carrier::find_shared_read(entry)?;
        let reader = Self {
            root,
            rel,
            correlated: root.is_correlated(),
            repeated: root.enclosing_queries().take(entry.ctelevelsup as usize).any(reruns_its_subquery),
        };
        let columns_are_plain = || {
            let conditions = rel.restrictions().into_iter().chain(rel.join_conditions());
            let expressions = conditions.filter_map(|condition| condition.condition()).chain(rel.outputs());
            // Only a CTE Scan can tell EXPLAIN the fields of an anonymous record.
            reader
                .columns_in(expressions)
                .iter()
                .all(|column| column.varattno > 0 && column.vartype != pg_sys::RECORDOID)
        };
        (rel.lateral_relids.is_null() && !reader.is_locked() && columns_are_plain()).then_some(reader)
    }

    /// Whether the reader has a row mark. EvalPlanQual replaces the row of such a scan, which the index would not
    /// follow.
    fn is_locked(self) -> bool {
        // SAFETY: the list holds row marks, and the set may be null.
        unsafe {
            members::<PlanRowMark>(self.root.rowMarks).any(|mark| {
                mark.rti == self.rel.relid || pg_sys::bms_is_member(mark.rti as i32, self.rel.top_parent_relids)
            })
        }
    }

    /// Whether the CTE may be computed anew during the statement, because values reach it from a query around its WITH.
    /// Call it while the reader's query is being planned.
    pub fn producer_may_run_again(self) -> bool {
        let owner_level = self.root.entry(self.rel.relid).map_or(0, |entry| entry.ctelevelsup as usize);
        self.root.enclosing_queries().skip(owner_level).any(reruns_its_subquery)
    }

    /// The reader's CTE Scan path, also if a SharedCteScan has taken its place.
    pub fn stock_path(self) -> Option<Node<Path>> {
        self.rel
            .paths()
            .into_iter()
            .find_map(|path| if path.pathtype == NodeTag::T_CteScan { Some(path) } else { cte_scan_below(path) })
    }

    /// The reader's own columns in the expressions, each once and in order.
    pub fn columns_in(self, expressions: impl IntoIterator<Item = Node>) -> Vec<Node<Var>> {
        let mut columns = variables_in(expressions);
        columns.retain(|column| column.varno == self.rel.relid as i32);
        columns.sort_by_key(|column| column.varattno);
        columns.dedup_by_key(|column| column.varattno);
        columns
    }
}

/// The fraction of a relation's rows that pass. Columns of other relations count as unknown constants.
pub fn selectivity(
    root: Node<PlannerInfo>,
    rel: Node<RelOptInfo>,
    conditions: impl IntoIterator<Item = Node<RestrictInfo>>,
) -> f64 {
    let (conditions, inner) = (list_of(conditions), pg_sys::JoinType::JOIN_INNER);
    // SAFETY: the conditions belong to `root`.
    unsafe { protect(|| clauselist_selectivity(root.as_ptr(), conditions, rel.relid as i32, inner, ptr::null_mut())) }
}

/// The CTE Scan below `path`, if that is a SharedCteScan. Its total cost is that of one filtered scan.
fn cte_scan_below(path: Node<Path>) -> Option<Node<Path>> {
    let custom = path.cast::<pg_sys::CustomPath>()?;
    // SAFETY: every CustomPath has methods whose name is a C string, and a list of paths.
    unsafe {
        let name = CStr::from_ptr((*custom.methods).CustomName);
        members(custom.custom_paths).next().filter(|_| name == NAME)
    }
}

/// Whether `outer` may run the subquery that is being planned more than once: for each row, or each recursive step.
fn reruns_its_subquery(outer: Node<PlannerInfo>) -> bool {
    outer.passes_values() || outer.hasRecursion
}

/// The PlannerInfo and the finished plan of the CTE that `entry` reads. Mirrors the search in `set_cte_pathlist`.
pub fn producer_of(root: Node<PlannerInfo>, entry: Node<RangeTblEntry>) -> Option<(Node<PlannerInfo>, Node<Plan>)> {
    let owner = std::iter::once(root).chain(root.enclosing_queries()).nth(entry.ctelevelsup as usize)?;
    // SAFETY: CTEs and their readers have names. The plan ids, counted from 1, run parallel to the CTEs that have
    // been planned, and index both of the global lists.
    unsafe {
        let is_read = |cte: &Node<CommonTableExpr>| CStr::from_ptr(cte.ctename) == CStr::from_ptr(entry.ctename);
        let position = owner.query()?.ctes().iter().position(is_read)?;
        let index = usize::try_from(cells(owner.cte_plan_ids).get(position)?.int_value - 1).ok()?;
        let producer = Node::from_ptr(cells((*root.glob).subroots).get(index)?.ptr_value.cast())?;
        Some((producer, Node::from_ptr(cells((*root.glob).subplans).get(index)?.ptr_value.cast())?))
    }
}

/// What `winnow.explain` calls the CTE that `entry` reads.
pub fn cte_title(entry: Node<RangeTblEntry>) -> String {
    // SAFETY: the field is null or a C string.
    format!("CTE {}", unsafe { rust_string(entry.ctename) }.unwrap_or_default())
}
