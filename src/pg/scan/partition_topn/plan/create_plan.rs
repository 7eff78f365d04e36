//! Turns a path into a plan node, and reads that node back when it starts.

use pgrx::pg_sys::{self, CustomPath, CustomScan, FuncExpr, Plan, PlannerInfo, SeqScan, TargetEntry, Var, WindowFunc};

use super::weights;
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::private_data;
use crate::pg::report::trace::{CutPart, HashPhase, note_built_cut};
use crate::pg::scan::partition_topn::spec::{HashSpec, NodePhase, Spec, StrategySpec};

/// Fills in `scan`. The child goes in `lefttree`, and `custom_private` lists the child's column behind each output
/// column.
pub fn build(root: Node<PlannerInfo>, path: Node<CustomPath>, child: Node<Plan>, scan: Node<CustomScan>) {
    // SAFETY: `TopNRequest::path_with` packed the list, with these three attachments.
    let (spec, [values, window_expressions, conditions]) = unsafe { Spec::unpack(path.custom_private) };
    note_built_cut(spec.origin.0, spec.origin.1, part_of(&spec, path.path.parallel_aware));
    // SAFETY: the attachment lists expressions.
    let window_expressions: Vec<Node> = unsafe { members(window_expressions) }.collect();
    let outputs = if matches!(&spec.strategy, StrategySpec::Exact(exact) if !exact.functions.is_empty()) {
        with_ranks(child, &window_expressions)
    } else {
        // SAFETY: the planner made the node's target list from the path's target.
        unsafe { members::<TargetEntry>(scan.scan.plan.targetlist) }.collect()
    };
    if spec.weighted {
        weights::sum_weights(root, window_expressions);
    }
    let sources =
        stop_projecting(root, child).unwrap_or_else(|| child.outputs().iter().map(|entry| entry.resno).collect());

    let references = outputs.iter().enumerate().map(|(position, entry)| {
        let reference = entry.deep_copy();
        if let Some(source) = sources.get(position) {
            // SAFETY: the entry is well formed.
            let column = unsafe { pg_sys::makeVarFromTargetEntry(pg_sys::OUTER_VAR, entry.as_ptr()).as_mut() };
            if let Some(column) = column {
                (column.varattno, column.varnosyn, column.varattnosyn) = (*source, 0, 0);
                reference.edit(|reference| reference.expr = std::ptr::from_mut(column).cast());
            }
        } else if let Some(call) = entry.value().and_then(Node::cast) {
            reference.edit(|reference| reference.expr = printable(call).as_ptr());
        }
        reference
    });
    let private = private_data::pack(&spec, &[list_of(references)]);
    let scan_targets = list_of(outputs.into_iter().map(Node::deep_copy));
    scan.edit(|scan| {
        scan.scan.plan.lefttree = child.as_ptr();
        scan.scan.plan.qual = conditions;
        scan.custom_scan_tlist = scan_targets;
        scan.custom_exprs = values;
        scan.custom_private = private;
    });
}

fn part_of(spec: &Spec, is_parallel: bool) -> CutPart {
    let hash = |phase| CutPart::Hash { phase };
    match (&spec.strategy, spec.phase) {
        (StrategySpec::Hash(HashSpec { streams: true, .. }), _) => hash(HashPhase::Streamed),
        (StrategySpec::Hash(_), NodePhase::Complete) => hash(HashPhase::Complete),
        (StrategySpec::Hash(_), NodePhase::Partial) => hash(HashPhase::Partial),
        (StrategySpec::Hash(_), NodePhase::Final) => hash(HashPhase::Final),
        (StrategySpec::Exact(_), _) => CutPart::Exact { is_parallel },
        (StrategySpec::Index(_), _) => CutPart::Index,
        (StrategySpec::Sorted, _) => CutPart::Sorted,
    }
}

/// The scan tuple of a node that stands for a WindowAgg: the child's columns, and then the window functions.
fn with_ranks(child: Node<Plan>, calls: &[Node]) -> Vec<Node<TargetEntry>> {
    let mut entries = child.outputs();
    for call in calls {
        let number = entries.len() as pg_sys::AttrNumber + 1;
        entries.push(Node::make(|entry: &mut TargetEntry| (entry.expr, entry.resno) = (call.as_ptr(), number)));
    }
    entries
}

/// A plain call of the same function. From 18 on, EXPLAIN can print a window function only at a WindowAgg.
fn printable(call: Node<WindowFunc>) -> Node<FuncExpr> {
    Node::make(|plain: &mut FuncExpr| {
        (plain.funcid, plain.funcresulttype, plain.location) = (call.winfnoid, call.wintype, -1)
    })
}

/// Gives a Seq Scan of plain columns the physical target list, as `use_physical_tlist` does, so that rows which are
/// dropped are never deformed in full. Returns the attribute numbers of the original columns.
fn stop_projecting(root: Node<PlannerInfo>, child: Node<Plan>) -> Option<Vec<pg_sys::AttrNumber>> {
    let table = child.cast::<SeqScan>()?.scan.scanrelid;
    let column = |entry: Node<TargetEntry>| {
        let column = entry.value()?.cast::<Var>()?;
        (column.varattno > 0 && column.varno as pg_sys::Index == table).then_some(column.varattno)
    };
    let columns = child.outputs().into_iter().map(column).collect::<Option<_>>()?;
    // SAFETY: the scan reads a base relation of this query.
    let whole =
        unsafe { pg_sys::build_physical_tlist(root.as_ptr(), pg_sys::find_base_rel(root.as_ptr(), table as _)) };
    (!whole.is_null()).then(|| {
        child.edit(|child| child.targetlist = whole);
        columns
    })
}
