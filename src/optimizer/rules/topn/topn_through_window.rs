//! `topn_through_window` and `topn_through_project_and_window`
//!
//! ```sql
//! SELECT rank() OVER (PARTITION BY g ORDER BY v) AS r FROM t ORDER BY r, id LIMIT 10
//! ```
//!
//! becomes TopN(Window(PartitionTopN(t))). A row that ranks past ten has ten rows before it in its own partition, all
//! with a smaller rank. So it is not among the first ten, nor tied with one of them. The same holds if ORDER BY starts
//! with the window's own order, and partition keys may stand anywhere in it, since they are constant within a
//! partition. A filter in between must take or drop whole partitions.

use super::window_cut::{BoundedRank, can_raise_above_window, cut_below, only_projects, ranks_of};
use crate::optimizer::analysis::order_use::OrderDemand;
use crate::optimizer::analysis::predicate::takes_whole_groups;
use crate::optimizer::analysis::rank_bound;
use crate::optimizer::decision::RankFunction;
use crate::optimizer::plan::{Column, Key, Logical, Plan, Scalar, Source, Use, Window};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Outcome, Pattern, Rule, Trigger, operator};

pub const DIRECTLY: Rule = Rule {
    name: "topn_through_window",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::Rank]]),
    pattern: operator!(TopN, [operator!(Window)]),
    action: Action::PushDown(apply),
};

pub const THROUGH_PROJECT: Rule = Rule {
    name: "topn_through_project_and_window",
    pattern: operator!(TopN, [Pattern::Chain(may_stand_between, &operator!(Window))]),
    ..DIRECTLY
};

/// A chain of projections could double a key at each link.
const LARGEST_KEY: usize = 64;

fn may_stand_between(operator: &Logical) -> bool {
    only_projects(operator) || matches!(operator, Logical::Sort(_) | Logical::Filter(_))
}

fn apply(matched: &Match, _: &Context) -> Outcome {
    let Some(Logical::TopN(keys, limit)) = matched.plan().logical() else { return Err(Decline::NotApplicable) };
    let at_window = |key: &Key| Some(Key { value: at_window_level(matched.plan(), key.value.clone())?, ..key.clone() });
    let keys: Vec<_> = keys.iter().map_while(at_window).collect();
    let conditions = conditions_above_window(matched).ok_or(Decline::NotApplicable)?;
    let keeps_partitions = |window: &Window| conditions.iter().all(|test| takes_whole_groups(test, &window.partition));
    let mut ranks = Vec::new();
    for (window, function, column) in ranks_of(matched.operator()?).filter(|(window, ..)| keeps_partitions(window)) {
        if let Some(function) = bounded_function(&keys, window, function, column) {
            ranks.push(BoundedRank { window, function, bound: rank_bound::of_limit(limit)? });
        }
    }
    let raises = can_raise_above_window(matched);
    Ok(matched.with_last(&cut_below(matched.last(), ranks, |_| Some(Use::Read), raises, OrderDemand::IGNORED)?))
}

/// The function that a LIMIT on rows in the order of `keys` bounds, given that `window` computes `function` as `rank`.
fn bounded_function(keys: &[Key], window: &Window, function: RankFunction, rank: Column) -> Option<RankFunction> {
    let (wanted, order) = (within_partition(keys, window), within_partition(&window.order, window));
    let leading = wanted.first()?;
    if leading.standard && !leading.descending && rank_bound::is_rank(&leading.value, rank) {
        return Some(function);
    }
    // Later keys may prefer any of the rows that tie in the window, so all of those stay.
    (!order.is_empty() && wanted.starts_with(&order)).then_some(RankFunction::Rank)
}

/// The conditions between the TopN and the Window, in terms of the Window's columns.
fn conditions_above_window(matched: &Match) -> Option<Vec<Scalar>> {
    let steps = matched.above_last().iter().filter_map(|step| Some((step, step.logical()?.conditions())));
    steps.flat_map(|(step, tests)| tests.iter().map(|test| at_window_level(step, test.clone()))).collect()
}

/// The keys that can tell two rows of one partition apart.
fn within_partition<'a>(keys: &'a [Key], window: &Window) -> Vec<&'a Key> {
    keys.iter().filter(|key| !window.partition.iter().any(|same| same.groups_like(key))).collect()
}

/// `value`, an expression over the columns of `plan`, in terms of the columns of the first Window among its inputs.
fn at_window_level(plan: &Plan, value: Scalar) -> Option<Scalar> {
    let below = match plan.logical()? {
        Logical::Window(_) => return Some(value),
        Logical::Subquery(_) => value.substitute(&|c| Some(Scalar::Column(Source::OUTPUT.column(c.index()? + 1)))),
        Logical::Output(output) => value.substitute(&|c| output.columns.get(c.index()?).copied().map(Scalar::Column)),
        Logical::Project(definitions) => value.substitute(&|column| {
            let definition = definitions.iter().find(|definition| definition.column == column);
            Some(definition.map_or(Scalar::Column(column), |definition| definition.value.clone()))
        }),
        _ => Some(value),
    };
    at_window_level(plan.input()?, below.filter(|value| value.size() <= LARGEST_KEY)?)
}
