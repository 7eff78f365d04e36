//! The rules, and how one is applied.
//!
//! A rule gets a plan that matches its pattern, and returns an equivalent plan that reuses the leaves of the match.
//! That plan is what runs: the rule has no other way to change the query. `docs/adding-a-rule.md` walks through one.

mod context;
pub mod cte;
mod first_rows;
pub mod implement;
mod join_keys;
mod joins;
mod once;
pub mod path_rules;
mod pattern;
pub mod spellings;
mod stacking;
pub mod topn;
mod trigger;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

pub use self::context::{Context, Twins};
pub(super) use self::pattern::operator;
pub use self::pattern::{Match, Pattern};
pub use self::trigger::{CatalogDetail, Feature, LEADING_FEATURES, Trigger};
use super::plan::{CteId, Logical, Plan};
use super::report::{Decline, Subject};
use super::{Session, Settings, invariants};

/// In the order in which they are tried.
pub const RULES: &[Rule] = &[
    cte::inline_cte::RULE,
    cte::share_cte::RULE,
    joins::commute_join::RULE,
    joins::normalize_inner_joins::RULE,
    cte::inline_cte_reader::RULE,
    cte::share_repeated_subquery::RULE,
    join_keys::INTO_WINDOW,
    spellings::max_joined_back::RULE,
    spellings::no_newer_row::RULE,
    spellings::index_walks::MIN_MAX,
    spellings::index_walks::LOOSE_SCAN,
    spellings::window_max_as_rank::RULE,
    spellings::first_of_array_agg::RULE,
    spellings::distinct_first_value::RULE,
    spellings::pivot_of_ranks::RULE,
    join_keys::INTO_GROUPING,
    join_keys::into_cte::RULE,
    once::merge_twin_subqueries::RULE,
    spellings::lateral_limit::RULE,
    once::read_once::GROUPED,
    once::read_once::STORED,
    once::cache_subquery::RULE,
    once::merge_sibling_aggregates::RULE,
    topn::filter_through_window::RULE,
    topn::rows_past_bound::RULE,
    topn::limit_through_window::DIRECTLY,
    topn::limit_through_window::THROUGH_PROJECT,
    topn::topn_through_window::DIRECTLY,
    topn::topn_through_window::THROUGH_PROJECT,
    topn::distinct_on_as_topn::RULE,
    cte::bounds_into_producer::RULE,
    cte::filter_into_producer::RULE,
    cte::prune_producer_columns::RULE,
    topn::topn_below_join::RULE,
    implement::HASH_TOPN,
    implement::EXACT_TOPN,
    implement::INDEX_TOPN,
    implement::SHARED_CTE_SCAN,
];

/// Other names that `winnow.disabled_rules` and `winnow.status` know rules by, each with the rule's own name.
const ALIASES: &[(&str, &str)] =
    &[("inlined_scan", cte::inline_cte_reader::RULE.name), ("keyed_loop", join_keys::INTO_WINDOW.name)];

/// Every name that a user may give, with the name of the rule that it means.
pub fn names() -> impl Iterator<Item = (&'static str, &'static str)> {
    own_names().map(|name| (name, name)).chain(ALIASES.iter().copied())
}

fn own_names() -> impl Iterator<Item = &'static str> {
    RULES.iter().map(|rule| rule.name).chain(path_rules::PATH_RULES.iter().map(|rule| rule.name))
}

/// A bit for each rule. It means something only to the build that made it.
#[derive(Clone, Copy, Default)]
pub struct RuleSet(pub u64);

const _: () = assert!(RULES.len() + path_rules::PATH_RULES.len() <= u64::BITS as usize);

impl RuleSet {
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self(names.filter_map(|name| own_names().position(|own| own == name)).fold(0, |bits, bit| bits | 1 << bit))
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        own_names().enumerate().filter(move |(bit, _)| self.0 >> bit & 1 == 1).map(|(_, name)| name)
    }
}

pub struct Rule {
    pub name: &'static str,
    pub family: Family,
    pub trigger: Trigger,
    pub pattern: Pattern,
    pub action: Action,
}

pub type Outcome = Result<Plan, Decline>;
pub type Rewrite = fn(&Match, &Context) -> Outcome;

/// What a rule does, and in which step.
#[derive(Clone, Copy)]
pub enum Action {
    /// Decides a CTE by its reference count.
    Settle(Rewrite),
    /// Adds another spelling of a plan to the Memo, so that equal subqueries meet in one group.
    Explore(Rewrite),
    /// Proposes plans that only their cost can justify.
    Offer {
        round: Round,
        /// What `winnow.explain` calls one. It fills in the `{subject}`, the `{block}` that is rewritten, and the
        /// `{count}` of places that are rewritten together.
        summary: &'static str,
        propose: fn(&Match, &Context) -> Vec<Proposal>,
    },
    /// A rewrite that is never worse.
    PushDown(Rewrite),
    /// Turns a logical operator into a physical one.
    Implement(Rewrite),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Settle,
    Explore,
    Offer(Round),
    PushDown,
    Implement,
}

/// The search runs once for each round, in this order, on what the round before has chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Round {
    BeforeCuts,
    /// For the subqueries that still run for each outer row, once twins have merged.
    ForEachRow,
    /// For the aggregates that still read the same rows, those that other rules have made included.
    Siblings,
    /// After the push-down step, for offers that start from a `PartitionTopN`.
    AfterCuts,
}

/// One plan that a rule offers for a match, or the reason why it does not.
pub struct Proposal {
    /// Proposals that share the subject of a CTE or a repeated subquery are first tried together.
    pub subject: Subject,
    /// Tells this proposal from the rule's others for the match, and finds it again after one of those has been taken.
    pub variant: u64,
    /// Whether `winnow.force` takes it.
    pub is_forced: bool,
    /// How many times its price a plan with this proposal counts as, where the planner's costs flatter it.
    pub handicap: f64,
    pub outcome: Outcome,
}

impl Proposal {
    pub fn new(subject: Subject, outcome: Outcome) -> Self {
        Self { subject, variant: 0, is_forced: true, handicap: 1.0, outcome }
    }

    /// The same proposal, told from the rule's others by `identity`.
    pub fn for_variant(self, identity: impl Hash) -> Self {
        Self { variant: BuildHasherDefault::<DefaultHasher>::default().hash_one(identity), ..self }
    }

    /// Those of several proposals about one subject that have a plan, or else the first that has a reason to tell.
    pub fn legal_or_first(all: Vec<Self>) -> Vec<Self> {
        let (legal, declined): (Vec<_>, Vec<_>) = all.into_iter().partition(|proposal| proposal.outcome.is_ok());
        let mut told = declined.into_iter().filter(|it| !matches!(it.outcome, Err(Decline::NotApplicable)));
        if legal.is_empty() { Vec::from_iter(told.next()) } else { legal }
    }
}

/// The setting that turns a group of rules off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    TopN,
    Cte,
    /// Serves the rules of both.
    Either,
}

impl Family {
    /// Whether the settings let the rule of this family that is called `name` fire.
    pub fn allows(self, name: &'static str, settings: &Settings) -> Result<(), Decline> {
        let names = ALIASES.iter().filter(|&&(_, rule)| rule == name).map(|&(alias, _)| alias).chain([name]);
        let is_disabled = |name: &&str| settings.disabled_rules.iter().any(|disabled| disabled == name);
        match self {
            Self::TopN if !settings.partition_topn => Err(Decline::SettingOff("winnow.enable_partition_topn")),
            Self::Cte if !settings.cte_reuse => Err(CTE_REUSE_IS_OFF),
            Self::Either if !settings.cte_reuse && !settings.partition_topn => Err(CTE_REUSE_IS_OFF),
            _ if settings.disabled_rules.is_empty() => Ok(()),
            _ => { names }.find(is_disabled).map_or(Ok(()), |name| Err(Decline::RuleDisabled(name))),
        }
    }
}

const CTE_REUSE_IS_OFF: Decline = Decline::SettingOff("winnow.enable_cte_reuse");

impl Rule {
    pub fn phase(&self) -> Phase {
        match self.action {
            Action::Settle(_) => Phase::Settle,
            Action::Explore(_) => Phase::Explore,
            Action::Offer { round, .. } => Phase::Offer(round),
            Action::PushDown(_) => Phase::PushDown,
            Action::Implement(_) => Phase::Implement,
        }
    }

    pub fn allowed(&self, settings: &Settings) -> Result<(), Decline> {
        self.family.allows(self.name, settings)
    }

    /// Applies a rule that makes no offer, and records why if it declines.
    pub fn rewrite(&self, matched: &Match, context: &Context, session: &mut Session) -> Option<Plan> {
        let (Action::Settle(apply) | Action::Explore(apply) | Action::PushDown(apply) | Action::Implement(apply)) =
            self.action
        else {
            return None;
        };
        (session.checkpoint)();
        self.accept(matched, apply(matched, context), subject_of(matched.plan()), session)
    }

    /// The plans that a rule offers, each with its proposal. It records why for those that the rule declines.
    pub fn offers(&self, matched: &Match, context: &Context, session: &mut Session) -> Vec<(Proposal, Plan)> {
        let Action::Offer { propose, .. } = self.action else { return Vec::new() };
        (session.checkpoint)();
        let accepted = propose(matched, context).into_iter().filter_map(|proposal| {
            let plan = self.accept(matched, proposal.outcome.clone(), Some(proposal.subject), session)?;
            Some((proposal, plan))
        });
        accepted.collect()
    }

    fn accept(&self, matched: &Match, outcome: Outcome, about: Option<Subject>, session: &mut Session) -> Option<Plan> {
        let may_fire = || match self.allowed(session.settings) {
            Ok(()) if session.is_triggered => Ok(()),
            Ok(()) if self.trigger.is_never() => Err(Decline::NotApplicable),
            Ok(()) => Err(Decline::NotTriggered(self.name)),
            switched_off => switched_off,
        };
        let outcome = outcome.and_then(|plan| may_fire().map(|()| plan));
        let plan = outcome.map_err(|reason| session.report.decline(about, reason)).ok()?;
        if session.verifies
            && let Err(violation) = invariants::check_rewrite(matched.plan(), &plan)
        {
            session.report.broken.get_or_insert(format!("the rule {} made a plan in which {violation}", self.name));
            return None;
        }
        Some(plan)
    }
}

/// The rules to try. No code of one that is switched off runs, unless the session only explains.
pub fn of_phase<'a>(phase: Phase, session: &Session<'a>) -> impl Iterator<Item = &'static Rule> + use<'a> {
    let (settings, explains) = (session.settings, session.explains);
    RULES.iter().filter(move |rule| rule.phase() == phase && (explains || rule.allowed(settings).is_ok()))
}

/// What a rule that matched `plan` is about.
pub fn subject_of(plan: &Plan) -> Option<Subject> {
    let block = plan.origin().block;
    let written = |cte| if let CteId::Written(body) = cte { Some(Subject::Cte(body)) } else { None };
    match plan.logical()? {
        Logical::CteConsumer(consumer) => written(consumer.cte),
        Logical::CteProducer(producer) => written(producer.cte),
        Logical::Window(_) => Some(Subject::Window(block)),
        Logical::Distinct(_) => Some(Subject::DistinctOn(block)),
        Logical::PartitionTopN(cut) => Some(Subject::of_cut(cut.clause, block)),
        _ => subject_of(plan.input()?),
    }
}
