//! `winnow.explain`: what the optimizer does with a statement, and why it leaves the rest alone.

use std::collections::BTreeSet;

use pgrx::PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE;
use serde::Serialize;

use super::refuse;
use super::statement::{Statement, reported};
use crate::optimizer::decision::TopNClause;
use crate::optimizer::plan::print::{Names, Printer, Tree};
use crate::optimizer::plan::{BlockId, CteId, CteKind, Logical, Plan};
use crate::optimizer::pricing::Price;
use crate::optimizer::producer_changes;
use crate::optimizer::report::{Change, Decline, Subject};
use crate::optimizer::rules::{Action, RULES};
use crate::pg::planning::incumbent::{Incumbent, is_overruled};
use crate::pg::planning::pipeline::{Finished, Optimized, Step};
use crate::pg::report::trace::{PathNote, RuleNote, TopNNote, Trace};
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::lift::QueryNames;
use crate::pg::rewrite::lower::Purpose;
use crate::pg::settings;

const WHOLE: &str = "the statement";

#[derive(Default, Serialize)]
struct Explanation {
    before: Option<Tree>,
    after: Option<Tree>,
    rules: Vec<&'static str>,
    costs: Vec<Cost>,
    left_alone: Vec<LeftAlone>,
    indexes: BTreeSet<String>,
}

#[derive(Serialize)]
struct Cost {
    plan: String,
    /// `None` if planning raised an error.
    cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instead_of: Option<f64>,
    chosen: bool,
}

#[derive(Serialize)]
struct LeftAlone {
    subject: String,
    reason: String,
}

pub fn explain(sql: &str, format: &str) -> Vec<String> {
    let is_json = match format.to_lowercase().as_str() {
        "text" => false,
        "json" => true,
        _ => refuse(ERRCODE_INVALID_PARAMETER_VALUE, "unrecognized format", "The formats are 'text' and 'json'."),
    };
    let (statement, stock) = Statement::checked(sql);
    let mut explanation = Explanation::default();
    explanation.costs.push(Cost {
        plan: "without pg_winnow".to_owned(),
        cost: stock.as_ref().ok().map(|stock| stock.price.expected),
        instead_of: None,
        chosen: true,
    });
    let settings = settings::settings();
    let optimize = |stock| Ok((statement.optimize(&settings, Purpose::Planning, stock)?, stock));
    match stock.as_ref().map_err(Clone::clone).and_then(optimize) {
        _ if !settings::ENABLED.get() => explanation.leave(WHOLE.to_owned(), "winnow.enabled is off"),
        Ok((optimized, stock)) => explanation.describe(optimized, &statement, stock),
        Err(setback) => explanation.leave(WHOLE.to_owned(), setback),
    }
    if is_json { vec![serde_json::to_string_pretty(&explanation).unwrap_or_default()] } else { explanation.lines() }
}

impl Explanation {
    fn leave(&mut self, subject: String, reason: impl ToString) {
        self.left_alone.push(LeftAlone { subject, reason: reason.to_string() });
    }

    fn describe(&mut self, mut optimized: Optimized, statement: &Statement, stock: &Incumbent) {
        let settings = settings::settings();
        let blocks = QueryBlocks::of(statement.query).filter(|blocks| !is_overruled(blocks, &settings));
        let plan = reported(optimized.priced_plan()).ok();
        let names = |step| names_of(step, &optimized);
        let last = &optimized.finished.step;
        self.before = optimized.all_steps().next().map(|first| Tree::of(&first.lifted.plan, &names(first)));
        self.after = Some(Tree::of(&optimized.finished.pushed.plan, &names(last)));
        let no_trace = Trace::default();
        let trace = plan.as_ref().map_or(&no_trace, |(plan, _)| &plan.trace);
        for rule in optimized.fired(trace) {
            if !self.rules.contains(&rule) {
                self.rules.push(rule);
            }
        }
        optimized.all_steps().for_each(|step| self.describe_search(step, &names(step)));
        for part in optimized.finished.pushed.plan.descendants() {
            self.describe_ranking(part, &optimized.finished, &trace.cuts, &names(last));
            self.describe_cte(part, &optimized);
        }
        self.describe_path_rules(&optimized.pipeline.functions.trace.rules);
        self.describe_path_rules(&trace.rules);
        let price = plan.as_ref().map(|(_, price)| price);
        let challenge = |(blocks, price): (QueryBlocks, &Price)| {
            stock.is_worth_challenging(&blocks, &settings).and_then(|()| price.beats(&stock.price)).err()
        };
        let loss = blocks.zip(price).and_then(challenge).filter(|_| optimized.is_changed());
        let is_ours = optimized.is_changed() && price.is_some() && loss.is_none();
        loss.into_iter().for_each(|loss| self.leave(WHOLE.to_owned(), loss));
        // The first cost is stock's, and the others are parts of our plan.
        self.costs.iter_mut().enumerate().for_each(|(index, cost)| cost.chosen &= is_ours == (index > 0));
        let cost = price.map(|price| price.against(&stock.price));
        self.costs.push(Cost { plan: "with pg_winnow".to_owned(), cost, instead_of: None, chosen: is_ours });
    }

    fn describe_search(&mut self, step: &Step, names: &QueryNames) {
        for trial in step.report.trials.iter().filter(|_| step.report.trials.len() > 1) {
            let changes = describe_changes(&trial.changes, names);
            let plan = if changes.is_empty() { "as written".to_owned() } else { changes.join(", ") };
            self.costs.push(Cost { plan, cost: trial.cost, instead_of: None, chosen: trial.chosen });
        }
        let mut subjects: BTreeSet<_> = step.report.declined.iter().map(|&(subject, _)| subject).collect();
        subjects.retain(|&subject| !step.result.changes.iter().any(|change| change.subject == subject));
        for (subject, reason) in subjects.into_iter().filter_map(|it| Some((it, step.report.reason(it)?))) {
            if let Decline::NoIndexFor(advice) = reason {
                self.indexes.extend(names.create_indexes(advice));
            }
            match subject {
                Subject::Repeated(block) => self.leave(format!("the repeats of {}", names.block(block)), reason),
                Subject::Rewrite(rule, block) => self.leave(summary(rule, subject, block, 1, names), reason),
                Subject::Window(_) | Subject::DistinctOn(_) | Subject::Cte(_) => {}
            }
        }
    }

    /// The first reason for each thing that a path rule has never changed.
    fn describe_path_rules(&mut self, notes: &[RuleNote]) {
        let mut told =
            BTreeSet::from_iter(notes.iter().filter(|it| it.outcome.is_ok()).map(|it| (it.rule, &it.subject)));
        for RuleNote { rule, subject, outcome } in notes.iter().filter(|it| told.insert((it.rule, &it.subject))) {
            outcome.as_ref().err().into_iter().for_each(|reason| self.leave(format!("{rule} for {subject}"), reason));
        }
    }

    fn describe_ranking(&mut self, part: &Plan, finished: &Finished, notes: &[TopNNote], names: &QueryNames) {
        let block = part.origin().block;
        let printer = Printer { names, block };
        let (subject, title) = match part.logical() {
            Some(operator @ Logical::Window(_)) => (Subject::Window(block), printer.windows(operator)),
            Some(Logical::Distinct(distinct)) if distinct.first_by.is_some() => {
                (Subject::DistinctOn(block), format!("DISTINCT ON ({})", printer.keys(&distinct.keys)))
            }
            _ => return,
        };
        let title = format!("{title} in {}", names.block(block));
        let is_about = |of_block, clause| {
            BlockId(of_block) == block && (clause == TopNClause::DistinctOn) == (subject != Subject::Window(block))
        };
        if !finished.pushed.cuts.iter().any(|(decision, _)| is_about(decision.block, decision.clause)) {
            return self.leave(title, finished.step.report.reason(subject).unwrap_or(&Decline::NoBound));
        }
        let (mut offers, mut reason) = (Vec::new(), "PostgreSQL does not compute it");
        for (.., note) in notes.iter().filter(|&&(of_block, clause, _)| is_about(of_block, clause)) {
            match note {
                PathNote::Costed { path, cost, stock_cost } => {
                    let plan = format!("{path} in {}", names.block(block));
                    offers.push(Cost { plan, cost: Some(*cost), instead_of: Some(*stock_cost), chosen: false });
                }
                PathNote::Declined(declined) => reason = declined,
                PathNote::IndexAdvice(statement) => drop(self.indexes.insert(statement.clone())),
            }
        }
        match offers.iter_mut().min_by(|a, b| a.cost.partial_cmp(&b.cost).unwrap_or(std::cmp::Ordering::Equal)) {
            Some(best) if best.cost < best.instead_of || settings::FORCE.get() => best.chosen = true,
            Some(_) => self.leave(title, "PostgreSQL's own plan is estimated to cost less"),
            None => self.leave(title, reason),
        }
        self.costs.extend(offers);
    }

    fn describe_cte(&mut self, part: &Plan, optimized: &Optimized) {
        let last = &optimized.finished.step;
        let Some(Logical::CteProducer(producer)) = part.logical() else { return };
        let CteId::Written(body) = producer.cte else { return };
        let name = names_of(last, optimized).cte(body);
        // Each step numbers the blocks anew, so only the name follows a CTE through them.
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
            self.leave(format!("CTE {name}"), optimized.all_steps().find_map(reason_in).unwrap_or(fallback.to_owned()));
        }
    }

    fn lines(&self) -> Vec<String> {
        let cost = |cost: &Cost| {
            let value = cost.cost.map_or("planning failed".to_owned(), |value| format!("{value:.0}"));
            let instead = cost.instead_of.map(|stock| format!(" instead of {stock:.0}")).unwrap_or_default();
            format!("{}: {value}{instead}{}", cost.plan, if cost.chosen { " (chosen)" } else { "" })
        };
        let sections: [(&str, Vec<String>); 6] = [
            ("Before", self.before.iter().flat_map(Tree::lines).collect()),
            ("After", self.after.iter().flat_map(Tree::lines).collect()),
            (
                "Rules fired",
                if self.rules.is_empty() {
                    vec!["none".to_owned()]
                } else {
                    self.rules.iter().map(ToString::to_string).collect()
                },
            ),
            ("Costs compared", self.costs.iter().map(cost).collect()),
            ("Left alone", self.left_alone.iter().map(|left| format!("{}: {}", left.subject, left.reason)).collect()),
            ("An index would let PartitionTopN skip rows", self.indexes.iter().cloned().collect()),
        ];
        let section = |(title, lines): (&str, Vec<String>)| {
            std::iter::once(format!("{title}:")).chain(lines.into_iter().map(|line| format!("  {line}")))
        };
        sections.into_iter().filter(|(_, lines)| !lines.is_empty()).flat_map(section).collect()
    }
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
    let subject = match subject {
        Subject::Cte(body) => names.cte(body),
        Subject::Window(of) | Subject::DistinctOn(of) | Subject::Repeated(of) | Subject::Rewrite(_, of) => {
            names.block(of)
        }
    };
    summary
        .replace("{count}", &count.to_string())
        .replace("{block}", &names.block(block))
        .replace("{subject}", &subject)
}
