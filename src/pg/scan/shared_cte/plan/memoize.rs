//! Caches the result of a correlated aggregate over a keyed reader.
//!
//! `(SELECT avg(total) FROM c WHERE c.store = outer.store)` reads a whole group for each of that group's rows, which
//! is still quadratic when groups are large.

use pgrx::pg_sys::{self, Param, PlannerInfo, PlannerParamItem, RelOptInfo};

use super::conditions::Conditions;
use super::paths::rows_for_each_key;
use super::reader::CteReader;
use crate::optimizer::analysis::qual_order::Role;
use crate::pg::ffi::node::{Node, members};
use crate::pg::ffi::walk::parameters_in;
use crate::pg::scan::memoize::memoize;

/// With fewer rows for each key, aggregating them again is about as fast as the cache.
const FEWEST_MATCHES: f64 = 2.0;

/// Puts a Memoize on the final paths of a subquery, if that aggregates the rows of one key into one row.
pub fn memoize_aggregate(root: Node<PlannerInfo>, output: Node<RelOptInfo>) {
    cache_keys(root).and_then(|keys| memoize(root, output, keys, true, Some));
}

/// The parameters to cache by, if the subquery aggregates one keyed reader into one row and takes no other outer value.
fn cache_keys(root: Node<PlannerInfo>) -> Option<Vec<Node<Param>>> {
    let (outer, query) = (root.enclosing_query()?, root.query()?);
    let gives_one_row =
        query.hasAggs && query.groupClause.is_null() && query.groupingSets.is_null() && !query.hasTargetSRFs;
    // A subplan could hide a volatile function.
    let has_subplans = query.hasSubLinks || !root.init_plans.is_null();
    let mut only_relation = 0;
    // SAFETY: the set may be null.
    let applies = unsafe { pg_sys::bms_get_singleton_member(root.all_baserels, &raw mut only_relation) };
    if !applies || !gives_one_row || has_subplans {
        return None;
    }
    let reader = CteReader::new(root, root.rel(only_relation as pg_sys::Index)?)?;
    // A CTE that runs again may give other rows. If its parameters are among the keys, the cache would not notice.
    (reader.repeated && !reader.producer_may_run_again()).then_some(())?;
    let conditions = Conditions::of(reader, None)?;
    let keys: Vec<_> = conditions.with_role(Role::Key).flat_map(|key| parameters_in(key.expression)).collect();
    // SAFETY: the list describes the values that the outer query passes to this one.
    let mut passed = unsafe { members::<PlannerParamItem>(outer.plan_params) };
    let pays = !keys.is_empty()
        && passed.all(|value| keys.iter().any(|key| key.paramid == value.paramId))
        && rows_for_each_key(reader, &conditions).1 >= FEWEST_MATCHES;
    // SAFETY: the query is well formed. Preprocessing has added default arguments, so their volatility counts too.
    (pays && !unsafe { pg_sys::contain_volatile_functions(query.as_ptr()) }).then_some(keys)
}
