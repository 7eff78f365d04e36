//! The implementation rules: from a logical operator to the physical ones that can run it.

use super::pattern::operator;
use super::{Context, Family, Outcome, Pattern, Phase, Rule};
use crate::optimizer::decision::Strategy;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{CteId, CteKind, Filter, Join, Logical, Physical, Plan};
use crate::optimizer::report::Decline;

/// One pass over any input, with a hash table of bounded partitions.
pub const HASH_TOPN: Rule = Rule {
    name: "hash_topn",
    phase: Phase::Implement,
    family: Family::TopN,
    pattern: operator!(PartitionTopN),
    apply: |plan, _| match plan.logical() {
        Some(Logical::PartitionTopN(cut)) if cut.partition.iter().all(|key| key.hashable) => {
            Ok(plan.implemented(Physical::PartitionTopN(cut.clone(), Strategy::Hash)))
        }
        _ => Err(Decline::Unhashable),
    },
};

/// Jumps through an index. The rows that it passes over are neither counted nor seen by a volatile function.
pub const INDEX_TOPN: Rule = Rule {
    name: "index_topn",
    apply: |plan, _| match plan.logical() {
        Some(Logical::PartitionTopN(cut)) if cut.counting_windows.is_empty() && !plan.facts().any(Facts::VOLATILE) => {
            let reads_table = plan.operators().any(|operator| matches!(operator, Logical::Scan(_)));
            let scan = plan.implemented(Physical::PartitionTopN(cut.clone(), Strategy::Index));
            reads_table.then_some(scan).ok_or(Decline::NotApplicable)
        }
        _ => Err(Decline::NotApplicable),
    },
    ..HASH_TOPN
};

/// Reads a stored CTE, by key where a condition allows.
pub const SHARED_CTE_SCAN: Rule = Rule {
    name: "shared_cte_scan",
    phase: Phase::Implement,
    family: Family::Cte,
    pattern: operator!(CteConsumer),
    apply: shared_cte_scan,
};

fn shared_cte_scan(plan: &Plan, context: &Context) -> Outcome {
    let Some(Logical::CteConsumer(consumer)) = plan.logical() else { return Err(Decline::NotApplicable) };
    if matches!(consumer.cte, CteId::Written(_))
        && matches!(context.ctes.get(consumer.cte)?.producer.kind, CteKind::Inlined { .. })
    {
        return Err(Decline::NotApplicable);
    }
    if context.ctes.have_volatile_neighbours {
        return Err(Decline::Volatile);
    }
    Ok(plan.implemented(Physical::SharedCteScan(consumer.clone())))
}

/// Runs a reader's own copy of a CTE.
pub const INLINED_SCAN: Rule = Rule {
    name: "inlined_scan",
    pattern: operator!(Subquery),
    apply: |plan, _| match plan.logical() {
        Some(Logical::Subquery(copy)) if plan.is_inlined_copy() => {
            Ok(plan.implemented(Physical::InlinedScan(copy.clone())))
        }
        _ => Err(Decline::NotApplicable),
    },
    ..SHARED_CTE_SCAN
};

/// Runs a join whose keys are passed into a window.
pub const KEYED_LOOP: Rule = Rule {
    name: "keyed_loop",
    pattern: Pattern::Operator(
        |operator| {
            matches!(
                operator,
                Logical::Join(Join { passes_keys: true, .. }) | Logical::Filter(Filter { passes_keys: true, .. })
            )
        },
        &Pattern::Any,
    ),
    apply: |plan, _| {
        let join = plan.logical().ok_or(Decline::NotApplicable)?;
        Ok(plan.implemented(Physical::KeyedLoop(Box::new(join.clone()))))
    },
    ..HASH_TOPN
};
