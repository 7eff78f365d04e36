//! The CTEs of a statement, and what the rules may do with their bodies.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};

use super::demand::Demand;
use super::lineage::{self, Lineage};
use super::predicate::implied_where;
use super::restriction::is_pinned;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    BlockId, Column, CteId, CteKind, CteProducer, Filter, FilterKind, Logical, Plan, Scalar, Source, Use,
};
use crate::optimizer::report::Decline;

#[derive(Default)]
pub struct Ctes {
    /// In an order in which each comes after those that it reads.
    all: Vec<Cte>,
    /// Whether the way in which readers are scanned and joined can change how often a volatile function runs.
    pub have_volatile_neighbours: bool,
}

pub struct Cte {
    pub producer: CteProducer,
    pub body: Body,
    /// The operators in a copy of the body, once the CTEs that it reads are inlined by their reference counts.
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
    /// `is_inlined` is told a reader's CTE, and the size of a copy of that CTE.
    pub fn size_after_inlining(&self, plan: &Plan, is_inlined: &mut dyn FnMut(&Cte, usize) -> bool) -> usize {
        let mut copy_sizes = HashMap::new();
        let mut size_of = |plan: &Plan, copy_sizes: &HashMap<CteId, (&Cte, usize)>| {
            let copies = plan.descendants().filter_map(|plan| {
                let Logical::CteConsumer(consumer) = plan.logical()? else { return None };
                let &(cte, size) = copy_sizes.get(&consumer.cte)?;
                is_inlined(cte, size).then_some(size)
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

    /// Checks that storing the rows once, for readers with these demands, evaluates nothing that can raise an error
    /// beyond what separate copies would. `will_prune` tells whether the columns that no reader uses will be left out.
    pub fn is_safe_to_store(&self, demands: &[&Demand], will_prune: bool) -> Result<(), Decline> {
        if self.plan.facts().any(Facts::VOLATILE) {
            return Err(Decline::SideEffects);
        }
        let is_safe = !self.has_unused_sublink(demands)
            && !self.hides_constant(demands)
            && self.raises_only_where_copies_do(demands, will_prune);
        if is_safe { Ok(()) } else { Err(Decline::SharingCouldRaise) }
    }

    /// An unused column that holds a sublink is not pruned, so its subquery would be planned and its tables checked.
    fn has_unused_sublink(&self, demands: &[&Demand]) -> bool {
        let is_used = |column| demands.iter().any(|demand| demand.uses(column, Use::Conditional));
        !self.columns_with(Facts::SUBLINK).into_iter().all(is_used)
    }

    /// In `(SELECT id FROM u WHERE id = 1) s JOIN t ON t.id = s.id`, PostgreSQL derives `t.id = 1`. That may be all
    /// that keeps `t` from a row that raises an error, and it cannot be derived from stored rows.
    fn hides_constant(&self, demands: &[&Demand]) -> bool {
        let tested: BTreeSet<_> = demands.iter().flat_map(|demand| demand.tested_columns()).collect();
        tested.into_iter().any(|column| is_pinned(&self.plan, column))
    }

    /// Storing computes every row. In `(SELECT v, 1 / v FROM t) s WHERE v <> 0` a copy does not, so if anything in the
    /// body can raise an error, each copy must be known to compute it for all rows.
    fn raises_only_where_copies_do(&self, demands: &[&Demand], will_prune: bool) -> bool {
        let mut raising = self.columns_with(Facts::CAN_RAISE);
        raising.retain(|&column| !will_prune || demands.iter().any(|demand| demand.uses(column, Use::Incidental)));
        let can_raise = !raising.is_empty() || lineage::unavoidable_facts(&self.plan).any(Facts::CAN_RAISE);
        !can_raise || demands.iter().all(|demand| self.is_computed_in_full(demand, &raising))
    }

    /// Whether a copy with this demand produces all of its rows, and computes these columns for each.
    fn is_computed_in_full(&self, demand: &Demand, columns: &BTreeSet<Column>) -> bool {
        // Once a subquery is pulled up into its parent, any join can narrow it, and a column is computed where it is
        // used.
        let is_pulled_up = !self.is_planned_apart();
        let takes_no_condition = demand.restricted.iter().all(|&column| self.only_follows_aggregates(column))
            && demand.volatile.is_none()
            && !(is_pulled_up && demand.has_use(Use::Tested));
        let least_use = if is_pulled_up { Use::Read } else { Use::Conditional };
        takes_no_condition && columns.iter().all(|it| demand.uses(*it, least_use) && demand.never_folded.contains(it))
    }

    /// Whether a result column is an aggregate of the block itself, after which nothing can raise.
    fn only_follows_aggregates(&self, mut column: Column) -> bool {
        for operator in lineage::spine(&self.plan) {
            match operator {
                Logical::Aggregate(aggregate) => {
                    return aggregate.calls.iter().any(|call| call.definition.column == column);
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

    /// Whether all that can raise an error lies in or below a block that PostgreSQL does not pull up into its parent.
    /// This mirrors part of `is_simple_subquery` in prepjointree.c.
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
