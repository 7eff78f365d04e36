//! The rules, one in each file, and what they share.
//!
//! A rule gets a plan that matches its pattern, and returns an equivalent one that reuses the inputs. Inside the Memo
//! those inputs are placeholders for groups.

pub mod cte;
pub mod implement;
pub mod joins;
mod pattern;
pub mod topn;

pub use self::pattern::Pattern;
use super::analysis::cte_catalog::Ctes;
use super::analysis::demand::{Demand, Place};
use super::plan::{CteId, GroupId, Logical, Plan};
use super::report::{Decline, Subject};
use super::{Session, Settings};

/// In the order in which they are tried.
pub const RULES: &[Rule] = &[
    cte::inline_cte::RULE,
    cte::share_cte::RULE,
    joins::commute_join::RULE,
    joins::normalize_inner_joins::RULE,
    cte::inline_cte_reader::RULE,
    cte::share_repeated_subquery::RULE,
    topn::join_keys_into_window::RULE,
    topn::filter_through_window::RULE,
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
    implement::INDEX_TOPN,
    implement::SHARED_CTE_SCAN,
    implement::INLINED_SCAN,
    implement::KEYED_LOOP,
];

pub struct Rule {
    pub name: &'static str,
    pub phase: Phase,
    pub family: Family,
    pub pattern: Pattern,
    pub apply: fn(&Plan, &Context) -> Outcome,
}

const CTE_REUSE_IS_OFF: Decline = Decline::SettingOff("winnow.enable_cte_reuse");

pub type Outcome = Result<Plan, Decline>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Decides CTEs by their reference counts.
    Settle,
    /// Adds other spellings of a plan to the Memo, so that equal subqueries meet in one group.
    Explore,
    /// Adds plans to the Memo that only their cost can justify.
    Offer,
    /// Rewrites that are never worse.
    PushDown,
    /// Rewrites of a cut that only their cost can justify.
    OfferCut,
    /// Logical to physical.
    Implement,
}

/// The setting that turns a rule off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    TopN,
    Cte,
    /// Serves the rules of both.
    Either,
}

/// What a rule may know beyond the plan that it matched.
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub ctes: &'a Ctes,
    /// Unknown in the Memo, where one group stands for many places.
    pub place: Option<&'a Place<'a>>,
    /// In the Memo, the matched group and the demand on each block of the query that belongs to it.
    pub group: Option<(GroupId, &'a [Demand])>,
}

impl Rule {
    /// Applies the rule to a plan that matches, and records why if it declines.
    pub fn attempt(&self, plan: &Plan, context: &Context, session: &mut Session) -> Option<Plan> {
        (session.checkpoint)();
        let outcome = (self.apply)(plan, context).and_then(|result| self.allowed(session.settings).map(|()| result));
        outcome.map_err(|reason| session.report.decline(subject_of(plan), reason)).ok()
    }

    pub fn allowed(&self, settings: &Settings) -> Result<(), Decline> {
        match self.family {
            Family::TopN if !settings.partition_topn => Err(Decline::SettingOff("winnow.enable_partition_topn")),
            Family::Cte if !settings.cte_reuse => Err(CTE_REUSE_IS_OFF),
            Family::Either if !settings.cte_reuse && !settings.partition_topn => Err(CTE_REUSE_IS_OFF),
            _ if settings.disabled_rules.iter().any(|name| name == self.name) => Err(Decline::RuleDisabled(self.name)),
            _ => Ok(()),
        }
    }
}

/// The rules to try. No code of one that is switched off runs, unless the session only explains.
pub fn of_phase<'a>(phase: Phase, session: &Session<'a>) -> impl Iterator<Item = &'static Rule> + use<'a> {
    let (settings, explains) = (session.settings, session.explains);
    RULES.iter().filter(move |rule| rule.phase == phase && (explains || rule.allowed(settings).is_ok()))
}

/// Tries each rule of the phase once at the top of `plan`, each on the result of the one before.
pub fn rewrite(phase: Phase, plan: &Plan, context: &Context, session: &mut Session) -> Plan {
    of_phase(phase, session).fold(plan.clone(), |plan, rule| {
        let Some(result) = rule.pattern.matches(&plan).then(|| rule.attempt(&plan, context, session)).flatten() else {
            return plan;
        };
        session.report.fired.push((rule.name, plan.origin()));
        result
    })
}

/// What a rule that matched `plan` is about.
fn subject_of(plan: &Plan) -> Option<Subject> {
    let block = plan.origin().block;
    let written = |cte| if let CteId::Written(body) = cte { Some(Subject::Cte(body)) } else { None };
    match plan.logical()? {
        Logical::CteConsumer(consumer) => written(consumer.cte),
        Logical::CteProducer(producer) => written(producer.cte),
        Logical::Window(_) => Some(Subject::Window(block)),
        Logical::Distinct(_) => Some(Subject::DistinctOn(block)),
        Logical::PartitionTopN(cut) => Some(topn::window_cut::subject(cut.clause, block)),
        Logical::Output(_) if plan.input()?.logical().is_none() => Some(Subject::Repeated(block)),
        _ => subject_of(plan.input()?),
    }
}
