//! Tells which [`Kind`] of step a plan node is.

use pgrx::pg_sys::{self, AggStrategy, JoinType, NodeTag, Plan, PlannedStmt, WindowAgg, WindowFunc};

use super::skew::ParameterSources;
use crate::optimizer::decision::RankFunction;
use crate::optimizer::pricing::outline::{Kind, Matches, Step};
use crate::pg::catalog::expr_facts::integer_constant;
use crate::pg::catalog::rank_functions::rank_function;
use crate::pg::catalog::table_columns::{self, TableColumn};
use crate::pg::ffi::compat::plans::prunes_while_running;
use crate::pg::ffi::node::{Node, cells};
use crate::pg::ffi::walk::children;
use crate::pg::ffi::{guc, plan_tree};
use crate::pg::scan::partition_topn::is_exact_topn;
use crate::pg::scan::shared_cte::COLLAPSED_ROWS;

/// The guess for a run condition whose limit is not a constant. PartitionTopN's paths assume the same.
const GUESSED_BOUND: f64 = 10.0;
/// The guess for the rows in a partition whose keys have no statistics.
const GUESSED_PARTITION_ROWS: f64 = 10.0;
/// What Memoize adds to each key and to each row, as `ExecEstimateCacheEntryOverheadBytes` counts it, with a short key.
const CACHE_ENTRY_BYTES: f64 = 72.0;
const CACHED_ROW_BYTES: f64 = 32.0;

/// The kind of any node but a scan.
pub fn above_inputs(statement: Node<PlannedStmt>, plan: Node<Plan>, inputs: &[Step]) -> Kind {
    if let Some(limit) = plan.cast::<pg_sys::Limit>() {
        let constant = |value: Option<Node>| value.and_then(integer_constant).map(|number| number.max(0) as f64);
        let is_unlimited = limit.count().is_none_or(|it| it.cast::<pg_sys::Const>().is_some_and(|it| it.constisnull));
        let (count, offset) = (constant(limit.count()), constant(limit.offset()).unwrap_or(0.0));
        return if is_unlimited { Kind::Other } else { Kind::Limit { count, offset } };
    }
    if let Some(window) = plan.cast::<WindowAgg>() {
        return ranking(statement, window).unwrap_or(Kind::Other);
    }
    if is_exact_topn(plan) {
        return Kind::Ranking { keeps: plan.plan_rows, has_ties: false, stops: false };
    }
    // SAFETY: it is called for joins, each of which starts with a Join.
    let join = || unsafe { &*plan.as_ptr::<pg_sys::Join>() };
    let matches = || match join().jointype {
        JoinType::JOIN_SEMI | JoinType::JOIN_ANTI => Matches::TestOnly,
        JoinType::JOIN_INNER | JoinType::JOIN_LEFT if join().inner_unique => Matches::AtMostOne,
        JoinType::JOIN_RIGHT | JoinType::JOIN_FULL if join().inner_unique => Matches::AtMostOneAndUnmatched,
        _ => Matches::Any,
    };
    let is_above_ranking = matches!(inputs, [Step { kind: Kind::Ranking { .. }, .. }])
        || matches!(plan_tree::children(plan)[..], [input] if input.type_ == NodeTag::T_Unique);
    match plan.type_ {
        NodeTag::T_NestLoop => Kind::NestedLoop {
            is_parameterized: plan.cast::<pg_sys::NestLoop>().is_some_and(|join| !join.nestParams.is_null()),
            matches: matches(),
        },
        NodeTag::T_HashJoin => Kind::Join { matches: matches(), may_be_left: [false; 2] },
        NodeTag::T_MergeJoin => {
            use JoinType::{JOIN_ANTI, JOIN_INNER, JOIN_LEFT, JOIN_RIGHT, JOIN_SEMI};
            let outer = matches!(join().jointype, JOIN_INNER | JOIN_SEMI | JOIN_RIGHT);
            let inner = matches!(join().jointype, JOIN_INNER | JOIN_SEMI | JOIN_LEFT | JOIN_ANTI);
            Kind::Join { matches: matches(), may_be_left: [outer, inner] }
        }
        NodeTag::T_Gather | NodeTag::T_GatherMerge => Kind::Gather { setup: guc::parallel_setup_cost() },
        NodeTag::T_Append | NodeTag::T_MergeAppend => Kind::Append {
            in_turn: plan.type_ == NodeTag::T_Append && !plan.parallel_aware,
            prunes: prunes_while_running(plan),
        },
        NodeTag::T_Agg if plan.cast::<pg_sys::Agg>().is_some_and(|it| it.aggstrategy == AggStrategy::AGG_PLAIN) => {
            Kind::OneRow
        }
        NodeTag::T_Agg | NodeTag::T_Group | NodeTag::T_Unique => Kind::Grouping,
        NodeTag::T_Material | NodeTag::T_Hash => Kind::Store,
        NodeTag::T_RecursiveUnion => Kind::RecursiveUnion,
        NodeTag::T_SubqueryScan if is_above_ranking => Kind::RankFilter,
        _ => Kind::Other,
    }
}

/// Describes a Memoize that we have put on a subquery. The planner sizes those that it has costed itself. `keys` are
/// the sources of its keys, as far as they are known.
pub fn our_cache(plan: Node<Plan>, keys: &ParameterSources) -> Option<Kind> {
    let cache = plan.cast::<pg_sys::Memoize>().filter(|cache| cache.est_entries == 0)?;
    let values = keys.values().map(|(column, _)| column.distinct_values()).product::<Option<f64>>();
    let entry_bytes = CACHE_ENTRY_BYTES + plan.plan_rows * (CACHED_ROW_BYTES + f64::from(plan.plan_width));
    let capacity = guc::hash_memory_limit() as f64 / entry_bytes;
    Some(Kind::Cache { keys: values.filter(|_| keys.len() == cache.numKeys as usize), capacity })
}

/// Describes the topmost WindowAgg, if it has a run condition.
fn ranking(statement: Node<PlannedStmt>, window: Node<WindowAgg>) -> Option<Kind> {
    let operands = window.run_conditions().into_iter().map(children).next().filter(|_| window.topWindow)?;
    let function = operands.iter().find_map(|operand| operand.cast::<WindowFunc>())?;
    let bound = operands.iter().copied().find_map(integer_constant).map_or(GUESSED_BOUND, |bound| bound.max(1) as f64);
    // SAFETY: a window has an input.
    let input = unsafe { Node::from_ptr(window.plan.lefttree) }?;
    let values = (0..window.partNumCols as usize).map(|key| {
        // SAFETY: the window lists that many columns of its input.
        let key = table_columns::output(input, unsafe { *window.partColIdx.add(key) })?;
        TableColumn::behind(statement, input, key)?.distinct_values()
    });
    let partitions = values.product::<Option<f64>>().unwrap_or(input.plan_rows / GUESSED_PARTITION_ROWS).max(1.0);
    Some(Kind::Ranking {
        keeps: partitions * bound,
        has_ties: rank_function(function.winfnoid) != Some(RankFunction::RowNumber),
        stops: window.partNumCols == 0,
    })
}

/// Whether the node joins on several columns, and the product of their selectivities has left next to no rows.
pub fn is_collapsed_join(plan: Node<Plan>) -> bool {
    let merged = || plan.cast::<pg_sys::MergeJoin>().map(|join| join.mergeclauses);
    let keys = plan.cast::<pg_sys::HashJoin>().map(|join| join.hashclauses).or_else(merged);
    // SAFETY: either field is a list.
    plan.plan_rows <= COLLAPSED_ROWS && keys.is_some_and(|keys| unsafe { cells(keys) }.len() > 1)
}

/// How many processes share the work below the node, if it is a Gather.
pub fn processes_below(plan: Node<Plan>) -> Option<f64> {
    let merging = || plan.cast::<pg_sys::GatherMerge>().map(|gather| gather.num_workers);
    plan.cast::<pg_sys::Gather>()
        .map(|gather| gather.num_workers)
        .or_else(merging)
        .map(|workers| f64::from(workers + 1))
}
