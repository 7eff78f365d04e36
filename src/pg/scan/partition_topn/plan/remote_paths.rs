//! `remote_topn`: has postgres_fdw ask a foreign server for only the rows within the bound.
//!
//! A row that ranks past the bound among one shard's rows does so among all rows, so this is a partial phase like any
//! other, and the window or the DISTINCT ON stays here. The shard must rank the very rows that would reach the cut, in
//! the same order. So no condition may stay here, and postgres_fdw must itself have offered to sort by the keys there:
//! it has then checked their collations, operators, types and functions against its `extensions` option.

use pgrx::pg_sys::{self, Const, ForeignPath, Path, ProjectionPath, RelOptKind, Var};

use super::leaves::Leaf;
use super::remote_scan::{RemoteSelect, SentCut, sending};
use super::request::{PlannedKey, TopNRequest};
use crate::algo::topn::estimate::InputEstimate;
use crate::optimizer::decision::RankFunction;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::remote_sql::{Operand, RemoteCut, RemoteKey, rank_test};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::path_rules::REMOTE_TOPN;
use crate::pg::catalog::expr_facts::facts_of;
use crate::pg::catalog::foreign::{RemoteServer, UNANALYZED_GROWTH, is_unanalyzed, locks_or_changes_foreign_rows};
use crate::pg::catalog::types::{ValueType, unlabelled};
use crate::pg::ffi::node::{Node, rust_string};
use crate::pg::ffi::pathkeys::PathKeys;
use crate::pg::ffi::walk::{parameters_in, variables_in};
use crate::pg::report::trace::path_rule;
use crate::pg::scan::partition_topn::bound;
use crate::pg::settings::FORCE;

/// Ranking a row on the shard, as a share of the cost of sending it. A shard that sorts takes more than this, and one
/// with pg_winnow far less.
const RANKING_SHARE: f64 = 0.33;
/// Planning the longer statement on the shard, in rows that could be sent in that time.
const PLANNING_ROWS: f64 = 100.0;

/// The path of a foreign table or join whose server cuts it, with the input's columns.
pub fn cut(request: &TopNRequest, leaf: &Leaf) -> Option<Node<Path>> {
    let path = path_rule(&REMOTE_TOPN, || title(request, leaf), || remote_path(request, leaf))?;
    Some(leaf.projected(request.root, path.as_path()))
}

fn tables(request: &TopNRequest, leaf: &Leaf) -> Vec<pg_sys::Oid> {
    let entries = leaf.rel.members().filter_map(|index| request.root.entry(index));
    entries.filter(|entry| entry.rtekind == pg_sys::RTEKind::RTE_RELATION).map(|entry| entry.relid).collect()
}

fn title(request: &TopNRequest, leaf: &Leaf) -> String {
    // SAFETY: a catalog lookup, which gives null or a C string.
    let name = |table| unsafe { rust_string(pg_sys::get_rel_name(table)) };
    let names = Vec::from_iter(tables(request, leaf).into_iter().filter_map(name));
    if names.is_empty() { "the rows of a foreign server".to_owned() } else { names.join(" joined to ") }
}

fn remote_path(request: &TopNRequest, leaf: &Leaf) -> Result<Node<ForeignPath>, Decline> {
    let table = tables(request, leaf).first().copied();
    let server = RemoteServer::of(leaf.rel.serverid, table).ok_or(Decline::OtherWrapper)?;
    check_rows_may_stay_remote(request)?;
    let offered = foreign_paths(leaf);
    let plain = offered.iter().copied().min_by(|a, b| a.path.total_cost.total_cmp(&b.path.total_cost));
    let plain = plain.ok_or(Decline::JoinIsLocal)?;
    let partition = order_of(request, &request.partition);
    let order = order_of(request, &[&request.partition[..], &request.order].concat());
    let sorted = offered.iter().map(|path| PathKeys::of(path.as_path())).filter(|&it| order.is_prefix_of(it));
    let sorted = sorted.max_by_key(|it| it.len()).filter(|&it| keys_are_printed_faithfully(request, leaf, it));

    // On a guess, most rows may be sent after all. If they then come in order, the cut adds only a window to the
    // shard's work. Otherwise the shards may work at the same time, and are free to choose how.
    let (kept_share, is_guess) = kept_share(request, leaf, plain, server);
    let result_order = sorted.filter(|_| is_guess).unwrap_or(order.prefix(0));
    let printed = sorted.map_or(result_order, |sorted| sorted.prefix(order.len().max(result_order.len())));
    let mut select = RemoteSelect::of(request.root, plain, printed).ok_or(Decline::ChangesForeignRows)?;
    if select.has_local_conditions {
        return Err(Decline::LocalCondition);
    }
    sorted.ok_or(Decline::KeysAreNotShippable)?;
    let test = rank_test(&request.bound(), &operand, &mut select.parameters).ok_or(Decline::BoundIsNotShippable)?;
    let keys = |from: usize, to: usize| Vec::<RemoteKey>::from_iter(select.keys[from..to].iter().flatten().cloned());
    let cut = RemoteCut {
        select: &select.sql,
        width: select.width,
        function: request.decision.function,
        partition: &keys(0, partition.len()),
        order: &keys(partition.len(), order.len()),
        test: &test,
        result_order: &keys(0, result_order.len()),
    };
    let sent = cut.sql().map(|sql| SentCut { sql, origin: (request.decision.block, request.decision.clause) });
    let path = sent.and_then(|sent| sending(plain, &sent, select.parameters)).ok_or(Decline::NotApplicable)?;

    let saved_rows = plain.path.rows * (1.0 - kept_share - RANKING_SHARE) - PLANNING_ROWS;
    if saved_rows <= 0.0 && !FORCE.get() {
        return Err(Decline::FewRowsSaved);
    }
    path.edit(|ForeignPath { path, .. }| {
        (path.rows, path.pathkeys) = ((path.rows * kept_share).round().max(1.0), result_order.as_ptr());
        path.total_cost -= saved_rows * server.row_cost;
        // The first batch of rows may take the shard through its whole table.
        path.startup_cost = (path.total_cost - path.rows * server.row_cost).max(path.startup_cost);
    });
    Ok(path)
}

fn check_rows_may_stay_remote(request: &TopNRequest) -> Result<(), Decline> {
    let mut queries = request.root.enclosing_queries().chain([request.root]).filter_map(|root| root.query());
    match &request.decision {
        decision if decision.has_volatile_input => Err(Decline::Volatile),
        decision if request.weighted() || decision.lower_bound.is_some() => Err(Decline::NeedsDroppedRows),
        _ if queries.any(locks_or_changes_foreign_rows) => Err(Decline::ChangesForeignRows),
        _ if request.input.reloptkind == RelOptKind::RELOPT_UPPER_REL => Err(Decline::RanksGroups),
        _ => Ok(()),
    }
}

/// The wrapper's own paths for the leaf that need no outer row.
fn foreign_paths(leaf: &Leaf) -> Vec<Node<ForeignPath>> {
    let unprojected = |path: Node<Path>| path.cast::<ProjectionPath>().and_then(|it| it.input()).unwrap_or(path);
    let paths = leaf.rel.paths().into_iter().filter_map(|path| unprojected(path).cast::<ForeignPath>());
    paths.filter(|path| path.path.param_info.is_null() && path.path.parent == leaf.rel.as_ptr()).collect()
}

/// The planner leaves out a key that repeats another, or that a condition equates with a constant.
fn order_of(request: &TopNRequest, keys: &[PlannedKey]) -> PathKeys {
    PathKeys::for_clauses(request.root, &Vec::from_iter(keys.iter().map(|key| key.clause)))
}

/// postgres_fdw prints any expression that the planner knows to equal a key, and leaves out a relabelling. The shard
/// would sort `name COLLATE "default"` by the column's own collation, and a `citext` that is read as text as a
/// `citext`.
fn keys_are_printed_faithfully(request: &TopNRequest, leaf: &Leaf, order: PathKeys) -> bool {
    let is_faithful = |value: Node| {
        let (own, relabelled) = (ValueType::of(value), ValueType::of(unlabelled(value)));
        let has_own_collation = |column: &Node<Var>| [pg_sys::InvalidOid, own.collation].contains(&column.varcollid);
        (own.is_pseudo() || own.btree_family() == relabelled.btree_family())
            && (own.collation != pg_sys::DEFAULT_COLLATION_OID || variables_in([value]).iter().all(has_own_collation))
    };
    let columns = leaf.target.columns();
    let written = request.partition.iter().chain(&request.order).map(|key| columns[key.key.column]);
    written.chain(order.equal_values()).all(is_faithful)
}

/// The share of the scan's rows that rank within the bound, and whether that is a guess.
fn kept_share(request: &TopNRequest, leaf: &Leaf, scan: Node<ForeignPath>, server: RemoteServer) -> (f64, bool) {
    let rows = scan.path.rows;
    // An ANALYZE of the whole database skips foreign partitions, but samples them for their parent.
    let by_parent = || Some(request.estimate(request.cheapest_input.rows)).filter(|&(_, is_known)| is_known);
    let (estimate, is_known) = match request.estimate_with_guesses(leaf.target, rows) {
        (own, false) => by_parent().map_or((own, false), |(whole, _)| (whole.sample(rows), true)),
        own => own,
    };
    let has_guessed_size =
        !is_known && !server.is_asked_for_estimates && tables(request, leaf).into_iter().any(is_unanalyzed);
    let rows = if has_guessed_size { rows * UNANALYZED_GROWTH } else { rows };
    // The planner gives `sign(v)` as many values as `v`.
    let is_computed = |key: &PlannedKey| !unlabelled(leaf.target.columns()[key.key.column]).is::<Var>();
    let may_tie = estimate.function != RankFunction::RowNumber && request.order.iter().any(is_computed);
    (1.0 - InputEstimate { rows, ..estimate }.dropped_share(), !is_known || may_tie || request.is_capped(estimate))
}

/// postgres_fdw evaluates a parameter before it knows whether there is any row, so that must not raise an error. A
/// value from an outer row would have the shard rank its table again for each.
fn operand(value: &Node) -> Operand {
    if let Some(constant) = value.cast::<Const>() {
        return Operand::Constant(bound::constant(constant));
    }
    if facts_of(*value).any(Facts::CAN_RAISE | Facts::VOLATILE | Facts::SUBLINK) || !parameters_in(*value).is_empty() {
        return Operand::Unknown;
    }
    // SAFETY: the value is a well-formed expression.
    match unsafe { pg_sys::getBaseType(pg_sys::exprType(value.as_ptr())) } {
        pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => Operand::Parameter("bigint"),
        pg_sys::NUMERICOID => Operand::Parameter("numeric"),
        pg_sys::FLOAT8OID => Operand::Parameter("double precision"),
        _ => Operand::Unknown,
    }
}
