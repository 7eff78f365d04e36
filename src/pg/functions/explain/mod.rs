//! `winnow.explain`: whether a statement's plan changes, what the optimizer does with it, and why it leaves the rest
//! alone.

mod advice;
mod describe;
mod forecast;

use std::collections::BTreeSet;

use pgrx::PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE;
use serde::Serialize;

use self::advice::Advice;
use self::describe::Description;
use self::forecast::Forecast;
use super::refuse;
use super::statement::{Statement, Values};
use crate::optimizer::plan::print::Tree;
use crate::pg::planning::rollout::QueryIds;
use crate::pg::settings::{self, ENABLED, ROLLOUT};

const WHOLE: &str = "the statement";

#[derive(Default, Serialize)]
struct Explanation {
    summary: String,
    changed: bool,
    /// Stock's price over ours, if ours wins.
    expected_gain: Option<f64>,
    before: Option<Tree>,
    after: Option<Tree>,
    rules: Vec<&'static str>,
    costs: Vec<Cost>,
    assumed: Vec<String>,
    left_alone: Vec<LeftAlone>,
    /// The rewrites that were not made of parts which another rule has rewritten.
    also_considered: Vec<LeftAlone>,
    indexes: BTreeSet<String>,
    index_advice: Vec<Advice>,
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

#[derive(PartialEq, Serialize)]
struct LeftAlone {
    subject: String,
    reason: String,
}

impl LeftAlone {
    fn add_to(self, list: &mut Vec<Self>) {
        list.extend(Some(self).filter(|it| !list.contains(it)));
    }

    fn line(&self) -> String {
        format!("{}: {}", self.subject, self.reason)
    }
}

pub fn explain(sql: &str, format: &str, values: Option<&Values>) -> Vec<String> {
    let is_json = match format.to_lowercase().as_str() {
        "text" => false,
        "json" => true,
        _ => refuse(ERRCODE_INVALID_PARAMETER_VALUE, "unrecognized format", "The formats are 'text' and 'json'."),
    };
    let explanation = Explanation::of(sql, values);
    if is_json { vec![serde_json::to_string_pretty(&explanation).unwrap_or_default()] } else { explanation.lines() }
}

/// A ratio with the two digits that an estimate can claim.
fn times(ratio: f64) -> String {
    let unit = 10f64.powf((ratio.log10().floor() - 1.0).max(0.0));
    if ratio < 10.0 { format!("about {ratio:.1}x") } else { format!("about {}x", (ratio / unit).round() * unit) }
}

/// The setting that keeps the statement from ever getting our plan.
fn held_back_by(statement: &Statement) -> Option<&'static str> {
    let is_skipped = QueryIds::of(statement.query, statement.analyzed).are_skipped();
    (is_skipped.then_some("its query id is in winnow.skip_query_ids"))
        .or((ROLLOUT.get() == 0.0).then_some("winnow.rollout is 0"))
}

impl Explanation {
    fn of(sql: &str, values: Option<&Values>) -> Self {
        let (statement, stock) = Statement::checked(sql, values);
        let (settings, mut explanation) = (settings::settings(), Self::default());
        let cost = stock.as_ref().ok().map(|stock| stock.price.expected);
        explanation.costs.push(Cost { plan: "without pg_winnow".to_owned(), cost, instead_of: None, chosen: true });
        let forecast = match &stock {
            _ if !ENABLED.get() => Err("winnow.enabled is off".to_owned()),
            Ok(stock) => Forecast::new(&statement, stock, &settings).map_err(|setback| setback.to_string()),
            Err(setback) => Err(setback.to_string()),
        };
        match forecast {
            Ok(forecast) => {
                let candidates = Description::add_to(&mut explanation, &forecast);
                explanation.conclude(&forecast, held_back_by(&statement));
                explanation.index_advice = advice::priced(&candidates, &statement, &settings, forecast.cost());
                explanation.indexes = explanation.index_advice.iter().flat_map(|it| it.statements.clone()).collect();
            }
            Err(reason) => {
                explanation.summary = format!("Not changed: {reason}.");
                explanation.leave(WHOLE.to_owned(), reason);
            }
        }
        explanation
    }

    fn leave(&mut self, subject: String, reason: impl ToString) {
        LeftAlone { subject, reason: reason.to_string() }.add_to(&mut self.left_alone);
    }

    fn conclude(&mut self, forecast: &Forecast, held_back_by: Option<&str>) {
        let gain = (forecast.stock.price.expected / forecast.cost()).max(f64::MIN_POSITIVE);
        let expected = format!("{} as fast as PostgreSQL's own plan", times(gain));
        self.expected_gain = forecast.winner().map(|_| gain);
        self.changed = forecast.winner().is_some() && held_back_by.is_none();
        self.summary = match (&forecast.loss, held_back_by, ROLLOUT.get()) {
            (Some(loss), ..) => format!("Not changed: {loss}."),
            (_, Some(setting), _) => format!("Not changed: {setting}. pg_winnow's plan would be {expected}."),
            (.., share @ ..1.0) => {
                format!("Changed in {share} of plannings (winnow.rollout): expected to be {expected}.")
            }
            _ => format!("Changed: expected to be {expected}."),
        };
        let loss = forecast.loss.as_deref().filter(|_| forecast.has_lost());
        loss.or(held_back_by).into_iter().for_each(|reason| self.leave(WHOLE.to_owned(), reason));
        // The first cost is stock's, and the others are parts of our plan.
        self.costs.iter_mut().enumerate().for_each(|(index, cost)| cost.chosen &= self.changed == (index > 0));
        let cost = forecast.plan.as_ref().map(|(_, price)| price.against(&forecast.stock.price));
        self.costs.push(Cost { plan: "with pg_winnow".to_owned(), cost, instead_of: None, chosen: self.changed });
    }

    fn lines(&self) -> Vec<String> {
        let cost = |cost: &Cost| {
            let value = cost.cost.map_or("planning failed".to_owned(), |value| format!("{value:.0}"));
            let instead = cost.instead_of.map(|stock| format!(" instead of {stock:.0}")).unwrap_or_default();
            format!("{}: {value}{instead}{}", cost.plan, if cost.chosen { " (chosen)" } else { "" })
        };
        let rules = if self.rules.is_empty() { &["none"][..] } else { &self.rules };
        let sections: [(&str, Vec<String>); 8] = [
            ("Before", self.before.iter().flat_map(Tree::lines).collect()),
            ("After", self.after.iter().flat_map(Tree::lines).collect()),
            ("Rules fired", rules.iter().map(ToString::to_string).collect()),
            ("Costs compared", self.costs.iter().map(cost).collect()),
            ("Assumed", self.assumed.clone()),
            ("Left alone", self.left_alone.iter().map(LeftAlone::line).collect()),
            ("Also considered", self.also_considered.iter().map(LeftAlone::line).collect()),
            ("An index would make it faster", self.index_advice.iter().flat_map(Advice::lines).collect()),
        ];
        let section = |(title, lines): (&str, Vec<String>)| {
            std::iter::once(format!("{title}:")).chain(lines.into_iter().map(|line| format!("  {line}")))
        };
        let sections = sections.into_iter().filter(|(_, lines)| !lines.is_empty()).flat_map(section);
        std::iter::once(self.summary.clone()).chain(sections).collect()
    }
}
