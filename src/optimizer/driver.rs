//! The two steps that need no costs.

use std::collections::HashMap;

use super::Session;
use super::analysis::cte_catalog::Ctes;
use super::analysis::demand::{self, Place};
use super::analysis::predicate::weakest;
use super::decision::{SharedReadDecision, TopNDecision};
use super::edit::Edit;
use super::memo::{Memo, Occurrences};
use super::plan::facts::Facts;
use super::plan::{CteId, CteKind, Filter, FilterKind, Logical, Origin, PartitionTopN, Physical, Plan, Scalar};
use super::report::{Decline, Subject};
use super::rules::cte::{filter_into_producer, inline_cte};
use super::rules::{self, Context, Phase};

/// Inlines or stores CTEs by their reference counts. Run it again after its edits, until there are none.
pub fn settle_ctes(plan: &Plan, session: &mut Session) -> Vec<Edit> {
    let ctes = Ctes::of(plan);
    let mut edits = Vec::new();
    if ctes.iter().next().is_none() {
        return edits;
    }
    demand::walk(plan, &mut |plan, place| {
        let context = Context { settings: session.settings, ctes: &ctes, place: Some(place), group: None };
        let result = rules::rewrite(Phase::Settle, plan, &context, session);
        match plan.logical() {
            _ if result.address() == plan.address() => {}
            Some(Logical::CteConsumer(consumer)) => edits.extend(
                ctes.get(consumer.cte)
                    .map(|cte| inline_cte::edit_for(plan, cte, &place.demand.on_source(consumer.source))),
            ),
            _ => edits.extend(plan.input().map(|body| Edit::Store(body.origin().block))),
        }
        result
    });
    sort_inner_copies_first(&mut edits, &ctes);
    edits
}

/// A body must get its own copies of other CTEs before it is copied itself. Other edits keep their order, and lead.
pub(super) fn sort_inner_copies_first(edits: &mut [Edit], ctes: &Ctes) {
    edits.sort_by_cached_key(|edit| match edit {
        Edit::Inline { cte, .. } => ctes.position(CteId::Written(*cte)),
        _ => None,
    });
}

/// Moves bounds, filters and column needs down, and chooses physical operators. Returns the new plan and its edits.
pub fn push_down(plan: &Plan, session: &mut Session) -> (Plan, Vec<Edit>) {
    let ctes = Ctes::of(plan);
    let mut reads = HashMap::new();
    let rewritten = demand::walk(plan, &mut |plan, place| {
        let context = Context { settings: session.settings, ctes: &ctes, place: Some(place), group: None };
        if matches!(plan.logical(), Some(Logical::Window(_))) {
            return rewrite_window(plan, place, &context, session);
        }
        let result = rules::rewrite(Phase::PushDown, plan, &context, session);
        reads.extend(reads_of_filtered_producer(&result, place, &ctes));
        result
    });

    let mut memo = Memo::default();
    memo.copy_in(&rewritten);
    let fired = memo.apply_rules(Phase::Implement, &ctes, &Occurrences::new(), session);
    session.report.fired.extend(fired.into_iter().map(|rule| (rule, plan.origin())));
    let edits = rewritten.descendants().filter_map(|plan| edit_for(plan, &memo, &mut reads)).collect();
    (rewritten, edits)
}

/// SQL cannot put a filter right above a window, so the rules are shown the one that the demand implies there.
fn rewrite_window(plan: &Plan, place: &Place, context: &Context, session: &mut Session) -> Plan {
    let filter = Filter { kind: FilterKind::Implied, conditions: place.demand.rows.clone(), passes_keys: false };
    let result = rules::rewrite(Phase::PushDown, &plan.under(Logical::Filter(filter)), context, session);
    let reason = match plan.logical() {
        Some(Logical::Window(windows)) if windows.iter().all(|w| w.ranks().next().is_none()) => Decline::NoRankFunction,
        _ if place.demand.volatile.is_some() => Decline::Volatile,
        _ => Decline::NoBound,
    };
    let window = result.input().unwrap_or(plan);
    if !matches!(window.input().and_then(Plan::logical), Some(Logical::PartitionTopN(_))) {
        session.report.decline(Some(Subject::Window(plan.origin().block)), reason);
    }
    window.clone()
}

fn moved_filter(producer: &Plan) -> &[Scalar] {
    match producer.input().and_then(Plan::logical) {
        Some(Logical::Filter(Filter { kind: FilterKind::Moved, conditions, .. })) => conditions,
        _ => &[],
    }
}

/// What each reader's row estimate must know about the filter that `plan`, if it is a producer, has been given.
fn reads_of_filtered_producer(plan: &Plan, place: &Place, ctes: &Ctes) -> Vec<(Origin, SharedReadDecision)> {
    let (Some(Logical::CteProducer(producer)), filter @ [_, ..]) = (plan.logical(), moved_filter(plan)) else {
        return Vec::new();
    };
    let Ok(cte) = ctes.get(producer.cte) else { return Vec::new() };
    let arms = filter_into_producer::arms(&cte.body, place.readers);
    let producer_filters = weakest(arms.clone()).len();
    let tested: Vec<_> = filter.iter().flat_map(Scalar::columns).collect();
    let decision = |arm: &Vec<Scalar>| {
        let columns = producer.columns().filter(|c| tested.contains(c) && arm.iter().any(|t| t.columns().contains(c)));
        SharedReadDecision { producer_filters, filtered_columns: columns.map(|c| c.position as usize).collect() }
    };
    place.readers.iter().map(|reader| reader.origin).zip(arms.iter().map(decision)).collect()
}

fn edit_for(plan: &Plan, memo: &Memo, reads: &mut HashMap<Origin, SharedReadDecision>) -> Option<Edit> {
    match plan.logical()? {
        Logical::PartitionTopN(cut) => topn_edit(plan, cut, memo),
        Logical::CteConsumer(_) if memo.implementations(plan).next().is_some() => {
            Some(Edit::SharedRead { reader: plan.origin(), decision: reads.remove(&plan.origin()).unwrap_or_default() })
        }
        Logical::CteProducer(producer) if producer.kind == CteKind::Stored => {
            let (filter, pruned) = (moved_filter(plan).to_vec(), producer.pruned.clone());
            let cte = plan.input()?.origin().block;
            (!filter.is_empty() || !pruned.is_empty()).then_some(Edit::RewriteProducer { cte, filter, pruned })
        }
        _ => None,
    }
}

fn topn_edit(plan: &Plan, cut: &PartitionTopN, memo: &Memo) -> Option<Edit> {
    let strategies = memo.implementations(plan).filter_map(|physical| match physical {
        Physical::PartitionTopN(_, strategy) => Some(*strategy),
        _ => None,
    });
    let mut values = Vec::new();
    let decision = TopNDecision {
        block: plan.origin().block.0,
        clause: cut.clause,
        function: cut.function,
        bound: cut.bound.map(&mut |value| {
            values.push(value.clone());
            values.len() - 1
        }),
        counting_windows: cut.counting_windows.clone(),
        hazards: cut.hazards.clone(),
        has_volatile_input: plan.facts().any(Facts::VOLATILE),
        strategies: strategies.collect(),
    };
    (!decision.strategies.is_empty()).then_some(Edit::TopN { decision, values })
}
