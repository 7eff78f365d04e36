//! The CTEs of a statement, and what the rules may do with their bodies.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};

use super::demand::{Demand, ReaderDemand};
use super::lineage::{self, Lineage};
use super::predicate::implied_where;
use super::restriction::is_pinned;
use crate::optimizer::Settings;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    BlockId, Column, CteId, CteKind, CteProducer, Filter, FilterKind, Logical, Origin, Plan, Scalar, Source, Use,
};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::Context;
use crate::optimizer::rules::cte::prune_producer_columns;

#[derive(Default)]
pub struct Ctes {
    /// In an order in which each comes after those that it reads.
    all: Vec<Cte>,
    /// Whether the way that readers are scanned and joined can change how often a volatile function runs.
    pub have_volatile_neighbours: bool,
}

pub struct Cte {
    pub producer: CteProducer,
    pub body: Body,
    /// With the CTEs that it reads inlined by their reference counts. Computed on first use.
    pub size_of_copy: OnceCell<usize>,
}

impl Ctes {
    pub fn of(plan: &Plan) -> Self {
        let mut ctes = Self { all: Vec::new(), have_volatile_neighbours: has_volatile_condition(plan) };
        ctes.collect(plan);
        ctes
    }

    fn collect(&mut self, plan: &Plan) {
        plan.children().iter().for_each(|child| self.collect(child));
        if let (Some(Logical::CteProducer(producer)), Some(body)) = (plan.logical(), plan.input()) {
            self.all.push(Cte { producer: producer.clone(), body: Body::new(body), size_of_copy: OnceCell::new() });
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Cte> {
        self.all.iter()
    }

    pub fn position(&self, id: CteId) -> Option<usize> {
        self.iter().position(|cte| cte.producer.cte == id)
    }

    pub fn get(&self, id: CteId) -> Result<&Cte, Decline> {
        self.iter().find(|cte| cte.producer.cte == id).ok_or(Decline::NotApplicable)
    }

    /// The number of operators that `plan` would have with some readers inlined.
    /// `is_inlined` is told the reader, its CTE, and the size of a copy of that CTE.
    pub fn size_after_inlining(&self, plan: &Plan, is_inlined: &mut dyn FnMut(Origin, &Cte, usize) -> bool) -> usize {
        let mut copy_sizes = HashMap::new();
        let mut size_of = |plan: &Plan, copy_sizes: &HashMap<CteId, (&Cte, usize)>| {
            let copies = plan.descendants().filter_map(|plan| {
                let Logical::CteConsumer(consumer) = plan.logical()? else { return None };
                let &(cte, size) = copy_sizes.get(&consumer.cte)?;
                is_inlined(plan.origin(), cte, size).then_some(size)
            });
            copies.fold(plan.size(), usize::saturating_add)
        };
        for cte in &self.all {
            copy_sizes.insert(cte.producer.cte, (cte, size_of(&cte.body.plan, &copy_sizes)));
        }
        size_of(plan, &copy_sizes)
    }
}

/// Whether a condition or a sublink is volatile. The planner merges blocks, so one from anywhere may end up beside a
/// reader, unless it is in a stored CTE that reads no other.
fn has_volatile_condition(plan: &Plan) -> bool {
    let is_volatile = |plan: &Plan| plan.facts().any(Facts::VOLATILE);
    let reads_cte = || plan.operators().any(|operator| matches!(operator, Logical::CteConsumer(_)));
    match plan.logical().filter(|_| is_volatile(plan)) {
        None => false,
        Some(Logical::CteProducer(producer)) if producer.kind == CteKind::SideEffects && !reads_cte() => false,
        Some(Logical::Apply(_)) if plan.children().iter().skip(1).any(is_volatile) => true,
        Some(operator) => {
            operator.conditions().iter().any(|condition| condition.facts().any(Facts::VOLATILE))
                || plan.children().iter().any(has_volatile_condition)
        }
    }
}

impl Cte {
    pub fn block(&self) -> BlockId {
        self.body.plan.origin().block
    }

    /// Whether we may change how the CTE is computed. Any stored CTE may still be read by key.
    pub fn is_rewritable(&self) -> Result<(), Decline> {
        match self.producer.kind {
            CteKind::Stored => Ok(()),
            CteKind::Inlined { .. } => Err(Decline::NotApplicable),
            CteKind::Materialized => Err(Decline::Materialized),
            CteKind::Recursive => Err(Decline::Recursive),
            CteKind::SideEffects => Err(Decline::SideEffects),
        }
    }

    /// Whether readers may get copies of a CTE that PostgreSQL would store.
    pub fn is_inlinable(&self) -> Result<(), Decline> {
        self.is_rewritable()?;
        if self.body.plan.facts().any(Facts::UNREPEATABLE) {
            return Err(Decline::Unrepeatable);
        }
        if !self.body.columns_with(Facts::SUBLINK).is_empty() {
            return Err(Decline::SublinkColumn);
        }
        Ok(())
    }
}

/// The CTE and the readers of a producer that rules may rewrite.
pub fn rewritable_producer<'a>(plan: &Plan, context: &Context<'a>) -> Result<(&'a Cte, &'a [ReaderDemand]), Decline> {
    let (Some(Logical::CteProducer(producer)), Some(place)) = (plan.logical(), context.place) else {
        return Err(Decline::NotApplicable);
    };
    let cte = context.ctes.get(producer.cte)?;
    cte.is_rewritable()?;
    if place.readers.is_empty() { Err(Decline::NotApplicable) } else { Ok((cte, place.readers)) }
}

/// A block whose rows are, or could be, stored.
pub struct Body {
    pub plan: Plan,
    drops_rows: bool,
    groups_rows: bool,
    lineages: RefCell<HashMap<Column, Lineage>>,
}

impl Body {
    pub fn new(plan: &Plan) -> Self {
        Self {
            drops_rows: lineage::drops_rows(plan),
            groups_rows: lineage::groups_rows(plan),
            plan: plan.clone(),
            lineages: RefCell::default(),
        }
    }

    pub fn lineage(&self, column: Column) -> Lineage {
        *self.lineages.borrow_mut().entry(column).or_insert_with(|| lineage::of_column(&self.plan, column))
    }

    /// The result columns whose computation involves any of `facts`.
    pub fn columns_with(&self, facts: Facts) -> BTreeSet<Column> {
        let width = match self.plan.logical() {
            Some(Logical::Output(output)) if self.plan.facts().any(facts) => output.columns.len(),
            _ => 0,
        };
        let columns = (1..=width).map(|position| Source::OUTPUT.column(position));
        columns.filter(|&column| self.lineage(column).whole.any(facts)).collect()
    }

    /// The part of a reader's conditions that is safe wherever inside the body PostgreSQL may push it.
    pub fn movable(&self, conditions: &[Scalar]) -> Vec<Scalar> {
        let never = Facts::VOLATILE | Facts::SUBLINK | Facts::COSTLY | Facts::IMAGE_SENSITIVE.when(self.groups_rows);
        // If the body drops no row, PostgreSQL computes each column for all of them anyway.
        let not_in_columns = never | Facts::CAN_RAISE.when(self.drops_rows);
        implied_where(conditions, |test| {
            !test.facts().any(never | Facts::CAN_RAISE | Facts::OUTER_REFERENCE)
                && test.reads_only(&|column| !self.lineage(column).exposed.any(not_in_columns))
        })
    }

    /// Whether a reader's conditions, if free to enter a copy of the body, could raise, split a group or repeat work.
    pub fn needs_fence(&self, demand: &Demand) -> bool {
        let tested = demand.columns.iter().filter(|&(_, &usage)| usage >= Use::Tested);
        let mut lineages = tested.map(|(&column, _)| self.lineage(column));
        let hazards = Facts::COSTLY | Facts::CAN_RAISE.when(self.drops_rows);
        // A condition that can raise may rely on another, and must not overtake it.
        let has_raising_test = demand.has_use(Use::RaisingTest);
        has_raising_test && self.drops_rows
            || lineages.any(|lineage| {
                lineage.exposed.any(hazards)
                    || lineage.splittable
                    || has_raising_test && (lineage.computed || lineage.late)
            })
    }

    /// Whether storing the rows once evaluates nothing that can raise beyond what separate copies would.
    pub fn is_safe_to_store<'a>(
        &self,
        demands: impl Iterator<Item = &'a Demand> + Clone,
        settings: &Settings,
    ) -> Result<(), Decline> {
        if self.plan.facts().any(Facts::VOLATILE) {
            return Err(Decline::SideEffects);
        }
        let is_used = |column: Column, least| demands.clone().any(|demand| demand.uses(column, least));
        // Other unused columns are pruned. These would be planned, and their tables checked.
        let keeps_unused =
            self.columns_with(Facts::SUBLINK).into_iter().any(|column| !is_used(column, Use::Conditional));
        let mut risky = self.columns_with(Facts::CAN_RAISE);
        let prunes = prune_producer_columns::RULE.allowed(settings).is_ok();
        risky.retain(|&column| !prunes || is_used(column, Use::Incidental));
        let can_raise = !risky.is_empty() || lineage::unavoidable_facts(&self.plan).any(Facts::CAN_RAISE);
        // Once a block is merged into its parent, any join can narrow it, and a column is computed where it is used.
        let is_merged = !self.is_planned_apart();
        let reads_all = |demand: &Demand| {
            demand.restricted.iter().all(|&column| self.only_follows_aggregates(column))
                && demand.volatile.is_none()
                && !(is_merged && demand.has_use(Use::Tested))
                && risky.iter().all(|&column| demand.uses(column, if is_merged { Use::Read } else { Use::Conditional }))
                && risky.iter().all(|column| demand.never_folded.contains(column))
        };
        // A constant that the body hands to a join may be all that keeps another FROM item from a row that raises.
        let tested: BTreeSet<_> = demands.clone().flat_map(Demand::tested_columns).collect();
        let hides_constant = tested.into_iter().any(|column| is_pinned(&self.plan, column));
        if keeps_unused || hides_constant || can_raise && !demands.clone().all(reads_all) {
            Err(Decline::SharingCouldRaise)
        } else {
            Ok(())
        }
    }

    /// Whether a result column is an aggregate of the block itself, after which nothing can raise.
    fn only_follows_aggregates(&self, mut column: Column) -> bool {
        for operator in lineage::spine(&self.plan) {
            match operator {
                Logical::Aggregate(aggregate) => {
                    return aggregate.calls.iter().any(|call| call.column == column);
                }
                _ if operator.facts().any(Facts::CAN_RAISE) => return false,
                Logical::Output(output) => match column.index().and_then(|index| output.columns.get(index)) {
                    Some(&inner) => column = inner,
                    None => return false,
                },
                Logical::Project(_) | Logical::Filter(Filter { kind: FilterKind::Having, .. }) | Logical::Sort(_) => {}
                _ => return false,
            }
        }
        false
    }

    /// Whether all that can raise lies in or below a block that PostgreSQL does not merge into its parent.
    fn is_planned_apart(&self) -> bool {
        let mut can_raise = false;
        for operator in lineage::spine(&self.plan) {
            match operator {
                Logical::Aggregate(_) | Logical::Window(_) | Logical::Distinct(_) | Logical::TopN(..) => return true,
                Logical::Join(_) | Logical::Union(_) => return false,
                Logical::Subquery(_) if can_raise => return false,
                _ => can_raise |= operator.facts().any(Facts::CAN_RAISE),
            }
        }
        false
    }
}
