//! Builds and costs SharedCteScan paths.

use pgrx::pg_sys::{self, CustomPath, NodeTag, ParamPathInfo, Path, PlannerInfo, RangeTblEntry, RelOptInfo};

use super::cardinality;
use super::conditions::{Conditions, evaluation_cost};
use super::reader::{CteReader, selectivity};
use crate::algo::keyed_index::cost::IndexEstimate;
use crate::optimizer::analysis::qual_order::Role;
use crate::pg::ffi::node::{Node, list_of, or_null};
use crate::pg::ffi::{guc, private_data};
use crate::pg::rewrite::carrier;
use crate::pg::scan::shared_cte::PATH_METHODS;
use crate::pg::scan::shared_cte::spec::PathSpec;
use crate::pg::settings;

/// For a reader that a rule has marked: corrects its row estimate, and replaces its CTE Scan if outer values give it
/// keys.
pub fn add_paths(root: Node<PlannerInfo>, rel: Node<RelOptInfo>, entry: Node<RangeTblEntry>) {
    let Some(decision) = carrier::find_shared_read(entry) else { return };
    cardinality::correct_reader(root, rel, entry);
    cardinality::discount_producer_filter(root, rel, &decision);
    let Some(reader) = CteReader::new(root, rel) else { return };
    let (Some(stock), Some(conditions)) = (reader.stock_path(), Conditions::of(reader, None)) else { return };
    if conditions.key_count() == 0 && !settings::FORCE.get() {
        return;
    }
    // The node scans like a CTE Scan until an index pays, so it replaces that path outright, at no higher cost.
    let Some(path) = keyed_path(reader, stock, &conditions, None, 1.0) else { return };
    path.edit(|path| path.total_cost = path.total_cost.min(stock.total_cost));
    rel.withdraw_path(stock);
    // SAFETY: no join has used the reader's paths yet, and neither handle is used again.
    unsafe { rel.offer_path(path) };
}

/// A SharedCteScan path. Its cost is that of an average probe, if each run of the reader's query makes `loops` probes.
pub fn keyed_path(
    reader: CteReader,
    stock: Node<Path>,
    conditions: &Conditions,
    join: Option<Node<ParamPathInfo>>,
    loops: f64,
) -> Option<Node<Path>> {
    let rel = reader.rel;
    let (costs, memory_limit) = (settings::costs(), guc::hash_memory_limit() as f64);
    let (indexed_rows, matches) = rows_for_each_key(reader, conditions);
    let row_bytes = f64::from(rel.target().map_or(0, |target| target.width));
    let index = IndexEstimate { rows: indexed_rows, row_bytes, keys: conditions.key_count(), memory_limit };

    let filter_cost: f64 = conditions.with_role(Role::Filter).map(|filter| evaluation_cost(reader, filter.info)).sum();
    let recheck_cost: f64 = conditions.rechecks().map(|clause| evaluation_cost(reader, clause.info)).sum();
    // As in `cost_ctescan`, each row costs `cpu_tuple_cost` twice.
    let scan_cost = rel.tuples * (2.0 * costs.tuple + filter_cost);
    // The enclosing query has no plan yet, so the number of runs is unknown. Assume one for each distinct key.
    let probes = if reader.repeated { loops.max(indexed_rows / matches) } else { loops };
    let run_cost = (scan_cost + index.build_cost(costs)) / probes + index.probe_cost(matches, costs);

    let child = stock.shallow_copy();
    child.edit(|child| (child.rows, child.total_cost) = (indexed_rows, stock.startup_cost + scan_cost));
    // Under a LIMIT or a cursor, the first probe may be the last.
    let sure_probes = if reader.root.tuple_fraction > 0.0 { 1.0 } else { loops };
    let plain_probes =
        index.plain_probes(sure_probes, scan_cost, costs).min(if settings::FORCE.get() { 1 } else { u32::MAX });
    let spec = PathSpec { correlated: reader.correlated, plain_probes };
    let path = Node::make(|custom: &mut CustomPath| {
        custom.path = Path { type_: NodeTag::T_CustomPath, pathtype: NodeTag::T_CustomScan, ..*stock };
        custom.path.param_info = or_null(join);
        custom.path.parallel_safe = false;
        custom.path.rows = join.map_or(rel.rows, |join| join.ppi_rows);
        custom.path.total_cost = stock.startup_cost + run_cost + matches * recheck_cost;
        custom.flags = pg_sys::CUSTOMPATH_SUPPORT_PROJECTION;
        custom.custom_paths = list_of([child]);
        custom.custom_private = private_data::pack(&spec, &[]);
        custom.methods = PATH_METHODS;
    });
    Some(path.as_path())
}

/// The rows that pass the filters, and how many of them a probe finds.
pub fn rows_for_each_key(reader: CteReader, conditions: &Conditions) -> (f64, f64) {
    let passing = |role| selectivity(reader.root, reader.rel, conditions.with_role(role).map(|clause| clause.info));
    let indexed_rows = (reader.rel.tuples * passing(Role::Filter)).round().max(1.0);
    (indexed_rows, (indexed_rows * passing(Role::Key)).max(1.0))
}
