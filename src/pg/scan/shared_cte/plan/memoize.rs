//! Caches the result of a correlated aggregate over a keyed reader.
//!
//! `(SELECT avg(total) FROM c WHERE c.store = outer.store)` reads a whole group for each of that group's rows, which
//! is still quadratic when groups are large.

use pgrx::pg_sys::{self, Param, PlannerInfo, PlannerParamItem, RelOptInfo};

use super::conditions::Conditions;
use super::paths::rows_for_each_key;
use super::reader::{CteReader, cte_title};
use crate::optimizer::analysis::qual_order::Role;
use crate::optimizer::report::Decline;
use crate::optimizer::rules::path_rules::MEMOIZE_CTE_AGGREGATE;
use crate::pg::ffi::node::{Node, members};
use crate::pg::ffi::walk::parameters_in;
use crate::pg::report::trace::path_rule;
use crate::pg::scan::memoize::memoize;

/// With fewer rows for each key, aggregating them again is about as fast as the cache.
const FEWEST_MATCHES: f64 = 2.0;

/// Puts a Memoize on the final paths of a subquery, if that aggregates the rows of one key into one row.
pub fn memoize_aggregate(root: Node<PlannerInfo>, output: Node<RelOptInfo>) -> Option<()> {
    let reader = aggregated_reader(root)?;
    let title = || root.entry(reader.rel.relid).map(cte_title).unwrap_or_default();
    memoize(root, output, path_rule(&MEMOIZE_CTE_AGGREGATE, title, || cache_keys(reader))?, true, Some)
}

/// The query's only relation, if that reads a stored CTE, and the query runs repeatedly and aggregates it into one row.
fn aggregated_reader(root: Node<PlannerInfo>) -> Option<CteReader> {
    let query = root.enclosing_query().and(root.query())?;
    let gives_one_row =
        query.hasAggs && query.groupClause.is_null() && query.groupingSets.is_null() && !query.hasTargetSRFs;
    let mut only_relation = 0;
    // SAFETY: the set may be null.
    (gives_one_row && unsafe { pg_sys::bms_get_singleton_member(root.all_baserels, &raw mut only_relation) })
        .then_some(())?;
    CteReader::new(root, root.rel(only_relation as pg_sys::Index)?).filter(|reader| reader.repeated)
}

/// The parameters to cache by: the reader's lookup keys, which must be all outer values that the subquery takes.
fn cache_keys(reader: CteReader) -> Result<Vec<Node<Param>>, Decline> {
    let (outer, query) = reader.root.enclosing_query().zip(reader.root.query()).ok_or(Decline::NotApplicable)?;
    if query.hasSubLinks || !reader.root.init_plans.is_null() {
        return Err(Decline::HoldsSublink);
    }
    // If the CTE's own parameters were among the keys, the cache would not notice that its rows have changed.
    if reader.producer_may_run_again() {
        return Err(Decline::CteRunsAgain);
    }
    let conditions = Conditions::of(reader, None).ok_or(Decline::NotApplicable)?;
    let keys: Vec<_> = conditions.with_role(Role::Key).flat_map(|key| parameters_in(key.expression)).collect();
    // SAFETY: the list describes the values that the outer query passes to this one.
    let mut passed = unsafe { members::<PlannerParamItem>(outer.plan_params) };
    if keys.is_empty() || !passed.all(|value| keys.iter().any(|key| key.paramid == value.paramId)) {
        return Err(Decline::OuterValueIsNoKey);
    }
    if rows_for_each_key(reader, &conditions).1 < FEWEST_MATCHES {
        return Err(Decline::FewRowsForEachKey);
    }
    // SAFETY: the query is well formed. Preprocessing has added default arguments, so their volatility counts too.
    if unsafe { pg_sys::contain_volatile_functions(query.as_ptr()) } { Err(Decline::Volatile) } else { Ok(keys) }
}
