//! `winnow.explain`: what the optimizer does with a statement, and why it leaves the rest alone.

use std::collections::BTreeSet;

use pgrx::PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE;
use serde::Serialize;

use super::refuse;
use super::statement::{Statement, reported};
use crate::optimizer::decision::TopNClause;
use crate::optimizer::edit::Edit;
use crate::optimizer::plan::print::{Names, Printer, Tree};
use crate::optimizer::plan::{BlockId, CteId, CteKind, Logical, Plan};
use crate::optimizer::pricing::Price;
use crate::optimizer::report::{Decline, Subject};
use crate::pg::planning::incumbent::{Incumbent, is_overruled};
use crate::pg::planning::pipeline::{Optimized, Step};
use crate::pg::report::trace::{PathNote, TopNNote};
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::lift::QueryNames;
use crate::pg::rewrite::lower::Purpose;
use crate::pg::settings;

const WHOLE: &str = "the statement";

#[derive(Default, Serialize)]
struct Explanation {
    before: Option<Tree>,
    after: Option<Tree>,
    rules: Vec<String>,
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
    match stock.and_then(|stock| Ok((statement.optimize(Purpose::Planning, &stock)?, stock))) {
        _ if !settings::ENABLED.get() => explanation.leave(WHOLE.to_owned(), "winnow.enabled is off"),
        Ok((optimized, stock)) => explanation.describe(optimized, &statement, &stock),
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
        let plan = reported(optimized.priced_plan(blocks.as_ref().map(|_| stock))).ok();
        let names = |step| names_of(step, &optimized);
        let last = &optimized.finished.step;
        self.before = optimized.all_steps().next().map(|first| Tree::of(&first.lifted.plan, &names(first)));
        self.after = Some(Tree::of(&optimized.finished.plan, &names(last)));
        for step in optimized.all_steps() {
            for (rule, _) in &step.report.fired {
                if !self.rules.iter().any(|known| known == rule) {
                    self.rules.push((*rule).to_owned());
                }
            }
            self.describe_search(step, &names(step));
        }
        let notes = plan.as_ref().map_or([].as_slice(), |(plan, _)| &plan.notes);
        for part in optimized.finished.plan.descendants() {
            self.describe_ranking(part, last, notes, &names(last));
            self.describe_cte(part, &optimized);
        }
        let price = plan.as_ref().map(|(_, price)| price);
        let challenge = |(blocks, price): (QueryBlocks, &Price)| {
            stock.is_worth_challenging(&blocks, &settings).and_then(|()| price.beats(&stock.price)).err()
        };
        let loss = blocks.zip(price).and_then(challenge).filter(|_| optimized.is_edited());
        let is_ours = optimized.is_edited() && price.is_some() && loss.is_none();
        loss.into_iter().for_each(|loss| self.leave(WHOLE.to_owned(), loss));
        // The first cost is stock's, and the others are parts of our plan.
        self.costs.iter_mut().enumerate().for_each(|(index, cost)| cost.chosen &= is_ours == (index > 0));
        let cost = price.map(|price| price.against(&stock.price));
        self.costs.push(Cost { plan: "with pg_winnow".to_owned(), cost, instead_of: None, chosen: is_ours });
    }

    fn describe_search(&mut self, step: &Step, names: &QueryNames) {
        for trial in step.report.trials.iter().filter(|_| step.report.trials.len() > 1) {
            let changes: Vec<_> = trial.edits.iter().filter_map(|edit| describe_choice(edit, names)).collect();
            let plan = if changes.is_empty() { "as written".to_owned() } else { changes.join(", ") };
            self.costs.push(Cost { plan, cost: trial.cost, instead_of: None, chosen: trial.chosen });
        }
        let subjects: BTreeSet<_> = step.report.declined.iter().map(|&(subject, _)| subject).collect();
        for subject in subjects {
            let is_shared =
                |block| step.edits.iter().any(|edit| matches!(edit, Edit::Share(blocks) if blocks.contains(&block)));
            if let (Subject::Repeated(block), Some(reason)) = (subject, step.report.reason(subject))
                && !is_shared(block)
            {
                self.leave(format!("the repeats of {}", names.block(block)), reason);
            }
        }
    }

    fn describe_ranking(&mut self, part: &Plan, step: &Step, notes: &[TopNNote], names: &QueryNames) {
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
        if !step
            .edits
            .iter()
            .any(|edit| matches!(edit, Edit::TopN { decision, .. } if is_about(decision.block, decision.clause)))
        {
            return self.leave(title, step.report.reason(subject).unwrap_or(&Decline::NoBound));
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
        let reason_in = |step: &'_ Step| {
            let is_this =
                |subject| matches!(subject, Subject::Cte(body) if names_of(step, optimized).cte(body) == name);
            step.report.declined.iter().find(|&&(subject, _)| is_this(subject)).map(|(_, reason)| reason.to_string())
        };
        let is_inlined_somewhere = |step: &Step| {
            step.edits
                .iter()
                .any(|edit| matches!(edit, Edit::Inline { cte, .. } if names_of(step, optimized).cte(*cte) == name))
        };
        let is_rewritten =
            last.edits.iter().any(|edit| matches!(edit, Edit::RewriteProducer { cte, .. } if *cte == body));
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
            ("Rules fired", if self.rules.is_empty() { vec!["none".to_owned()] } else { self.rules.clone() }),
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
    QueryNames { lifted: &step.lifted, templates: &optimized.templates }
}

fn describe_choice(edit: &Edit, names: &QueryNames) -> Option<String> {
    match edit {
        Edit::Inline { reader, cte, .. } => {
            Some(format!("inline {} in {}", names.cte(*cte), names.block(reader.block)))
        }
        Edit::Share(blocks) => Some(format!("share {} copies of {}", blocks.len(), names.block(*blocks.first()?))),
        Edit::CutEarly(cut) => Some(format!("cut a table below its join in {}", names.block(cut.table.block))),
        Edit::PassKeys(pass) => Some(format!("pass join keys into {}", names.block(*pass.path.last()?))),
        _ => None,
    }
}
