//! Has postgres_fdw print a scan's SQL, and makes a ForeignPath that sends other SQL in its place.
//!
//! postgres_fdw exports nothing but its `FdwRoutine`. Its `GetForeignPlan` prints the SELECT for any path, with an
//! ORDER BY for the path's keys, and lists the conditions that stay here. The path remains a ForeignPath, since no
//! other kind can run under an asynchronous Append.

use std::ptr;

use pgrx::pg_sys::{self, FdwRoutine, ForeignPath, ForeignScan, List, Oid, Plan, PlannerInfo, RelOptInfo};
use serde::{Deserialize, Serialize};

use crate::optimizer::decision::TopNClause;
use crate::optimizer::remote_sql::RemoteKey;
use crate::pg::ffi::errors::{boundary, check_interrupts, protect};
use crate::pg::ffi::node::{Node, c_string, cells, list_of, members, rust_string};
use crate::pg::ffi::pathkeys::PathKeys;
use crate::pg::ffi::private_data;
use crate::pg::report::trace::{CutPart, note_built_cut};

/// Positions in a ForeignScan's `fdw_private`. They mirror `FdwScanPrivateIndex` in postgres_fdw.c.
const SELECT_SQL: usize = 0;
const RETRIEVED_ATTRS: usize = 1;

/// What postgres_fdw would send for a scan.
pub struct RemoteSelect {
    /// Without the ORDER BY.
    pub sql: String,
    /// How many columns it returns.
    pub width: usize,
    /// An entry for each sort key. It is `None` for a constant, which postgres_fdw may leave out.
    pub keys: Vec<Option<RemoteKey>>,
    /// The values of the placeholders in `sql` and in `keys`.
    pub parameters: Vec<Node>,
    pub has_local_conditions: bool,
}

impl RemoteSelect {
    /// `path` is an unparameterized path of postgres_fdw, and `order` a prefix of the order of one of its relation's
    /// paths. `None` if the SQL goes on after the ORDER BY, as it does for a row lock.
    pub fn of(root: Node<PlannerInfo>, path: Node<ForeignPath>, order: PathKeys) -> Option<Self> {
        let mut scan = plan_in_order(root, path, order.prefix(0))?;
        let (sql, has_local_conditions) = (remote_sql(scan)?, !scan.scan.plan.qual.is_null());
        let (mut sorted_sql, mut keys) = (sql.clone(), Vec::new());
        for count in 1..=order.len() {
            check_interrupts();
            scan = plan_in_order(root, path, order.prefix(count))?;
            let shorter = std::mem::replace(&mut sorted_sql, remote_sql(scan)?);
            let added = sorted_sql.strip_prefix(&shorter)?;
            keys.push(if added.is_empty() { None } else { Some(RemoteKey::parse(added)?) });
        }
        // SAFETY: that member of postgres_fdw's private list is a list.
        let columns = unsafe { cells(cells(scan.fdw_private).get(RETRIEVED_ATTRS)?.ptr_value.cast()) }.len();
        // Without columns it selects a NULL.
        Some(Self { sql, width: columns.max(1), keys, parameters: scan.parameters(), has_local_conditions })
    }
}

/// The SQL of a scan that postgres_fdw has planned.
pub fn remote_sql(scan: Node<ForeignScan>) -> Option<String> {
    // SAFETY: that member of postgres_fdw's private list is a String.
    unsafe { rust_string(cells(scan.fdw_private).get(SELECT_SQL)?.ptr_value.cast::<pg_sys::String>().as_ref()?.sval) }
}

/// A plan that only serves to be read. The planner passes the same conditions, in `create_scan_plan`.
fn plan_in_order(root: Node<PlannerInfo>, path: Node<ForeignPath>, order: PathKeys) -> Option<Node<ForeignScan>> {
    let (rel, sorted) = (path.as_path().rel()?, path.shallow_copy());
    sorted.edit(|sorted| sorted.path.pathkeys = order.as_ptr());
    let (plan, table) = (rel.wrapper()?.GetForeignPlan?, root.entry(rel.relid).map_or(Oid::INVALID, |it| it.relid));
    let (root, conditions, none) = (root.as_ptr(), rel.baserestrictinfo, ptr::null_mut());
    // SAFETY: the path is the wrapper's own, with an order that it can send. The closure has nothing to drop.
    unsafe {
        Node::from_ptr(protect(|| plan(root, rel.as_ptr(), table, sorted.as_ptr(), none, conditions, ptr::null_mut())))
    }
}

#[derive(Serialize, Deserialize)]
pub struct SentCut {
    /// It returns the same columns as postgres_fdw's own.
    pub sql: String,
    /// The query block and the clause that are cut, for the trace.
    pub origin: (u32, TopNClause),
}

/// A copy of `path` whose plan sends the cut, with these parameters.
///
/// The planner asks the path's parent for the wrapper, so the copy gets a parent of its own that names [`plan_cut`].
pub fn sending(path: Node<ForeignPath>, cut: &SentCut, parameters: Vec<Node>) -> Option<Node<ForeignPath>> {
    let rel = path.as_path().rel()?;
    let (copy, parent, wrapper) = (path.shallow_copy(), rel.shallow_copy(), rel.wrapper()?.shallow_copy());
    wrapper.edit(|wrapper: &mut FdwRoutine| wrapper.GetForeignPlan = Some(plan_cut));
    parent.edit(|parent| parent.fdwroutine = wrapper.as_ptr());
    // `add_path` may free the original.
    let private = private_data::pack(cut, &[list_of([path.shallow_copy()]), list_of(parameters)]);
    copy.edit(|copy| (copy.path.parent, copy.fdw_private) = (parent.as_ptr(), private));
    Some(copy)
}

/// `GetForeignPlan` for a path from [`sending`].
unsafe extern "C-unwind" fn plan_cut(
    root: *mut PlannerInfo,
    _parent: *mut RelOptInfo,
    table: Oid,
    path: *mut ForeignPath,
    targets: *mut List,
    conditions: *mut List,
    outer_plan: *mut Plan,
) -> *mut ForeignScan {
    // SAFETY: the planner passes live structures, and `sending` has packed postgres_fdw's own path and then a list of
    // expressions. The protected closure has nothing to drop.
    let planned = || unsafe {
        let (SentCut { sql, origin }, [original, parameters]) = private_data::unpack((*path).fdw_private)?;
        let original = members::<ForeignPath>(original).next()?;
        let rel = original.as_path().rel()?;
        let plan = rel.wrapper()?.GetForeignPlan?;
        let scan = protect(|| plan(root, rel.as_ptr(), table, original.as_ptr(), targets, conditions, outer_plan));
        let scan = Node::from_ptr(scan).filter(|scan| cells(scan.fdw_private).len() > SELECT_SQL)?;
        (*(*scan.fdw_private).elements.add(SELECT_SQL)).ptr_value = pg_sys::makeString(c_string(&sql)).cast();
        scan.edit(|scan| scan.fdw_exprs = list_of(members::<pg_sys::Node>(parameters).map(Node::deep_copy)));
        note_built_cut(origin.0, origin.1, CutPart::Remote);
        Some(scan.as_ptr())
    };
    boundary(|| planned().unwrap_or_else(|| pgrx::error!("postgres_fdw gave no plan for a remote cut")))
}
