//! `limit_through_window` and `limit_through_project_and_window`
//!
//! ```sql
//! SELECT row_number() OVER (PARTITION BY g ORDER BY v) FROM t LIMIT 10
//! ```
//!
//! becomes Limit(Window(PartitionTopN(t))). The window returns one partition after another, each in order, so its first
//! ten rows are among the first ten of their partitions.

use super::window_cut::{BoundedRank, can_raise_above_window, cut_below, only_projects, ranks_of};
use crate::optimizer::analysis::order_use::OrderDemand;
use crate::optimizer::analysis::rank_bound;
use crate::optimizer::plan::{Use, Window};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Outcome, Pattern, Rule, Trigger, operator};

pub const DIRECTLY: Rule = Rule {
    name: "limit_through_window",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::Rank]]),
    pattern: operator!(Limit, [operator!(Window)]),
    action: Action::PushDown(apply),
};

pub const THROUGH_PROJECT: Rule = Rule {
    name: "limit_through_project_and_window",
    pattern: operator!(Limit, [Pattern::Chain(only_projects, &operator!(Window))]),
    ..DIRECTLY
};

fn apply(matched: &Match, _: &Context) -> Outcome {
    let windows = matched.operator::<[Window]>()?;
    ranks_of(windows).next().ok_or(Decline::NotApplicable)?;
    let bound = rank_bound::of_limit(matched.operator()?)?;
    // A second sort could bring a row from past the bound to the front.
    let sorts_for_all = |first: &Window| windows.iter().all(|other| shares_sort(first, other));
    if let Some(function) = windows.last().and_then(|last| last.functions.first())
        && !windows.iter().any(sorts_for_all)
    {
        return Err(Decline::OtherWindow(function.name.clone()));
    }
    let ranks = ranks_of(windows).map(|(window, function, _)| BoundedRank { window, function, bound: bound.clone() });
    let raises = can_raise_above_window(matched);
    Ok(matched.with_last(&cut_below(matched.last(), ranks, |_| Some(Use::Read), raises, OrderDemand::DECIDES)?))
}

/// Whether rows that are sorted for `first` are sorted for `other` too.
fn shares_sort(first: &Window, other: &Window) -> bool {
    let keys = |window: &Window| [window.partition.clone(), window.order.clone()].concat();
    keys(first).starts_with(&keys(other))
}
