//! The exact strategy's paths. They take the place of the Sort and the WindowAgg or Unique.

use std::cmp::Ordering;
use std::ptr;

use pgrx::pg_sys::{self, Const, Path, PathTarget, UpperRelationKind, WindowFunc};

use super::hash_paths;
use super::names;
use super::paths::CutPath;
use super::request::TopNRequest;
use super::upper_paths::UpperPaths;
use super::weights::window_functions;
use crate::algo::topn::RankFunction;
use crate::algo::topn::estimate::{InputEstimate, RowStorage};
use crate::optimizer::decision::OrderUse;
use crate::pg::catalog::rank_functions::rank_function;
use crate::pg::ffi::compat::topn as compat;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::pathkeys::PathKeys;
use crate::pg::ffi::planner_fields::path_from_ptr;
use crate::pg::ffi::walk::copy_replacing;
use crate::pg::scan::partition_topn::spec::{ExactSpec, NodePhase, StrategySpec};
use crate::pg::settings;
use crate::pg::settings::FORCE;

/// A parallel path always writes its rows to files. It is offered only if `temp_file_limit` allows this many times
/// their estimated size, since stock's plan may need no file at all.
const FILE_LIMIT_MARGIN: f64 = 100.0;

/// One process ranks a whole partition. With fewer for each, one would be left to sort what stock sorts in parallel.
const PARTITIONS_PER_PROCESS: f64 = 8.0;

#[derive(Default)]
pub struct ExactPaths {
    pub complete: Vec<CutPath>,
    /// Paths that return a share of the partitions in each process, so that what stands above can be parallel too.
    pub partial: Vec<Node<Path>>,
    /// Whether to leave the hash strategy out, since it looks cheaper only on a guess that it drops many rows.
    pub are_safer: bool,
}

/// What the node does in place of stock's upper paths.
struct Ranking<'a> {
    request: &'a TopNRequest,
    target: Node<PathTarget>,
    /// The different calls in the target and the conditions, and the function of each.
    calls: Vec<Node<WindowFunc>>,
    functions: Vec<RankFunction>,
    /// The windows' run conditions. The planner may have removed the filters that they come from.
    conditions: Vec<Node>,
    /// The estimate of the result's rows.
    rows: f64,
}

/// The paths for a result of about `rows` rows, or the reason for offering none.
pub fn paths(request: &TopNRequest, rows: f64) -> Result<ExactPaths, String> {
    let ranking = Ranking::new(request, rows)?;
    let input = request.cheapest_input;
    let (estimate, _) = request.estimate(input.rows);
    check_worthwhile(request, estimate)?;
    let is_capped = request.is_capped(estimate);
    let estimate = if is_capped { InputEstimate { partitions: estimate.rows, ..estimate } } else { estimate };
    let thinned =
        |input, phase, estimate| hash_paths::below_exact(request, input, phase, estimate).filter(|_| !is_capped);
    let mut paths = ExactPaths { are_safer: is_capped && !is_sorted_again(request), ..ExactPaths::default() };
    let mut add = |name, path| paths.complete.push(CutPath { name, path });
    let partial = hash_paths::partial_input(request);
    let is_forced_parallel = FORCE.get() && partial.is_some_and(|partial| hash_paths::workers_pay(request, partial));
    let has_work_for_all = |partial: &Node<Path>| {
        FORCE.get() || estimate.partitions >= PARTITIONS_PER_PROCESS * f64::from(partial.parallel_workers + 1)
    };
    let shared = partial.filter(has_work_for_all).filter(|_| ranking.can_be_shared(estimate));
    if !(is_forced_parallel && shared.is_some()) {
        add(names::EXACT, ranking.path(input, estimate, None));
        if let Some(thinned) = thinned(input, NodePhase::Complete, estimate) {
            add(names::HASH_THEN_EXACT, ranking.path(thinned, InputEstimate { rows: thinned.rows, ..estimate }, None));
        }
    }
    let Some(partial) = partial else { return Ok(paths) };
    let processes = (input.rows / partial.rows).max(1.0);
    let thinned = thinned(partial, NodePhase::Partial, estimate.sample(partial.rows));
    let whole = |part: Node<Path>| InputEstimate { rows: part.rows * processes, ..estimate };
    if let Some(thinned) = thinned.filter(|_| !is_forced_parallel) {
        let gathered = gather(request, request.input, thinned, whole(thinned).rows);
        add(names::PARALLEL_HASH_THEN_EXACT, ranking.path(gathered, whole(thinned), None));
    }
    for (name, part) in
        [(names::PARALLEL_EXACT, shared), (names::PARALLEL_HASH_THEN_PARALLEL_EXACT, shared.and(thinned))]
    {
        let Some(part) = part else { continue };
        // `add_partial_path` may free its path, so the Gather gets another.
        let path = || ranking.path(part, whole(part), Some(processes));
        add(name, gather(request, request.output, path(), rows));
        // The planner would put a ProjectSet on a partial path, without asking whether workers may run that.
        paths.partial.extend(request.root.query().filter(|query| !query.hasTargetSRFs).map(|_| path()));
    }
    Ok(paths)
}

/// Whether a Sort for the ORDER BY of a DISTINCT ON will stand above the node.
fn is_sorted_again(request: &TopNRequest) -> bool {
    matches!(request.upper, UpperPaths::Unique(_))
        && request.decision.order_use != OrderUse::Ignored
        && !request.root.sort_pathkeys.is_null()
}

fn check_worthwhile(request: &TopNRequest, estimate: InputEstimate) -> Result<(), String> {
    hash_paths::check_hashable(request)?;
    if request.decision.lower_bound.is_none() {
        hash_paths::check_bound(request)?;
    }
    if request.bound_reads_input {
        return Err("a part of the bound is also a column of the input".into());
    }
    let keys: Vec<_> = request.partition.iter().map(|key| key.clause).collect();
    if PathKeys::for_clauses(request.root, &keys).is_empty() {
        return Err("there is only one partition, so hashing saves no sort".into());
    }
    if hash_paths::partition_order(request, request.cheapest_input).is_some() && !FORCE.get() {
        return Err("the input is already ordered by the partition keys".into());
    }
    // Sorting rows that are in order already takes one pass, whatever the planner charges for it.
    if is_sorted_again(request) && request.stored_order(&request.partition) == Some(Ordering::Less) && !FORCE.get() {
        return Err("the table is stored in the order that the result needs".into());
    }
    let is_forced = FORCE.get() && request.decision.lower_bound.is_some();
    if estimate.kept() < settings::exact_min_rows() && !is_forced {
        return Err(format!("about {:.0} rows are fewer than winnow.partition_topn_exact_min_rows", estimate.kept()));
    }
    Ok(())
}

fn gather(request: &TopNRequest, rel: Node<pg_sys::RelOptInfo>, partial: Node<Path>, mut rows: f64) -> Node<Path> {
    let (root, rel, target) = (request.root.as_ptr(), rel.as_ptr(), partial.pathtarget);
    // SAFETY: the input is partial and parallel safe.
    unsafe {
        path_from_ptr(pg_sys::create_gather_path(root, rel, partial.as_ptr(), target, ptr::null_mut(), &raw mut rows))
    }
}

impl<'a> Ranking<'a> {
    fn new(request: &'a TopNRequest, rows: f64) -> Result<Self, String> {
        let (calls, functions, conditions) = Default::default();
        let mut ranking = Self { request, target: request.target, calls, functions, conditions, rows };
        let UpperPaths::Windows(windows) = &request.upper else { return Ok(ranking) };
        // The node's projection finds its input's columns by their expressions. That would confuse two calls of a
        // volatile function, and a constant with the grouping key that it has become.
        // SAFETY: the target is well formed.
        let is_volatile = unsafe { pg_sys::contain_volatile_functions(request.target.exprs.cast()) };
        if is_volatile || request.root.query().is_some_and(|query| !query.groupingSets.is_null()) {
            return Err("the window's input has grouping sets or a volatile column".into());
        }
        let only_ranks = || "a window computes more than the ranks in one order".to_owned();
        for &window in windows {
            window.clause().filter(|&clause| request.has_keys_of(clause)).ok_or_else(only_ranks)?;
            ranking.target = window.as_path().target();
            // SAFETY: run conditions are expressions.
            ranking.conditions.extend(unsafe { members(compat::run_conditions(window)) });
        }
        for call in window_functions(ranking.target.columns().into_iter().chain(ranking.conditions.clone())) {
            if !ranking.calls.iter().any(|other| other.equals(call)) {
                ranking.functions.push(rank_function(call.winfnoid).ok_or_else(only_ranks)?);
                ranking.calls.push(call);
            }
        }
        Ok(ranking)
    }

    /// Whether workers may run the node. PostgreSQL keeps window functions out of them only because each might rank
    /// ties differently, and here one process ranks a whole partition.
    fn can_be_shared(&self, estimate: InputEstimate) -> bool {
        let expressions = list_of(self.target.columns().into_iter().chain(self.conditions.clone()));
        let null = || Node::make(|null: &mut Const| null.constisnull = true).erase();
        // SAFETY: the list holds expressions of this query.
        let is_safe = unsafe { Node::from_ptr(expressions) }.is_none_or(|expressions| {
            let others = copy_replacing(expressions.erase(), &mut |node| node.is::<WindowFunc>().then(null));
            // SAFETY: the copy is only walked, and a constant has nothing below it.
            unsafe { pg_sys::is_parallel_safe(self.request.root.as_ptr(), others.as_ptr()) }
        });
        let kilobytes = estimate.rows * f64::from(self.request.target.width) / 1024.0;
        is_safe && !(0.0..FILE_LIMIT_MARGIN * kilobytes.max(1.0)).contains(&guc::temp_file_limit().into())
    }

    /// The node over `child`. `estimate` describes all of its input, which so many `processes` may share.
    fn path(&self, child: Node<Path>, estimate: InputEstimate, processes: Option<f64>) -> Node<Path> {
        let (request, costs, share) = (self.request, settings::costs(), 1.0 / processes.unwrap_or(1.0));
        let keys = request.partition.len() + request.order.len();
        let memory = guc::hash_memory_limit() as f64;
        let work = |storage: RowStorage| share * estimate.exact_cost(keys, storage, memory, processes.is_some(), costs);
        let storage = hash_paths::storage(request, child, work);
        let spec = ExactSpec {
            bytes: estimate.stored_bytes(storage),
            refetch: storage.table_pages.is_some(),
            lower_bound: request.decision.lower_bound.unwrap_or(0),
            functions: self.functions.clone(),
        };
        let attachments = [list_of(self.calls.iter().copied()), list_of(self.conditions.iter().copied())];
        let path =
            request.path_with(request.output, child, NodePhase::Complete, StrategySpec::Exact(spec), attachments);
        let projection = if self.calls.is_empty() { Default::default() } else { self.target.cost };
        path.edit(|path| {
            path.pathtarget = self.target.as_ptr();
            path.parallel_aware = processes.is_some();
            path.parallel_safe &= path.parallel_aware || request.output.consider_parallel;
            path.rows = (self.rows * share).round().max(1.0);
            path.startup_cost = child.total_cost + work(storage) + projection.startup;
            path.total_cost = path.startup_cost + share * estimate.kept() * (costs.tuple + projection.per_tuple);
        });
        path
    }
}

/// Lets the planner leave out the sort for the ORDER BY of a DISTINCT ON, if nothing uses that order.
pub fn drop_unused_order(request: &TopNRequest) {
    let (root, UpperPaths::Unique(_), OrderUse::Ignored) = (request.root, &request.upper, request.decision.order_use)
    else {
        return;
    };
    root.edit(|root| root.sort_pathkeys = ptr::null_mut());
    // The stage for ORDER BY passes no partial path on. It is still needed if it computes columns.
    let [before, after] = [UpperRelationKind::UPPERREL_DISTINCT, UpperRelationKind::UPPERREL_FINAL]
        .map(|stage| root.upper_targets[stage as usize]);
    if let Some(query) = root.query().filter(|query| before == after && !query.hasTargetSRFs) {
        query.edit(|query| query.sortClause = ptr::null_mut());
    }
}
