//! Collects what the rules offer, and says what the search must know about a selection of offers.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::optimizer::Session;
use crate::optimizer::analysis::cte_catalog::{Cte, Ctes};
use crate::optimizer::analysis::demand::{Demand, Volatile};
use crate::optimizer::analysis::lineage;
use crate::optimizer::analysis::walk::{Place, walk};
use crate::optimizer::memo::{Memo, Replay, Selection};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{CteConsumer, CteId, GroupId, Logical, Plan};
use crate::optimizer::report::{Change, Rewritten, Subject};
use crate::optimizer::rules::{self, Context, Family, Phase, Proposal, RULES, Round, Rule, Twins};

/// A subplan that the pattern of some rule matches.
struct Site {
    plan: Plan,
    demand: Demand,
    enclosing: Vec<Plan>,
    /// It is an uncorrelated subquery or sublink, and so neither the statement nor the body of a CTE.
    is_subquery: bool,
}

/// What the search knows of the Memo's offer with the same index.
struct Choice {
    site: usize,
    variant: u64,
    is_forced: bool,
}

/// Offers that are first tried together: all readers of one CTE, all copies of one subquery, or all that one rule
/// offers for correlated subqueries.
#[derive(Default)]
pub struct Bundle {
    pub members: Selection,
    pub subjects: BTreeSet<Subject>,
}

pub struct Choices<'a> {
    plan: &'a Plan,
    ctes: Ctes,
    memo: Memo,
    sites: Vec<Site>,
    all: Vec<Choice>,
    /// The exploration rules that made two blocks equal.
    explored: BTreeSet<&'static str>,
}

impl<'a> Choices<'a> {
    pub fn find(plan: &'a Plan, round: Round, session: &mut Session) -> Self {
        let rules: Vec<_> = rules::of_phase(Phase::Offer(round), session).collect();
        let (memo, all, explored) = Default::default();
        let mut choices = Self { plan, ctes: Ctes::of(plan), memo, sites: find_sites(plan, &rules), all, explored };
        let twins = if round == Round::BeforeCuts { choices.find_twins(session) } else { HashMap::new() };
        for site in 0..choices.sites.len() {
            rules.iter().for_each(|rule| choices.add_offers(rule, site, &twins, session));
        }
        choices
    }

    /// Fills the Memo, and returns the subqueries in each of its groups. It takes two to make that worthwhile.
    fn find_twins(&mut self, session: &mut Session) -> HashMap<GroupId, Twins> {
        let subqueries = self.sites.iter().filter(|site| site.is_subquery);
        let mut twins = HashMap::new();
        if subqueries.clone().count() < 2 {
            return twins;
        }
        self.memo.copy_in(self.plan);
        let count_groups =
            |memo: &Memo| BTreeSet::from_iter(subqueries.clone().map(|it| memo.group_of(&it.plan))).len();
        let before = count_groups(&self.memo);
        let fired = if before > 1 { self.memo.explore(&self.ctes, session) } else { Vec::new() };
        self.explored.extend(Some(fired).filter(|_| count_groups(&self.memo) < before).into_iter().flatten());
        for (group, site) in subqueries.filter_map(|site| Some((self.memo.group_of(&site.plan)?, site))) {
            let new = || Twins { first: site.plan.origin().block, demands: Vec::new(), may_share: Default::default() };
            twins.entry(group).or_insert_with(new).demands.push(site.demand.clone());
        }
        twins
    }

    fn add_offers(&mut self, rule: &'static Rule, site: usize, twins: &HashMap<GroupId, Twins>, session: &mut Session) {
        let Site { plan, demand, enclosing, is_subquery } = &self.sites[site];
        let Some(matched) = rule.pattern.bind(plan) else { return };
        let matched = matched.with_placeholders(|plan| self.memo.group_of(plan));
        let twins = matched.plan().group().filter(|_| *is_subquery).and_then(|group| twins.get(&group));
        let place = Place { demand, readers: &[], enclosing };
        let offers = rule.offers(&matched, &Context::new(session, &self.ctes, Some(&place)).with_twins(twins), session);
        // How often a volatile condition runs depends on the plan below it. The rows of a cut are the same in any plan.
        if demand.volatile == Some(Volatile::Condition) && rule.phase() != Phase::Offer(Round::AfterCuts) {
            return;
        }
        for (proposal, after) in offers {
            let Proposal { subject, handicap, .. } = proposal;
            self.memo.add_offer(Change { rule, subject, before: plan.clone(), after, handicap }, enclosing);
            self.all.push(Choice { site, variant: proposal.variant, is_forced: proposal.is_forced });
        }
    }

    /// The plan with the selected offers, and those of them that it could take.
    pub fn extract(&self, selection: &Selection, session: &mut Session) -> (Rewritten, Selection) {
        if selection.is_empty() {
            return (Rewritten::unchanged(self.plan), Selection::new());
        }
        self.memo.extract(self.plan, selection, session.deepest_plan, &mut |replay| self.replay(&replay, session))
    }

    fn replay(&self, replay: &Replay, session: &mut Session) -> Option<Plan> {
        let (choice, rule) = (&self.all[replay.offer], self.memo.offers()[replay.offer].change.rule);
        let Site { demand, enclosing, .. } = &self.sites[choice.site];
        let mut demand = demand.clone();
        demand.rows.retain(|_| !replay.is_shared);
        let place = Place { demand: &demand, readers: &[], enclosing };
        // A rule that declines now tells the user nothing about the query as it was written.
        let reasons = session.report.declined.len();
        let context = Context::new(session, &self.ctes, Some(&place));
        let offers = rule.offers(&rule.pattern.bind(replay.place)?, &context, session);
        session.report.declined.truncate(reasons);
        offers.into_iter().find(|(proposal, _)| proposal.variant == choice.variant).map(|(_, plan)| plan)
    }

    /// In the order to try them: the largest repeats, then CTEs from the last to the first, then each other offer.
    pub fn bundles(&self) -> Vec<Bundle> {
        let (mut bundles, mut sizes) = (BTreeMap::<_, Bundle>::new(), HashMap::new());
        for (index, offer) in self.memo.offers().iter().enumerate() {
            let Change { rule, subject, ref before, .. } = offer.change;
            let turn = match subject {
                // Copies that are spelled differently differ in size, and must still sort together.
                Subject::Repeated(first) => (0, usize::MAX - *sizes.entry(first).or_insert(before.size())),
                Subject::Cte(body) => (1, usize::MAX - self.ctes.position(CteId::Written(body)).unwrap_or(0)),
                // Each of a dozen subqueries may save too little alone.
                _ if rule.phase() == Phase::Offer(Round::ForEachRow) => {
                    (2, RULES.iter().position(|it| it.name == rule.name).unwrap_or(0))
                }
                // These rebuild the blocks inside their place, and would leave no chance to an offer there that gains
                // more.
                _ if rule.family == Family::Cte => (3, index),
                _ => (2, index),
            };
            let bundle = bundles.entry((turn, offer.shares, rule.name, self.all[index].variant)).or_default();
            bundle.members.insert(index);
            bundle.subjects.insert(subject);
        }
        bundles.into_values().collect()
    }

    /// `best` with the bundle added. Where an offer of `best` has left a member nothing to rewrite, the member takes
    /// its place, so that the two are compared.
    pub fn with_bundle(&self, best: &Selection, bundle: &Bundle, session: &mut Session) -> Selection {
        let about = |index: usize| match self.memo.offers()[index].change.subject {
            Subject::Rewrite(_, block) => Some((self.all[index].site, block)),
            _ => None,
        };
        let are_rivals = |one: usize, other: usize| about(one).is_some() && about(one) == about(other);
        let mut selection = best | &bundle.members;
        if best.iter().any(|&old| bundle.members.iter().any(|&new| are_rivals(old, new))) {
            let left_out = &bundle.members - &self.extract(&selection, session).1;
            selection.retain(|&old| !best.contains(&old) || !left_out.iter().any(|&new| are_rivals(old, new)));
        }
        selection
    }

    /// Whether the offer may do better apart from the rest of its bundle. A twin does only if it has its own
    /// conditions.
    pub fn is_worth_trying_alone(&self, index: usize) -> bool {
        !self.shares(index) || !self.sites[self.all[index].site].demand.rows.is_empty()
    }

    pub fn shares(&self, index: usize) -> bool {
        self.memo.offers()[index].shares.is_some()
    }

    pub fn is_forced(&self, bundle: &Bundle) -> bool {
        bundle.members.iter().all(|&index| self.all[index].is_forced)
    }

    /// A rule's name for each time that it fired. The twins of one subquery count once.
    pub fn fired(&self, changes: &[Change]) -> Vec<&'static str> {
        let (mut fired, mut shared) = (Vec::new(), BTreeSet::new());
        for change in changes {
            match change.subject {
                Subject::Repeated(first) if !shared.insert(first) => continue,
                Subject::Repeated(_) => fired.extend(&self.explored),
                _ => {}
            }
            fired.push(change.rule.name);
        }
        fired
    }

    /// Each offer that gives the reader of a CTE a copy of the body: its index, the reader, and the demand on that.
    fn copies(&self) -> impl Iterator<Item = (usize, &CteConsumer, &Demand)> {
        self.all.iter().enumerate().filter_map(|(index, choice)| {
            let Site { plan, demand, .. } = &self.sites[choice.site];
            if let Logical::CteConsumer(reader) = plan.logical()? { Some((index, reader, demand)) } else { None }
        })
    }

    /// The most copies of one CTE that the selection makes, at least 1.
    pub fn most_copies(&self, selection: &Selection) -> usize {
        let mut copies = BTreeMap::<CteId, usize>::new();
        for (_, reader, _) in self.copies().filter(|(index, ..)| selection.contains(index)) {
            *copies.entry(reader.cte).or_default() += 1;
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
        for (index, reader, demand) in self.copies().filter(|(_, reader, _)| reader.cte == cte.producer.cte) {
            let readers = if selection.contains(&index) { &mut inlined } else { &mut sharing };
            readers.push(demand.on_source(reader.source));
        }
        let has_unknown_reader = inlined.len() + sharing.len() < cte.producer.references;
        let evaluations = |needs: &dyn Fn(&Demand) -> bool| {
            let is_stored = has_unknown_reader || sharing.iter().any(needs);
            inlined.iter().filter(|demand| needs(demand)).count() + usize::from(is_stored)
        };
        if lineage::unavoidable_facts(&cte.body.plan).any(Facts::COSTLY) {
            return evaluations(&|_| true);
        }
        let columns = cte.body.columns_with(Facts::COSTLY);
        columns.into_iter().map(|column| evaluations(&|demand| demand.needs(column))).max().unwrap_or(1)
    }
}

fn find_sites(root: &Plan, rules: &[&Rule]) -> Vec<Site> {
    let (mut sites, is_site) = (Vec::new(), |plan: &Plan| rules.iter().any(|rule| rule.pattern.matches(plan)));
    let mut no_subqueries = BTreeSet::from([root.address()]);
    walk(root, &mut |plan, place| {
        if matches!(plan.logical(), Some(Logical::CteProducer(_))) {
            no_subqueries.extend(plan.input().map(Plan::address));
        }
        if is_site(plan) {
            let is_subquery = matches!(plan.logical(), Some(Logical::Output(output)) if output.self_contained)
                && !no_subqueries.contains(&plan.address());
            let (demand, enclosing) = (place.demand.clone(), place.enclosing.to_vec());
            sites.push(Site { plan: plan.clone(), demand, enclosing, is_subquery });
        }
        // Working out demands takes time, so the walk ends at a block with nothing of interest inside.
        let is_of_interest = |it: &Plan| matches!(it.logical(), Some(Logical::CteConsumer(_))) || is_site(it);
        let ends =
            matches!(plan.logical(), Some(Logical::Output(_))) && !plan.descendants().skip(1).any(is_of_interest);
        if ends { Plan::one_row(plan.origin().block) } else { plan.clone() }
    });
    sites
}
