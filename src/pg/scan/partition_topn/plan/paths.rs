//! Offers the planner the paths that a rule has allowed, and corrects the row estimates above them.

use pgrx::pg_sys::{self, Path, PlannerInfo, RangeTblEntry, RelOptInfo, SubqueryScanPath, UpperRelationKind};

use super::exact_paths::{self, ExactPaths};
use super::names;
use super::request::TopNRequest;
use super::upper_paths::{UpperPaths, sorted};
use super::{hash_paths, leaves};
use crate::optimizer::decision::Strategy;
use crate::optimizer::rules::path_rules::CUT_ROW_ESTIMATE;
use crate::pg::ffi::node::{Node, members};
use crate::pg::ffi::pathkeys::PathKeys;
use crate::pg::report::trace::path_rule;
use crate::pg::report::trace::{PathNote, note_exact_path, note_topn};
use crate::pg::rewrite::carrier::find_topn;
use crate::pg::scan::partition_topn::spec::{NodePhase, StrategySpec};
use crate::pg::settings;
use crate::pg::settings::FORCE;

/// A path that returns the input without most of the rows past the bound. `winnow.explain` shows the name.
pub struct CutPath {
    pub name: &'static str,
    pub path: Node<Path>,
}

/// Called for `UPPERREL_WINDOW`, or if `distinct_on`, for `UPPERREL_DISTINCT`, once stock's paths are in `output`.
pub fn add_paths(root: Node<PlannerInfo>, distinct_on: bool, input: Node<RelOptInfo>, output: Node<RelOptInfo>) {
    let Some(carried) = root.query().and_then(|query| find_topn(query, distinct_on)) else { return };
    let (block, clause) = (carried.decision.block, carried.decision.clause);
    let is_required = carried.decision.hazards.is_input_cut;
    let offered = TopNRequest::new(root, input, output, carried).map_err(String::from).and_then(|request| {
        let has_guessed_bound = request.values.iter().any(|value| !value.is::<pg_sys::Const>());
        note_topn(block, clause, || has_guessed_bound.then_some(PathNote::AssumedBound(request.ranks)));
        let (mut cuts, exact) =
            find_paths(&request).or_else(|why| if is_required { Ok(Default::default()) } else { Err(why) })?;
        cuts.extend(is_required.then_some(CutPath { name: names::SORTED, path: request.cheapest_input }));
        offer(&request, cuts, exact);
        Ok(())
    });
    if let (Err(reason), true) = (&offered, is_required) {
        // A table that is cut below its join needs the node for a correct answer. The planner hook catches this error,
        // and goes on without that rewrite.
        let message = format!("cannot cut a table below its join: {reason}");
        pgrx::ereport!(ERROR, pgrx::PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, message);
    }
    note_topn(block, clause, || offered.err().map(PathNote::Declined));
}

/// The cuts that need stock's upper paths on top, and the paths that replace those.
fn find_paths(request: &TopNRequest) -> Result<(Vec<CutPath>, ExactPaths), String> {
    // SAFETY: the relation is live.
    if unsafe { pg_sys::is_dummy_rel(request.input.as_ptr()) } {
        return Err("the input is known to be empty".into());
    }
    let allows = |strategy| request.decision.strategies.contains(&strategy);
    let by_leaf = leaves::cut(request);
    let exact = allows(Strategy::Exact).then(|| exact_paths::paths(request, result_rows(request)));
    let hashed = match &exact {
        _ if allows(Strategy::Hash) => hash_paths::cuts(request),
        Some(Err(reason)) => Err(reason.clone()),
        _ => Err("no index has the partition keys and then the order keys".into()),
    };
    match (by_leaf, exact.and_then(Result::ok)) {
        (Some(by_leaf), _) if FORCE.get() => Ok((vec![by_leaf], ExactPaths::default())),
        (None, Some(exact)) if FORCE.get() => Ok((Vec::new(), exact)),
        (by_leaf, Some(exact)) if exact.are_safer => Ok((Vec::from_iter(by_leaf), exact)),
        (None, None) => Ok((hashed?, ExactPaths::default())),
        (by_leaf, exact) => Ok((hashed.into_iter().flatten().chain(by_leaf).collect(), exact.unwrap_or_default())),
    }
}

/// The estimate of the rows that the window or the DISTINCT ON returns once it is cut.
fn result_rows(request: &TopNRequest) -> f64 {
    let input_rows = request.cheapest_input.rows;
    if let UpperPaths::Unique(stock) = &request.upper {
        return stock.path.rows;
    }
    match request.estimate(input_rows) {
        (estimate, true) => estimate.kept_with_unforeseen_ties().round(),
        // Without statistics, assume that nothing is dropped: an underestimate misleads the joins above more.
        _ => input_rows,
    }
}

/// Puts stock's upper paths on top of each cut, and adds those and the exact paths to the output relation.
fn offer(request: &TopNRequest, cuts: Vec<CutPath>, exact: ExactPaths) {
    let TopNRequest { root, output, decision, upper, .. } = request;
    let (stock_cost, rows) = (request.stock_cost(), result_rows(request));
    // `cut_ratio` reads this.
    output.edit(|output| output.tuples = request.cheapest_input.rows);
    if FORCE.get() || decision.hazards.is_input_cut {
        output.edit(|output| output.pathlist = std::ptr::null_mut());
    }
    let finished = cuts.into_iter().map(|CutPath { name, path }| {
        let path = if decision.hazards.needs_exact_cut { exactly(request, path) } else { path };
        let path = upper.rebuild(*root, *output, path, request.weighted());
        path.edit(|path| path.rows = rows);
        CutPath { name, path }
    });
    let (finished, has_exact) = (Vec::from_iter(finished), !exact.complete.is_empty());
    for CutPath { name, path } in finished.into_iter().chain(exact.complete) {
        note_topn(decision.block, decision.clause, || {
            Some(PathNote::Costed { path: name, cost: path.total_cost, stock_cost })
        });
        // SAFETY: `upper` holds copies of stock's upper paths, and neither those nor `path` are used after this.
        unsafe { output.offer_path(path) };
    }
    for path in exact.partial {
        output.edit(|output| output.consider_parallel = true);
        // SAFETY: the path is partial and parallel safe, and nothing else refers to it.
        unsafe { pg_sys::add_partial_path(output.as_ptr(), path.as_ptr()) };
    }
    if has_exact {
        exact_paths::drop_unused_order(request);
        note_exact_path();
    }
}

/// Sorts what a cut has kept, as the windows above would, and adds the sorted strategy to drop every row past the
/// bound.
fn exactly(request: &TopNRequest, cut: Node<Path>) -> Node<Path> {
    let keys: Vec<_> = request.partition.iter().chain(&request.order).map(|key| key.clause).collect();
    let (own_order, window_order) =
        (PathKeys::for_clauses(request.root, &keys), request.upper.input_order(request.root));
    let one_sort_serves_both = own_order.is_prefix_of(window_order);
    let input = sorted(request.root, request.output, cut, if one_sort_serves_both { window_order } else { own_order });
    let path = request.path(request.output, input, NodePhase::Final, StrategySpec::Sorted);
    path.edit(|path| {
        path.pathkeys = input.pathkeys;
        path.total_cost += input.rows * keys.len() as f64 * settings::costs().operator;
    });
    path
}

/// Raises the row estimate of a subquery whose windows are cut. The planner applies the selectivity of the filter on
/// the rank to rows from which the cut has already removed most of those that fail it.
pub fn correct_subquery_rows(rel: Node<RelOptInfo>, entry: Node<RangeTblEntry>) {
    let Some(ratio) = rel.subquery_root().and_then(cut_ratio) else { return };
    let title = || format!("subquery {}", entry.names().map(Node::<pg_sys::Alias>::name).unwrap_or_default());
    let Some(growth) = path_rule(&CUT_ROW_ESTIMATE, title, || Ok(ratio)) else { return };
    let corrected = |rows: f64, unfiltered: f64| (rows * growth).min(unfiltered).max(rows).round();
    rel.edit(|rel| rel.rows = corrected(rel.rows, rel.tuples));
    for scan in rel.paths().into_iter().chain(rel.partial_paths()).filter_map(Node::cast::<SubqueryScanPath>) {
        let Some(unfiltered) = scan.input().map(|input| input.rows) else { continue };
        // A stock path that has survived beside ours has not been cut.
        if unfiltered <= rel.tuples {
            scan.edit(|scan| scan.path.rows = corrected(scan.path.rows, unfiltered));
        }
    }
}

/// How many times fewer rows the query's windows return than they would without the cut.
fn cut_ratio(root: Node<PlannerInfo>) -> Option<f64> {
    find_topn(root.query()?, false)?;
    // SAFETY: each stage lists its relations.
    let windows =
        unsafe { members::<RelOptInfo>(root.upper_rels[UpperRelationKind::UPPERREL_WINDOW as usize]) }.next()?;
    // `offer` left the input's rows here. The planner does not use this field of an upper relation.
    Some(windows.tuples / windows.cheapest_path()?.rows).filter(|ratio| *ratio > 1.0)
}
