//! Offers nested loops that have a SharedCteScan on their inner side.
//!
//! The paths are built for each join, where the number of outer rows is known. A parameterized path of the reader would
//! have to guess it. `cost_rescan` makes the rescan of a filtered CTE Scan almost free, so an honest cost could not
//! beat a *plain loop*, one that scans the whole CTE for each outer row. Such a loop is replaced instead, whenever it
//! has won.

use std::ptr;

use pgrx::pg_sys::{
    self, JoinCostWorkspace, JoinPathExtraData, JoinType, NestPath, NodeTag, ParamPathInfo, Path, Relids,
};

use super::conditions::Conditions;
use super::paths::keyed_path;
use super::reader::CteReader;
use crate::optimizer::plan::facts::Facts;
use crate::pg::catalog::expr_facts::{Invocation, facts_of};
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::memory::in_context;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::planner_fields::{JoinPair, path_from_ptr};
use crate::pg::ffi::raw::get_baserel_parampathinfo;
use crate::pg::ffi::walk::{descendants, variables_in};
use crate::pg::settings;

/// A keyed loop costs less than the plain loop that it replaces by this share of the CTE Scan's cost. It is only a
/// tie-break: among join orders of equal cost, the one with fewer plain loops wins.
const TIE_BREAK_SHARE: f64 = 0.001;

pub fn add_join_paths(join: JoinPair) {
    if let Some(reader) = CteReader::new(join.root, join.inner) {
        look_up_inner_reader(join, reader);
    }
    if let Some(reader) = CteReader::new(join.root, join.outer) {
        turn_loop_around(join, reader);
    }
}

/// Replaces the plain loops over `reader`. If its query runs repeatedly, also lets a keyed loop compete on cost.
fn look_up_inner_reader(join: JoinPair, reader: CteReader) -> Option<()> {
    let plain_loops = plain_loops(join);
    // Within one run of the query a hash join is faster. But it may have to read the CTE again on every run, and the
    // index lasts.
    let competes = (reader.repeated || settings::FORCE.get()) && loop_kind(join) == Some(join.kind);
    if plain_loops.is_empty() && !competes {
        return None;
    }
    let lookup = Lookup::new(join, reader)?;
    lookup.replace(plain_loops);
    let path = lookup.nested_loop(join.outer.cheapest_path().filter(|_| competes)?)?;
    if settings::FORCE.get() {
        let rivals = join.rel.paths().into_iter().filter(|rival| rival.param_info.is_null());
        rivals.for_each(|rival| join.rel.withdraw_path(rival));
    }
    // SAFETY: the relation is still being built, so no other path has one of its paths as an input yet.
    unsafe { join.rel.offer_path(path) };
    Some(())
}

/// Replaces a plain loop that has a filtered reader on its outer side by a keyed loop with the sides swapped. The plain
/// loop is quadratic if the reader is underestimated. It wins only if the other side has few rows, so one probe for
/// each of those costs little if the estimate was right.
fn turn_loop_around(join: JoinPair, reader: CteReader) -> Option<()> {
    // Under a LIMIT the loop may never reach the end of the CTE, as a probe would.
    if reader.rel.rows >= reader.rel.tuples || join.root.tuple_fraction > 0.0 {
        return None;
    }
    let kind = match join.kind {
        JoinType::JOIN_INNER => JoinType::JOIN_INNER,
        JoinType::JOIN_UNIQUE_OUTER => JoinType::JOIN_UNIQUE_INNER,
        _ => return None,
    };
    let other_side = join.inner.cheapest_path()?;
    let plain_loops: Vec<_> = plain_loops(join).into_iter().map(|(plain, _)| (plain, other_side)).collect();
    if plain_loops.is_empty() {
        return None;
    }
    // `inner_unique` and the semijoin factors were computed for the other direction.
    let semifactors = pg_sys::SemiAntiJoinFactors { outer_match_frac: 1.0, match_count: 1.0 };
    let mut extra = JoinPathExtraData { inner_unique: false, semifactors, ..*join.extra };
    // SAFETY: `extra` outlives the handle, and no path keeps a pointer to it.
    let extra = unsafe { Node::from_ptr(&raw mut extra) }?;
    Lookup::new(JoinPair { outer: join.inner, inner: join.outer, kind, extra, ..join }, reader)?.replace(plain_loops);
    Some(())
}

/// A join whose conditions give keys to the reader on its inner side.
struct Lookup {
    join: JoinPair,
    kind: JoinType::Type,
    reader: CteReader,
    stock: Node<Path>,
    parameters: Node<ParamPathInfo>,
    conditions: Conditions,
}

impl Lookup {
    fn new(join: JoinPair, reader: CteReader) -> Option<Self> {
        if estimate_could_raise(join) {
            return None;
        }
        let (kind, stock, parameters) = (loop_kind(join)?, reader.stock_path()?, parameters(join)?);
        let conditions = Conditions::of(reader, Some(parameters))?;
        let gains_keys = conditions.key_count() > Conditions::of(reader, None)?.key_count();
        gains_keys.then_some(Self { join, kind, reader, stock, parameters, conditions })
    }

    fn nested_loop(&self, outer: Node<Path>) -> Option<Node<Path>> {
        if !outer.param_info.is_null() {
            return None;
        }
        let inner = keyed_path(self.reader, self.stock, &self.conditions, Some(self.parameters), outer.rows.max(1.0))?;
        let path = nested_loop(self.join, self.kind, outer, inner)?;
        // A condition that stays at the join is tested last, so it could no longer keep rows from a moved one that can
        // raise.
        (!self.conditions.join_can_raise || path.cast::<NestPath>()?.jpath.joinrestrictinfo.is_null()).then_some(path)
    }

    /// Replaces each plain loop by a keyed one over the outer path that comes with it.
    fn replace(&self, plain_loops: Vec<(Node<Path>, Node<Path>)>) {
        // Offering a path frees those that it beats, so all are built first.
        let mut paths = Vec::new();
        for (plain, outer) in plain_loops {
            if let Some(path) = self.nested_loop(outer) {
                undercut(path, plain, self.stock);
                self.join.rel.withdraw_path(plain);
                paths.push(path);
            }
        }
        // SAFETY: the relation is still being built, and the handles on its old paths are not used again.
        paths.into_iter().for_each(|path| unsafe { self.join.rel.offer_path(path) });
    }
}

/// Whether estimating the moved conditions could raise an error that stock's planning does not. For a scan's
/// conditions, `estimate_expression_value` calls the stable functions that read no column.
fn estimate_could_raise(join: JoinPair) -> bool {
    let conditions = join.extra.conditions().into_iter().filter_map(|condition| condition.condition());
    descendants(conditions).any(|(node, _)| {
        Invocation::of(node).is_some_and(|call| !call.function.is_immutable())
            && variables_in([node]).is_empty()
            && facts_of(node).any(Facts::CAN_RAISE)
    })
}

/// Caps the costs of `path` just below those of the `plain` loop that it replaces.
fn undercut(path: Node<Path>, plain: Node<Path>, scan: Node<Path>) {
    path.edit(|path| {
        path.total_cost = path.total_cost.min(plain.total_cost - TIE_BREAK_SHARE * scan.total_cost).max(0.0);
        path.startup_cost = path.startup_cost.min(plain.startup_cost).min(path.total_cost);
    });
}

/// The join type of a nested loop with the reader itself on its inner side.
fn loop_kind(join: JoinPair) -> Option<JoinType::Type> {
    match join.kind {
        JoinType::JOIN_INNER | JoinType::JOIN_LEFT | JoinType::JOIN_SEMI | JoinType::JOIN_ANTI => Some(join.kind),
        JoinType::JOIN_UNIQUE_OUTER => Some(JoinType::JOIN_INNER),
        // SAFETY: this join type stands for a semijoin, so `sjinfo` is set.
        JoinType::JOIN_UNIQUE_INNER => unsafe {
            pg_sys::bms_is_subset((*join.extra.sjinfo).min_lefthand, join.outer.relids).then_some(JoinType::JOIN_SEMI)
        },
        _ => None,
    }
}

/// The surviving nested loops of this join that read all of the inner side for each outer row, with their outer paths.
fn plain_loops(join: JoinPair) -> Vec<(Node<Path>, Node<Path>)> {
    let is_unique = |side: Node<Path>| side.pathtype == NodeTag::T_Unique;
    let as_plain_loop = |path: Node<Path>| {
        let nested = path.cast::<NestPath>()?;
        let (outer, inner) = nested.sides()?;
        let is_this_join = outer.parent == join.outer.as_ptr()
            && inner.parent == join.inner.as_ptr()
            && is_unique(outer) == (join.kind == JoinType::JOIN_UNIQUE_OUTER)
            && is_unique(inner) == (join.kind == JoinType::JOIN_UNIQUE_INNER);
        (is_this_join && path.param_info.is_null() && inner.param_info.is_null()).then_some((path, outer))
    };
    join.rel.paths().into_iter().filter_map(as_plain_loop).collect()
}

/// The reader's ParamPathInfo for the outer relations whose join clauses can move into its scan.
fn parameters(join: JoinPair) -> Option<Node<ParamPathInfo>> {
    // The reader's relation keeps the result, so it must not go to the short-lived context in which GEQO tries a join
    // order.
    // SAFETY: the conditions and the relations belong to `root`, and the protected closure holds no destructor.
    in_context(join.root.planner_cxt, || unsafe {
        let mut needed: Relids = ptr::null_mut();
        for condition in join.extra.conditions() {
            if pg_sys::join_clause_is_movable_to(condition.as_ptr(), join.inner.as_ptr()) {
                needed = pg_sys::bms_add_members(needed, condition.clause_relids);
            }
        }
        needed = pg_sys::bms_int_members(needed, join.outer.relids);
        Node::from_ptr(protect(|| get_baserel_parampathinfo(join.root.as_ptr(), join.inner.as_ptr(), needed)))
    })
}

/// Mirrors `try_nestloop_path`, without adding the path.
fn nested_loop(join: JoinPair, kind: JoinType::Type, outer: Node<Path>, inner: Node<Path>) -> Option<Node<Path>> {
    let (root, rel, extra) = (join.root.as_ptr(), join.rel.as_ptr(), join.extra.as_ptr());
    let mut costs = JoinCostWorkspace::default();
    // SAFETY: the outer path needs no parameter and supplies all of the inner one's, so the join needs none.
    unsafe {
        pg_sys::initial_cost_nestloop(root, &raw mut costs, kind, outer.as_ptr(), inner.as_ptr(), extra);
        Some(path_from_ptr(pg_sys::create_nestloop_path(
            root,
            rel,
            kind,
            &raw mut costs,
            extra,
            outer.as_ptr(),
            inner.as_ptr(),
            join.extra.restrictlist,
            pg_sys::build_join_pathkeys(root, rel, kind, outer.pathkeys),
            ptr::null_mut(),
        )))
    }
}
