//! `limit_through_window` and `limit_through_project_and_window`
//!
//! ```sql
//! SELECT row_number() OVER (PARTITION BY g ORDER BY v) FROM t LIMIT 10
//! ```
//!
//! becomes Limit(Window(PartitionTopN(t))). The window returns one partition after another, each in order, so its first
//! ten rows are among the first ten of their partitions.

use super::window_cut::{Cut, at_window, can_raise_above_window, cut_below, only_projects, ranks_of};
use crate::optimizer::analysis::rank_bound;
use crate::optimizer::plan::{Logical, Plan, Use, Window};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Pattern, Phase, Rule};

pub const DIRECTLY: Rule = Rule {
    name: "limit_through_window",
    phase: Phase::PushDown,
    family: Family::TopN,
    pattern: operator!(Limit, operator!(Window)),
    apply,
};

pub const THROUGH_PROJECT: Rule = Rule {
    name: "limit_through_project_and_window",
    pattern: operator!(Limit, Pattern::Chain(only_projects, &operator!(Window))),
    ..DIRECTLY
};

fn apply(plan: &Plan, _: &Context) -> Outcome {
    let Some(Logical::Limit(limit)) = plan.logical() else { return Err(Decline::NotApplicable) };
    at_window(plan, |ranked| {
        let ranks = ranks_of(ranked);
        let (Some(Logical::Window(windows)), false) = (ranked.logical(), ranks.is_empty()) else {
            return Err(Decline::NotApplicable);
        };
        let bound = rank_bound::of_limit(limit)?;
        // A second sort could bring a row from past the bound to the front.
        let sorts_for_all = |first: &Window| windows.iter().all(|other| shares_sort(first, other));
        if let Some(function) = windows.last().and_then(|last| last.functions.first())
            && !windows.iter().any(sorts_for_all)
        {
            return Err(Decline::OtherWindow(function.name.clone()));
        }
        let cuts = ranks.into_iter().map(|(window, function, _)| Cut { window, function, bound: bound.clone() });
        cut_below(ranked, cuts, |_| Some(Use::Read), can_raise_above_window(plan))
    })
}

fn shares_sort(first: &Window, other: &Window) -> bool {
    let keys = |window: &Window| [window.partition.clone(), window.order.clone()].concat();
    keys(first).starts_with(&keys(other))
}
