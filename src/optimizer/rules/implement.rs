//! The implementation rules: from a logical operator to each of our nodes that can run it.

use super::{Action, Context, Family, Feature, Match, Outcome, Rule, Trigger, operator};
use crate::optimizer::decision::{OrderUse, Strategy};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{CteConsumer, CteKind, Logical, PartitionTopN, Physical, Plan};
use crate::optimizer::report::Decline;

/// One pass over any input, with a hash table of bounded partitions.
pub const HASH_TOPN: Rule = Rule {
    name: "hash_topn",
    family: Family::TopN,
    trigger: Trigger::NEVER,
    pattern: operator!(PartitionTopN),
    action: Action::Implement(hash_topn),
};

/// Divides the rows by hash and ranks them itself, so that no Sort is needed. They come out in no order.
pub const EXACT_TOPN: Rule = Rule { name: "exact_topn", action: Action::Implement(exact_topn), ..HASH_TOPN };

/// Jumps through an index. The rows that it passes over are neither counted nor seen by a volatile function.
pub const INDEX_TOPN: Rule = Rule { name: "index_topn", action: Action::Implement(index_topn), ..HASH_TOPN };

/// Reads a stored CTE, by key where a condition allows.
pub const SHARED_CTE_SCAN: Rule = Rule {
    name: "shared_cte_scan",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::FixedCte], &[Feature::RereadCte]]),
    pattern: operator!(CteConsumer),
    action: Action::Implement(shared_cte_scan),
};

fn hash_topn(matched: &Match, _: &Context) -> Outcome {
    let cut = matched.operator::<PartitionTopN>()?;
    check_hashable(cut)?;
    cut.lower_bound.is_none().then_some(()).ok_or(Decline::NotApplicable)?;
    Ok(matched.plan().implemented(Physical::PartitionTopN(cut.clone(), Strategy::Hash)))
}

fn check_hashable(cut: &PartitionTopN) -> Result<(), Decline> {
    cut.partition.iter().all(|key| key.hashable).then_some(()).ok_or(Decline::Unhashable)
}

fn exact_topn(matched: &Match, context: &Context) -> Outcome {
    let cut = matched.operator::<PartitionTopN>()?;
    // Another strategy may serve, so this one's reason would mislead.
    check_exact(cut, matched.plan(), context).map_err(|_| Decline::NotApplicable)?;
    Ok(matched.plan().implemented(Physical::PartitionTopN(cut.clone(), Strategy::Exact)))
}

/// Whether the exact strategy may run the cut on those `rows`. It is a way of hashing, so `hash_topn` turns it off too.
pub fn check_exact(cut: &PartitionTopN, rows: &Plan, context: &Context) -> Result<(), Decline> {
    check_hashable(cut)?;
    match cut {
        // A rescan reads the input again, where a Sort might not.
        _ if rows.facts().any(Facts::VOLATILE) => Err(Decline::Volatile),
        _ if cut.partition.is_empty() => Err(Decline::NoPartitions),
        _ if cut.order_use == OrderUse::Decides => Err(Decline::OrderDecides),
        _ if !cut.counting_windows.is_empty() => Err(Decline::NeedsDroppedRows),
        _ => HASH_TOPN.allowed(context.settings).and(EXACT_TOPN.allowed(context.settings)),
    }
}

fn index_topn(matched: &Match, _: &Context) -> Outcome {
    let (cut, plan) = (matched.operator::<PartitionTopN>()?, matched.plan());
    let may_skip_rows =
        cut.lower_bound.is_none() && cut.counting_windows.is_empty() && !plan.facts().any(Facts::VOLATILE);
    if !may_skip_rows || !plan.operators().any(|operator| matches!(operator, Logical::Scan(_))) {
        return Err(Decline::NotApplicable);
    }
    Ok(plan.implemented(Physical::PartitionTopN(cut.clone(), Strategy::Index)))
}

fn shared_cte_scan(matched: &Match, context: &Context) -> Outcome {
    let consumer = matched.operator::<CteConsumer>()?;
    if matches!(context.ctes.get(consumer.cte)?.producer.kind, CteKind::Inlined { .. }) {
        return Err(Decline::NotApplicable);
    }
    if context.ctes.have_volatile_neighbours {
        return Err(Decline::Volatile);
    }
    Ok(matched.plan().implemented(Physical::SharedCteScan(consumer.clone())))
}
