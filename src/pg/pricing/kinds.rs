//! Tells which [`Kind`] of step a plan node is.

use std::collections::HashMap;

use pgrx::pg_sys::{self, AggStrategy, JoinType, NodeTag, OpExpr, Plan, PlannedStmt, Var, WindowAgg, WindowFunc};

use super::columns::{self, TableColumn};
use crate::optimizer::pricing::outline::{Access, Kind, Matches, Rows, Step, UNKNOWN_ROWS};
use crate::pg::compat::plans::prunes_while_running;
use crate::pg::expr_facts::integer_constant;
use crate::pg::node::Node;
use crate::pg::plan_tree::scanned_table;
use crate::pg::scan::shared_cte::is_shared_cte_scan;
use crate::pg::types::unlabelled;
use crate::pg::walk::{children, descendants};

/// For a run condition whose limit is no constant.
const GUESSED_BOUND: f64 = 10.0;
/// For partition keys without statistics.
const GUESSED_PARTITION_ROWS: f64 = 10.0;

/// `None` unless the node is a leaf of the outline. `ctes` has the rows of each CTE by its plan's id.
pub fn of_scan(statement: Node<PlannedStmt>, plan: Node<Plan>, ctes: &HashMap<usize, Rows>) -> Option<Kind> {
    let is_keyed_reader = is_shared_cte_scan(plan);
    if let Some(reader) = if is_keyed_reader { plan.input()? } else { plan }.cast::<pg_sys::CteScan>() {
        let cte = reader.ctePlanId as usize;
        let source = ctes.get(&cte).copied().unwrap_or(Rows { likely: plan.plan_rows, most: UNKNOWN_ROWS });
        return Some(Kind::CteScan { cte, source, access: if is_keyed_reader { Access::Keyed } else { access(plan) } });
    }
    let table_rows = || {
        let counted = scanned_table(statement, plan).map_or(0.0, |table| columns::size_of_table(table).rows);
        plan.plan_rows.max(if counted > 0.0 { counted } else { UNKNOWN_ROWS })
    };
    let (source, access) = match plan.type_ {
        NodeTag::T_SeqScan if plan.qual.is_null() && !plan.parallel_aware => (plan.plan_rows, Access::Whole),
        NodeTag::T_SeqScan => (table_rows(), access(plan)),
        NodeTag::T_IndexScan | NodeTag::T_IndexOnlyScan if finds_one_row(plan) => (1.0, Access::Keyed),
        NodeTag::T_IndexScan | NodeTag::T_IndexOnlyScan | NodeTag::T_BitmapHeapScan => (table_rows(), Access::Keyed),
        NodeTag::T_ValuesScan | NodeTag::T_Result if plan.lefttree.is_null() => (plan.plan_rows, Access::Whole),
        _ => return None,
    };
    Some(Kind::Scan { source, access })
}

fn access(scan: Node<Plan>) -> Access {
    let (mut tested, mut is_plain) = (Vec::new(), true);
    for condition in scan.conditions() {
        let columns = descendants([condition]).filter_map(|(node, _)| node.cast::<Var>());
        let columns: Vec<_> = columns.map(|column| column.varattno).collect();
        let is_operand = |node: Node| unlabelled(node).is::<Var>();
        is_plain &= columns.is_empty() || is_operand(condition) || children(condition).into_iter().any(is_operand);
        tested.extend(columns);
    }
    if is_plain && tested.iter().all(|column| Some(column) == tested.first()) { Access::Whole } else { Access::Guessed }
}

/// Whether the scan has an equality for each key of a unique index.
fn finds_one_row(scan: Node<Plan>) -> bool {
    let only = || scan.cast::<pg_sys::IndexOnlyScan>().map(|scan| scan.indexid);
    let index = scan.cast::<pg_sys::IndexScan>().map(|scan| scan.indexid).or_else(only);
    // SAFETY: a catalog lookup of a valid operator.
    let is_equality = |test: &Node<OpExpr>| unsafe { pg_sys::get_oprrest(test.opno) }.to_u32() == pg_sys::F_EQSEL;
    let equalities = scan.index_conditions().into_iter().filter_map(Node::cast).filter(is_equality).count();
    index.filter(|_| scan.plan_rows <= 1.0).and_then(columns::unique_keys).is_some_and(|keys| equalities >= keys)
}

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
    let matches = || {
        // SAFETY: it is called for joins, each of which starts with a Join.
        let join = unsafe { &*plan.as_ptr::<pg_sys::Join>() };
        match join.jointype {
            JoinType::JOIN_SEMI | JoinType::JOIN_ANTI => Matches::TestOnly,
            JoinType::JOIN_INNER | JoinType::JOIN_LEFT if join.inner_unique => Matches::AtMostOne,
            _ => Matches::Any,
        }
    };
    let is_above_ranking = matches!(inputs, [Step { kind: Kind::Ranking { .. }, .. }]);
    match plan.type_ {
        NodeTag::T_NestLoop => Kind::NestedLoop {
            is_parameterized: plan.cast::<pg_sys::NestLoop>().is_some_and(|join| !join.nestParams.is_null()),
            matches: matches(),
        },
        NodeTag::T_HashJoin | NodeTag::T_MergeJoin => Kind::Join { matches: matches() },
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

fn ranking(statement: Node<PlannedStmt>, window: Node<WindowAgg>) -> Option<Kind> {
    let operands = window.run_conditions().into_iter().map(children).next().filter(|_| window.topWindow)?;
    let function = operands.iter().find_map(|operand| operand.cast::<WindowFunc>())?;
    let bound = operands.iter().copied().find_map(integer_constant).map_or(GUESSED_BOUND, |bound| bound.max(1) as f64);
    // SAFETY: a window has an input.
    let input = unsafe { Node::from_ptr(window.plan.lefttree) }?;
    let values = (0..window.partNumCols as usize).map(|key| {
        // SAFETY: the window lists that many columns of its input.
        let key = columns::output(input, unsafe { *window.partColIdx.add(key) })?;
        TableColumn::behind(statement, input, key)?.distinct_values()
    });
    let partitions = values.product::<Option<f64>>().unwrap_or(input.plan_rows / GUESSED_PARTITION_ROWS).max(1.0);
    Some(Kind::Ranking {
        keeps: partitions * bound,
        has_ties: function.winfnoid.to_u32() != pg_sys::F_ROW_NUMBER,
        stops: window.partNumCols == 0,
    })
}

/// How many processes share the work below the node, if it is a Gather.
pub fn processes_below(plan: Node<Plan>) -> Option<f64> {
    let merging = || plan.cast::<pg_sys::GatherMerge>().map(|gather| gather.num_workers);
    plan.cast::<pg_sys::Gather>()
        .map(|gather| gather.num_workers)
        .or_else(merging)
        .map(|workers| f64::from(workers + 1))
}
