//! The node's lines in EXPLAIN.

use pgrx::pg_sys::{self, Oid};

use super::counters::Counter;
use super::spec::{Key, Method, Phase};
use super::{PartitionTopN, Strategy};
use crate::pg::ffi::node::rust_string;
use crate::pg::scan::explain::Explain;

pub fn describe(node: &PartitionTopN, explain: &Explain) {
    let spec = &node.spec;
    let column = |key: &Key| node.columns[key.column];
    explain.text(c"Function", spec.function.name());
    explain.expressions(c"Partition Key", spec.partition.iter().map(|key| (column(key).erase(), String::new())));
    let order = spec.order.iter().map(|key| (column(key).erase(), direction(key, column(key).vartype)));
    explain.expressions(c"Order Key", order);
    explain.text(c"Bound", &node.output.bound.describe(explain));
    match &spec.method {
        Method::Hash(hash) => {
            explain.text(c"Strategy", "hash");
            if hash.streams {
                explain.text(c"Input", "ordered by the partition key");
            }
            let refetches = matches!(&node.strategy, Strategy::Hash(scan) if scan.refetches());
            if refetches || !explain.is_text() {
                explain.text(c"Storage", if refetches { "keys" } else { "rows" });
            }
        }
        Method::Index(index) => {
            explain.text(c"Strategy", "index");
            explain.index_name(c"Index", index.index);
        }
        Method::Sorted => explain.text(c"Strategy", "sorted"),
    }
    let phase = match spec.phase {
        Phase::Complete => "complete",
        Phase::Partial => "partial",
        Phase::Final => "final",
    };
    explain.text(c"Phase", phase);
    if !explain.analyze() {
        return;
    }

    let counters = node.own_counters().plus(node.workers.collected());
    let count = |label, counter| explain.count(label, counters.get(counter));
    match spec.method {
        Method::Index(_) => {
            count(c"Descents", Counter::Descents);
            count(c"Rows Read", Counter::RowsIn);
            count(c"Rows Removed", Counter::Removed);
        }
        Method::Sorted => {
            count(c"Rows In", Counter::RowsIn);
            count(c"Rows Removed", Counter::Removed);
        }
        Method::Hash(_) => {
            count(c"Rows In", Counter::RowsIn);
            count(c"Rows Removed", Counter::Removed);
            count(c"Rows Passed Through", Counter::PassedThrough);
            if !explain.is_text() || counters.get(Counter::Spilled) > 0 {
                count(c"Rows Spilled", Counter::Spilled);
            }
            count(c"Partitions", Counter::Partitions);
            explain.kilobytes(c"Peak Memory Usage", counters.get(Counter::PeakMemory));
        }
    }
}

/// What follows the key in an ORDER BY.
pub fn direction(key: &Key, type_id: Oid) -> String {
    let mut descending = false;
    // SAFETY: catalog lookups. A type's cache entry lives as long as the backend.
    let operator = unsafe {
        pg_sys::get_equality_op_for_ordering_op(key.sort_operator, &raw mut descending);
        let defaults = pg_sys::lookup_type_cache(type_id, (pg_sys::TYPECACHE_LT_OPR | pg_sys::TYPECACHE_GT_OPR) as _);
        if key.sort_operator == (*defaults).lt_opr {
            String::new()
        } else if key.sort_operator == (*defaults).gt_opr {
            " DESC".into()
        } else {
            format!(" USING {}", rust_string(pg_sys::get_opname(key.sort_operator)).unwrap_or_default())
        }
    };
    match (key.nulls_first, descending) {
        (true, false) => operator + " NULLS FIRST",
        (false, true) => operator + " NULLS LAST",
        _ => operator,
    }
}
