//! The CTEs of a statement, and what the rules may do with their bodies.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};

use crate::optimizer::demand::{Demand, Reader};
use crate::optimizer::facts::Facts;
use crate::optimizer::plan::lineage::{self, Lineage};
use crate::optimizer::plan::{
    BlockId, Column, CteId, CteKind, CteProducer, Logical, Origin, Plan, Scalar, Source, Use,
};
use crate::optimizer::predicate::implied_where;
use crate::optimizer::report::Decline;

use super::Context;

/// In an order in which each comes after those that it reads.
#[derive(Default)]
pub struct Ctes(Vec<Cte>);

pub struct Cte {
    pub producer: CteProducer,
    pub body: Body,
    /// With the CTEs that it reads inlined by their reference counts. Computed on first use.
    pub size_of_copy: OnceCell<usize>,
}

impl Ctes {
    pub fn of(plan: &Plan) -> Self {
        let mut ctes = Self::default();
        ctes.collect(plan);
        ctes
    }

    fn collect(&mut self, plan: &Plan) {
        plan.children().iter().for_each(|child| self.collect(child));
        if let (Some(Logical::CteProducer(producer)), Some(body)) = (plan.logical(), plan.input()) {
            self.0.push(Cte { producer: producer.clone(), body: Body::new(body), size_of_copy: OnceCell::new() });
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Cte> {
        self.0.iter()
    }

    pub fn position(&self, id: CteId) -> Option<usize> {
        self.0.iter().position(|cte| cte.producer.cte == id)
    }

    pub fn get(&self, id: CteId) -> Result<&Cte, Decline> {
        self.0.iter().find(|cte| cte.producer.cte == id).ok_or(Decline::NotApplicable)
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
        for cte in &self.0 {
            copy_sizes.insert(cte.producer.cte, (cte, size_of(&cte.body.plan, &copy_sizes)));
        }
        size_of(plan, &copy_sizes)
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
pub fn rewritable_producer<'a>(plan: &Plan, context: &Context<'a>) -> Result<(&'a Cte, &'a [Reader]), Decline> {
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
        let never = Facts::VOLATILE | Facts::SUBLINK | Facts::COSTLY | Facts::TELLS_EQUALS_APART.when(self.groups_rows);
        // If the body drops no row, PostgreSQL computes each column for all of them anyway.
        let not_in_columns = never | Facts::CAN_RAISE.when(self.drops_rows);
        implied_where(conditions, |test| {
            !test.facts().any(never | Facts::CAN_RAISE | Facts::OUTER_REFERENCE)
                && test.reads_only(&|column| !self.lineage(column).exposed.any(not_in_columns))
        })
    }

    /// Whether a reader's conditions, if free to enter a copy of the body, could raise, split a group or repeat work.
    pub fn needs_fence(&self, demand: &Demand) -> bool {
        let is_hazard = |(&column, &usage): (&Column, &Use)| {
            let lineage = self.lineage(column);
            let hazards = Facts::COSTLY | Facts::CAN_RAISE.when(self.drops_rows);
            usage >= Use::Tested && (lineage.exposed.any(hazards) || lineage.splittable)
                || usage == Use::Risked && (self.drops_rows || lineage.computed)
        };
        demand.columns.iter().any(is_hazard)
    }

    /// Whether storing the rows once evaluates nothing that can raise beyond what separate copies would.
    pub fn is_safe_to_store<'a>(&self, demands: impl Iterator<Item = &'a Demand> + Clone) -> Result<(), Decline> {
        let columns = self.columns_with(Facts::CAN_RAISE);
        let used: Vec<_> = columns.iter().filter(|&&column| demands.clone().any(|d| d.needs(column))).collect();
        // The other columns are pruned, unless they hold a sublink.
        let keeps_unused = columns.iter().any(|c| !used.contains(&c) && self.lineage(*c).whole.any(Facts::SUBLINK));
        let can_raise = !used.is_empty() || lineage::unavoidable_facts(&self.plan).any(Facts::CAN_RAISE);
        // PostgreSQL merges a block that groups nothing into its parent, where any join can narrow it.
        let reads_all = |demand: &Demand| {
            demand.rows.is_empty()
                && demand.volatile.is_none()
                && (self.is_planned_apart() || !demand.has_use(Use::Tested))
                && used.iter().all(|&&column| demand.needs(column))
        };
        if keeps_unused || can_raise && !demands.clone().all(reads_all) {
            Err(Decline::SharingCouldRaise)
        } else {
            Ok(())
        }
    }

    fn is_planned_apart(&self) -> bool {
        let mut inputs = std::iter::successors(Some(&self.plan), |plan| plan.resolved().input());
        let is_blocking = |operator: &Logical| {
            matches!(operator, Logical::Aggregate(_) | Logical::Window(_) | Logical::Distinct(_) | Logical::TopN(..))
        };
        let top = inputs.find_map(|plan| {
            let operator = plan.resolved().logical()?;
            (is_blocking(operator) || matches!(operator, Logical::Join(_) | Logical::Union(_))).then_some(operator)
        });
        top.is_some_and(is_blocking)
    }
}
