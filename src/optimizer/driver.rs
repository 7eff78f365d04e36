//! The two steps that need no costs.

use std::collections::HashMap;

use super::Session;
use super::analysis::cte_catalog::Ctes;
use super::analysis::predicate::weakest;
use super::analysis::walk::{Place, walk};
use super::decision::{SharedReadDecision, TopNDecision};
use super::factory::{Factory, NewExpression};
use super::memo::Memo;
use super::plan::facts::Facts;
use super::plan::{
    Block, Column, CteProducer, Filter, FilterKind, Logical, Operator, Origin, PartitionTopN, Physical, Plan, Scalar,
};
use super::report::{Change, Decline, Rewritten, Subject};
use super::rules::cte::filter_into_producer;
use super::rules::{self, Context, Phase, Rule};

/// Inlines or stores CTEs by their reference counts. Run it again on its result, until nothing changes.
pub fn settle_ctes(root: &Plan, session: &mut Session) -> Rewritten {
    let ctes = Ctes::of(root);
    if ctes.iter().next().is_none() {
        return Rewritten::unchanged(root);
    }
    // These are offers that are all taken. A copy of a body then also gets the copies that are made inside that body.
    let (rules, mut memo) = (Vec::from_iter(rules::of_phase(Phase::Settle, session)), Memo::default());
    walk(root, &mut |plan, place| {
        let context = Context::new(session, &ctes, Some(place));
        let apply = |&rule: &&'static Rule| Some((rule, rule.rewrite(&rule.pattern.bind(plan)?, &context, session)?));
        let Some(((rule, after), subject)) =
            rules.iter().find_map(apply).and_then(|it| Some((it, rules::subject_of(plan)?)))
        else {
            return plan.clone();
        };
        memo.add_offer(Change { rule, subject, before: plan.clone(), after: after.clone(), handicap: 1.0 }, &[]);
        // The walk meets a body under its producer, and not under each copy.
        if plan.children().is_empty() { plan.clone() } else { after }
    });
    if memo.offers().is_empty() {
        return Rewritten::unchanged(root);
    }
    let (settled, _) = memo.extract(root, &(0..memo.offers().len()).collect(), session.deepest_plan, &mut |_| None);
    session.report.fired.extend(settled.changes.iter().map(|change| change.rule.name));
    settled
}

/// A plan after the push-down step, and where our nodes may run in it.
pub struct PushedDown {
    /// It has a `PartitionTopN` for each cut, and filters and pruned columns at the producers of CTEs.
    pub plan: Plan,
    /// The cuts that have a strategy, each with the expressions of its bound.
    pub cuts: Vec<(TopNDecision, Vec<Scalar>)>,
    pub shared_reads: Vec<(Origin, SharedReadDecision)>,
}

/// Moves bounds, filters and column needs down, and chooses physical operators.
pub fn push_down(root: &Plan, session: &mut Session) -> PushedDown {
    let (ctes, rules) = (Ctes::of(root), Vec::from_iter(rules::of_phase(Phase::PushDown, session)));
    let mut filtered_reads = HashMap::new();
    let plan = walk(root, &mut |plan, place| {
        let context = Context::new(session, &ctes, Some(place));
        if matches!(plan.logical(), Some(Logical::Window(_))) {
            return rewrite_window(&rules, plan, place, &context, session);
        }
        let result = rewrite(&rules, plan, &context, session);
        filtered_reads.extend(reads_of_filtered_producer(&result, place, &ctes));
        result
    });

    let (mut cuts, mut shared_reads) = (Vec::new(), Vec::new());
    let context = Context::new(session, &ctes, None);
    let rules = Vec::from_iter(rules::of_phase(Phase::Implement, session));
    for part in plan.descendants() {
        let physical = implementations(&rules, part, &context, session);
        match part.logical() {
            _ if physical.is_empty() => {}
            Some(Logical::PartitionTopN(cut)) => cuts.push(decision_for(part, cut, &physical)),
            _ => shared_reads.push((part.origin(), filtered_reads.remove(&part.origin()).unwrap_or_default())),
        }
    }
    PushedDown { plan, cuts, shared_reads }
}

/// Tries each rule once at the top of `plan`, each on the result of the one before.
fn rewrite(rules: &[&'static Rule], plan: &Plan, context: &Context, session: &mut Session) -> Plan {
    rules.iter().fold(plan.clone(), |plan, rule| fire(rule, &plan, context, session).unwrap_or(plan))
}

fn fire(rule: &'static Rule, plan: &Plan, context: &Context, session: &mut Session) -> Option<Plan> {
    let result = rule.rewrite(&rule.pattern.bind(plan)?, context, session)?;
    session.report.fired.push(rule.name);
    Some(result)
}

/// SQL cannot put a filter right above a window, so the rules are shown the one that the demand implies there.
fn rewrite_window(
    rules: &[&'static Rule],
    plan: &Plan,
    place: &Place,
    context: &Context,
    session: &mut Session,
) -> Plan {
    let filter = Filter { kind: FilterKind::Implied, conditions: place.demand.rows.clone() };
    let result = rewrite(rules, &plan.under(Logical::Filter(filter)), context, session);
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

fn implementations(rules: &[&'static Rule], plan: &Plan, context: &Context, session: &mut Session) -> Vec<Physical> {
    let results = rules.iter().filter_map(|rule| fire(rule, plan, context, session));
    let physical =
        |result: Plan| if let Operator::Physical(it) = &**result.operator() { Some(it.clone()) } else { None };
    results.filter_map(physical).collect()
}

fn decision_for(plan: &Plan, cut: &PartitionTopN, physical: &[Physical]) -> (TopNDecision, Vec<Scalar>) {
    let strategy = |physical: &Physical| if let Physical::PartitionTopN(_, it) = physical { Some(*it) } else { None };
    let mut values = Vec::new();
    let decision = TopNDecision {
        block: plan.origin().block.0,
        clause: cut.clause,
        function: cut.function,
        bound: cut.bound.map(&mut |value| {
            values.push(value.clone());
            values.len() - 1
        }),
        lower_bound: cut.lower_bound,
        order_use: cut.order_use,
        counting_windows: cut.counting_windows.clone(),
        hazards: cut.hazards.clone(),
        has_volatile_input: plan.facts().any(Facts::VOLATILE),
        strategies: physical.iter().filter_map(strategy).collect(),
    };
    (decision, values)
}

/// What push-down has done at a producer: the filter that it has moved there, and the columns that it has pruned.
pub fn producer_changes(plan: &Plan) -> (&[Scalar], &[Column]) {
    let Some(Logical::CteProducer(producer)) = plan.logical() else { return (&[], &[]) };
    match plan.input().and_then(Plan::logical) {
        Some(Logical::Filter(Filter { kind: FilterKind::Moved, conditions })) => (conditions, &producer.pruned),
        _ => (&[], &producer.pruned),
    }
}

/// What each reader's row estimate must know about the filter that `plan`, if it is a producer, has been given.
fn reads_of_filtered_producer(plan: &Plan, place: &Place, ctes: &Ctes) -> Vec<(Origin, SharedReadDecision)> {
    let (Some(Logical::CteProducer(producer)), filter @ [_, ..]) = (plan.logical(), producer_changes(plan).0) else {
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

impl PushedDown {
    pub fn has_cut(&self) -> bool {
        self.plan.operators().any(|operator| matches!(operator, Logical::PartitionTopN(_)))
    }

    /// Whether the step has changed anything that SQL can say.
    pub fn changes_sql(&self) -> bool {
        self.plan.descendants().any(|plan| producer_changes(plan) != (&[], &[]))
    }

    /// The plan to lower. A body that is filtered or pruned becomes `SELECT columns FROM (body) WHERE filter`.
    pub fn in_blocks(&self, factory: &dyn Factory) -> Option<Plan> {
        self.with_bodies(|producer, body| {
            let (filter, pruned) = producer_changes(producer);
            if filter.is_empty() && pruned.is_empty() {
                return Some(body.clone());
            }
            let mut block = Block::filtering(factory.new_block(), body, filter)?;
            let input = block.join_tree()?;
            for index in pruned.iter().filter_map(|column| column.index()) {
                let stored = Scalar::Column(*block.output.columns.get(index)?);
                let null = block.project(factory.expression(NewExpression::NullLike(&stored), &input)?);
                *block.output.columns.get_mut(index)? = null;
            }
            block.into_plan()
        })
    }

    /// The plan with its cuts, and with the producers as they were. The search starts from this, since push-down runs
    /// again on whatever it chooses.
    pub fn cuts_alone(&self) -> Option<Plan> {
        self.with_bodies(|_, body| Some(body.clone()))
    }

    /// Gives each producer the block that `new_body` makes of the producer and its body, and no other changes.
    fn with_bodies(&self, new_body: impl Fn(&Plan, &Plan) -> Option<Plan>) -> Option<Plan> {
        self.plan.transformed(&mut |plan| {
            let Some(Logical::CteProducer(producer)) = plan.logical() else { return Some(plan) };
            let mut inputs = std::iter::successors(plan.input(), |input| input.input());
            let body = new_body(&plan, inputs.find(|input| matches!(input.logical(), Some(Logical::Output(_))))?)?;
            let plan = plan.with_input(body);
            let unpruned = || Logical::CteProducer(CteProducer { pruned: Vec::new(), ..producer.clone() });
            Some(if producer.pruned.is_empty() { plan } else { plan.replaced(unpruned()) })
        })
    }

    /// Makes the exact cuts compulsory, for a statement in which a table has been cut below its joins. Lifting has
    /// numbered the blocks anew since, so this takes every cut that the table's could have followed from.
    pub fn require_exact_cuts(&mut self) {
        for (TopNDecision { hazards, counting_windows, .. }, _) in &mut self.cuts {
            hazards.is_input_cut =
                hazards.needs_exact_cut && counting_windows.is_empty() && hazards.spoiled_functions.is_empty();
        }
    }
}

impl Rewritten {
    /// Whether a table has been cut below a join that needs an exact cut above it.
    pub fn relies_on_exact_cut(&self) -> bool {
        let mut tops = self.changes.iter().filter_map(|change| change.after.logical());
        tops.any(|top| matches!(top, Logical::PartitionTopN(cut) if cut.hazards.is_input_cut))
    }
}
