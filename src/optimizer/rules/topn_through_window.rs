//! `topn_through_window` and `topn_through_project_and_window`
//!
//! ```sql
//! SELECT rank() OVER (PARTITION BY g ORDER BY v) AS r FROM t ORDER BY r, id LIMIT 10
//! ```
//!
//! becomes TopN(Window(PartitionTopN(t))). A row that ranks past ten has ten rows before it in its own partition, all
//! with a smaller rank. So it is not among the first ten, nor tied with one of them.

use super::pattern::operator;
use super::ranking::{Cut, at_window, cut_below, only_projects, ranks_of};
use super::{Context, Family, Outcome, Pattern, Phase, Rule, bound};
use crate::optimizer::plan::{Logical, Plan, Scalar, Source};
use crate::optimizer::report::Decline;

pub const DIRECTLY: Rule = Rule {
    name: "topn_through_window",
    phase: Phase::PushDown,
    family: Family::TopN,
    pattern: operator!(TopN, operator!(Window)),
    apply,
};

pub const THROUGH_PROJECT: Rule = Rule {
    name: "topn_through_project_and_window",
    pattern: operator!(TopN, Pattern::Chain(projects_or_sorts, &operator!(Window))),
    ..DIRECTLY
};

fn projects_or_sorts(operator: &Logical) -> bool {
    only_projects(operator) || matches!(operator, Logical::Sort(_))
}

fn apply(plan: &Plan, _: &Context) -> Outcome {
    let Some(Logical::TopN(keys, limit)) = plan.logical() else { return Err(Decline::NotApplicable) };
    let leading = keys.first().filter(|key| key.standard && !key.descending);
    let leading = leading.and_then(|key| at_window_level(plan, key.value.clone())).ok_or(Decline::NotApplicable)?;
    at_window(plan, |ranked| {
        let (window, function, _) = ranks_of(ranked)
            .into_iter()
            .find(|&(.., column)| bound::is_rank(&leading, column))
            .ok_or(Decline::NotApplicable)?;
        cut_below(ranked, [Cut { window, function, bound: bound::of_limit(limit)? }], |_| true)
    })
}

/// `value`, a column of `plan` or a cast of one, in terms of the columns of the first Window among its inputs.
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
    at_window_level(plan.input()?, below.filter(|value| value.columns().len() == 1)?)
}
