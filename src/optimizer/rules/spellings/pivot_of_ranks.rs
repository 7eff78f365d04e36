//! `pivot_of_ranks`
//!
//! ```sql
//! SELECT g, max(CASE WHEN n = 1 THEN x END), sum(x) FILTER (WHERE n <= 3) FROM (ranked) r GROUP BY g   -- reads
//! SELECT * FROM (ranked) r WHERE n <= 3
//! ```
//!
//! No aggregate notices a row past the bound. Each group consists of whole partitions, whose first rows stay, so no
//! group vanishes, even if the aggregates ask only for second rows.

use super::grouping::check_is_plain;
use super::{offer, only};
use crate::optimizer::analysis::rank_bound::{self, as_filter};
use crate::optimizer::decision::{Bound, RankFunction};
use crate::optimizer::factory::Factory;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Aggregate, AggregateCall, Block, Column, GroupReach, Key, Literal, Logical, Meaning, Plan, Reach, Scalar, Source,
};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::first_rows::clauses::{replace_item, revise_clauses};
use crate::optimizer::rules::first_rows::ranked::{self, with_bound};
use crate::optimizer::rules::{Action, Context, Family, Feature, Match, Proposal, Round, Rule, Trigger, operator};

pub const RULE: Rule = Rule {
    name: "pivot_of_ranks",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::Rank, Feature::Aggregate]]),
    pattern: operator!(Output),
    action: Action::Offer { round: Round::BeforeCuts, summary: "aggregate only the first ranks in {subject}", propose },
};

/// A rank that a subquery in FROM returns.
struct Rank<'a> {
    item: &'a Plan,
    body: Block,
    column: Column,
    function: RankFunction,
    /// The item's columns that are partition keys.
    keys: Vec<Column>,
}

/// What one aggregate needs.
enum Need {
    /// Any row of each partition.
    AnyRow,
    Within(Bound<Scalar>),
    /// And one of the rows past the bound, since those all give it one constant.
    WithinAndNext(Bound<Scalar>),
}

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    offer(RULE.name, matched, |block, subject| {
        let aggregate = block.aggregate.as_ref().ok_or(Decline::NotApplicable)?;
        let is_bounded = |rank: &Rank| {
            aggregate
                .calls
                .iter()
                .any(|call| matches!(rank.need_of(call), Some(Need::Within(_) | Need::WithinAndNext(_))))
        };
        let rank = block.items().flat_map(ranks_of).find(is_bounded).ok_or(Decline::NotApplicable)?;
        let mut thinned = block.clone();
        rank.check_keeps_groups(aggregate, &mut thinned)?;
        let (body, bound) = (rank.item.input().ok_or(Decline::NotApplicable)?, rank.bound(aggregate, context.factory)?);
        let all = Block::around(context.factory.new_block(), body, Some("ranked"));
        let first = with_bound(all, Column { source: Source::INNER, ..rank.column }, &bound, context.factory)?;
        replace_item(&mut thinned, &rank.item.with_input(first.into_plan().ok_or(Decline::NotApplicable)?));
        Ok(only(subject, thinned))
    })
}

fn ranks_of(item: &Plan) -> Vec<Rank<'_>> {
    let Some((source, body)) = item.source().zip(item.input().and_then(Block::of)) else { return Vec::new() };
    let results = || source.columns(body.output.columns.len()).zip(body.output.columns.iter().copied());
    let rank = |(column, inside): (Column, Column)| {
        let (_, window, call) = body.window_function(inside)?;
        let Reach::Rank(function) = call.reach else { return None };
        let is_key = |&(_, inside): &(Column, Column)| {
            window
                .partition
                .iter()
                .any(|key: &Key| key.standard && key.value == *body.expanded(&Scalar::Column(inside)))
        };
        let keys = results().filter(is_key).map(|(key, _)| key).collect();
        Some(Rank { item, body: body.clone(), column, function, keys })
    };
    results().filter_map(rank).collect()
}

impl Rank<'_> {
    /// Whether the value is equal for all rows of a partition, given the same rows of the other FROM items.
    fn follows_keys(&self, value: &Scalar) -> bool {
        value.reads_only(&|column| column.source != self.column.source || self.keys.contains(&column))
            && !(value.reads(self.column.source) && value.facts().any(Facts::IMAGE_SENSITIVE))
    }

    /// `None` if the aggregate needs every row.
    fn need_of(&self, call: &AggregateCall) -> Option<Need> {
        let bound_of = |test: &Scalar| as_filter(&rank_bound::of_conditions(std::slice::from_ref(test), self.column)?);
        if let Some(bound) = call.filter().and_then(bound_of) {
            return Some(Need::Within(bound));
        }
        let ignores_repeats = matches!(call.reach, GroupReach::Extreme { .. } | GroupReach::DistinctValues);
        if ignores_repeats && call.definition.value.arguments().iter().all(|value| self.follows_keys(value)) {
            return Some(Need::AnyRow);
        }
        let choice = call.operands().first()?;
        let (Meaning::Choice, [branches @ .., otherwise]) = (choice.meaning(), choice.arguments()) else { return None };
        let bound = Bound::Greatest(branches.iter().step_by(2).map(bound_of).collect::<Option<_>>()?);
        let otherwise = otherwise.as_literal()?;
        let adds_nothing = call.skips_nulls && call.name == "sum" && otherwise == Literal::Integer(0);
        let has_next = self.function != RankFunction::Rank && call.definition.value.arguments().len() == 1;
        match otherwise {
            Literal::Null if call.skips_nulls => Some(Need::Within(bound)),
            _ => (has_next && (ignores_repeats || adds_nothing)).then_some(Need::WithinAndNext(bound)),
        }
    }

    /// The largest rank that any aggregate needs, at least 1.
    fn bound(&self, aggregate: &Aggregate, factory: &dyn Factory) -> Result<Bound<Scalar>, Decline> {
        let (mut ranks, mut others) = (1, Vec::new());
        for call in &aggregate.calls {
            match self.need_of(call).ok_or_else(|| Decline::NeedsEveryRow(call.name.clone()))? {
                Need::AnyRow => {}
                Need::Within(bound) => match literal_ranks(&bound) {
                    Some(within) => ranks = within.max(ranks),
                    None => others.push(bound),
                },
                Need::WithinAndNext(bound) => {
                    ranks = literal_ranks(&bound).ok_or(Decline::BoundIsNoInteger)?.saturating_add(1).max(ranks);
                }
            }
        }
        let first = ranked::first(ranks, self.item, factory)?;
        Ok(if others.is_empty() { first } else { Bound::Greatest([vec![first], others].concat()) })
    }

    /// Checks that the first row of a partition reaches every group that any of its rows does.
    fn check_keeps_groups(&self, aggregate: &Aggregate, block: &mut Block) -> Result<(), Decline> {
        check_is_plain(aggregate, block)?;
        let mut conditions = block.hidden.clone();
        revise_clauses(block, self.column.source, &mut |clause, _| conditions.extend_from_slice(clause));
        if rank_bound::of_conditions(&conditions, self.column).is_some() {
            return Err(Decline::NotApplicable);
        }
        if matches!(self.item.logical(), Some(Logical::Subquery(subquery)) if subquery.security_barrier) {
            return Err(Decline::SecurityBarrier);
        }
        if self.body.distinct.is_some() || self.body.limit.is_some() || self.body.returns_sets() {
            return Err(Decline::SubqueryDoesMore);
        }
        let is_whole =
            |key: &Key| self.follows_keys(&key.value) && (key.standard || !key.value.reads(self.column.source));
        let has_lateral_reader = block.hidden.iter().any(|value| value.reads(self.column.source));
        let keeps_groups = aggregate.keys.iter().all(is_whole) && conditions.iter().all(|it| self.follows_keys(it));
        (keeps_groups && !has_lateral_reader).then_some(()).ok_or(Decline::GroupCouldVanish)
    }
}

/// The largest rank within a bound that consists of integer literals.
fn literal_ranks(bound: &Bound<Scalar>) -> Option<i64> {
    match bound {
        Bound::One => Some(1),
        Bound::Value { value, strict } => value.as_integer()?.checked_sub((*strict).into()),
        Bound::Least(parts) => parts.iter().filter_map(literal_ranks).min(),
        Bound::Greatest(parts) => parts.iter().map(literal_ranks).collect::<Option<Vec<_>>>()?.into_iter().max(),
        Bound::Limit { .. } | Bound::RunCondition => None,
    }
}
