//! `filter_through_window`
//!
//! ```sql
//! SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM t) x WHERE rn <= 3
//! ```
//!
//! becomes Filter(Window(PartitionTopN(t))). A rank depends only on the rows before it, so the rows within the bound
//! keep their ranks. Any other row that gets through still ranks past the bound, and the filter, which stays, drops it.

use super::window_cut::{Cut, cut_below, ranks_of};
use crate::optimizer::analysis::rank_bound;
use crate::optimizer::decision::Bound;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Logical, Plan, Use};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Phase, Rule};

pub const RULE: Rule = Rule {
    name: "filter_through_window",
    phase: Phase::PushDown,
    family: Family::TopN,
    pattern: operator!(Filter, operator!(Window)),
    apply,
};

fn apply(plan: &Plan, context: &Context) -> Outcome {
    let (Some(filter @ Logical::Filter(_)), Some(input)) = (plan.logical(), plan.input()) else {
        return Err(Decline::NotApplicable);
    };
    if filter.facts().any(Facts::VOLATILE) {
        return Err(Decline::Volatile);
    }
    let bounded = ranks_of(input).into_iter().filter_map(|(window, function, column)| {
        Some(Cut { window, function, bound: rank_bound::of_conditions(filter.conditions(), column)? })
    });
    let mut cuts: Vec<_> = bounded.collect();
    // PostgreSQL may not derive a run condition, so a bound that we deliver ourselves comes first.
    cuts.sort_by_key(|cut| cut.bound == Bound::RunCondition);
    let tested: Vec<_> = filter.conditions().iter().flat_map(|condition| condition.columns()).collect();
    let demand = context.place.ok_or(Decline::NotApplicable)?.demand;
    let usage =
        |column| if tested.contains(&column) { Some(Use::Tested) } else { demand.columns.get(&column).copied() };
    Ok(plan.with_input(cut_below(input, cuts, usage, demand.may_raise_on_unwanted_row())?))
}
