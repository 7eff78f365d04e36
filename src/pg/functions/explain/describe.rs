//! Fills in what the rules have done with each part of a statement, or why they have left it alone.

use std::collections::BTreeSet;

use super::forecast::Forecast;
use super::{Cost, Explanation, LeftAlone};
use crate::optimizer::decision::TopNClause;
use crate::optimizer::plan::print::{Names, Printer, Tree};
use crate::optimizer::plan::{BlockId, CteId, CteKind, Logical, Plan};
use crate::optimizer::producer_changes;
use crate::optimizer::report::{Change, Decline, Subject};
use crate::optimizer::rules::{Action, Phase, RULES};
use crate::pg::catalog::hypothetical::HypotheticalIndex;
use crate::pg::planning::pipeline::{Finished, Optimized, Step};
use crate::pg::report::trace::{PathNote, RuleNote, Trace};
use crate::pg::rewrite::lift::QueryNames;
use crate::pg::scan::partition_topn::name_of_built;

/// Each step numbers the blocks anew, so only their names follow them through the steps.
pub struct Description<'a> {
    explanation: &'a mut Explanation,
    trace: &'a Trace,
    /// The blocks that our winning plan has rewritten, made or removed. Those are not left alone, whatever other rules
    /// say.
    rewritten: BTreeSet<String>,
    /// Those in which it runs a cut.
    cut: BTreeSet<String>,
    wanted_indexes: Vec<Vec<HypotheticalIndex>>,
}

impl Description<'_> {
    /// Returns the sets of indexes that would allow more.
    pub fn add_to(explanation: &mut Explanation, forecast: &Forecast) -> Vec<Vec<HypotheticalIndex>> {
        let (optimized, no_trace) = (&forecast.optimized, Trace::default());
        let trace = forecast.plan.as_ref().map_or(&no_trace, |(plan, _)| &plan.trace);
        let (names, Finished { step: last, pushed }) = (|step| names_of(step, optimized), &optimized.finished);
        let is_built = |plan: &Plan| match plan.logical() {
            Some(Logical::PartitionTopN(cut)) => {
                Some(!trace.parts_of_cut(plan.origin().block.0, cut.clause == TopNClause::DistinctOn).is_empty())
            }
            _ => None,
        };
        let as_planned = pushed
            .plan
            .transformed(&mut |plan| if is_built(&plan) == Some(false) { plan.input().cloned() } else { Some(plan) });
        explanation.before = optimized.all_steps().next().map(|first| Tree::of(&first.lifted.plan, &names(first)));
        explanation.after = as_planned.map(|plan| Tree::of(&plan, &names(last)));
        for rule in optimized.fired(trace) {
            explanation.rules.extend(Some(rule).filter(|rule| !explanation.rules.contains(rule)));
        }

        let (rewritten, cut, wanted_indexes) = Default::default();
        let mut description = Description { explanation, trace, rewritten, cut, wanted_indexes };
        if forecast.winner().is_some() {
            let cuts = pushed.plan.descendants().filter(|plan| is_built(plan) == Some(true));
            description.cut = cuts.map(|plan| names(last).block(plan.origin().block)).collect();
            description.rewritten = rewritten_blocks(optimized);
        }
        optimized.all_steps().for_each(|step| description.describe_search(step, &names(step)));
        for part in pushed.plan.descendants() {
            description.describe_ranking(part, &optimized.finished, &names(last));
            description.describe_cte(part, optimized);
        }
        description.describe_path_rules(&optimized.pipeline.functions.trace.rules);
        description.describe_path_rules(&trace.rules);
        description.wanted_indexes
    }

    /// `block` is the name of the one that the subject stands in.
    fn leave(&mut self, block: &str, subject: String, reason: impl ToString) {
        let reason = reason.to_string();
        let has_lost_to_cut = self.cut.contains(block) && reason == Decline::NotCheaper.to_string();
        let Explanation { left_alone, also_considered, .. } = self.explanation;
        let list = if self.rewritten.contains(block) || has_lost_to_cut { also_considered } else { left_alone };
        LeftAlone { subject, reason }.add_to(list);
    }

    fn want(&mut self, indexes: Vec<HypotheticalIndex>) {
        self.wanted_indexes.extend(Some(indexes).filter(|it| !it.is_empty() && !self.wanted_indexes.contains(it)));
    }

    fn describe_search(&mut self, step: &Step, names: &QueryNames) {
        for trial in step.report.trials.iter().filter(|_| step.report.trials.len() > 1) {
            let changes = describe_changes(&trial.changes, names);
            let plan = if changes.is_empty() { "as written".to_owned() } else { changes.join(", ") };
            self.explanation.costs.push(Cost { plan, cost: trial.cost, instead_of: None, chosen: trial.chosen });
        }
        let mut subjects: BTreeSet<_> = step.report.declined.iter().map(|&(subject, _)| subject).collect();
        subjects.retain(|&subject| !step.result.changes.iter().any(|change| change.subject == subject));
        for (subject, reason) in subjects.into_iter().filter_map(|it| Some((it, step.report.reason(it)?))) {
            if let Decline::NoIndexFor(advice) = reason {
                self.want(names.wanted_indexes(advice).unwrap_or_default());
            }
            let name = names.block(block_of(subject));
            match subject {
                Subject::Repeated(_) => self.leave(&name, format!("the repeats of {name}"), reason),
                Subject::Rewrite(rule, block) => self.leave(&name, summary(rule, subject, block, 1, names), reason),
                Subject::Window(_) | Subject::DistinctOn(_) | Subject::Cte(_) => {}
            }
        }
    }

    /// The first reason for each thing that a path rule has never changed.
    fn describe_path_rules(&mut self, notes: &[RuleNote]) {
        let mut told =
            BTreeSet::from_iter(notes.iter().filter(|it| it.outcome.is_ok()).map(|it| (it.rule, &it.subject)));
        for RuleNote { rule, subject, outcome } in notes.iter().filter(|it| told.insert((it.rule, &it.subject))) {
            outcome
                .as_ref()
                .err()
                .into_iter()
                .for_each(|reason| self.leave(subject, format!("{rule} for {subject}"), reason));
        }
    }

    fn describe_ranking(&mut self, part: &Plan, finished: &Finished, names: &QueryNames) {
        let block = part.origin().block;
        let printer = Printer { names, block };
        let (subject, title) = match part.logical() {
            Some(operator @ Logical::Window(_)) => (Subject::Window(block), printer.windows(operator)),
            Some(Logical::Distinct(distinct)) if distinct.first_by.is_some() => {
                (Subject::DistinctOn(block), format!("DISTINCT ON ({})", printer.keys(&distinct.keys)))
            }
            _ => return,
        };
        let (name, is_distinct_on) = (names.block(block), subject != Subject::Window(block));
        let title = format!("{title} in {name}");
        let is_about =
            |of_block, clause| BlockId(of_block) == block && (clause == TopNClause::DistinctOn) == is_distinct_on;
        if !finished.pushed.cuts.iter().any(|(decision, _)| is_about(decision.block, decision.clause)) {
            return self.leave(&name, title, finished.step.report.reason(subject).unwrap_or(&Decline::NoBound));
        }
        let (built, mut reason) =
            (name_of_built(&self.trace.parts_of_cut(block.0, is_distinct_on)), "PostgreSQL does not compute it");
        for (.., note) in self.trace.cuts.iter().filter(|&&(of_block, clause, _)| is_about(of_block, clause)) {
            match note {
                &PathNote::Costed { path, cost, stock_cost } => {
                    let (plan, chosen) = (format!("{path} in {name}"), built == Some(path));
                    self.explanation.costs.push(Cost { plan, cost: Some(cost), instead_of: Some(stock_cost), chosen });
                    reason = "PostgreSQL's own plan is estimated to cost less";
                }
                PathNote::Declined(declined) => reason = declined,
                PathNote::WantedIndex(index) => self.want(vec![index.clone()]),
                PathNote::AssumedBound(ranks) => {
                    self.explanation
                        .assumed
                        .push(format!("a bound of {ranks} for {title}, since its value is not known"));
                }
            }
        }
        if built.is_none() {
            self.leave(&name, title, reason);
        }
    }

    fn describe_cte(&mut self, part: &Plan, optimized: &Optimized) {
        let last = &optimized.finished.step;
        let Some(Logical::CteProducer(producer)) = part.logical() else { return };
        let CteId::Written(body) = producer.cte else { return };
        let name = names_of(last, optimized).cte(body);
        let is_this =
            |step: &Step, subject| matches!(subject, Subject::Cte(it) if names_of(step, optimized).cte(it) == name);
        let reason_in = |step: &Step| {
            step.report
                .declined
                .iter()
                .find(|&&(subject, _)| is_this(step, subject))
                .map(|(_, reason)| reason.to_string())
        };
        let is_inlined_somewhere = |step: &Step| {
            let mut copies = step.result.changes.iter().filter(|change| change.before.source().is_some());
            copies.any(|change| is_this(step, change.subject))
        };
        let is_rewritten = producer_changes(part) != (&[], &[]);
        let is_ours = !optimized
            .all_steps()
            .next()
            .is_some_and(|first| first.lifted.blocks.all.iter().any(|b| b.cte.is_some_and(|cte| cte.name() == name)));
        if !is_rewritten && !is_ours && !optimized.all_steps().any(is_inlined_somewhere) {
            let fallback = if matches!(producer.kind, CteKind::Inlined { .. }) {
                "PostgreSQL inlines it"
            } else {
                "its readers need all of it"
            };
            let title = format!("CTE {name}");
            self.leave(&title, title.clone(), optimized.all_steps().find_map(reason_in).unwrap_or(fallback.to_owned()));
        }
    }
}

fn block_of(subject: Subject) -> BlockId {
    let (Subject::Cte(block)
    | Subject::Window(block)
    | Subject::DistinctOn(block)
    | Subject::Repeated(block)
    | Subject::Rewrite(_, block)) = subject;
    block
}

fn rewritten_blocks(optimized: &Optimized) -> BTreeSet<String> {
    let mut rewritten = BTreeSet::new();
    for (step, next) in optimized.all_steps().zip(optimized.all_steps().skip(1)) {
        let mut offers = step.result.changes.iter().filter(|change| change.rule.phase() != Phase::Settle).peekable();
        let names = names_of(step, optimized);
        if offers.peek().is_some() {
            rewritten.extend(&names.blocks() ^ &names_of(next, optimized).blocks());
        }
        rewritten.extend(offers.map(|change| names.block(block_of(change.subject))));
    }
    rewritten
}

fn names_of<'a>(step: &'a Step, optimized: &'a Optimized) -> QueryNames<'a> {
    QueryNames { lifted: &step.lifted, templates: &optimized.pipeline.templates }
}

/// A phrase for each change. The twins of one subquery get one together.
fn describe_changes(changes: &[Change], names: &QueryNames) -> Vec<String> {
    let describe = |(index, change): (usize, &Change)| {
        let is_twin =
            |other: &&Change| matches!(change.subject, Subject::Repeated(_)) && other.subject == change.subject;
        let (block, count) = (change.before.origin().block, changes.iter().filter(is_twin).count());
        (!changes[..index].iter().any(|it| is_twin(&it)))
            .then(|| summary(change.rule.name, change.subject, block, count, names))
    };
    changes.iter().enumerate().filter_map(describe).collect()
}

/// Fills in the summary of the rule with this name.
fn summary(rule: &str, subject: Subject, block: BlockId, count: usize, names: &QueryNames) -> String {
    let Some(Action::Offer { summary, .. }) = RULES.iter().find(|it| it.name == rule).map(|rule| rule.action) else {
        return rule.to_owned();
    };
    let subject = if let Subject::Cte(body) = subject { names.cte(body) } else { names.block(block_of(subject)) };
    summary
        .replace("{count}", &count.to_string())
        .replace("{block}", &names.block(block))
        .replace("{subject}", &subject)
}
