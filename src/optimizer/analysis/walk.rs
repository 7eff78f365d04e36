//! Visits a plan from the top, with the [`Demand`] on each operator.

use std::collections::HashMap;

use super::demand::Demand;
use crate::optimizer::plan::{CteId, Logical, Origin, Plan};

/// One reader of a CTE, with its demand in terms of the CTE's columns.
#[derive(Clone, Debug)]
pub struct ReaderDemand {
    pub origin: Origin,
    pub demand: Demand,
}

/// Where an operator stands in its statement.
pub struct Place<'a> {
    pub demand: &'a Demand,
    /// For a CTE's producer, all of its readers.
    pub readers: &'a [ReaderDemand],
    /// The blocks around the operator, outermost first.
    pub enclosing: &'a [Plan],
}

/// Visits each operator from the top with its demand, and goes on into whatever `visit` puts in its place.
/// A producer is visited after all of its readers.
pub fn walk(plan: &Plan, visit: &mut dyn FnMut(&Plan, &Place) -> Plan) -> Plan {
    let mut walk = Walk { visit, readers: HashMap::new(), enclosing: Vec::new() };
    walk.descend(plan, &Demand::on_statement(plan))
}

struct Walk<'a> {
    visit: &'a mut dyn FnMut(&Plan, &Place) -> Plan,
    readers: HashMap<CteId, Vec<ReaderDemand>>,
    enclosing: Vec<Plan>,
}

impl Walk<'_> {
    fn descend(&mut self, plan: &Plan, demand: &Demand) -> Plan {
        let mut readers = Vec::new();
        let merged;
        let demand = match plan.logical() {
            Some(Logical::CteProducer(producer)) => {
                readers = self.readers.remove(&producer.cte).unwrap_or_default();
                merged = Demand::on_producer(readers.iter().map(|reader| &reader.demand));
                &merged
            }
            Some(Logical::CteConsumer(consumer)) => {
                let reader = ReaderDemand { origin: plan.origin(), demand: demand.on_source(consumer.source) };
                self.readers.entry(consumer.cte).or_default().push(reader);
                demand
            }
            _ => demand,
        };
        let plan = (self.visit)(plan, &Place { demand, readers: &readers, enclosing: &self.enclosing });
        if plan.children().is_empty() {
            return plan;
        }
        let depth = self.enclosing.len();
        if matches!(plan.logical(), Some(Logical::Output(_))) {
            self.enclosing.push(plan.clone());
        }
        let mut children = plan.children().to_vec();
        let mut order: Vec<_> = children.iter_mut().zip(demand.on_children(&plan)).collect();
        // The readers under a CteAnchor come before its producer.
        order.rotate_left(plan.input_index());
        for (child, demand) in order {
            *child = self.descend(child, &demand);
        }
        self.enclosing.truncate(depth);
        plan.with_children(children)
    }
}
