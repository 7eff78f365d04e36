//! Tells how a scan finds its rows, and how far its estimate can be trusted.

use std::collections::HashMap;

use pgrx::pg_sys::{self, NodeTag, Plan, PlannedStmt, Var};

use crate::optimizer::pricing::outline::{Access, Kind, Rows, Selection, UNKNOWN_ROWS};
use crate::pg::catalog::expr_facts::is_blind;
use crate::pg::catalog::table_columns;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::plan_tree::scanned_table;
use crate::pg::ffi::walk::{descendants, parameters_in};
use crate::pg::scan::shared_cte::{finds_one_row, is_shared_cte_scan};

/// The most rows that ten pages hold. The planner assumes at least ten pages for a table that was never analyzed, so a
/// larger estimate comes from the true size of its file.
const FEW_PAGES_ROWS: f64 = 2910.0;

/// The kind of a scan, or `None` for any other node. `ctes` has the rows of each CTE by `plan_id`, and `processes` is
/// how many share a parallel scan.
pub fn kind(
    statement: Node<PlannedStmt>,
    plan: Node<Plan>,
    ctes: &HashMap<usize, Rows>,
    processes: f64,
) -> Option<Kind> {
    let is_lookup = is_shared_cte_scan(plan);
    if let Some(reader) = if is_lookup { plan.input()? } else { plan }.cast::<pg_sys::CteScan>() {
        let cte = reader.ctePlanId as usize;
        let unknown = Rows { likely: plan.plan_rows, fewest: plan.plan_rows, most: UNKNOWN_ROWS, shortfall: 1.0 };
        let mut source = ctes.get(&cte).copied().unwrap_or(unknown);
        // In our plans, the reader's estimate has been corrected already, and must not be scaled again. `cost_ctescan`
        // charges `cpu_tuple_cost` twice for each row, which tells how many rows the planner assumed.
        let believed = reader.scan.plan.total_cost / (2.0 * guc::cpu_tuple_cost());
        source.shortfall = source.shortfall.min(source.likely / believed).max(1.0);
        let access = if is_lookup { Access::Keyed } else { access(plan) };
        return Some(Kind::CteScan { cte, source, access, selection: selection(plan, source.likely) });
    }
    // `reltuples` is negative for a table that was never analyzed.
    let counted = scanned_table(statement, plan).map_or(0.0, |table| table_columns::size_of_table(table).rows);
    let table_rows = plan.plan_rows.max(if counted > 0.0 { counted } else { UNKNOWN_ROWS });
    let (source, access) = match plan.type_ {
        NodeTag::T_SeqScan if plan.qual.is_null() && !plan.parallel_aware => (plan.plan_rows, Access::Whole),
        NodeTag::T_SeqScan => (table_rows, access(plan)),
        NodeTag::T_IndexScan | NodeTag::T_IndexOnlyScan if finds_one_row(plan) => (1.0, Access::Keyed),
        NodeTag::T_IndexScan | NodeTag::T_IndexOnlyScan | NodeTag::T_BitmapHeapScan => (table_rows, Access::Keyed),
        NodeTag::T_ValuesScan | NodeTag::T_Result if plan.lefttree.is_null() => (plan.plan_rows, Access::Whole),
        _ => return None,
    };
    let is_narrowed = plan.index_conditions().into_iter().any(|key| !key.is::<pg_sys::NullTest>());
    let selection = match plan.input() {
        _ if !is_narrowed => selection(plan, source / if plan.parallel_aware { processes } else { 1.0 }),
        Some(bitmap) => selection(plan, bitmap.plan_rows),
        // An IndexScan node does not record how many entries it expects to read. Assume that its cost is one random
        // page for each.
        None => Selection {
            rejects: f64::from(!plan.qual.is_null()),
            ..selection(plan, source.min(plan.total_cost / guc::random_page_cost()))
        },
    };
    let has_guessed_size = counted < 0.0 && plan.plan_rows <= FEW_PAGES_ROWS;
    Some(Kind::Scan { source, access, selection: Selection { has_guessed_size, ..selection } })
}

fn selection(scan: Node<Plan>, rows_read: f64) -> Selection {
    let filters = scan.conditions();
    let reads_outer_row = filters.iter().any(|&filter| !parameters_in(filter).is_empty());
    Selection {
        has_blind_filter: filters.iter().copied().any(is_blind),
        has_guessed_size: false,
        has_blind_keys: scan.index_conditions().into_iter().any(is_blind),
        rejects: if filters.is_empty() { 0.0 } else { (1.0 - scan.plan_rows / rows_read).max(0.0) },
        sifted: if reads_outer_row { rows_read } else { 0.0 },
    }
}

fn columns_in(expression: Node) -> impl Iterator<Item = i16> {
    descendants([expression]).filter_map(|(node, _)| node.cast::<Var>()).map(|column| column.varattno)
}

/// For a scan that reads all rows: whether its filter has statistics, and tests only one column.
fn access(scan: Node<Plan>) -> Access {
    let tested: Vec<_> = scan.conditions().into_iter().flat_map(columns_in).collect();
    let is_described =
        !scan.conditions().into_iter().any(is_blind) && tested.iter().all(|it| Some(it) == tested.first());
    if is_described { Access::Whole } else { Access::Guessed }
}
