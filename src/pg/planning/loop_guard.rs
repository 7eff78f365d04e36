//! Guards the *plain loops* of our plans, nested loops whose inner side is not parameterized: replaces them by hash
//! joins, or else stores an inner side that is dear to run again.
//!
//! The planner picks a plain loop when it expects about one row on a side. If that is right, a hash join takes little
//! longer. If a moved filter or a cut has made the estimate wrong, the loop is quadratic.

use std::cell::Cell;
use std::ptr;

use pgrx::pg_sys::{
    self, JoinCostWorkspace, JoinPathExtraData, JoinType, MaterialPath, NestPath, Path, RTEKind, RestrictInfo,
};

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::report::Decline;
use crate::optimizer::rules::path_rules::HASH_JOIN_FOR_LOOP;
use crate::pg::catalog::expr_facts::facts_of;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::planner_fields::{JoinPair, path_from_ptr};
use crate::pg::report::trace::{has_exact_path, path_rule};

/// The hash join may cost this many times as much as the loop, plus a constant for loops that cost next to nothing. It
/// is what we pay when the estimate is right. With less, more loops stay, and pricing may reject the plan for them.
const PREMIUM_FACTOR: f64 = 2.0;
const PREMIUM_COST: f64 = 10.0;

thread_local! {
    static IS_ACTIVE: Cell<bool> = const { Cell::new(false) };
}

/// Switches the replacement on or off until it is dropped.
pub struct Scope(bool);

impl Scope {
    pub fn enter(is_active: bool) -> Self {
        Self(IS_ACTIVE.replace(is_active))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        IS_ACTIVE.set(self.0);
    }
}

pub fn is_active() -> bool {
    IS_ACTIVE.get()
}

pub fn replace_plain_loops(join: JoinPair) {
    if !is_active() || !guc::enable_hashjoin() {
        return;
    }
    for is_partial in [false, true] {
        // Offering a path frees those that it beats, so all are built first.
        let paths = if is_partial { join.rel.partial_paths() } else { join.rel.paths() };
        let replace = |path: Node<Path>| Some((path, replacement(join, path.cast()?, is_partial)?));
        let replacements = || {
            let (plain, hashed): (Vec<_>, Vec<_>) = paths.iter().copied().filter_map(replace).unzip();
            if plain.is_empty() { Err(Decline::NotApplicable) } else { Ok((plain, hashed)) }
        };
        let Some((plain, hashed)) = path_rule(&HASH_JOIN_FOR_LOOP, || "a nested loop".to_owned(), replacements) else {
            continue;
        };
        let others = list_of(paths.into_iter().filter(|path| !plain.contains(path)));
        join.rel.edit(|rel| *if is_partial { &mut rel.partial_pathlist } else { &mut rel.pathlist } = others);
        for path in hashed {
            let add = if is_partial { pg_sys::add_partial_path } else { pg_sys::add_path };
            // SAFETY: the path is one of this relation, and is partial if the loop was.
            unsafe { add(join.rel.as_ptr(), path.as_ptr()) };
        }
    }
}

/// Puts a Materialize on the inner side of each remaining plain loop, if that side could hold PartitionTopN's exact
/// strategy. Stock's Sort would return its rows again, whereas that node would read all of its input for each outer
/// row.
pub fn store_inner_sides(join: JoinPair) {
    if !is_active() || !has_exact_path() {
        return;
    }
    for path in join.rel.paths().into_iter().chain(join.rel.partial_paths()).filter_map(Node::cast::<NestPath>) {
        let is_plain = |inner: &Node<Path>| inner.param_info.is_null() && !inner.is::<MaterialPath>();
        let Some(inner) = path.sides().map(|(_, inner)| inner).filter(is_plain) else { continue };
        // SAFETY: each path has a parent, and all are sets of relations. The new path has the same rows as its input.
        unsafe {
            let is_inside = |relids| pg_sys::bms_overlap(relids, (*inner.parent).relids);
            let mut subqueries = join.root.rels().filter(|rel| rel.rtekind == RTEKind::RTE_SUBQUERY);
            if subqueries.any(|rel| is_inside(rel.relids) || is_inside(rel.top_parent_relids)) {
                let stored = path_from_ptr(pg_sys::create_material_path(inner.parent, inner.as_ptr()));
                path.edit(|path| path.jpath.innerjoinpath = stored.as_ptr());
            }
        }
    }
}

/// The cheapest hash join of the loop's two sides, if the loop is a plain one of this join.
fn replacement(join: JoinPair, plain: Node<NestPath>, is_partial: bool) -> Option<Node<Path>> {
    let (outer, inner) = plain.sides()?;
    let is_this_join = outer.parent == join.outer.as_ptr() && inner.parent == join.inner.as_ptr();
    // The planner may have made the loop for another kind of join of the same two sides.
    let is_this_kind = [JoinType::JOIN_INNER, join.kind].contains(&plain.jpath.jointype)
        && plain.jpath.inner_unique == join.extra.inner_unique;
    (is_this_join && is_this_kind && outer.param_info.is_null() && inner.param_info.is_null()).then_some(())?;
    let inner = inner.cast::<MaterialPath>().map_or(Some(inner), |stored| stored.input())?;
    let keys = hash_keys(join, plain);
    let kind = plain.jpath.jointype;
    // A loop that stops at its first match may never reach the later inner rows, and a hash join reads them all.
    let ends_at_match = plain.jpath.inner_unique || matches!(kind, JoinType::JOIN_SEMI | JoinType::JOIN_ANTI);
    if keys.is_empty() || ends_at_match && later_rows_can_raise(join, plain) {
        return None;
    }

    let extra = *join.extra;
    let straight = hash_join(join, plain, kind, [outer, inner], &keys, extra);
    // The loop may have displaced the hash join of the other direction.
    let commuted = match kind {
        JoinType::JOIN_INNER if !is_partial => Some(JoinType::JOIN_INNER),
        JoinType::JOIN_LEFT if !is_partial => Some(JoinType::JOIN_RIGHT),
        _ => None,
    };
    let extra = JoinPathExtraData { inner_unique: false, ..extra };
    let turned = commuted.and_then(|kind| hash_join(join, plain, kind, [inner, outer], &keys, extra));
    let cheapest = straight.into_iter().chain(turned).min_by(|a, b| a.total_cost.total_cmp(&b.total_cost))?;
    (cheapest.total_cost <= PREMIUM_FACTOR * plain.jpath.path.total_cost + PREMIUM_COST).then_some(cheapest)
}

/// Whether reading more of the inner side could raise an error. Anything but a table is assumed to, since its
/// expressions are not all visible here.
fn later_rows_can_raise(join: JoinPair, plain: Node<NestPath>) -> bool {
    // SAFETY: the list holds the join's conditions.
    let tests = unsafe { members::<RestrictInfo>(plain.jpath.joinrestrictinfo) }.chain(join.inner.restrictions());
    let mut computed = tests.filter_map(Node::<RestrictInfo>::condition).chain(join.inner.outputs());
    join.inner.rtekind != RTEKind::RTE_RELATION || computed.any(|value| facts_of(value).any(Facts::CAN_RAISE))
}

/// The hash clauses, as `hash_inner_and_outer` in joinpath.c finds them. A key is computed for every row, so none may
/// raise an error.
fn hash_keys(join: JoinPair, plain: Node<NestPath>) -> Vec<Node<RestrictInfo>> {
    let is_outer_join = matches!(plain.jpath.jointype, JoinType::JOIN_LEFT | JoinType::JOIN_ANTI);
    // SAFETY: all are sets of relations, and the operator is valid.
    let is_key = |test: &Node<RestrictInfo>| unsafe {
        let reads = |left, right| {
            pg_sys::bms_is_subset(test.left_relids, left) && pg_sys::bms_is_subset(test.right_relids, right)
        };
        let follows_join = test.is_pushed_down || !pg_sys::bms_is_subset(test.required_relids, join.rel.relids);
        test.can_join
            && test.hashjoinoperator != pg_sys::InvalidOid
            && pg_sys::get_commutator(test.hashjoinoperator) != pg_sys::InvalidOid
            && !(is_outer_join && follows_join)
            && (reads(join.outer.relids, join.inner.relids) || reads(join.inner.relids, join.outer.relids))
            && test.condition().is_some_and(|test| !facts_of(test).any(Facts::CAN_RAISE))
    };
    // SAFETY: the list holds the join's conditions.
    unsafe { members(plain.jpath.joinrestrictinfo) }.filter(is_key).collect()
}

/// Mirrors `try_hashjoin_path`, without adding the path.
fn hash_join(
    join: JoinPair,
    plain: Node<NestPath>,
    kind: JoinType::Type,
    sides: [Node<Path>; 2],
    keys: &[Node<RestrictInfo>],
    mut extra: JoinPathExtraData,
) -> Option<Node<Path>> {
    let (root, [outer, inner], keys) = (join.root.as_ptr(), sides.map(Node::as_ptr), list_of(keys.iter().copied()));
    let (extra, mut costs) = (&raw mut extra, JoinCostWorkspace::default());
    // SAFETY: neither side needs a parameter, each key compares the two, and no path keeps a pointer to `extra`.
    unsafe {
        pg_sys::initial_cost_hashjoin(root, &raw mut costs, kind, keys, outer, inner, extra, false);
        Some(path_from_ptr(pg_sys::create_hashjoin_path(
            root,
            join.rel.as_ptr(),
            kind,
            &raw mut costs,
            extra,
            outer,
            inner,
            false,
            plain.jpath.joinrestrictinfo,
            ptr::null_mut(),
            keys,
        )))
    }
}
