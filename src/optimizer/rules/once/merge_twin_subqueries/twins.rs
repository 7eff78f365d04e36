//! Finds the twins among a block's sublinks, and builds the one subquery that serves them.

use std::collections::{BTreeMap, BTreeSet};

use crate::optimizer::analysis::early_errors::derived_value_can_raise;
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Column, Limit, Meaning, Plan, Scalar, SublinkKind};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::once::add_to_family;
use crate::optimizer::rules::once::one_pass::{self, Member, Share};
use crate::optimizer::rules::once::reading::Reading;

/// Several sublinks as one subquery.
pub struct Twins {
    pub plan: Plan,
    /// For each sublink's number, the position of its result.
    pub results: BTreeMap<usize, usize>,
}

/// Sublinks by their numbers.
type Family<T> = Vec<(usize, T)>;
/// A subquery without its results yet, and the value of each member of its family.
type Merged = Result<(Block, Vec<Scalar>), Decline>;

pub struct Finder<'a> {
    block: &'a Block,
    /// The block and those around it.
    blocks: Vec<Plan>,
    factory: &'a dyn Factory,
    /// Why some twins could not merge.
    pub reason: Decline,
}

impl<'a> Finder<'a> {
    pub fn new(block: &'a Block, blocks: Vec<Plan>, factory: &'a dyn Factory) -> Self {
        Self { block, blocks, factory, reason: Decline::NotApplicable }
    }

    /// Among the sublinks with these `numbers`, only the `certain` ones may raise an error.
    pub fn twins_among(&mut self, numbers: &BTreeSet<usize>, certain: &BTreeSet<usize>) -> Vec<Twins> {
        let mut candidates = BTreeSet::new();
        if numbers.len() > 1 {
            self.block.scalars().iter().for_each(|value| add_correlated_scalar_sublinks(value, &mut candidates));
        }
        let (mut aggregates, mut lookups) = (Vec::<Family<Member>>::new(), Vec::<Family<Reading>>::new());
        for &number in numbers.intersection(&candidates) {
            let reading = self.block.sublink(number).and_then(|sublink| Reading::of(&sublink.plan));
            let Some(reading) = reading.filter(is_plain) else { continue };
            if reading.block.aggregate.is_none() {
                add_to_family(&mut lookups, (number, reading), |(_, one), (_, other)| finds_same_row(one, other));
            } else if let Some(member) = Member::of(reading, certain.contains(&number)) {
                add_to_family(&mut aggregates, (number, member), |(_, one), (_, other)| one.can_merge_with(other));
            }
        }
        let mut found = Vec::new();
        for family in lookups {
            found.extend(self.merged(family, |number, it| check_lookup(it, certain.contains(&number)), Self::lookup));
        }
        for family in aggregates {
            found.extend(self.merged(family, |_, it| check_aggregate(it), Self::aggregate));
        }
        found
    }

    /// Merges the members that pass `check`, if there are several.
    fn merged<T>(
        &mut self,
        mut family: Family<T>,
        check: impl Fn(usize, &T) -> Result<(), Decline>,
        merge: fn(&Self, &[T]) -> Merged,
    ) -> Option<Twins> {
        (family.len() > 1).then_some(())?;
        family.retain(|(number, member)| check(*number, member).map_err(|reason| self.reason = reason).is_ok());
        let (numbers, members): (Vec<_>, Vec<_>) = (family.len() > 1).then(|| family.into_iter().unzip())?;
        let (mut merged, values) = merge(self, &members).map_err(|reason| self.reason = reason).ok()?;
        let columns: Vec<_> = values.into_iter().map(|value| merged.column_for(value)).collect();
        merged.output.columns = Vec::from_iter(BTreeSet::from_iter(columns.iter().copied()));
        let position = |column| merged.output.columns.binary_search(column).ok().map(|index| index + 1);
        let results = numbers.into_iter().zip(columns.iter().filter_map(position)).collect();
        merged.drop_unused_sublinks();
        Some(Twins { plan: merged.into_plan()?, results })
    }

    fn lookup(&self, members: &[Reading]) -> Merged {
        let first = members.first().ok_or(Decline::NotApplicable)?;
        let mut merged = first.rows(&|_| true).ok_or(Decline::NotApplicable)?;
        merged.sort_by(first.block.expanded_order());
        // Without a LIMIT, PostgreSQL makes a plain join of it, and may evaluate anything for the rows of other keys.
        let can_raise =
            || members.iter().any(|it| it.plan.facts().any(Facts::CAN_RAISE)) || derived_value_can_raise(&self.blocks);
        merged.limit = first.block.limit.clone().or_else(|| can_raise().then(|| self.factory.fence(&first.plan))?);
        let values = members.iter().map(|member| result_of(&member.block)).collect::<Option<_>>();
        Ok((merged, values.ok_or(Decline::NotApplicable)?))
    }

    /// A member's value is NULL where it has no row.
    fn aggregate(&self, members: &[Member]) -> Merged {
        let (pass, shares) = one_pass::merge(members, self.factory)?;
        // The members may each have asked for another group.
        if !pass.has_one_group() {
            return Err(Decline::MayReturnSeveralRows);
        }
        let input = pass.clone().into_plan().ok_or(Decline::NotApplicable)?;
        let value = |(member, share): (&Member, Share)| {
            let in_pass = |value: &Scalar| value.renamed(&|it| share.columns.get(&it).copied().unwrap_or(it));
            let (value, having) = (in_pass(&result_of(&member.reading.block)?), &member.reading.block.having);
            match Scalar::all_of(share.has_group.iter().cloned().chain(having.iter().map(in_pass)).collect()) {
                Some(condition) => {
                    self.factory.expression(NewExpression::OnlyIf { condition: &condition, value: &value }, &input)
                }
                None => Some(value),
            }
        };
        let values = members.iter().zip(shares).map(value).collect::<Option<_>>().ok_or(Decline::NotApplicable)?;
        Ok((pass, values))
    }
}

fn add_correlated_scalar_sublinks(value: &Scalar, numbers: &mut BTreeSet<usize>) {
    if let (Meaning::Sublink(SublinkKind::Scalar, number), [_, ..]) = (value.meaning(), value.arguments()) {
        numbers.insert(number);
    }
    value.arguments().iter().for_each(|argument| add_correlated_scalar_sublinks(argument, numbers));
}

/// Whether it has no DISTINCT or window, and sublinks only in its FROM and WHERE clauses.
fn is_plain(Reading { block, .. }: &Reading) -> bool {
    let limit = block.limit.iter().flat_map(|limit| limit.count.iter().chain(&limit.offset));
    let facts = block.facts_of_results() | limit.map(Scalar::facts).collect();
    block.distinct.is_none() && block.windows.is_empty() && !facts.any(Facts::SUBLINK)
}

fn result_of(block: &Block) -> Option<Scalar> {
    Some(block.expanded(&Scalar::Column(*block.output.columns.first()?)).clone())
}

fn finds_same_row(first: &Reading, second: &Reading) -> bool {
    first.block.limit == second.block.limit
        && first.block.expanded_order() == second.block.expanded_order()
        && first.agrees_with(second, |_| true)
}

fn check_lookup(reading: &Reading, is_certain: bool) -> Result<(), Decline> {
    if !reading.block.limit.as_ref().is_some_and(Limit::is_one_row) && !has_unique_key(reading) {
        return Err(Decline::MayReturnSeveralRows);
    }
    if reading.plan.facts().any(Facts::CAN_RAISE) && !is_certain { Err(Decline::EvaluatesMore) } else { Ok(()) }
}

/// Whether it reads one table, and asks for one value of each column of a unique index.
fn has_unique_key(reading: &Reading) -> bool {
    let Some(scan) = reading.only_table() else { return false };
    let pinned: Vec<_> =
        reading.conditions.iter().flat_map(Scalar::pinned_values).filter_map(Scalar::as_column).collect();
    let is_pinned = |&position: &i32| pinned.contains(&Column { source: scan.source, position });
    scan.relation.unique_keys.iter().any(|key| key.iter().all(is_pinned))
}

fn check_aggregate(member: &Member) -> Result<(), Decline> {
    let block = &member.reading.block;
    if !block.limit.as_ref().is_none_or(Limit::takes_first_row) {
        return Err(Decline::NotApplicable);
    }
    if !member.is_certain && block.facts_of_results().any(Facts::CAN_RAISE) {
        return Err(Decline::EvaluatesMore);
    }
    member.check_alone()
}
