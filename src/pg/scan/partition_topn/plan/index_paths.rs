//! The index strategy's path for one table.

use std::ptr;

use pgrx::pg_sys::{self, Path, RelOptInfo, RestrictInfo, Var};

use super::index_advice;
use super::index_match::{self, EssentialKeys, IndexMatch};
use super::leaves::Leaf;
use super::request::TopNRequest;
use crate::algo::topn::estimate::{IndexScanCosts, LaterConditions};
use crate::optimizer::decision::Strategy;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::pricing::UNNOTICED_COST;
use crate::pg::catalog::expr_facts::{facts_of, is_blind};
use crate::pg::ffi::compat::topn as compat;
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::raw::clauselist_selectivity;
use crate::pg::ffi::walk::descendants;
use crate::pg::report::trace::{PathNote, note_topn};
use crate::pg::scan::partition_topn::spec::{IndexSpec, NodePhase, StrategySpec};
use crate::pg::settings;
use crate::pg::settings::FORCE;

/// Cuts the tables of one input.
pub struct IndexCuts<'a> {
    request: &'a TopNRequest,
    keys: EssentialKeys,
    phase: NodePhase,
}

impl<'a> IndexCuts<'a> {
    /// `None` unless the strategy is legal, and the input is one table, which has so many `leaves`.
    pub fn new(request: &'a TopNRequest, leaves: usize) -> Option<Self> {
        let is_table = request.input.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL;
        let phase = if leaves == 1 { NodePhase::Complete } else { NodePhase::Partial };
        (is_table && request.decision.strategies.contains(&Strategy::Index) && !request.weighted()).then(|| Self {
            request,
            keys: EssentialKeys::of(request),
            phase,
        })
    }

    /// The node over the leaf's best index, if one matches.
    pub fn cut(&self, leaf: &Leaf) -> Option<Node<Path>> {
        cheapest_skip(self.request, leaf, &self.keys, self.phase)
    }

    /// Tells `winnow.explain` which index is lacking.
    pub fn advise(&self) {
        let wanted = || index_advice::wanted_index(self.request, &self.keys).map(PathNote::WantedIndex);
        note_topn(self.request.decision.block, self.request.decision.clause, wanted);
    }
}

fn cheapest_skip(request: &TopNRequest, leaf: &Leaf, keys: &EssentialKeys, phase: NodePhase) -> Option<Node<Path>> {
    let entry = request.root.entry(leaf.rel.relid)?;
    if entry.rtekind != pg_sys::RTEKind::RTE_RELATION
        || !entry.tablesample.is_null()
        || !leaf.rel.lateral_relids.is_null()
    {
        return None;
    }
    let outputs = leaf.target.columns();
    let matches = leaf
        .rel
        .indexes()
        .into_iter()
        .flat_map(|index| index_match::find(request.root, leaf.rel, index, keys, &outputs));
    let order = request.upper.input_order(request.root);
    let paths = matches.filter_map(|found| skip(request, leaf, &found, phase));
    paths.min_by(|a, b| a.total_cost.total_cmp(&b.total_cost).then(b.is_sorted(order).cmp(&a.is_sorted(order))))
}

/// The index strategy over one index scan. `None` if its filters make it a risk.
fn skip(request: &TopNRequest, leaf: &Leaf, found: &IndexMatch, phase: NodePhase) -> Option<Node<Path>> {
    let child = found.scan.as_path();
    child.edit(|child| child.pathtarget = leaf.target.as_ptr());
    let locates_partitions =
        found.has_later_conditions && !compat::BTREE_SKIPS && tolerates_extra_rows(request, leaf, found);
    let scan = scan_costs(request, leaf, found, locates_partitions);
    let (estimate, _) = request.estimate_for(leaf.target, child.rows);
    let cost = estimate.skip_cost(found.columns.len(), scan, settings::costs());
    if may_lose_to_stock(request, leaf, found, scan) && !FORCE.get() {
        return None;
    }

    let list = found.list.map(|(list, _)| list);
    let spec = IndexSpec { index: found.index.indexoid, columns: found.columns.clone(), list, locates_partitions };
    let path = request.path(leaf.rel, child, phase, StrategySpec::Index(spec));
    path.edit(|path| {
        (path.pathkeys, path.rows, path.total_cost) =
            (child.pathkeys, estimate.kept().round(), child.startup_cost + cost)
    });
    Some(path)
}

/// Whether the scan's filters and target may be evaluated on rows that the index conditions reject. Locating a
/// partition does that, and one of those conditions may be a row security policy's.
fn tolerates_extra_rows(request: &TopNRequest, leaf: &Leaf, found: &IndexMatch) -> bool {
    let has_policies = request.root.qual_security_level > 0;
    let harmful = Facts::CAN_RAISE | Facts::VOLATILE | Facts::SUBLINK | Facts::LEAKS.when(has_policies);
    let filters = found.filters.iter().filter_map(|filter| filter.condition());
    leaf.target.columns().into_iter().chain(filters).all(|expression| !facts_of(expression).any(harmful))
}

/// The planner's figures for the plain scan, in the form that the cost formulas take.
fn scan_costs(request: &TopNRequest, leaf: &Leaf, found: &IndexMatch, locates_partitions: bool) -> IndexScanCosts {
    let child = found.scan.as_path();
    let index_only = child.pathtype == pg_sys::NodeTag::T_IndexOnlyScan;
    IndexScanCosts {
        descent_cost: child.startup_cost,
        run_cost: child.total_cost - child.startup_cost,
        index_cost: found.scan.indextotalcost,
        index_pages: found.index.pages.into(),
        table_pages: leaf.rel.pages.into(),
        visits: if index_only { 1.0 - leaf.rel.allvisfrac } else { 1.0 },
        entries_per_row: (found.scan.indexselectivity * leaf.rel.tuples / child.rows.max(1.0)).max(1.0),
        unavoidable: 1.0 - partition_filter_selectivity(request, found, &leaf.target.columns()),
        later_conditions: match found.has_later_conditions {
            false => LaterConditions::None,
            true if locates_partitions || compat::BTREE_SKIPS => LaterConditions::Descend,
            true => LaterConditions::Read,
        },
    }
}

/// Whether reading every index entry that the filters reject would cost more than stock's plan. That can happen, since
/// statistics cannot tell whether the rejected rows come first in each partition, or fill whole ones.
fn may_lose_to_stock(request: &TopNRequest, leaf: &Leaf, found: &IndexMatch, scan: IndexScanCosts) -> bool {
    let (child, costs) = (found.scan.as_path(), settings::costs());
    let (worst, stock_cost) = if found.filters.iter().filter_map(|filter| filter.condition()).any(is_blind) {
        // A blind filter may reject every row. Stock's plan then has nothing to sort and pays only for its scan, which
        // is next to nothing if an index answers the filter.
        let entries = (child.rows * scan.entries_per_row).max(1.0);
        let is_answered = |filter: &Node<RestrictInfo>| has_index_for(leaf.rel, *filter);
        let scan_cost = leaf.rel.cheapest_path().map_or(0.0, |path| path.total_cost);
        let worst = IndexScanCosts { entries_per_row: entries, ..scan }.cost_of_rejected_entries(1.0, costs);
        (worst, if found.filters.iter().any(is_answered) { UNNOTICED_COST } else { scan_cost })
    } else {
        (scan.cost_of_rejected_entries(child.rows, costs), request.stock_cost() * share_of_input(request, leaf))
    };
    worst > stock_cost && child.total_cost > stock_cost
}

/// Whether some index of the table starts with a column that the filter reads.
fn has_index_for(table: Node<RelOptInfo>, filter: Node<RestrictInfo>) -> bool {
    let read: Vec<_> = descendants(filter.condition()).filter_map(|(node, _)| node.cast::<Var>()).collect();
    // SAFETY: the field lists indexes, each of which has a first column.
    let mut leading = unsafe { members::<pg_sys::IndexOptInfo>(table.indexlist).map(|index| *index.indexkeys) };
    leading.any(|number| read.iter().any(|column| i32::from(column.varattno) == number))
}

/// The share of the cost of reading the input that falls on one of its tables.
fn share_of_input(request: &TopNRequest, leaf: &Leaf) -> f64 {
    let cost = |rel: Node<RelOptInfo>| rel.cheapest_path().map_or(0.0, |path| path.total_cost);
    if leaf.rel == request.input { 1.0 } else { (cost(leaf.rel) / cost(request.input).max(1.0)).min(1.0) }
}

/// The selectivity of the filters that read a partition key, and so may reject whole partitions.
fn partition_filter_selectivity(request: &TopNRequest, found: &IndexMatch, outputs: &[Node]) -> f64 {
    let variables = |expression: Node| {
        // SAFETY: the expression is well formed.
        unsafe { members::<Var>(pg_sys::pull_var_clause(expression.as_ptr(), pg_sys::PVC_RECURSE_PLACEHOLDERS as _)) }
    };
    let keys = request.partition.iter().flat_map(|key| variables(outputs[key.key.column]));
    let keys: Vec<_> = keys.map(|variable| variable.varattno).collect();
    let reads_key = |filter: &Node<RestrictInfo>| {
        filter.condition().into_iter().flat_map(variables).any(|variable| keys.contains(&variable.varattno))
    };
    let (root, filters) = (request.root.as_ptr(), list_of(found.filters.iter().copied().filter(reads_key)));
    // SAFETY: the filters are the table's own, and the closure has nothing to drop.
    unsafe { protect(|| clauselist_selectivity(root, filters, 0, pg_sys::JoinType::JOIN_INNER, ptr::null_mut())) }
}
