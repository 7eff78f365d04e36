//! Puts PostgreSQL's Memoize on top of a correlated subquery, so that the subquery runs once for each distinct outer
//! value.
//!
//! Memoize empties its cache when a parameter other than its keys changes. So the choice of keys affects only the hit
//! rate.

use std::ptr;

use pgrx::pg_sys::{self, List, Oid, Param, Path, PlannerInfo, PlannerParamItem, Query, RelOptInfo};

use crate::optimizer::plan::KeyCache;
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::planner_fields::path_from_ptr;
use crate::pg::ffi::walk::parameters_in;
use crate::pg::rewrite::carrier;

/// Caches a block that a rule has marked, so that a key that repeats is computed once.
pub fn cache_marked_block(root: Node<PlannerInfo>, output: Node<RelOptInfo>) -> Option<()> {
    let query = root.query()?;
    let cache = carrier::find_key_cache(query)?;
    // The InitPlans that find `min` and `max` in an index would hang on the Memoize, and empty it on each call.
    let is_useless =
        |path: Node<Path>| matches!(path.type_, pg_sys::NodeTag::T_MinMaxAggPath | pg_sys::NodeTag::T_MemoizePath);
    (!output.paths().into_iter().any(is_useless)).then_some(())?;
    // A correlated CTE may give other rows when it runs again. The parameters that make it do so must not be cache
    // keys, so that a change in one empties the cache. They come from the queries outside the CTE's owner.
    let mut outer_queries: Vec<_> = root.enclosing_queries().collect();
    if let Some(owner) = outer_queries.iter().position(|&outer| has_correlated_cte(outer)) {
        outer_queries.truncate(owner + 1);
    }
    // SAFETY: each list describes the values that a query passes to the subquery that it is planning.
    let passed = outer_queries.into_iter().flat_map(|outer| unsafe { members::<PlannerParamItem>(outer.plan_params) });
    let passed: Vec<_> = passed.map(|value| value.paramId).collect();
    let targets = query.targets().into_iter().map(Node::erase);
    let mut keys: Vec<_> = targets.chain([query.join_tree()?.erase()]).flat_map(parameters_in).collect();
    keys.retain(|key| passed.contains(&key.paramid));
    // The parent passes values to this block alone, whose own subqueries may be the ones that read them.
    // SAFETY: as above.
    keys.extend(
        root.enclosing_query().into_iter().flat_map(|it| unsafe { members(it.plan_params) }).filter_map(parameter_for),
    );

    // Memoize keeps an entry only if it was read to its end. A Sort does that for a reader which stops early.
    let orders = [root.sort_pathkeys, root.distinct_pathkeys, root.window_pathkeys];
    let order = orders.into_iter().find(|order| cache == KeyCache::Drained && !order.is_null());
    memoize(root, output, keys, cache == KeyCache::OneRow, |cached| match order {
        // SAFETY: the final target has the keys of each of those orders.
        Some(order) => unsafe {
            Some(path_from_ptr(pg_sys::create_sort_path(root.as_ptr(), output.as_ptr(), cached.as_ptr(), order, -1.0)))
        },
        None => Some(cached),
    })
}

fn parameter_for(passed: Node<PlannerParamItem>) -> Option<Node<Param>> {
    // SAFETY: the field is the Var, PlaceHolderVar or aggregate whose value is passed.
    let ValueType { oid, modifier, collation } = ValueType::of(unsafe { Node::from_ptr(passed.item) }?);
    Some(Node::make(|key: &mut Param| {
        (key.paramkind, key.paramid, key.location) = (pg_sys::ParamKind::PARAM_EXEC, passed.paramId, -1);
        (key.paramtype, key.paramtypmod, key.paramcollid) = (oid, modifier, collation);
    }))
}

/// Whether one of the query's CTEs reads a column of an enclosing query.
fn has_correlated_cte(root: Node<PlannerInfo>) -> bool {
    // SAFETY: the list is NIL or holds the query's CTEs, which the planner leaves as they were written.
    let reads = |query: Node<Query>, level| unsafe { pg_sys::contain_vars_of_level(query.cteList.cast(), level) };
    root.query().is_none_or(|query| (1..root.query_level as i32).any(|level| reads(query, level)))
}

/// Replaces each of a subquery's final paths by what `finish` makes of a Memoize over it.
pub fn memoize(
    root: Node<PlannerInfo>,
    output: Node<RelOptInfo>,
    mut keys: Vec<Node<Param>>,
    gives_one_row: bool,
    finish: impl Fn(Node<Path>) -> Option<Node<Path>>,
) -> Option<()> {
    keys.sort_by_key(|key| key.paramid);
    keys.dedup_by_key(|key| key.paramid);
    let operators = equality_operators(&keys).filter(|_| !keys.is_empty() && guc::enable_memoize())?;
    // Equal values may give different results, as 1.0 and 1.00 can, so keys are compared bytewise.
    let (bytewise, calls) = (true, 1.0);
    let cached = |path: Node<Path>| {
        let keys = list_of(keys.iter().map(|key| key.deep_copy()));
        // SAFETY: the path is one of `root`, and there is a hashable operator for each key.
        let cached = unsafe {
            let (root, rel, path) = (root.as_ptr(), path.parent, path.as_ptr());
            path_from_ptr(pg_sys::create_memoize_path(root, rel, path, keys, operators, gives_one_row, bytewise, calls))
        };
        cached.edit(|cached| cached.pathtarget = path.pathtarget);
        finish(cached)
    };
    let cached = list_of(output.paths().into_iter().map(cached).collect::<Option<Vec<_>>>()?);
    output.edit(|output| output.pathlist = cached);
    Some(())
}

/// Memoize wants a hashable equality for each key, even when it compares bytes.
fn equality_operators(keys: &[Node<Param>]) -> Option<*mut List> {
    let wanted = (pg_sys::TYPECACHE_HASH_PROC | pg_sys::TYPECACHE_EQ_OPR) as i32;
    keys.iter().try_fold(ptr::null_mut(), |operators, key| {
        // SAFETY: the type cache always returns an entry, and the list is NIL or lappend_oid's own result.
        unsafe {
            let entry = &*pg_sys::lookup_type_cache(key.paramtype, wanted);
            (entry.hash_proc != Oid::INVALID && entry.eq_opr != Oid::INVALID)
                .then(|| pg_sys::lappend_oid(operators, entry.eq_opr))
        }
    })
}
