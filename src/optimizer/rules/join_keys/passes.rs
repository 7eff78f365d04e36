//! Finds the conditions of a block that may pass into a subquery, below its windows or its grouping.

use super::partition_key::{PartitionKey, Target};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    Block, Column, Compare, Comparison, Filter, FilterKind, Join, JoinKind, Logical, Meaning, Plan, Scalar, Source,
    SublinkKind, Use,
};
use crate::optimizer::report::Decline;

const UNSAFE_TO_COPY: Facts = Facts::VOLATILE.union(Facts::CAN_RAISE).union(Facts::IMAGE_SENSITIVE);

#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum PassKind {
    /// Equalities with other FROM items. They are copied, and the subquery becomes LATERAL.
    Lateral,
    /// Equalities with an outer query's row. They are copied.
    Correlated,
    /// IN or EXISTS tests. They are moved, since a second copy could give another answer.
    SemiJoin,
    /// The subquery is that of an IN test, and no FROM item. It gets a copy of the test's equality.
    IntoSublink,
}

/// Conditions of one WHERE or ON clause that may go into one subquery.
pub(super) struct KeyPass<'a> {
    pub kind: PassKind,
    pub clause: &'a Plan,
    /// Indexes into the clause's conditions.
    pub conditions: Vec<usize>,
    /// The FROM item, or the sublink's block.
    pub subquery: &'a Plan,
    /// Each column of the subquery that the conditions read. All lead to one block.
    pub keys: Vec<(Column, PartitionKey<'a>)>,
}

/// A subquery that a clause tests, and whether the test may pass into it.
pub(super) type Candidate<'a> = (&'a Plan, PassKind, Result<KeyPass<'a>, Decline>);

/// The candidates in each WHERE and ON clause of the block.
pub(super) fn in_block(block: &Plan, target: Target) -> Vec<(&Plan, Candidate<'_>)> {
    let mut candidates = Vec::new();
    for clause in block.own_subplans().filter(|plan| is_where_or_on(plan)) {
        let into_items = into_from_items(clause, target);
        // An IN test that can move into a FROM subquery leaves this clause, so it passes no keys into its own sublink.
        let may_move = |index| into_items.iter().flat_map(|(.., pass)| pass).any(|it| it.conditions.contains(&index));
        let into_sublinks = into_sublinks(clause, target, may_move);
        candidates.extend(into_items.into_iter().chain(into_sublinks).map(|candidate| (clause, candidate)));
    }
    candidates
}

fn is_where_or_on(plan: &Plan) -> bool {
    matches!(plan.logical(), Some(Logical::Filter(Filter { kind: FilterKind::Where, .. }) | Logical::Join(_)))
        && plan.logical().is_some_and(|clause| !clause.conditions().is_empty())
}

pub(super) fn conditions_of(clause: &Plan) -> &[Scalar] {
    clause.logical().map_or(&[], Logical::conditions)
}

/// The join tree that a WHERE or ON clause is about.
pub(super) fn join_tree_of(clause: &Plan) -> &Plan {
    match (clause.logical(), clause.input()) {
        (Some(Logical::Filter(_) | Logical::Apply(_)), Some(input)) => join_tree_of(input),
        _ => clause,
    }
}

fn into_from_items(clause: &Plan, target: Target) -> Vec<Candidate<'_>> {
    let mut candidates = Vec::new();
    for item in join_tree_of(clause).items() {
        let Some(Logical::Subquery(subquery)) = item.logical() else { continue };
        for kind in [PassKind::Lateral, PassKind::Correlated, PassKind::SemiJoin] {
            // PostgreSQL pushes an outer query's value below a grouping by itself, and `cache_subquery` does the rest.
            if (kind, target) == (PassKind::Correlated, Target::Grouping) {
                continue;
            }
            let tests_item = |condition: &Scalar| !condition.reads_only(&|column| column.source != subquery.source);
            let is_of_kind = |condition: &Scalar| kind_of(condition, subquery.source) == Some(kind);
            if conditions_of(clause).iter().any(|it| is_of_kind(it) && tests_item(it)) && target.is_in(item) {
                let may_change = subquery.may_become_lateral.then_some(()).ok_or(Decline::CannotBeLateral);
                candidates.push((item, kind, may_change.and_then(|()| into_item(clause, item, kind, target))));
            }
        }
    }
    candidates
}

fn into_item<'a>(clause: &'a Plan, subquery: &'a Plan, kind: PassKind, target: Target) -> Result<KeyPass<'a>, Decline> {
    if subquery.facts().any(Facts::VOLATILE) {
        return Err(Decline::Volatile);
    }
    let (source, joined_first) = (subquery.source().ok_or(Decline::NotApplicable)?, joined_first(clause, subquery)?);
    let is_available = |column: Column| column.source == source || !joined_first.contains(&column.source);
    let mut pass = KeyPass { kind, clause, conditions: Vec::new(), subquery, keys: Vec::new() };
    let mut reason = target.no_key();
    for (index, condition) in conditions_of(clause).iter().enumerate() {
        if kind_of(condition, source) != Some(kind) || !condition.reads_only(&is_available) {
            continue;
        }
        let columns = condition.columns().into_iter().filter(|column| column.source == source);
        match columns
            .map(|column| Ok((column, PartitionKey::of(target, subquery, column)?)))
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(keys) => {
                pass.conditions.push(index);
                pass.keys.extend(keys);
            }
            Err(declined) => reason = declined,
        }
    }
    let indexed = pass.keys.iter().map(|(_, key)| key).find(|key| key.indexed);
    let ranked = indexed.ok_or(if pass.keys.is_empty() { reason } else { Decline::NoIndex })?.block;
    // The cache reads a key's rows to their end. Stock probes with an outer value too, and may stop at the first row.
    if kind == PassKind::Correlated && reading_can_raise(clause, subquery, source) {
        return Err(Decline::CouldRaise);
    }
    pass.keep_keys_of(ranked, source);
    if pass.conditions.is_empty() { Err(target.no_key()) } else { Ok(pass) }
}

impl KeyPass<'_> {
    /// A subquery that joins two ranked ones has keys of both, and a pass reaches only one.
    fn keep_keys_of(&mut self, ranked: &Plan, subquery: Source) {
        self.keys.retain(|(_, key)| key.block.is(ranked));
        let is_known = |column: Column| column.source != subquery || self.keys.iter().any(|&(key, _)| key == column);
        self.conditions
            .retain(|&index| conditions_of(self.clause).get(index).is_some_and(|it| it.reads_only(&is_known)));
    }
}

/// The items of the outer join around the subquery, which are joined to it before the clause applies, so that it cannot
/// take keys from them. It declines unless the clause drops each row of the subquery that fails it.
fn joined_first(clause: &Plan, subquery: &Plan) -> Result<Vec<Source>, Decline> {
    let restricted = match (clause.logical(), clause.children()) {
        (Some(Logical::Join(Join { kind: JoinKind::Inner, .. }) | Logical::Filter(_)), _) => join_tree_of(clause),
        (Some(Logical::Join(Join { kind: JoinKind::Left, .. })), [_, nullable]) if raises_if_reordered(nullable) => {
            return Err(Decline::CouldRaise);
        }
        (Some(Logical::Join(Join { kind: JoinKind::Left, .. })), [_, nullable]) => nullable,
        _ => return Err(Decline::PreservedSide),
    };
    restricted.non_nullable_items().into_iter().find(|item| item.is(subquery)).ok_or(Decline::PreservedSide)?;
    let mut inputs = restricted.inner_join_cluster().0.into_iter().map(Plan::sources);
    Ok(inputs.find(|sources| subquery.source().is_some_and(|source| sources.contains(&source))).unwrap_or_default())
}

/// PostgreSQL may plan `a LEFT JOIN (b LEFT JOIN c)` as `(a LEFT JOIN b) LEFT JOIN c`, and keys passed from `a` into
/// `b` favor that order. The inner ON clause then meets null-extended rows of `b`.
/// See outer join identity 3 in PostgreSQL's src/backend/optimizer/README.
fn raises_if_reordered(nullable: &Plan) -> bool {
    match nullable.logical() {
        Some(Logical::Join(Join { kind: JoinKind::Left | JoinKind::Right, .. })) => {
            nullable.facts().any(Facts::CAN_RAISE)
        }
        // PostgreSQL plans a subquery with windows, DISTINCT or grouping apart, so its joins stay inside it.
        Some(Logical::Window(_) | Logical::Distinct(_) | Logical::Aggregate(_)) => false,
        _ => nullable.children().iter().any(raises_if_reordered),
    }
}

/// Whether reading the subquery can raise an error. That includes the clause's conditions on partition keys, which
/// PostgreSQL pushes into it.
fn reading_can_raise(clause: &Plan, subquery: &Plan, source: Source) -> bool {
    let is_key = |column: Column| column.source == source && PartitionKey::of(Target::Window, subquery, column).is_ok();
    subquery.facts().any(Facts::CAN_RAISE)
        || conditions_of(clause).iter().any(|it| it.facts().any(Facts::CAN_RAISE) && it.reads_only(&is_key))
}

/// How a condition could pass into the FROM item `source`.
fn kind_of(condition: &Scalar, source: Source) -> Option<PassKind> {
    if condition.facts().any(UNSAFE_TO_COPY) {
        return None;
    }
    let is_own = |column: Column| column.source == source;
    match (condition.meaning(), condition.arguments()) {
        (Meaning::Sublink(..), _) if condition.reads_only(&is_own) => Some(PassKind::SemiJoin),
        (Meaning::Compare(Compare { test: Comparison::Equal, .. }), [left, right]) => {
            let other =
                [(left, right), (right, left)].into_iter().find(|(key, _)| key.as_column().is_some_and(is_own))?.1;
            match other.reads_no_column() {
                _ if other.facts().any(Facts::SUBLINK) => None,
                true => other.facts().any(Facts::OUTER_REFERENCE).then_some(PassKind::Correlated),
                false => other.reads_only(&|column| !is_own(column)).then_some(PassKind::Lateral),
            }
        }
        _ => None,
    }
}

/// For `WHERE value IN (SELECT key FROM ranked)`, where a NULL drops the row as false does.
fn into_sublinks<'a>(clause: &'a Plan, target: Target, may_move: impl Fn(usize) -> bool) -> Vec<Candidate<'a>> {
    let Some(apply) = clause.input().filter(|_| matches!(clause.logical(), Some(Logical::Filter(_)))) else {
        return Vec::new();
    };
    let candidate = |(index, condition): (usize, &Scalar)| {
        let (Meaning::Sublink(SublinkKind::Any, number), [test, ..]) = (condition.meaning(), condition.arguments())
        else {
            return None;
        };
        let (subquery, usage) = Block::sublink_of(apply, number)?;
        let is_equality = matches!(test.meaning(), Meaning::Compare(Compare { test: Comparison::Equal, .. }));
        let is_plain = !test.facts().any(UNSAFE_TO_COPY | Facts::SUBLINK) && !test.reads_no_column();
        (usage == Some(Use::Tested) && is_equality && is_plain && !may_move(index) && target.is_in(subquery))
            .then(|| (subquery, PassKind::IntoSublink, into_sublink(clause, index, subquery, target)))
    };
    conditions_of(clause).iter().enumerate().filter_map(candidate).collect()
}

fn into_sublink<'a>(
    clause: &'a Plan,
    index: usize,
    subquery: &'a Plan,
    target: Target,
) -> Result<KeyPass<'a>, Decline> {
    let column = Source::OUTPUT.column(1);
    match PartitionKey::of(target, subquery, column)? {
        _ if subquery.facts().any(Facts::VOLATILE) => Err(Decline::Volatile),
        // The test's facts do not cover the subquery's side, which it may compare in another way than the window does.
        key if !key.is_equalimage => Err(target.no_key()),
        key if !key.indexed => Err(Decline::NoIndex),
        key => {
            let (conditions, keys) = (vec![index], vec![(column, key)]);
            Ok(KeyPass { kind: PassKind::IntoSublink, clause, conditions, subquery, keys })
        }
    }
}
