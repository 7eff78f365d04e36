//! `window_max_as_rank`
//!
//! ```sql
//! FROM (SELECT *, max(v) OVER (PARTITION BY g) AS m FROM t) x WHERE v = m   -- reads, in place of x,
//! SELECT ... FROM (SELECT *, max(v) OVER w AS m, rank() OVER w AS r FROM t
//!                  WINDOW w AS (PARTITION BY g ORDER BY v DESC NULLS LAST)) ranked WHERE r <= 1
//! ```
//!
//! With the greatest value first, a running maximum is the partition's from the first row on. The rows that equal it
//! have rank 1. So do those of a partition that has only NULLs, and the condition, which stays, drops them.

use super::grouping::extreme_first;
use super::{offer, only};
use crate::optimizer::decision::{Bound, RankFunction};
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::{Block, Column, Comparison, Key, Reach, Scalar, Window, WindowFunction};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::first_rows::check_new_keys;
use crate::optimizer::rules::first_rows::clauses::has_immovable_part;
use crate::optimizer::rules::first_rows::ranked::within_bound;
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "window_max_as_rank",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::WindowExtreme, Feature::SeveralItems]]).reading(CatalogDetail::CONSTRAINTS),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::BeforeCuts,
        summary: "rank the rows of {subject} in place of comparing them with an extreme",
        propose,
    },
};

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    offer(RULE.name, matched, |block, subject| {
        let demand = context.place()?.demand;
        let inside =
            |column: Column| Some(block.expanded(&Scalar::Column(*block.output.columns.get(column.index()?)?)).clone());
        let conditions =
            demand.rows.iter().filter(|_| !block.windows.is_empty()).filter_map(|it| it.substitute(&inside));
        let (extreme, descending) =
            { conditions }.find_map(|it| compared_extreme(&it, &block)).ok_or(Decline::NotApplicable)?;
        let ([window], true) = (block.windows.as_slice(), block.distinct.is_none() && block.limit.is_none()) else {
            return Err(Decline::SubqueryDoesMore);
        };
        if let Some(other) = window.functions.iter().find(|it| **it != extreme && it.reach != Reach::PartitionCount) {
            return Err(Decline::NeedsLaterRows(other.name.clone()));
        }
        if has_immovable_part(&block) || block.returns_sets() {
            return Err(Decline::PartsNotModelled);
        }
        let ranked = with_rank(block.clone(), window, &extreme, descending, context.factory)?;
        Ok(only(subject, within_bound(ranked, &Bound::One, context.factory)?))
    })
}

/// The minimum or maximum of a partition that the condition requires its argument to equal, and whether it is a
/// maximum.
fn compared_extreme(condition: &Scalar, block: &Block) -> Option<(WindowFunction, bool)> {
    condition.comparisons().find_map(|(value, compare, extreme)| {
        let (.., function) = block.window_function(extreme.as_column()?)?;
        let Reach::Extreme { descending } = function.reach else { return None };
        let or_beyond = if descending { Comparison::GreaterOrEqual } else { Comparison::LessOrEqual };
        let is_argument = function.definition.value.arguments() == std::slice::from_ref(value);
        (is_argument && [Comparison::Equal, or_beyond].contains(&compare.test)).then(|| (function.clone(), descending))
    })
}

/// The block with the extreme in a window of its own that has it first, and with that window's rank as a last column.
fn with_rank(
    mut block: Block,
    window: &Window,
    extreme: &WindowFunction,
    descending: bool,
    factory: &dyn Factory,
) -> Result<Block, Decline> {
    let (input, value) = (block.clone().into_plan(), extreme.definition.value.arguments().first());
    let (input, value) = input.zip(value).filter(|(_, value)| value.is_self_contained()).ok_or(Decline::CouldRaise)?;
    let mut key = extreme_first(value, descending, &input, factory)?;
    check_new_keys([&key], &input)?;
    // The window's own order decides which of several equal values, such as 1.0 and 1.00, is the extreme.
    (key.is_equalimage || window.order.is_empty()).then_some(()).ok_or(Decline::OtherWindow(extreme.name.clone()))?;
    let others: Vec<_> = window.functions.iter().filter(|function| *function != extreme).cloned().collect();
    // An index has NULLs first in descending order, unless it says otherwise. Rows with a NULL match nothing anyway.
    let rows = block.join_tree().filter(|_| descending && block.aggregate.is_none());
    if let (Some(rows), Some(column)) = (rows, value.as_column()) {
        let has_no_nulls = rows.properties().not_null.contains(&column);
        let test =
            factory.expression(NewExpression::IsNotNull(value), &input).filter(|_| !has_no_nulls && others.is_empty());
        key = Key { nulls_first: has_no_nulls || test.is_some(), ..key };
        block.filter.extend(test);
    }
    let rank = block.unused_column();
    let ranking = factory.ranking((rank, RankFunction::Rank), window.partition.clone(), vec![key], &input);
    let mut ranking = ranking.ok_or(Decline::KeyIsNoColumn)?;
    ranking.functions.push(WindowFunction { reach: Reach::Peers, ..extreme.clone() });
    let counting =
        (!others.is_empty()).then(|| Window { number: ranking.number + 1, functions: others, ..window.clone() });
    block.windows = [ranking].into_iter().chain(counting).collect();
    block.output.columns.push(rank);
    Ok(block)
}
