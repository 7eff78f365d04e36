//! Caches the result of a correlated aggregate over a keyed reader.
//!
//! `(SELECT avg(total) FROM c WHERE c.store = outer.store)` reads a whole group for each of that group's rows, which
//! is still quadratic when groups are large. PostgreSQL's Memoize node does the caching. It forgets everything when
//! a parameter other than its keys changes, so the keys decide only how well it works.

use std::ptr;

use pgrx::pg_sys::{self, List, Oid, Param, PlannerInfo, PlannerParamItem, RelOptInfo};

use super::conditions::{Conditions, parameters_in};
use super::fields::as_path;
use super::paths::rows_for_each_key;
use super::reader::Reader;
use crate::optimizer::lookup::Role;
use crate::pg::node::{Node, list_of, members};

/// With fewer rows for each key, aggregating them again is about as fast as the cache.
const FEWEST_MATCHES: f64 = 2.0;

/// Puts a Memoize on the final paths of a subquery, if that aggregates the rows of one key into one row.
pub fn memoize_aggregate(root: Node<PlannerInfo>, output: Node<RelOptInfo>) {
    let Some(keys) = cache_keys(root) else { return };
    let Some(operators) = equality_operators(&keys) else { return };
    // Equal values may give different results, as 1.0 and 1.00 can, so keys are compared bytewise.
    let (single_row, bytewise, calls) = (true, true, 1.0);
    let cached = output.paths().into_iter().filter_map(|path| {
        let keys = list_of(keys.iter().map(|key| key.deep_copy()));
        // SAFETY: the path is one of `root`, and there is a hashable operator for each key.
        unsafe {
            let (root, rel, path) = (root.as_ptr(), path.parent, path.as_ptr());
            as_path(pg_sys::create_memoize_path(root, rel, path, keys, operators, single_row, bytewise, calls))
        }
    });
    let cached = list_of(cached);
    output.edit(|output| output.pathlist = cached);
}

fn cache_keys(root: Node<PlannerInfo>) -> Option<Vec<Node<Param>>> {
    let (outer, query) = (root.enclosing_query()?, root.query()?);
    let gives_one_row =
        query.hasAggs && query.groupClause.is_null() && query.groupingSets.is_null() && !query.hasTargetSRFs;
    // A subplan could hide a volatile function.
    let has_subplans = query.hasSubLinks || !root.init_plans.is_null();
    let mut only_relation = 0;
    // SAFETY: a plain read of a setting, and a set that may be null.
    let applies = unsafe {
        pg_sys::enable_memoize && pg_sys::bms_get_singleton_member(root.all_baserels, &raw mut only_relation)
    };
    if !applies || !gives_one_row || has_subplans {
        return None;
    }
    let reader = Reader::new(root, root.rel(only_relation as pg_sys::Index)?)?;
    // A new run of the CTE may give other rows, and if its parameters are among the keys, the cache would not notice.
    (reader.repeated && !reader.producer_may_run_again()).then_some(())?;
    let conditions = Conditions::of(reader, None)?;
    let mut keys: Vec<_> = conditions.with_role(Role::Key).flat_map(|key| parameters_in(key.expression)).collect();
    keys.sort_by_key(|key| key.paramid);
    keys.dedup_by_key(|key| key.paramid);
    // SAFETY: the list describes the values that the outer query passes to this one.
    let mut passed = unsafe { members::<PlannerParamItem>(outer.plan_params) };
    let pays = !keys.is_empty()
        && passed.all(|value| keys.iter().any(|key| key.paramid == value.paramId))
        && rows_for_each_key(reader, &conditions).1 >= FEWEST_MATCHES;
    // SAFETY: the query is well formed. By now it has its default arguments.
    (pays && !unsafe { pg_sys::contain_volatile_functions(query.as_ptr()) }).then_some(keys)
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
