//! `distinct_first_value`
//!
//! ```sql
//! SELECT DISTINCT g, first_value(x) OVER w FROM t WINDOW w AS (PARTITION BY g ORDER BY v)   -- becomes
//! SELECT DISTINCT g, x FROM (SELECT g, first_value(x) OVER w AS x, row_number() OVER w AS n FROM t WINDOW w AS ...) ranked
//! WHERE n <= 1
//! ```
//!
//! If each result is the same for all rows of a partition, then one row of each partition gives all there is.

use super::{offer, only};
use crate::optimizer::decision::{Bound, RankFunction};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Column, Distinct, Key, Reach, Scalar, Source, Window, WindowFunction};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::first_rows::clauses::has_immovable_part;
use crate::optimizer::rules::first_rows::ranked::within_bound;
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Proposal, Round, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "distinct_first_value",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::Distinct]]),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::BeforeCuts,
        summary: "keep one row of each partition for the DISTINCT of {subject}",
        propose,
    },
};

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    offer(RULE.name, matched, |mut block, subject| {
        let has_first = |window: &Window| window.functions.iter().any(|function| function.reach == Reach::First);
        let distinct = block.distinct.take().filter(|distinct| distinct.first_by.is_none());
        let (distinct, place) = distinct.zip(block.windows.iter().position(has_first)).ok_or(Decline::NotApplicable)?;
        check_windows(&block, &block.windows[place])?;
        if !distinct.keys.iter().all(|key| is_same_for_partition(key, &block, &block.windows[place])) {
            return Err(Decline::DiffersWithinPartition);
        }
        let (order, limit) = (std::mem::take(&mut block.order), block.limit.take());
        let mut limit_values = limit.iter().flat_map(|limit| limit.count.iter().chain(&limit.offset));
        let limit_stays = limit_values.any(|value| value.facts().any(Facts::SUBLINK | Facts::IMMOVABLE));
        if has_immovable_part(&block) || block.returns_sets() || limit_stays {
            return Err(Decline::PartsNotModelled);
        }
        let (results, rank) = (block.output.columns.clone(), block.unused_column());
        let numbered =
            context.factory.rank((rank, RankFunction::RowNumber), block.windows[place].number, matched.plan());
        block.windows[place].functions.push(numbered.ok_or(Decline::NotApplicable)?);
        block.output.columns.push(rank);

        let outside = |keys: &[Key]| {
            let position = |key: &Key| results.iter().position(|&column| key.value.as_column() == Some(column));
            let keys = keys.iter().map(|key| Some(key.of_column(Source::INNER.column(position(key)? + 1))));
            keys.collect::<Option<_>>().ok_or(Decline::NotApplicable)
        };
        let (distinct, order) = (Some(Distinct { keys: outside(&distinct.keys)?, first_by: None }), outside(&order)?);
        Ok(only(subject, Block { distinct, order, limit, ..within_bound(block, &Bound::One, context.factory)? }))
    })
}

/// Checks that every window function is the same for all rows of a partition of `window`, and needs only its first.
fn check_windows(block: &Block, window: &Window) -> Result<(), Decline> {
    let check = |other: &Window, function: &WindowFunction| match function.reach {
        Reach::First if other == window => Ok(()),
        Reach::PartitionCount if other.order.is_empty() && other != window && window.partitions_within(other) => Ok(()),
        Reach::First | Reach::PartitionCount => Err(Decline::OtherWindow(function.name.clone())),
        Reach::Later | Reach::Extreme { .. } => Err(Decline::NeedsLaterRows(function.name.clone())),
        Reach::Rank(_) | Reach::Earlier | Reach::Peers => Err(Decline::DiffersWithinPartition),
    };
    block.windows.iter().try_for_each(|other| other.functions.iter().try_for_each(|function| check(other, function)))
}

fn is_same_for_partition(key: &Key, block: &Block, window: &Window) -> bool {
    // `is_exact` asks for identical values, and not merely equal ones.
    fn follows(value: &Scalar, is_exact: bool, block: &Block, window: &Window) -> bool {
        let is_key = |key: &Key| key.value == *value && if is_exact { key.is_equalimage } else { key.standard };
        let is_function = |column: Column| block.window_function(column).is_some();
        window.partition.iter().any(is_key)
            || value
                .as_column()
                .map_or_else(|| value.arguments().iter().all(|part| follows(part, true, block, window)), is_function)
    }
    follows(block.expanded(&key.value), !key.standard, block, window)
}
