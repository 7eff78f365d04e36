//! `join_keys_into_window`
//!
//! ```sql
//! FROM few f JOIN (SELECT *, rank() OVER (PARTITION BY g ...) FROM t) r ON r.g = f.id   -- becomes
//! FROM few f JOIN LATERAL (SELECT *, rank() OVER (PARTITION BY g ...) FROM t WHERE g = f.id) r ON r.g = f.id
//! ```
//!
//! A condition on the partition keys takes or drops whole partitions, so the ranks stay as they are, and an index on
//! those keys finds the few that join. IN and EXISTS tests on the keys move down likewise. The search decides by cost.

use crate::optimizer::analysis::lineage;
use crate::optimizer::decision::TopNClause;
use crate::optimizer::edit::{KeyPass, KeyPassKind};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    BlockId, Column, Compare, Comparison, Filter, FilterKind, Join, JoinKind, Key, Logical, Meaning, Plan, Scalar,
    Source, Use,
};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::{Context, Family, Outcome, Pattern, Phase, Rule};

pub const RULE: Rule = Rule {
    name: "join_keys_into_window",
    phase: Phase::Offer,
    family: Family::TopN,
    pattern: Pattern::Operator(|operator| with_keys_passed(operator).is_some(), &Pattern::Any),
    apply,
};

const UNSAFE_TO_COPY: Facts = Facts::VOLATILE.union(Facts::CAN_RAISE).union(Facts::IMAGE_SENSITIVE);

fn apply(plan: &Plan, _: &Context) -> Outcome {
    let operator = plan.logical().and_then(with_keys_passed).filter(|_| !passes(plan).is_empty());
    Ok(plan.replaced(operator.ok_or(Decline::NotApplicable)?))
}

fn with_keys_passed(operator: &Logical) -> Option<Logical> {
    match operator {
        Logical::Filter(filter @ Filter { kind: FilterKind::Where, passes_keys: false, .. }) => {
            Some(Logical::Filter(Filter { passes_keys: true, ..filter.clone() }))
        }
        Logical::Join(join @ Join { kind: JoinKind::Inner | JoinKind::Left, passes_keys: false, .. }) => {
            Some(Logical::Join(Join { passes_keys: true, ..join.clone() }))
        }
        _ => None,
    }
}

/// Every way to pass conditions of this WHERE or ON clause into a ranked subquery below it.
pub fn passes(plan: &Plan) -> Vec<KeyPass> {
    let restricted = match (plan.logical(), plan.children()) {
        (Some(Logical::Join(Join { kind: JoinKind::Inner, .. }) | Logical::Filter(_)), _) => from_items(plan),
        (Some(Logical::Join(Join { kind: JoinKind::Left, .. })), [_, padded]) if !raises_if_reordered(padded) => padded,
        _ => return Vec::new(),
    };
    let subqueries = restricted.non_nullable_items().into_iter().filter(|input| {
        matches!(input.logical(), Some(Logical::Subquery(subquery)) if subquery.may_become_lateral)
            && !input.facts().any(Facts::VOLATILE)
    });
    let kinds = [KeyPassKind::Lateral, KeyPassKind::Correlated, KeyPassKind::SemiJoin];
    let passes = subqueries.flat_map(|subquery| {
        // The items of an outer join around the subquery are joined to it first, so it cannot take keys from them.
        let is_own = |sources: &Vec<Source>| subquery.sources().iter().all(|source| sources.contains(source));
        let around = restricted.inner_join_cluster().0.into_iter().map(Plan::sources).find(is_own).unwrap_or_default();
        kinds.into_iter().filter_map(move |kind| pass(plan, subquery, &around, kind))
    });
    let passes: Vec<_> = passes.collect();
    // An IN test that moves into a FROM subquery leaves this clause, so it cannot also pass keys into its own sublink.
    let mut into_sublinks = passes_into_sublinks(plan);
    into_sublinks
        .retain(|into| !passes.iter().any(|pass| pass.conditions.iter().any(|it| into.conditions.contains(it))));
    [passes, into_sublinks].concat()
}

/// PostgreSQL may plan `a LEFT JOIN (b LEFT JOIN c)` as `(a LEFT JOIN b) LEFT JOIN c`, and keys passed from `a` into
/// `b` favor that order. The inner ON clause then meets null-extended rows of `b`.
/// See outer join identity 3 in PostgreSQL's src/backend/optimizer/README.
fn raises_if_reordered(padded: &Plan) -> bool {
    let plan = padded.resolved();
    match plan.logical() {
        Some(Logical::Join(Join { kind: JoinKind::Left | JoinKind::Right, .. })) => plan.facts().any(Facts::CAN_RAISE),
        // PostgreSQL plans a subquery with windows, DISTINCT or grouping apart, so its joins stay inside it.
        Some(Logical::Window(_) | Logical::Distinct(_) | Logical::Aggregate(_)) => false,
        _ => plan.children().iter().any(raises_if_reordered),
    }
}

/// For `WHERE value IN (SELECT key FROM ranked)`, where a NULL drops the row as false does.
fn passes_into_sublinks(clause: &Plan) -> Vec<KeyPass> {
    let (Some(Logical::Filter(filter)), Some(input)) = (clause.logical(), clause.input().map(Plan::resolved)) else {
        return Vec::new();
    };
    let Some(Logical::Apply(apply)) = input.logical() else { return Vec::new() };
    let pass = |(index, condition): (usize, &Scalar)| {
        let (Meaning::Sublink(number), [test, ..]) = (condition.meaning(), condition.arguments()) else { return None };
        let is_in = *apply.sublinks.get(number.checked_sub(1)?)? == Some(Use::Tested)
            && matches!(test.meaning(), Meaning::Compare(Compare { test: Comparison::Equal, .. }));
        let is_plain = !test.facts().any(UNSAFE_TO_COPY | Facts::SUBLINK) && !test.reads_no_column();
        let sublink = input.children().get(number)?.resolved();
        (is_in && is_plain && !sublink.facts().any(Facts::VOLATILE)).then_some(())?;
        // The test's facts do not cover the subquery's side, which it may compare in another way than the window does.
        let key = partition_key(sublink, Source::OUTPUT.column(1)).filter(|key| key.indexed && key.is_equalimage)?;
        Some(KeyPass {
            clause: clause.origin(),
            conditions: vec![index],
            subquery: 0,
            path: key.path,
            ranking: key.ranking,
            keys: vec![(1, key.index)],
            kind: KeyPassKind::IntoSublink,
            reads_earlier_items: true,
        })
    };
    filter.conditions.iter().enumerate().filter_map(pass).collect()
}

/// The join tree that a WHERE or ON clause is about.
fn from_items(plan: &Plan) -> &Plan {
    match (plan.resolved().logical(), plan.resolved().input()) {
        (Some(Logical::Filter(_) | Logical::Apply(_)), Some(input)) => from_items(input),
        _ => plan,
    }
}

fn pass(clause: &Plan, subquery: &Plan, around: &[Source], kind: KeyPassKind) -> Option<KeyPass> {
    let source = subquery.logical()?.source()?;
    let (mut conditions, mut keys, mut found) = (Vec::new(), Vec::new(), Vec::<PartitionKey>::new());
    for (index, condition) in clause.logical()?.conditions().iter().enumerate() {
        let is_apart = |column: Column| column.source == source || !around.contains(&column.source);
        if kind_of(condition, source) != Some(kind) || !condition.reads_only(&is_apart) {
            continue;
        }
        let columns: Vec<_> = condition.columns().into_iter().filter(|column| column.source == source).collect();
        let traced: Option<Vec<_>> = columns.iter().map(|&column| partition_key(subquery, column)).collect();
        if let Some(traced) = traced {
            conditions.push(index);
            keys.extend(columns.iter().zip(&traced).map(|(column, key)| (column.position as usize, key.index)));
            found.extend(traced);
        }
    }
    let PartitionKey { path, ranking, .. } = found.into_iter().find(|key| key.indexed)?;
    let sources = from_items(clause).sources();
    let later = sources.rsplit(|item| *item == source).next().unwrap_or_default();
    let passed = conditions.iter().filter_map(|&index| clause.logical()?.conditions().get(index));
    let reads_earlier_items = passed.flat_map(Scalar::columns).all(|column| !later.contains(&column.source));
    // The cache reads a key's rows to their end. Stock probes with an outer value too, and may stop at the first row.
    if kind == KeyPassKind::Correlated && reading_can_raise(clause, subquery, source) {
        return None;
    }
    let (clause, subquery) = (clause.origin(), subquery.origin().item);
    Some(KeyPass { clause, conditions, subquery, path, ranking, keys, kind, reads_earlier_items })
}

/// Counts the clause's conditions on partition keys too, which PostgreSQL pushes into the subquery.
fn reading_can_raise(clause: &Plan, subquery: &Plan, source: Source) -> bool {
    let is_key = |column: Column| column.source == source && partition_key(subquery, column).is_some();
    let mut conditions = clause.logical().into_iter().flat_map(Logical::conditions);
    subquery.facts().any(Facts::CAN_RAISE)
        || conditions.any(|condition| condition.facts().any(Facts::CAN_RAISE) && condition.reads_only(&is_key))
}

fn kind_of(condition: &Scalar, source: Source) -> Option<KeyPassKind> {
    if condition.facts().any(UNSAFE_TO_COPY) {
        return None;
    }
    let is_own = |column: Column| column.source == source;
    match (condition.meaning(), condition.arguments()) {
        (Meaning::Sublink(_), _) if condition.reads_only(&is_own) => Some(KeyPassKind::SemiJoin),
        (Meaning::Compare(Compare { test: Comparison::Equal, .. }), [left, right]) => {
            let other =
                [(left, right), (right, left)].into_iter().find(|(key, _)| key.as_column().is_some_and(is_own))?.1;
            match other.reads_no_column() {
                _ if other.facts().any(Facts::SUBLINK) => None,
                true => other.facts().any(Facts::OUTER_REFERENCE).then_some(KeyPassKind::Correlated),
                false => other.reads_only(&|column| !is_own(column)).then_some(KeyPassKind::Lateral),
            }
        }
        _ => None,
    }
}

/// Whether all of a join tree but one item gives the same rows each time.
fn repeats_apart_from(plan: &Plan, item: &Plan) -> bool {
    let plan = plan.resolved();
    match plan.logical() {
        _ if plan.address() == item.address() => true,
        Some(join @ Logical::Join(_)) => {
            !join.facts().any(Facts::UNREPEATABLE) && plan.children().iter().all(|side| repeats_apart_from(side, item))
        }
        _ => !plan.facts().any(Facts::UNREPEATABLE),
    }
}

struct PartitionKey {
    path: Vec<BlockId>,
    ranking: TopNClause,
    index: usize,
    indexed: bool,
    is_equalimage: bool,
}

/// Follows a column of `plan` down to the WHERE clause of the first block that ranks, if it partitions all that block's
/// windows and DISTINCT ON, and is among its GROUP BY keys.
fn partition_key(mut plan: &Plan, mut column: Column) -> Option<PartitionKey> {
    let (mut path, mut ranking) = (Vec::new(), None);
    loop {
        let place_in = |keys: &[Key]| {
            let index = keys.iter().position(|key| key.standard_column() == Some(column))?;
            Some((index, keys.get(index)?.is_equalimage))
        };
        match plan.logical()? {
            Logical::Aggregate(aggregate) if ranking.is_some() && aggregate.grouping_sets.is_none() => {
                place_in(&aggregate.keys).filter(|_| !plan.facts().any(Facts::UNREPEATABLE))?;
            }
            Logical::Aggregate(_) => return None,
            Logical::Filter(Filter { kind: FilterKind::Having, .. }) => {}
            Logical::Window(windows) if windows.iter().all(|window| place_in(&window.partition).is_some()) => {
                let window = windows.iter().find(|window| window.ranks().next().is_some())?;
                ranking = Some((TopNClause::Window(window.number), place_in(&window.partition)?));
            }
            Logical::Distinct(distinct) if distinct.first_by.is_some() => {
                ranking = Some((TopNClause::DistinctOn, place_in(&distinct.keys)?));
            }
            Logical::Project(_) | Logical::Sort(_) if column.source != Source::COMPUTED => {}
            Logical::Window(_) | Logical::Project(_) => return None,
            _ if ranking.is_some() => break,
            Logical::Subquery(subquery) if !subquery.security_barrier => column.source = Source::OUTPUT,
            Logical::Output(output) => {
                path.push(plan.origin().block);
                column = *output.columns.get(column.index()?)?;
            }
            Logical::Join(_) => {
                let is_holder = |item: &&Plan| item.logical().and_then(Logical::source) == Some(column.source);
                let holder = plan.non_nullable_items().into_iter().find(is_holder)?;
                if !repeats_apart_from(plan, holder) {
                    return None;
                }
                plan = holder;
                continue;
            }
            Logical::Filter(_) | Logical::Apply(_) | Logical::CteAnchor(_) => {}
            _ => return None,
        }
        plan = plan.input()?.resolved();
    }
    // The input is read once for each outer row, and all of them must see the same rows.
    let ((ranking, (index, is_equalimage)), lineage) = (ranking?, lineage::of_column(plan, column));
    let is_safe = !plan.facts().any(Facts::UNREPEATABLE) && !lineage.exposed.any(Facts::CAN_RAISE);
    is_safe.then_some(PartitionKey { path, ranking, index, indexed: lineage.indexed && !lineage.late, is_equalimage })
}
