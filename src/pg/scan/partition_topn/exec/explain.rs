//! The node's lines in EXPLAIN.

use super::counters::Counter;
use super::{PartitionTopN, StrategyState};
use crate::pg::scan::explain::Explain;
use crate::pg::scan::partition_topn::spec::{NodePhase, StrategySpec};
use crate::pg::scan::tuple::key_spec::KeySpec;

pub fn describe(node: &PartitionTopN, explain: &Explain) {
    let spec = &node.spec;
    let column = |key: &KeySpec| node.columns[key.column];
    explain.text(c"Function", spec.function.name());
    explain.expressions(c"Partition Key", spec.partition.iter().map(|key| (column(key).erase(), String::new())));
    let order = spec.order.iter().map(|key| (column(key).erase(), key.sort_options(column(key).vartype)));
    explain.expressions(c"Order Key", order);
    explain.text(c"Bound", &node.output.bound.describe(explain));
    let storage = |refetches: bool| {
        if refetches || !explain.is_text() {
            explain.text(c"Storage", if refetches { "keys" } else { "rows" });
        }
    };
    match &spec.strategy {
        StrategySpec::Exact(exact) => {
            if exact.lower_bound > 0 {
                explain.text(c"Lower Bound", &exact.lower_bound.to_string());
            }
            explain.text(c"Strategy", "exact");
            storage(matches!(&node.strategy, StrategyState::Exact(scan) if scan.refetches()));
        }
        StrategySpec::Hash(hash) => {
            explain.text(c"Strategy", "hash");
            if hash.streams {
                explain.text(c"Input", "ordered by the partition key");
            }
            storage(matches!(&node.strategy, StrategyState::Hash(scan) if scan.refetches()));
        }
        StrategySpec::Index(index) => {
            explain.text(c"Strategy", "index");
            explain.index_name(c"Index", index.index);
        }
        StrategySpec::Sorted => explain.text(c"Strategy", "sorted"),
    }
    let phase = match spec.phase {
        NodePhase::Complete => "complete",
        NodePhase::Partial => "partial",
        NodePhase::Final => "final",
    };
    explain.text(c"Phase", phase);
    if !explain.analyze() {
        return;
    }

    let counters = node.own_counters().plus(node.workers.collected());
    let count = |label, counter| explain.count(label, counters.get(counter));
    match spec.strategy {
        StrategySpec::Index(_) => {
            count(c"Descents", Counter::Descents);
            count(c"Rows Read", Counter::RowsIn);
            count(c"Rows Removed", Counter::Removed);
        }
        StrategySpec::Sorted => {
            count(c"Rows In", Counter::RowsIn);
            count(c"Rows Removed", Counter::Removed);
        }
        StrategySpec::Hash(_) | StrategySpec::Exact(_) => {
            count(c"Rows In", Counter::RowsIn);
            if matches!(spec.strategy, StrategySpec::Hash(_)) {
                count(c"Rows Removed", Counter::Removed);
                count(c"Rows Passed Through", Counter::PassedThrough);
            } else {
                let returned = counters.get(Counter::Returned);
                explain.count(c"Rows Removed", counters.get(Counter::RowsIn).saturating_sub(returned));
            }
            if !explain.is_text() || counters.get(Counter::Spilled) > 0 {
                count(c"Rows Spilled", Counter::Spilled);
            }
            count(c"Partitions", Counter::Partitions);
            explain.kilobytes(c"Peak Memory Usage", counters.get(Counter::PeakMemory));
        }
    }
}
