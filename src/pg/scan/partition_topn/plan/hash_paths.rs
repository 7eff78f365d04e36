//! The hash strategy's paths: serial, streaming, and two ways of combining what parallel workers keep.

use std::cmp::Ordering;
use std::ptr;

use pgrx::pg_sys::{self, Const, Path, ProjectionPath, Var};

use super::names;
use super::paths::CutPath;
use super::request::{PlannedKey, TopNRequest};
use super::upper_paths::sorted;
use crate::algo::topn::estimate::{InputEstimate, RowStorage};
use crate::algo::topn::{Forecast, ROWS_PER_STREAMED_PARTITION};
use crate::pg::ffi::node::{Node, list_of};
use crate::pg::ffi::pathkeys::PathKeys;
use crate::pg::ffi::planner_fields::path_from_ptr;
use crate::pg::ffi::{guc, lsyscache};
use crate::pg::scan::partition_topn::spec::{HashSpec, NodePhase, StrategySpec};
use crate::pg::settings;
use crate::pg::settings::FORCE;

/// A final phase is offered only if the workers are expected to keep at least this share of the input. Below that it
/// has little to save, and if the estimate is wrong it leaves the whole sort to the leader.
const FINAL_PHASE_SHARE: f64 = 0.02;

/// Smaller inputs are left to the Sort, since setting up the node would take longer than it can save.
const FEWEST_ROWS: f64 = 30.0;

/// How the hash strategy deals with more partitions than its table holds.
#[derive(Clone, Copy, PartialEq)]
enum Overflow {
    Spills,
    PassesThrough,
    /// It holds only one at a time.
    Streams,
}

/// The hash strategy's paths, or the reason for offering none.
pub fn cuts(request: &TopNRequest) -> Result<Vec<CutPath>, String> {
    let input = request.cheapest_input;
    let (estimate, _) = request.estimate(input.rows);
    check_possible(request)?;
    if !FORCE.get() {
        check_worthwhile(request, input, estimate)?;
    }
    let mut streamed: Vec<_> =
        request.input.paths().into_iter().filter_map(|path| stream(request, path, estimate)).collect();
    // If the cheapest input is ordered by the partition keys, stock's plan starts fast. Hashing all of it would delay
    // the first row.
    if partition_order(request, input).is_some() {
        return if streamed.is_empty() {
            Err("the partitions are too small to gain from one by one".into())
        } else {
            Ok(streamed)
        };
    }
    let serial = CutPath { name: names::HASH, path: hashed(request, input, NodePhase::Complete, estimate) };
    let Some(partial) = partial_input(request) else { return Ok([serial].into_iter().chain(streamed).collect()) };
    let mut cuts = parallel_cuts(request, partial, estimate);
    if !(FORCE.get() && workers_pay(request, partial)) {
        cuts.push(serial);
        cuts.append(&mut streamed);
    }
    Ok(cuts)
}

pub fn workers_pay(request: &TopNRequest, partial: Node<Path>) -> bool {
    partial.total_cost + guc::parallel_setup_cost() <= request.cheapest_input.total_cost
}

/// A final phase above an Append in which some tables have no matching index, if hashing is possible and pays.
pub fn finish(request: &TopNRequest, input: Node<Path>) -> Option<Node<Path>> {
    let (estimate, _) = request.estimate(input.rows);
    pays(request, input, estimate).then(|| hashed(request, input, NodePhase::Final, estimate))
}

/// The hash strategy as the exact one's input. It is not to spill, which the exact strategy does faster.
pub fn below_exact(
    request: &TopNRequest,
    input: Node<Path>,
    phase: NodePhase,
    estimate: InputEstimate,
) -> Option<Node<Path>> {
    let fits = pays(request, input, estimate) && !overflows(request, input, estimate);
    fits.then(|| hash_path(request, input, phase, estimate, Overflow::PassesThrough))
}

fn pays(request: &TopNRequest, input: Node<Path>, estimate: InputEstimate) -> bool {
    check_possible(request).and_then(|()| check_worthwhile(request, input, estimate)).is_ok()
}

fn overflows(request: &TopNRequest, input: Node<Path>, estimate: InputEstimate) -> bool {
    let storage = storage(request, input, |it| work(request, estimate, it));
    estimate.overflow(storage.row_bytes, guc::hash_memory_limit() as f64) > 0.0
}

fn check_possible(request: &TopNRequest) -> Result<(), String> {
    check_hashable(request).and_then(|()| check_bound(request))
}

pub fn check_hashable(request: &TopNRequest) -> Result<(), String> {
    if request.partition.iter().any(|key| !is_hashable(key)) {
        return Err("a partition key has a type that cannot be hashed".into());
    }
    Ok(())
}

pub fn check_bound(request: &TopNRequest) -> Result<(), String> {
    if request.ranks > settings::max_rank() {
        return Err(format!("the bound of {} is above winnow.partition_topn_max_rank", request.ranks));
    }
    Ok(())
}

/// Checks the hash functions too: an operator can be declared with HASHES and yet belong to no hash operator class.
fn is_hashable(key: &PlannedKey) -> bool {
    key.clause.hashable && lsyscache::get_op_hash_functions(key.clause.eqop).is_some()
}

fn check_worthwhile(request: &TopNRequest, input: Node<Path>, estimate: InputEstimate) -> Result<(), String> {
    if input.is_sorted(request.upper.input_order(request.root)) {
        return Err("the input is already in order, so there is no sort to save".into());
    }
    if estimate.rows < FEWEST_ROWS {
        return Err(format!("about {:.0} rows are sorted sooner than the node is set up", estimate.rows));
    }
    if estimate.is_insertion_too_costly(is_collated(request)) {
        return Err(format!(
            "keeping {:.0} rows of a partition in order takes longer than sorting them",
            estimate.bound
        ));
    }
    let thresholds = settings::thresholds();
    // Sorting rows that are stored in order takes one pass, whatever the planner charges for it.
    let is_presorted =
        || [&request.partition, &request.order].map(|keys| request.stored_order(keys)) == [Some(Ordering::Less); 2];
    let needed = if overflows(request, input, estimate) || is_presorted() {
        thresholds.spill_drop.max(thresholds.min_drop)
    } else {
        thresholds.min_drop
    };
    if estimate.dropped_share() < needed {
        return Err(format!(
            "about {:.0} of {:.0} rows would be kept, too many to gain from",
            estimate.kept(),
            estimate.rows
        ));
    }
    Ok(())
}

/// The cheaper of keeping whole rows, and keeping their keys and fetching them again.
pub fn storage(request: &TopNRequest, input: Node<Path>, cost: impl Fn(RowStorage) -> f64) -> RowStorage {
    let whole = RowStorage { row_bytes: input.target().width.into(), table_pages: None };
    let scan = input.cast::<ProjectionPath>().and_then(|projection| projection.input()).unwrap_or(input);
    let outputs = input.target().columns();
    // `remove_unused_subquery_outputs` puts a NULL constant in the place of a column that nothing reads.
    let is_plain =
        |output: &Node| output.is::<Const>() || output.cast::<Var>().is_some_and(|column| column.varattno > 0);
    let scans_table = scan.pathtype == pg_sys::NodeTag::T_SeqScan && outputs.iter().all(is_plain);
    if !scans_table || request.weighted() || may_replay(request) || !is_heap(request, scan) {
        return whole;
    }
    let width = |key: &PlannedKey| {
        let key = outputs[key.key.column].as_ptr();
        // SAFETY: the key is well formed.
        f64::from(unsafe { pg_sys::get_typavgwidth(pg_sys::exprType(key), pg_sys::exprTypmod(key)) })
    };
    let key_bytes: f64 = request.partition.iter().chain(&request.order).map(width).sum();
    // SAFETY: a scan's parent is its table.
    let pages = unsafe { (*scan.parent).pages };
    let keys = RowStorage { row_bytes: key_bytes + size_of::<u64>() as f64, table_pages: Some(pages.into()) };
    if cost(keys) < cost(whole) { keys } else { whole }
}

/// Whether the table is a heap. Another access method need not be able to fetch a row by its TID.
fn is_heap(request: &TopNRequest, scan: Node<Path>) -> bool {
    // SAFETY: a scan's parent is its table, which the planner has locked.
    unsafe {
        let entry = request.root.entry((*scan.parent).relid);
        entry.is_some_and(|entry| (*pgrx::PgRelation::open(entry.relid).rd_rel).relam == pg_sys::HEAP_TABLE_AM_OID)
    }
}

/// The hash strategy's own cost, without that of its input.
fn work(request: &TopNRequest, estimate: InputEstimate, storage: RowStorage) -> f64 {
    estimate.hash_cost(request.partition.len(), storage, guc::hash_memory_limit() as f64, settings::costs())
}

/// Whether a rescan can change the bound, and reading the input again would give the same rows.
fn may_replay(request: &TopNRequest) -> bool {
    let values = list_of(request.values.iter().copied());
    // SAFETY: the values are well formed.
    let has_parameters = !unsafe { pg_sys::pull_paramids(values.cast()) }.is_null();
    has_parameters && request.root.is_correlated() && !request.decision.has_volatile_input
}

fn has_best_rows_last(request: &TopNRequest) -> bool {
    !request.decision.has_volatile_input && request.stored_order(&request.order) == Some(Ordering::Greater)
}

/// Whether the first order key is compared through a collation other than "C".
fn is_collated(request: &TopNRequest) -> bool {
    let collation = request.order.first().map(|key| key.key.collation);
    collation.is_some_and(|collation| ![pg_sys::InvalidOid, pg_sys::C_COLLATION_OID].contains(&collation))
}

fn hashed(request: &TopNRequest, child: Node<Path>, phase: NodePhase, estimate: InputEstimate) -> Node<Path> {
    hash_path(request, child, phase, estimate, Overflow::Spills)
}

fn hash_path(
    request: &TopNRequest,
    child: Node<Path>,
    phase: NodePhase,
    estimate: InputEstimate,
    overflow: Overflow,
) -> Node<Path> {
    let (streams, spills) = (overflow == Overflow::Streams, overflow == Overflow::Spills);
    let forecast = Forecast { rows: estimate.rows, partitions: estimate.partitions, is_collated: is_collated(request) };
    let storage = storage(request, child, |it| work(request, estimate, it));
    let spec = HashSpec {
        forecast,
        replay: may_replay(request),
        refetch: storage.table_pages.is_some(),
        streams,
        spills,
        starts_near_end: has_best_rows_last(request),
    };
    // The parent is the upper relation. Under the input's, `create_scan_plan` would test its pseudoconstant quals
    // again.
    let path = request.path(request.output, child, phase, StrategySpec::Hash(spec));
    let work = match streams {
        true => {
            let one = InputEstimate { rows: estimate.rows / estimate.partitions, partitions: 1.0, ..estimate };
            estimate.partitions
                * (work(request, one, storage) + ROWS_PER_STREAMED_PARTITION as f64 * settings::costs().tuple)
        }
        false => work(request, estimate, storage),
    };
    let first_share = if streams { 1.0 / estimate.partitions } else { 1.0 };
    path.edit(|path| {
        // Only a parallel-aware node gets shared memory, which carries the workers' counters.
        path.parallel_aware = phase == NodePhase::Partial;
        path.rows = estimate.kept().round();
        path.startup_cost = child.startup_cost + (child.total_cost - child.startup_cost + work) * first_share;
        path.total_cost = child.total_cost + work + path.rows * settings::costs().operator;
    });
    path
}

/// The order of the partition keys, if the path has it.
pub fn partition_order(request: &TopNRequest, path: Node<Path>) -> Option<PathKeys> {
    let keys: Vec<_> = request.partition.iter().map(|key| key.clause).collect();
    Some(PathKeys::for_clauses(request.root, &keys)).filter(|&order| !order.is_empty() && path.is_sorted(order))
}

/// Cuts an input that is ordered by the partition keys one partition at a time, and keeps that order.
fn stream(request: &TopNRequest, input: Node<Path>, estimate: InputEstimate) -> Option<CutPath> {
    let order = partition_order(request, input).filter(|_| input.param_info.is_null())?;
    let pays = estimate.rows - estimate.kept() >= ROWS_PER_STREAMED_PARTITION as f64 * estimate.partitions
        && !input.is_sorted(request.upper.input_order(request.root));
    (pays || FORCE.get()).then(|| {
        let path = hash_path(request, input, NodePhase::Complete, estimate, Overflow::Streams);
        path.edit(|path| path.pathkeys = order.as_ptr());
        CutPath { name: names::STREAMED_HASH, path }
    })
}

/// The input's cheapest partial path, if it has the same columns as the others and workers can evaluate the bound.
pub fn partial_input(request: &TopNRequest) -> Option<Node<Path>> {
    let partial = *request.input.partial_paths().first()?;
    let (own, wanted) = (|| partial.target().labelled_columns(), || request.target.labelled_columns());
    let same_columns = own().count() == wanted().count()
        && own().zip(wanted()).all(|(own, wanted)| own.0.equals(wanted.0) && own.1 == wanted.1);
    (request.input.consider_parallel && same_columns && request.bound_is_parallel_safe()).then_some(partial)
}

/// Paths in which each worker cuts its own rows, below a Gather Merge or below a Gather and a final phase.
fn parallel_cuts(request: &TopNRequest, input: Node<Path>, whole: InputEstimate) -> Vec<CutPath> {
    let each = whole.sample(input.rows);
    if !FORCE.get() && check_worthwhile(request, input, each).is_err() {
        return Vec::new();
    }
    let partial = hashed(request, input, NodePhase::Partial, each);
    let mut rows = (partial.rows * (whole.rows / input.rows).max(1.0)).round();
    let (root, rel, target) = (request.root.as_ptr(), request.input.as_ptr(), partial.pathtarget);

    let (order, none) = (request.upper.input_order(request.root), ptr::null_mut());
    let mut cuts = Vec::new();
    if !order.is_empty() {
        let (input, order) = (sorted(request.root, request.input, partial, order).as_ptr(), order.as_ptr());
        // SAFETY: the input is partial, parallel safe, and has that order.
        let path = unsafe {
            path_from_ptr(pg_sys::create_gather_merge_path(root, rel, input, target, order, none, &raw mut rows))
        };
        cuts.push(CutPath { name: names::PARALLEL_HASH, path });
    }
    if order.is_empty() || rows >= FINAL_PHASE_SHARE * whole.rows {
        // SAFETY: the input is partial and parallel safe.
        let gathered = unsafe {
            path_from_ptr(pg_sys::create_gather_path(root, rel, partial.as_ptr(), target, none, &raw mut rows))
        };
        let path = hashed(request, gathered, NodePhase::Final, InputEstimate { rows, ..whole });
        cuts.push(CutPath { name: names::PARALLEL_HASH_AND_FINAL, path });
    }
    cuts
}
