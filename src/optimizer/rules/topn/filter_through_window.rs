//! `filter_through_window`
//!
//! ```sql
//! SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM t) x WHERE rn <= 3
//! ```
//!
//! becomes Filter(Window(PartitionTopN(t))). A rank depends only on the rows before it, so the rows within the bound
//! keep their ranks. Any other row that gets through still ranks past the bound, and the filter, which stays, drops it.

use super::window_cut::{BoundedRank, cut_below, ranks_of};
use crate::optimizer::analysis::rank_bound;
use crate::optimizer::decision::Bound;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Filter, Scalar, Use};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Outcome, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "filter_through_window",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::Rank]]),
    pattern: operator!(Filter, [operator!(Window)]),
    action: Action::PushDown(apply),
};

fn apply(matched: &Match, context: &Context) -> Outcome {
    let Filter { conditions, .. } = matched.operator()?;
    if matched.plan().logical().is_some_and(|filter| filter.facts().any(Facts::VOLATILE)) {
        return Err(Decline::Volatile);
    }
    let bounded = ranks_of(matched.operator()?).filter_map(|(window, function, column)| {
        Some(BoundedRank { window, function, bound: rank_bound::of_conditions(conditions, column)? })
    });
    let mut ranks: Vec<_> = bounded.collect();
    // PostgreSQL may not derive a run condition, so a bound that we deliver ourselves comes first.
    ranks.sort_by_key(|rank| rank.bound == Bound::RunCondition);
    let tested: Vec<_> = conditions.iter().flat_map(Scalar::columns).collect();
    let demand = context.place()?.demand;
    let usage =
        |column| if tested.contains(&column) { Some(Use::Tested) } else { demand.columns.get(&column).copied() };
    Ok(matched.with_last(&cut_below(matched.last(), ranks, usage, demand.may_raise_on_unwanted_row(), demand.order)?))
}
