//! The node's lines in EXPLAIN.

use super::counters::Counter;
use super::{PartitionTopN, Strategy};
use crate::pg::scan::explain::Explain;
use crate::pg::scan::partition_topn::spec::{Method, Phase};
use crate::pg::scan::tuple::key_spec::Key;

pub fn describe(node: &PartitionTopN, explain: &Explain) {
    let spec = &node.spec;
    let column = |key: &Key| node.columns[key.column];
    explain.text(c"Function", spec.function.name());
    explain.expressions(c"Partition Key", spec.partition.iter().map(|key| (column(key).erase(), String::new())));
    let order = spec.order.iter().map(|key| (column(key).erase(), key.sort_options(column(key).vartype)));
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
