//! Merges blocks that aggregate the same inputs by the same keys into one. What only some of them test becomes FILTER.
//!
//! ```sql
//! SELECT g, sum(v) FROM t WHERE a AND b GROUP BY g;  SELECT g, max(v) FROM t WHERE a AND c GROUP BY g   -- become
//! SELECT g, sum(v) FILTER (WHERE b), count(*) FILTER (WHERE b), max(v) FILTER (WHERE c), count(*) FILTER (WHERE c)
//! FROM t WHERE a AND (b OR c) GROUP BY g
//! ```
//!
//! The counts tell which groups each block has. The pass computes every block's aggregates, so they may raise an error
//! only if PostgreSQL is certain to compute them too, and FILTER then keeps each to the rows that it had.

use std::collections::{BTreeSet, HashMap};

use super::reading::Reading;
use crate::optimizer::analysis::certainty::Evaluated;
use crate::optimizer::analysis::predicate::{either, joined_ranges};
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Aggregate, AggregateCall, Block, Column, Compare, Comparison, Definition, EmptyValue, GroupReach, Meaning, Plan,
    Scalar, Source,
};
use crate::optimizer::report::Decline;

/// PostgreSQL allows 1,664 targets.
const MOST_AGGREGATES: usize = 1000;

/// A block that aggregates.
pub struct Member {
    pub reading: Reading,
    aggregate: Aggregate,
    /// Whether PostgreSQL computes it from all of its rows, whenever the pass runs.
    pub is_certain: bool,
}

/// How to get one member's values from the pass.
pub struct Share {
    /// The pass's column for each of the member's aggregates.
    pub columns: HashMap<Column, Column>,
    /// Holds for the groups that the member has. `None` if it has them all.
    pub has_group: Option<Scalar>,
}

impl Member {
    pub fn of(reading: Reading, is_run_in_full: bool) -> Option<Self> {
        let aggregate = reading.block.aggregate.clone()?;
        let mut values =
            aggregate.keys.iter().map(|it| &it.value).chain(aggregate.calls.iter().map(|it| &it.definition.value));
        (!values.any(|value| value.facts().any(Facts::SUBLINK))).then_some(())?;
        // An index may give `min` and `max` from the first rows alone.
        let may_stop = aggregate.keys.is_empty()
            && aggregate.calls.iter().all(|it| matches!(it.reach, GroupReach::Extreme { .. }));
        let is_certain = is_run_in_full && !may_stop && reading.block.having.is_empty();
        Some(Self { reading, aggregate, is_certain })
    }

    pub fn calls(&self) -> &[AggregateCall] {
        &self.aggregate.calls
    }

    pub fn can_merge_with(&self, other: &Self) -> bool {
        let keys =
            |of: &Self| BTreeSet::from_iter(of.aggregate.keys.iter().map(|it| (it.value.clone(), it.equality.0)));
        self.reading.agrees_with(&other.reading, is_structural) && keys(self) == keys(other)
    }

    /// Declines if merging could make the member's own expressions raise an error that they do not raise now.
    pub fn check_alone(&self) -> Result<(), Decline> {
        let evaluated = Evaluated::by(&self.reading.block).columns;
        let is_safe = |call: &AggregateCall| {
            let is_computed = self.is_certain && evaluated.contains(&call.definition.column);
            !can_raise(&call.definition.value) || is_computed && self.is_guarded_by_filter(call)
        };
        // PostgreSQL orders conditions by their cost, so of two that can raise, either may be guarding the other.
        let raising: Vec<_> = self.reading.conditions.iter().filter(|it| can_raise(it) && !is_structural(it)).collect();
        let is_safe = self.calls().iter().all(is_safe)
            && raising.len() <= usize::from(self.is_certain)
            && raising.into_iter().all(is_one_test);
        match self.reading.plan.facts().any(Facts::VOLATILE) {
            true => Err(Decline::Volatile),
            false if is_safe => Ok(()),
            false => Err(Decline::EvaluatesMore),
        }
    }

    /// Whether nothing of the aggregate can raise an error for a row or a group that FILTER keeps from it.
    fn is_guarded_by_filter(&self, call: &AggregateCall) -> bool {
        let keys: Vec<_> = self.aggregate.keys.iter().flat_map(|key| key.value.columns()).collect();
        // Some releases of PostgreSQL 16 and 17 sort by the arguments before they test FILTER.
        let sorts_raising = call.is_sorted && call.operands().iter().any(can_raise);
        // Direct arguments and a final function are evaluated for every group.
        let may_have_direct_key = call.is_sorted && !call.definition.value.reads_only(&|it| !keys.contains(&it));
        !sorts_raising && !may_have_direct_key && (keys.is_empty() || call.over_no_rows.is_some())
    }
}

/// Whether the planner leaves the condition in one piece. It takes NOT, OR and the body of a SQL function apart, and
/// orders the parts by cost, which FILTER would not.
fn is_one_test(condition: &Scalar) -> bool {
    fn has_parts(value: &Scalar) -> bool {
        matches!(value, Scalar::And(_) | Scalar::Or(_)) || value.arguments().iter().any(has_parts)
    }
    use Meaning::{Compare, CompareAll, CompareAny, IsNotNull, IsNull};
    matches!(condition.meaning(), Compare(_) | CompareAny(_) | CompareAll | IsNull | IsNotNull) && !has_parts(condition)
}

fn can_raise(value: &Scalar) -> bool {
    value.facts().any(Facts::CAN_RAISE)
}

/// Whether the condition decides how the rows are found, and so is no use as a FILTER: it joins two inputs, holds a
/// sublink, or looks up an outer value. One on outer values alone would make an outer query's aggregate of `count(*)`.
fn is_structural(condition: &Scalar) -> bool {
    let reads_outer = !condition.outer_columns().is_empty();
    let sources = BTreeSet::from_iter(condition.columns().into_iter().map(|column| column.source));
    let is_equality = matches!(condition.meaning(), Meaning::Compare(Compare { test: Comparison::Equal, .. }));
    condition.facts().any(Facts::SUBLINK)
        || reads_outer && sources.is_empty()
        || is_equality && (reads_outer || sources.len() > 1)
}

/// The pass, without results yet, and each member's share. It has the id of the first member.
pub fn merge(members: &[Member], factory: &dyn Factory) -> Result<(Block, Vec<Share>), Decline> {
    let first = members.first().ok_or(Decline::NotApplicable)?;
    let is_in_all = |condition: &Scalar| members.iter().all(|member| member.reading.conditions.contains(condition));
    let rows_differ = !members.iter().flat_map(|member| &member.reading.conditions).all(is_in_all);
    // A member's own condition may be what keeps a row from a shared one that would raise.
    let is_shared = |it: &Scalar| is_in_all(it) && (!rows_differ || is_structural(it) || !can_raise(it));
    let own = |member: &Member| Vec::from_iter(member.reading.conditions.iter().filter(|it| !is_shared(it)).cloned());
    let own: Vec<_> = members.iter().map(own).collect();
    let mut pass = first.reading.rows(&is_shared).ok_or(Decline::NotApplicable)?;
    check_shared_parts(members, first.reading.conditions.iter().filter(|it| is_shared(it)), &own)?;

    let keys_can_raise = first.aggregate.keys.iter().any(|key| can_raise(&key.value));
    pass.filter.extend(wanted_by_any(&own, keys_can_raise));
    pass.aggregate = Some(Aggregate { calls: Vec::new(), ..first.aggregate.clone() });
    let share = |(member, own): (&Member, Vec<Scalar>)| add_member(&mut pass, member, own, factory);
    let shares = members.iter().zip(own).map(share).collect::<Option<_>>().ok_or(Decline::NotApplicable)?;
    pass.drop_unused_sublinks();
    if pass.definitions().count() > MOST_AGGREGATES { Err(Decline::TooLarge) } else { Ok((pass, shares)) }
}

/// Conditions that keep every row which some member needs. Unless they must be `exact`, they may keep more.
fn wanted_by_any(own: &[Vec<Scalar>], exact: bool) -> Vec<Scalar> {
    let arms: Vec<Vec<_>> = own.iter().map(|own| own.iter().filter(|it| !can_raise(it)).cloned().collect()).collect();
    if exact {
        return Vec::from_iter(arms.into_iter().map(Scalar::all_of).collect::<Option<_>>().map(Scalar::Or));
    }
    joined_ranges(&arms).unwrap_or_else(|| either(arms))
}

/// The inputs, the shared conditions and the keys meet the rows of all members, and before any FILTER.
fn check_shared_parts<'a>(
    members: &[Member],
    shared: impl Iterator<Item = &'a Scalar> + Clone,
    own: &[Vec<Scalar>],
) -> Result<(), Decline> {
    let keys = &members.first().ok_or(Decline::NotApplicable)?.aggregate.keys;
    let rows_differ = own.iter().any(|conditions| !conditions.is_empty());
    if rows_differ && !keys.iter().all(|key| key.is_equalimage) {
        return Err(Decline::KeysHaveSpellings);
    }
    let inputs_raise = members.iter().any(|member| {
        let values = member.calls().iter().map(|call| &call.definition.value).chain(keys.iter().map(|key| &key.value));
        member.reading.facts_of_inputs(values.chain(&member.reading.conditions)).any(Facts::CAN_RAISE)
    });
    let (is_any_certain, are_all_certain) =
        (members.iter().any(|it| it.is_certain), members.iter().all(|it| it.is_certain));
    let keys_meet_no_new_row = are_all_certain && !own.iter().flatten().any(can_raise)
        || members.iter().zip(own).any(|(member, own)| member.is_certain && own.is_empty());
    let is_safe = (!inputs_raise || are_all_certain && !rows_differ)
        && (!shared.clone().any(can_raise) || is_any_certain)
        && (!shared.clone().any(Scalar::can_raise_on_row) || !rows_differ)
        && (!keys.iter().any(|key| can_raise(&key.value)) || keys_meet_no_new_row);
    if is_safe { Ok(()) } else { Err(Decline::EvaluatesMore) }
}

fn add_member(pass: &mut Block, member: &Member, own: Vec<Scalar>, factory: &dyn Factory) -> Option<Share> {
    let input = &member.reading.plan;
    // AND goes on to its next operand after a NULL.
    let as_guard = |condition: Scalar| factory.expression(NewExpression::IsTrue(&condition), input);
    let (raising, mut tests): (Vec<_>, Vec<_>) = own.into_iter().partition(can_raise);
    if !raising.is_empty() && !tests.is_empty() {
        tests = vec![as_guard(Scalar::all_of(tests)?)?];
    }
    let condition = Scalar::all_of([tests, raising].concat());
    let mut add = |call: &AggregateCall| {
        let mut call = call.clone();
        if let Some(condition) = condition.clone() {
            let condition = &if can_raise(&call.definition.value) { as_guard(condition)? } else { condition };
            let aggregate = &call.definition.value;
            call.definition.value = factory.expression(NewExpression::Filtered { aggregate, condition }, input)?;
            call.has_filter = true;
        }
        column_of(pass, call)
    };
    let columns =
        member.calls().iter().map(|call| Some((call.definition.column, add(call)?))).collect::<Option<_>>()?;
    if condition.is_none() || member.aggregate.keys.is_empty() {
        return Some(Share { columns, has_group: None });
    }
    let count = Scalar::Column(add(&count_rows(input, factory)?)?);
    let (zero, pass) = (factory.expression(NewExpression::Bigint(0), input)?, pass.clone().into_plan()?);
    let has_group = factory.expression(NewExpression::Compare(&count, Comparison::Greater, &zero), &pass)?;
    Some(Share { columns, has_group: Some(has_group) })
}

/// The pass's column for the aggregate, which is added unless it is there.
fn column_of(pass: &mut Block, call: AggregateCall) -> Option<Column> {
    let (calls, value) = (&mut pass.aggregate.as_mut()?.calls, call.definition.value.clone());
    let known = calls.iter().position(|known| known.definition.value == value);
    let column = Source::COMPUTED.column(known.unwrap_or(calls.len()) + 1);
    calls.extend(known.is_none().then_some(AggregateCall { definition: Definition { column, value }, ..call }));
    Some(column)
}

fn count_rows(input: &Plan, factory: &dyn Factory) -> Option<AggregateCall> {
    let value = factory.expression(NewExpression::CountRows, input)?;
    Some(AggregateCall {
        name: "count".to_owned(),
        definition: Definition { column: Source::COMPUTED.column(0), value },
        reach: GroupReach::EveryRow,
        has_filter: false,
        skips_nulls: false,
        is_sorted: false,
        over_no_rows: Some(EmptyValue::Zero),
    })
}
