//! What the path hooks have done while one of our queries was planned. The details are recorded only for
//! `winnow.explain`.

use std::cell::RefCell;

use crate::optimizer::decision::TopNClause;
use crate::optimizer::report::Decline;
use crate::optimizer::rules::implement::{EXACT_TOPN, HASH_TOPN, INDEX_TOPN, SHARED_CTE_SCAN};
use crate::optimizer::rules::path_rules::{PathRule, REMOTE_TOPN};
use crate::pg::catalog::hypothetical::HypotheticalIndex;
use crate::pg::settings;

#[derive(Clone, Debug, PartialEq)]
pub enum PathNote {
    /// A path that was offered, with its total cost and that of the cheapest stock path.
    Costed { path: &'static str, cost: f64, stock_cost: f64 },
    /// Why no path was offered, in a plain sentence without a full stop.
    Declined(String),
    /// The index that would allow the index strategy.
    WantedIndex(HypotheticalIndex),
    /// The guess for a bound that is no constant.
    AssumedBound(u64),
}

/// One of the things that a cut's path is made of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CutPart {
    Hash { phase: HashPhase },
    Exact { is_parallel: bool },
    Index,
    Sorted,
    Remote,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HashPhase {
    Complete,
    Streamed,
    Partial,
    Final,
}

/// A note on one top-N decision, with the query block and the clause that the decision is for.
pub type TopNNote = (u32, TopNClause, PathNote);

/// What a path rule has made of one thing, such as a CTE.
#[derive(PartialEq)]
pub struct RuleNote {
    pub rule: &'static str,
    pub subject: String,
    pub outcome: Result<(), Decline>,
}

#[derive(Default)]
pub struct Trace {
    /// The path rules that have changed a path or an estimate, each once.
    pub fired: Vec<&'static str>,
    pub cuts: Vec<TopNNote>,
    /// What has become a plan node, where a path may still lose. It is recorded even without details.
    built_cuts: Vec<(u32, TopNClause, CutPart)>,
    has_shared_cte_scan: bool,
    pub rules: Vec<RuleNote>,
    /// Whether the planner may have pruned a partition that holds rows of the answer.
    pub may_lack_partition: bool,
    /// Whether PartitionTopN's exact strategy has been offered anywhere so far.
    has_exact_path: bool,
    /// False while PostgreSQL plans a statement as it was written.
    is_ours: bool,
    has_details: bool,
}

impl Trace {
    /// The parts of the plan that run the cut of this block's windows, or of its DISTINCT ON.
    pub fn parts_of_cut(&self, block: u32, is_distinct_on: bool) -> Vec<CutPart> {
        let is_own =
            |it: &&(u32, TopNClause, CutPart)| it.0 == block && (it.1 == TopNClause::DistinctOn) == is_distinct_on;
        self.built_cuts.iter().filter(is_own).map(|&(.., part)| part).collect()
    }

    /// Whether the rule only allows a node, and the plan has none of its kind.
    pub fn lacks_node_of(&self, rule: &str) -> bool {
        let rule_of = |part| match part {
            CutPart::Hash { .. } => HASH_TOPN.name,
            CutPart::Exact { .. } => EXACT_TOPN.name,
            CutPart::Index => INDEX_TOPN.name,
            CutPart::Remote => REMOTE_TOPN.name,
            CutPart::Sorted => "",
        };
        let is_of_cut = [HASH_TOPN.name, EXACT_TOPN.name, INDEX_TOPN.name, REMOTE_TOPN.name].contains(&rule);
        is_of_cut && !self.built_cuts.iter().any(|&(.., part)| rule_of(part) == rule)
            || rule == SHARED_CTE_SCAN.name && !self.has_shared_cte_scan
    }
}

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

fn has_details() -> bool {
    TRACE.with_borrow(|trace| trace.has_details)
}

/// Calls `note` only if details are recorded.
pub fn note_topn(block: u32, clause: TopNClause, note: impl FnOnce() -> Option<PathNote>) {
    if let Some(note) = has_details().then(note).flatten() {
        TRACE.with_borrow_mut(|trace| trace.cuts.push((block, clause, note)));
    }
}

pub fn note_built_cut(block: u32, clause: TopNClause, part: CutPart) {
    TRACE.with_borrow_mut(|trace| trace.built_cuts.extend(trace.is_ours.then_some((block, clause, part))));
}

pub fn note_shared_cte_scan() {
    TRACE.with_borrow_mut(|trace| trace.has_shared_cte_scan = true);
}

pub fn note_exact_path() {
    TRACE.with_borrow_mut(|trace| trace.has_exact_path = true);
}

pub fn has_exact_path() -> bool {
    TRACE.with_borrow(|trace| trace.has_exact_path)
}

/// Calls `may_lack_partition` only while one of our queries is planned.
pub fn note_pruning(may_lack_partition: impl FnOnce() -> bool) {
    if TRACE.with_borrow(|trace| trace.is_ours) && may_lack_partition() {
        TRACE.with_borrow_mut(|trace| trace.may_lack_partition = true);
    }
}

/// What `decide` wants a path rule to do, if the settings allow it. `decide` must change nothing itself. For a rule
/// that is off, it runs only to tell `winnow.explain` that the rule would have fired.
pub fn path_rule<T>(
    rule: &PathRule,
    subject: impl FnOnce() -> String,
    decide: impl FnOnce() -> Result<T, Decline>,
) -> Option<T> {
    let allowed = rule.family.allows(rule.name, &settings::settings());
    let decision = (allowed.is_ok() || has_details()).then(decide)?.and_then(|decision| allowed.map(|()| decision));
    let outcome = decision.as_ref().map(drop).map_err(Decline::clone);
    let is_noted = has_details() && outcome != Err(Decline::NotApplicable);
    let note = is_noted.then(|| RuleNote { rule: rule.name, subject: subject(), outcome });
    TRACE.with_borrow_mut(|trace| {
        trace.rules.extend(note.filter(|note| !trace.rules.contains(note)));
        if decision.is_ok() && !trace.fired.contains(&rule.name) {
            trace.fired.push(rule.name);
        }
    });
    decision.ok()
}

/// Runs `plan` under a trace of its own, and then restores the one that was under way.
pub fn traced<R>(has_details: bool, plan: impl FnOnce() -> R) -> (R, Trace) {
    struct Restore(Trace);
    impl Drop for Restore {
        fn drop(&mut self) {
            TRACE.set(std::mem::take(&mut self.0));
        }
    }
    let _restore = Restore(TRACE.replace(Trace { is_ours: true, has_details, ..Trace::default() }));
    let result = plan();
    (result, TRACE.take())
}
