//! Turns the chosen path into a plan.

use pgrx::pg_sys::{self, CustomPath, CustomScan, Plan, PlannerInfo, TargetEntry};

use super::conditions::Conditions;
use super::reader::CteReader;
use crate::optimizer::analysis::qual_order::Role;
use crate::pg::ffi::node::{Node, list_of};
use crate::pg::ffi::private_data;
use crate::pg::report::trace::note_shared_cte_scan;
use crate::pg::scan::shared_cte::spec::{PathSpec, PlanSpec};

/// Splits the reader's conditions between `scan` and its child, which the planner has made with all of them.
pub fn fill(root: Node<PlannerInfo>, path: Node<CustomPath>, child: Node<Plan>, scan: Node<CustomScan>) -> Option<()> {
    // SAFETY: `keyed_path` packed the list, and gave the path a base relation as its parent.
    let (settings, rel, join) = unsafe {
        let (settings, []): (PathSpec, _) = private_data::unpack(path.custom_private)?;
        (settings, Node::from_ptr(path.path.parent)?, Node::from_ptr(path.path.param_info))
    };
    let reader = CteReader { root, rel, correlated: settings.correlated, repeated: false };
    let conditions = Conditions::of(reader, join)?;
    let rechecks = || conditions.rechecks().map(|clause| clause.expression);

    // Drop a gating Result for pseudoconstant quals. The planner puts the same one above this node.
    let child = if child.is::<pg_sys::Result>() { child.input()? } else { child };
    let outputs = child.outputs().into_iter().filter_map(|target| target.value());
    let columns = reader.columns_in(outputs.chain(rechecks()));
    let targets = || {
        list_of(columns.iter().zip(1..).map(|(column, position)| {
            Node::make(|target: &mut TargetEntry| (target.expr, target.resno) = (column.deep_copy().as_ptr(), position))
        }))
    };
    child.edit(|child| {
        child.targetlist = targets();
        child.qual = list_of(conditions.with_role(Role::Filter).map(|clause| clause.expression));
    });

    let row_is_left = conditions.with_role(Role::Key).map(|key| key.row_is_left).collect();
    scan.edit(|scan| {
        scan.flags = path.flags;
        scan.scan.plan.lefttree = child.as_ptr();
        scan.scan.plan.qual = list_of(rechecks());
        scan.custom_scan_tlist = targets();
        scan.custom_exprs = list_of(conditions.with_role(Role::Key).map(|key| key.expression.deep_copy()));
        scan.custom_private = private_data::pack(&PlanSpec { plain_probes: settings.plain_probes, row_is_left }, &[]);
    });
    note_shared_cte_scan();
    Some(())
}
