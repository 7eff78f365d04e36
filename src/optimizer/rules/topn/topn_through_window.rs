//! `topn_through_window` and `topn_through_project_and_window`
//!
//! ```sql
//! SELECT rank() OVER (PARTITION BY g ORDER BY v) AS r FROM t ORDER BY r, id LIMIT 10
//! ```
//!
//! becomes TopN(Window(PartitionTopN(t))). A row that ranks past ten has ten rows before it in its own partition, all
//! with a smaller rank. So it is not among the first ten, nor tied with one of them. The same holds if ORDER BY starts
//! with the window's own order, and partition keys may stand anywhere in it, since they are constant within a partition.
//! A filter in between must take or drop whole partitions.

use super::window_cut::{Cut, at_window, can_raise_above_window, cut_below, only_projects, ranks_of};
use crate::optimizer::analysis::predicate::takes_whole_groups;
use crate::optimizer::analysis::rank_bound;
use crate::optimizer::decision::RankFunction;
use crate::optimizer::plan::{Key, Logical, Plan, Scalar, Source, Use, Window};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::pattern::operator;
use crate::optimizer::rules::{Context, Family, Outcome, Pattern, Phase, Rule};

pub const DIRECTLY: Rule = Rule {
    name: "topn_through_window",
    phase: Phase::PushDown,
    family: Family::TopN,
    pattern: operator!(TopN, operator!(Window)),
    apply,
};

pub const THROUGH_PROJECT: Rule = Rule {
    name: "topn_through_project_and_window",
    pattern: operator!(TopN, Pattern::Chain(may_stand_between, &operator!(Window))),
    ..DIRECTLY
};

/// A chain of projections could double a key at each link.
const LARGEST_KEY: usize = 64;

fn may_stand_between(operator: &Logical) -> bool {
    only_projects(operator) || matches!(operator, Logical::Sort(_) | Logical::Filter(_))
}

fn apply(plan: &Plan, _: &Context) -> Outcome {
    let Some(Logical::TopN(keys, limit)) = plan.logical() else { return Err(Decline::NotApplicable) };
    let lowered = |key: &Key| Some(Key { value: at_window_level(plan, key.value.clone())?, ..key.clone() });
    let keys: Vec<_> = keys.iter().map_while(lowered).collect();
    let conditions = conditions_above_window(plan).ok_or(Decline::NotApplicable)?;
    let keeps_partitions = |window: &Window| conditions.iter().all(|test| takes_whole_groups(test, &window.partition));
    at_window(plan, |ranked| {
        let ranks = ranks_of(ranked).into_iter().filter(|(window, ..)| keeps_partitions(window));
        let cuts = ranks.filter_map(|(window, function, column)| {
            let (wanted, order) = (within_partition(&keys, window), within_partition(&window.order, window));
            let leading = wanted.first()?;
            if leading.standard && !leading.descending && rank_bound::is_rank(&leading.value, column) {
                return Some((window, function));
            }
            // Later keys may prefer any of the rows that tie in the window, so all of those stay.
            (!order.is_empty() && wanted.starts_with(&order)).then_some((window, RankFunction::Rank))
        });
        let cuts = cuts.map(|(window, function)| Ok(Cut { window, function, bound: rank_bound::of_limit(limit)? }));
        let cuts = cuts.collect::<Result<Vec<_>, _>>()?;
        cut_below(ranked, cuts, |_| Some(Use::Read), can_raise_above_window(plan))
    })
}

/// The conditions between `plan` and the first Window among its inputs, in terms of that one's columns.
fn conditions_above_window(plan: &Plan) -> Option<Vec<Scalar>> {
    let steps = std::iter::successors(Some(plan), |step| step.input());
    let steps = steps.map_while(|step| Some((step, step.logical().filter(|it| !matches!(it, Logical::Window(_)))?)));
    steps
        .flat_map(|(step, operator)| operator.conditions().iter().map(|test| at_window_level(step, test.clone())))
        .collect()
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
