//! The places where the Memo offers a physical alternative to what PostgreSQL would do.

use std::collections::{BTreeMap, BTreeSet};

use crate::optimizer::Session;
use crate::optimizer::analysis::cte_catalog::{Cte, Ctes};
use crate::optimizer::analysis::demand::{self, Demand, Place, Volatile};
use crate::optimizer::analysis::lineage;
use crate::optimizer::driver::sort_inner_copies_first;
use crate::optimizer::edit::{Edit, KeyPass, KeyPassKind};
use crate::optimizer::memo::{Memo, Occurrences};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{BlockId, CteId, Logical, Origin, Physical, Plan};
use crate::optimizer::report::Subject;
use crate::optimizer::rules::Phase;
use crate::optimizer::rules::cte::{inline_cte, inline_cte_reader, share_repeated_subquery};
use crate::optimizer::rules::implement::{INLINED_SCAN, KEYED_LOOP};
use crate::optimizer::rules::topn::join_keys_into_window;

/// The alternatives taken, by their places in [`Choices`].
pub type Selection = BTreeSet<usize>;

enum Alternative {
    Share { cte: CteId, block: BlockId, size: usize, reads_stored_cte: bool },
    Inline { cte: CteId, edit: Edit, demand: Demand },
    PassKeys(KeyPass),
}

struct Choice {
    alternative: Alternative,
    origin: Origin,
    enclosing: Vec<BlockId>,
    /// It has conditions of its own, so it may do better apart from the other readers.
    is_restricted: bool,
}

/// Alternatives that are first tried together: all readers of one CTE, or all copies of one subquery.
pub struct Family {
    pub members: Selection,
    pub subject: Option<Subject>,
}

pub struct Choices<'a> {
    plan: &'a Plan,
    ctes: Ctes,
    all: Vec<Choice>,
    /// The exploration rules that made two blocks equal.
    explored: BTreeSet<&'static str>,
}

impl<'a> Choices<'a> {
    pub fn find(plan: &'a Plan, session: &mut Session) -> Self {
        let ctes = Ctes::of(plan);
        let mut memo = Memo::default();
        memo.copy_in(plan);
        let blocks = subquery_blocks(plan);
        let count_groups =
            |memo: &Memo| blocks.iter().map(|(block, _)| memo.group_of(block)).collect::<BTreeSet<_>>().len();
        let mut explored = BTreeSet::new();
        let before = count_groups(&memo);
        if before > 1 {
            let fired = memo.apply_rules(Phase::Explore, &ctes, &Occurrences::new(), session);
            if count_groups(&memo) < before {
                explored.extend(fired);
            }
        }
        let mut occurrences = Occurrences::new();
        for (block, demand) in &blocks {
            memo.group_of(block)
                .into_iter()
                .for_each(|group| occurrences.entry(group).or_default().push(demand.clone()));
        }
        // A CTE with so few readers would be inlined again.
        occurrences.retain(|_, demands| demands.len() > session.settings.inline_threshold);
        memo.apply_rules(Phase::Offer, &ctes, &occurrences, session);
        memo.apply_rules(Phase::Implement, &ctes, &occurrences, session);

        let mut all = Vec::new();
        demand::walk(plan, &mut |plan, place| {
            // How often a volatile condition runs depends on the plan below it.
            if place.demand.volatile != Some(Volatile::Condition) {
                let is_subquery = || blocks.iter().any(|(block, _)| block.address() == plan.address());
                for alternative in alternatives(plan, place, &memo, &ctes, is_subquery) {
                    let enclosing = place.enclosing.iter().map(|block| block.origin().block).collect();
                    let is_restricted = match &alternative {
                        Alternative::Inline { .. } | Alternative::PassKeys(_) => true,
                        Alternative::Share { .. } => !place.demand.rows.is_empty(),
                    };
                    all.push(Choice { alternative, origin: plan.origin(), enclosing, is_restricted });
                }
            }
            plan.clone()
        });
        // Copies that are spelled differently differ in size, and must still sort together.
        let mut sizes = BTreeMap::new();
        for choice in &mut all {
            if let Alternative::Share { cte, size, .. } = &mut choice.alternative {
                *size = *sizes.entry(*cte).or_insert(*size);
            }
        }
        Self { plan, ctes, all, explored }
    }

    /// In the order to try them: the largest repeats, then CTEs from the last to the first, then join keys.
    pub fn families(&self) -> Vec<Family> {
        let mut families = BTreeMap::<_, Family>::new();
        for (index, choice) in self.all.iter().enumerate() {
            let (rank, subject) = match choice.alternative {
                Alternative::Share { cte, block, size, .. } => {
                    ((0, usize::MAX - size, Some(cte)), Some(Subject::Repeated(block)))
                }
                Alternative::Inline { cte, .. } => {
                    let later_first = usize::MAX - self.ctes.position(cte).unwrap_or(0);
                    ((1, later_first, None), self.ctes.get(cte).ok().map(|cte| Subject::Cte(cte.block())))
                }
                Alternative::PassKeys(_) => ((2, index, None), None),
            };
            families.entry(rank).or_insert(Family { members: Selection::new(), subject }).members.insert(index);
        }
        families.into_values().collect()
    }

    pub fn is_worth_trying_alone(&self, index: usize) -> bool {
        self.all[index].is_restricted
    }

    /// Whether `winnow.force` takes the family. It keeps each reader of a stored CTE, so that tests reach them all.
    pub fn is_forced(&self, family: &Family) -> bool {
        self.taken(&family.members).all(|choice| match choice.alternative {
            Alternative::Share { reads_stored_cte, .. } => !reads_stored_cte,
            Alternative::Inline { .. } => false,
            Alternative::PassKeys(_) => true,
        })
    }

    pub fn inlines(&self, family: &Family) -> bool {
        self.taken(&family.members).any(|choice| matches!(choice.alternative, Alternative::Inline { .. }))
    }

    fn taken<'s>(&'s self, selection: &'s Selection) -> impl Iterator<Item = &'s Choice> + Clone {
        selection.iter().map(|&index| &self.all[index])
    }

    /// The edits for a selection, without the alternatives that others in it rule out or make pointless.
    pub fn edits(&self, selection: &Selection) -> Vec<Edit> {
        let mut repeats = BTreeMap::<_, Vec<(&Choice, BlockId)>>::new();
        for choice in self.taken(selection) {
            if let Alternative::Share { cte, block, size, .. } = choice.alternative {
                repeats.entry((usize::MAX - size, cte)).or_default().push((choice, block));
            }
        }
        // Of the copies of a shared block only the first is kept, and so only what happens inside that one counts.
        let (mut discarded, mut shared, mut edits) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let is_live =
            |choice: &Choice, discarded: &BTreeSet<_>| !choice.enclosing.iter().any(|b| discarded.contains(b));
        for copies in repeats.into_values() {
            let blocks: Vec<_> =
                copies.iter().filter(|(c, _)| is_live(c, &discarded)).map(|&(_, block)| block).collect();
            if let [_, others @ ..] = blocks.as_slice()
                && !others.is_empty()
            {
                discarded.extend(others.iter().copied());
                shared.extend(blocks.iter().copied());
                edits.push(Edit::Share(blocks));
            }
        }
        edits.reverse();
        let mut passes = Vec::<KeyPass>::new();
        for choice in self.taken(selection).filter(|choice| is_live(choice, &discarded)) {
            match &choice.alternative {
                Alternative::Inline { edit, .. } => {
                    let mut edit = edit.clone();
                    // The conditions may come from above a shared block, whose other readers have their own.
                    if let Edit::Inline { fence: Some(conditions), .. } = &mut edit
                        && choice.enclosing.iter().any(|block| shared.contains(block))
                    {
                        conditions.clear();
                    }
                    edits.push(edit);
                }
                Alternative::PassKeys(pass)
                    if !pass.path.iter().any(|block| shared.contains(block))
                        && !passes.iter().any(|other| conflict(other, pass)) =>
                {
                    passes.push(pass.clone());
                }
                _ => {}
            }
        }
        sort_inner_copies_first(&mut edits, &self.ctes);
        passes.into_iter().map(Edit::PassKeys).chain(edits).collect()
    }

    /// The rules behind these edits.
    pub fn rules(&self, edits: &[Edit]) -> Vec<(&'static str, Origin)> {
        let mut rules = Vec::new();
        for edit in edits {
            match edit {
                Edit::Share(blocks) => {
                    let origin = Origin { block: blocks.first().copied().unwrap_or_default(), item: 0 };
                    rules.extend(
                        self.explored.iter().chain([&share_repeated_subquery::RULE.name]).map(|&r| (r, origin)),
                    );
                }
                Edit::Inline { reader, .. } => {
                    rules.extend([inline_cte_reader::RULE.name, INLINED_SCAN.name].map(|rule| (rule, *reader)));
                }
                Edit::PassKeys(pass) => {
                    rules.extend([join_keys_into_window::RULE.name, KEYED_LOOP.name].map(|rule| (rule, pass.clause)));
                }
                _ => {}
            }
        }
        rules
    }

    /// The number of operators to plan.
    pub fn size(&self, selection: &Selection) -> usize {
        let inlined = self.taken(selection).filter(|choice| matches!(choice.alternative, Alternative::Inline { .. }));
        let readers: BTreeSet<_> = inlined.map(|choice| choice.origin).collect();
        self.ctes.size_after_inlining(self.plan, &mut |reader, _, _| readers.contains(&reader))
    }

    /// The most readers of one CTE that the selection inlines, at least 1.
    pub fn most_copies(&self, selection: &Selection) -> usize {
        let mut copies = BTreeMap::<CteId, usize>::new();
        for choice in self.taken(selection) {
            if let Alternative::Inline { cte, .. } = choice.alternative {
                *copies.entry(cte).or_default() += 1;
            }
        }
        copies.into_values().max().unwrap_or(1)
    }

    /// At most how many times the selection evaluates something that costs more than PostgreSQL believes.
    pub fn costly_repeats(&self, selection: &Selection) -> usize {
        let costly = self.ctes.iter().filter(|cte| cte.body.plan.facts().any(Facts::COSTLY));
        costly.map(|cte| self.costly_repeats_of(cte, selection)).max().unwrap_or(1)
    }

    fn costly_repeats_of(&self, cte: &Cte, selection: &Selection) -> usize {
        let (mut inlined, mut sharing) = (Vec::new(), Vec::new());
        for (index, choice) in self.all.iter().enumerate() {
            match &choice.alternative {
                Alternative::Inline { cte: id, demand, .. } if *id == cte.producer.cte => {
                    if selection.contains(&index) { inlined.push(demand) } else { sharing.push(demand) }
                }
                _ => {}
            }
        }
        let has_unknown_reader = inlined.len() + sharing.len() < cte.producer.references;
        let evaluations = |needs: &dyn Fn(&Demand) -> bool| {
            inlined.iter().filter(|d| needs(d)).count()
                + usize::from(has_unknown_reader || sharing.iter().any(|d| needs(d)))
        };
        if lineage::unavoidable_facts(&cte.body.plan).any(Facts::COSTLY) {
            return evaluations(&|_| true);
        }
        let columns = cte.body.columns_with(Facts::COSTLY);
        columns.into_iter().map(|column| evaluations(&|demand| demand.needs(column))).max().unwrap_or(1)
    }
}

/// Two LATERAL subqueries could each need the other's rows, and a pass must not reach into a block that another edits.
fn conflict(first: &KeyPass, second: &KeyPass) -> bool {
    let is_lateral = |pass: &KeyPass| pass.kind == KeyPassKind::Lateral;
    let reaches = |outer: &KeyPass, inner: &KeyPass| outer.path.contains(&inner.clause.block);
    let may_cycle = is_lateral(first)
        && is_lateral(second)
        && first.clause.block == second.clause.block
        && !(first.reads_earlier_items && second.reads_earlier_items);
    may_cycle || reaches(first, second) || reaches(second, first)
}

/// The blocks that are subqueries or sublinks, with the demand on each.
fn subquery_blocks(plan: &Plan) -> Vec<(Plan, Demand)> {
    let mut blocks = Vec::new();
    let mut others = BTreeSet::from([plan.address()]);
    demand::walk(plan, &mut |plan, place| {
        match plan.logical() {
            Some(Logical::CteProducer(_)) => others.extend(plan.input().map(Plan::address)),
            Some(Logical::Output(_)) if !others.contains(&plan.address()) => {
                blocks.push((plan.clone(), place.demand.clone()));
            }
            _ => {}
        }
        plan.clone()
    });
    blocks
}

fn alternatives(
    plan: &Plan,
    place: &Place,
    memo: &Memo,
    ctes: &Ctes,
    is_subquery: impl Fn() -> bool,
) -> Vec<Alternative> {
    let mut found = Vec::new();
    for physical in memo.implementations(plan) {
        match (physical, plan.logical()) {
            (Physical::SharedCteScan(consumer), Some(Logical::Output(_))) if is_subquery() => {
                let reads_stored_cte = plan.operators().any(|operator| matches!(operator, Logical::CteConsumer(_)));
                let (cte, block, size) = (consumer.cte, plan.origin().block, plan.size());
                found.push(Alternative::Share { cte, block, size, reads_stored_cte });
            }
            (Physical::InlinedScan(_), Some(Logical::CteConsumer(consumer))) => {
                let demand = place.demand.on_source(consumer.source);
                let edit = ctes.get(consumer.cte).map(|cte| inline_cte::edit_for(plan, cte, &demand));
                found.extend(edit.map(|edit| Alternative::Inline { cte: consumer.cte, edit, demand }));
            }
            (Physical::KeyedLoop(_), Some(operator)) if found.is_empty() && !operator.facts().any(Facts::VOLATILE) => {
                found.extend(join_keys_into_window::passes(plan).into_iter().map(Alternative::PassKeys));
            }
            _ => {}
        }
    }
    found
}
