//! Turns a path into a plan node, and reads that node back when it starts.

use pgrx::pg_sys::{self, CustomPath, CustomScan, CustomScanState, Plan, PlannerInfo, SeqScan, TargetEntry, Var};

use super::weights;
use crate::optimizer::decision::Bound;
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::private_data;
use crate::pg::scan::partition_topn::spec::Spec;

fn targets(plan: Node<Plan>) -> Vec<Node<TargetEntry>> {
    // SAFETY: a plan's target list holds target entries.
    unsafe { members(plan.targetlist) }.collect()
}

pub fn build(root: Node<PlannerInfo>, path: Node<CustomPath>, child: Node<Plan>, scan: Node<CustomScan>) {
    // SAFETY: `Request::path` packed the list.
    let (spec, [values, window_expressions]) = unsafe { Spec::unpack(path.custom_private) };
    if spec.weighted {
        weights::sum_weights(root, window_expressions);
    }
    let sources =
        stop_projecting(root, child).unwrap_or_else(|| targets(child).iter().map(|entry| entry.resno).collect());

    // SAFETY: the planner made the node's target list from the path's target.
    let outputs = unsafe { members::<TargetEntry>(scan.scan.plan.targetlist) };
    let references = outputs.clone().enumerate().map(|(position, entry)| {
        let reference = entry.deep_copy();
        if let Some(source) = sources.get(position) {
            // SAFETY: the entry is well formed.
            let column = unsafe { pg_sys::makeVarFromTargetEntry(pg_sys::OUTER_VAR, entry.as_ptr()).as_mut() };
            if let Some(column) = column {
                (column.varattno, column.varnosyn, column.varattnosyn) = (*source, 0, 0);
                reference.edit(|reference| reference.expr = std::ptr::from_mut(column).cast());
            }
        }
        reference
    });
    let private = private_data::pack(&spec, &[list_of(references)]);
    let scan_targets = list_of(outputs.map(Node::deep_copy));
    scan.edit(|scan| {
        scan.scan.plan.lefttree = child.as_ptr();
        scan.custom_scan_tlist = scan_targets;
        scan.custom_exprs = values;
        scan.custom_private = private;
    });
}

/// Lets a sequential scan of plain columns return whole rows, which it need not take apart. Returns those columns.
fn stop_projecting(root: Node<PlannerInfo>, child: Node<Plan>) -> Option<Vec<pg_sys::AttrNumber>> {
    let table = child.cast::<SeqScan>()?.scan.scanrelid;
    let column = |entry: Node<TargetEntry>| {
        let column = entry.value()?.cast::<Var>()?;
        (column.varattno > 0 && column.varno as pg_sys::Index == table).then_some(column.varattno)
    };
    let columns = targets(child).into_iter().map(column).collect::<Option<_>>()?;
    // SAFETY: the scan reads a base relation of this query.
    let whole =
        unsafe { pg_sys::build_physical_tlist(root.as_ptr(), pg_sys::find_base_rel(root.as_ptr(), table as _)) };
    (!whole.is_null()).then(|| {
        child.edit(|child| child.targetlist = whole);
        columns
    })
}

pub struct Opened {
    pub spec: Spec,
    pub columns: Vec<Node<Var>>,
    pub bound: Bound<Node>,
}

pub fn open(node: Node<CustomScanState>) -> Opened {
    // SAFETY: the state belongs to a CustomScan that `build` filled in.
    unsafe {
        let scan = node.ss.ps.plan.cast::<CustomScan>();
        let (spec, [references]) = Spec::unpack((*scan).custom_private);
        // The planner needs the columns' own expressions in this list, but EXPLAIN can print some of them, such as
        // window functions, only at the node that computes them. The list that points there has the same types and
        // is part of the same plan, so a cached plan stays valid.
        (*scan).custom_scan_tlist = references;
        let columns = members::<TargetEntry>(references).filter_map(|entry| entry.value()?.cast()).collect();
        let values: Vec<Node> = members((*scan).custom_exprs).collect();
        Opened { bound: spec.bound.map(&mut |index| values[*index]), spec, columns }
    }
}
