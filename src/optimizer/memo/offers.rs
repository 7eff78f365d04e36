//! The partial plans that rules offer for places in the query, and how a selection of them is taken out as one plan.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Memo;
use crate::optimizer::plan::{Block, BlockId, CteId, Logical, Plan};
use crate::optimizer::report::{Change, Rewritten};

/// Indexes into [`Memo::offers`].
pub type Selection = BTreeSet<usize>;

/// A partial plan that may replace one subplan of the query. Its leaves are subplans of the query too, inside which
/// other offers can be taken. It is not added to the subplan's group, since it may rely on the demand in that one
/// place.
pub struct Offer {
    pub change: Change,
    /// The blocks around the place.
    pub enclosing: Vec<BlockId>,
    /// The new CTE that it reads, in common with the offers for the place's twins.
    pub shares: Option<CteId>,
}

/// Why an offer's rule must be asked again, in place of using the plan that it gave.
pub struct Replay<'a> {
    pub offer: usize,
    /// The offer's place as it is by now. Another offer may have rewritten it.
    pub place: &'a Plan,
    /// The place has moved into a new CTE, whose other readers do not share the conditions of this one.
    pub is_shared: bool,
}

impl Memo {
    pub fn add_offer(&mut self, change: Change, enclosing: &[Plan]) {
        let shares = change.after.own_subplans().find_map(new_cte_of).filter(|cte| matches!(cte, CteId::Repeated(_)));
        let enclosing = enclosing.iter().map(|block| block.origin().block).collect();
        self.offers.push(Offer { change, enclosing, shares });
    }

    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    /// The plan of the whole query with the selected offers, and those that it could take. An offer is left out if
    /// another has replaced its place, if it would rewrite a subquery that is shared, or if it would share with nobody.
    /// None is taken if the plan would be deeper than `deepest`.
    pub fn extract(
        &self,
        root: &Plan,
        selection: &Selection,
        deepest: usize,
        replay: &mut dyn FnMut(Replay) -> Option<Plan>,
    ) -> (Rewritten, Selection) {
        let (mut selection, unchanged) = (selection.clone(), || (Rewritten::unchanged(root), Selection::new()));
        loop {
            let mut extraction = Extraction::new(self, &selection, replay);
            let Some(plan) = extraction.take(root, deepest) else { return unchanged() };
            let (taken, changes): (Selection, Vec<_>) = extraction.taken.into_iter().unzip();
            let shared = |index: usize| self.offers[index].shares;
            let has_partner = |index| taken.iter().any(|&other| other != index && shared(other) == shared(index));
            let count = selection.len();
            selection.retain(|&index| !taken.contains(&index) || shared(index).is_none() || has_partner(index));
            if selection.len() == count {
                let rewritten = with_ctes(&plan, extraction.new_ctes).map(|plan| Rewritten { plan, changes });
                return rewritten.map_or_else(unchanged, |it| (it, taken));
            }
        }
    }
}

/// The new CTE that `plan` is the anchor of.
fn new_cte_of(plan: &Plan) -> Option<CteId> {
    if let Logical::CteAnchor(cte @ (CteId::Repeated(_) | CteId::Made(_))) = plan.logical()? {
        Some(*cte)
    } else {
        None
    }
}

/// One walk from the top of the query, which puts each selected offer in its place.
struct Extraction<'a> {
    offers: &'a [Offer],
    replay: &'a mut dyn FnMut(Replay) -> Option<Plan>,
    /// By the address of their place, the offers that have not been reached. One that shares comes first.
    pending: HashMap<usize, Vec<usize>>,
    shared_blocks: Vec<BlockId>,
    /// By address, each subplan that has been visited and what became of it. All copies of a CTE's body share the
    /// result.
    visited: HashMap<usize, (Plan, Plan)>,
    taken: Vec<(usize, Change)>,
    /// The CTEs that the result reads, and those of which an offer has replaced a reader.
    still_read: HashSet<CteId>,
    lost_reader: HashSet<CteId>,
    /// The producers to put at the top of the statement.
    new_ctes: Vec<Plan>,
}

impl<'a> Extraction<'a> {
    fn new(memo: &'a Memo, selection: &Selection, replay: &'a mut dyn FnMut(Replay) -> Option<Plan>) -> Self {
        let offers = memo.offers();
        let (sharing, others): (Vec<usize>, Vec<_>) = selection.iter().partition(|&&it| offers[it].shares.is_some());
        let shared_places: Vec<_> = sharing.iter().map(|&index| &offers[index].change.before).collect();
        let others = others.into_iter().filter(|&index| !rewrites_any(&offers[index].change, &shared_places));
        let mut pending = HashMap::<_, Vec<_>>::new();
        for index in sharing.iter().copied().chain(others) {
            pending.entry(offers[index].change.before.address()).or_default().push(index);
        }
        let shared_blocks = shared_places.iter().map(|place| place.origin().block).collect();
        let (visited, taken, still_read, lost_reader, new_ctes) = Default::default();
        Self { offers, replay, pending, shared_blocks, visited, taken, still_read, lost_reader, new_ctes }
    }

    /// `None` if the result would be deeper than `deepest`, as when each CTE of a long chain is copied into the next.
    fn take(&mut self, plan: &Plan, deepest: usize) -> Option<Plan> {
        if let Some((_, result)) = self.visited.get(&plan.address()) {
            return (result.depth() <= deepest).then(|| result.clone());
        }
        let rewritten = self.with_offers(plan);
        let result = self.with_children_taken(&rewritten, deepest.checked_sub(1)?)?;
        self.visited.insert(plan.address(), (plan.clone(), result.clone()));
        Some(result)
    }

    /// Applies the offers for this very place, each to the result of the one before.
    fn with_offers(&mut self, place: &Plan) -> Plan {
        let mut result = place.clone();
        let mut indexes = self.pending.remove(&place.address()).unwrap_or_default().into_iter();
        while let Some(index) = indexes.next() {
            let Offer { change, enclosing, shares } = &self.offers[index];
            let is_shared = shares.is_none() && enclosing.iter().any(|block| self.shared_blocks.contains(block));
            let after = match is_shared || !result.is(place) {
                true => (self.replay)(Replay { offer: index, place: &result, is_shared }),
                false => Some(change.after.clone()),
            };
            let Some(after) = after else { continue };
            if let Some(Logical::CteConsumer(reader)) = place.logical() {
                self.lost_reader.insert(reader.cte);
            }
            let before = std::mem::replace(&mut result, after.clone());
            self.taken.push((index, Change { before, after, ..change.clone() }));
            if shares.is_some() {
                // The place has become the body of the new CTE, where the other offers apply to it.
                self.pending.insert(place.address(), indexes.collect());
                break;
            }
        }
        result
    }

    fn with_children_taken(&mut self, plan: &Plan, deepest: usize) -> Option<Plan> {
        let (Some(&Logical::CteAnchor(cte)), [producer, readers]) = (plan.logical(), plan.children()) else {
            if let Some(Logical::CteConsumer(reader)) = plan.logical() {
                self.still_read.insert(reader.cte);
            }
            let children = plan.children().iter().map(|child| self.take(child, deepest));
            return Some(plan.with_children(children.collect::<Option<_>>()?));
        };
        let is_first_twin = new_cte_of(plan).is_some() && !self.still_read.contains(&cte);
        let readers = self.take(readers, deepest)?;
        if is_first_twin {
            let producer = self.take(producer, deepest)?;
            self.new_ctes.push(producer);
        }
        if new_cte_of(plan).is_some() || self.lost_reader.contains(&cte) && !self.still_read.contains(&cte) {
            return Some(readers);
        }
        Some(plan.with_children(vec![self.take(producer, deepest)?, readers]))
    }
}

/// Whether the change rebuilds one of these subplans, other than its own place, and so does not keep it as a leaf.
fn rewrites_any(change: &Change, subplans: &[&Plan]) -> bool {
    if subplans.is_empty() {
        return false;
    }
    let kept: HashSet<_> = change.after.distinct_descendants().map(Plan::address).collect();
    let mut rebuilt = change.before.descendants().skip(1).filter(|plan| !kept.contains(&plan.address()));
    rebuilt.any(|plan| subplans.iter().any(|subplan| subplan.is(plan)))
}

/// Adds the producers to the statement's own WITH clause. The planner needs each CTE after those that it reads.
fn with_ctes(root: &Plan, mut producers: Vec<Plan>) -> Option<Plan> {
    if producers.is_empty() {
        return Some(root.clone());
    }
    producers.reverse();
    producers.sort_by_key(Plan::size);
    let mut block = Block::of(root)?;
    let with_reads = |producer: Plan| {
        let operators = producer.distinct_descendants().filter_map(Plan::logical);
        let reads =
            operators.filter_map(|it| if let Logical::CteConsumer(reader) = it { Some(reader.cte) } else { None });
        let Logical::CteProducer(own) = producer.logical()? else { return None };
        Some((own.cte, HashSet::<CteId>::from_iter(reads), producer.clone()))
    };
    let all = std::mem::take(&mut block.ctes).into_iter().chain(producers);
    let mut waiting: Vec<_> = all.map(with_reads).collect::<Option<_>>()?;
    while !waiting.is_empty() {
        let ready = waiting.iter().position(|(_, reads, _)| !waiting.iter().any(|(cte, ..)| reads.contains(cte)))?;
        block.ctes.push(waiting.remove(ready).2);
    }
    block.into_plan()
}
