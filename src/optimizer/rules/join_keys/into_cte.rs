//! `join_keys_into_cte`
//!
//! ```sql
//! WITH r AS (SELECT g, sum(v) FROM t GROUP BY g) ... few f JOIN r ON r.g = f.id WHERE f.x = 1 ...   -- becomes
//! WITH r AS (SELECT g, sum(v) FROM t WHERE g IN (SELECT id FROM few WHERE x = 1 UNION ALL ...) GROUP BY g) ...
//! ```
//!
//! A stored CTE that ranks or groups needs only the keys that its readers join, if every reader brings a
//! [key set](super::key_set). It is still computed once, so all readers see the same tie-breaks.

use std::collections::BTreeSet;

use super::key_set;
use super::normalize::normalized;
use super::partition_key::{PartitionKey, Target};
use crate::optimizer::analysis::early_errors::derived_value_can_raise;
use crate::optimizer::analysis::equivalence::have_same_rows;
use crate::optimizer::analysis::walk::walk;
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::{Block, Column, CteId, CteProducer, Logical, Plan, Scalar, Source};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::{
    Action, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "join_keys_into_cte",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::RereadCte]]),
    pattern: operator!(CteProducer),
    action: Action::Offer {
        round: Round::BeforeCuts,
        summary: "compute only the keys of {subject} that join",
        propose,
    },
};

/// Each adds a subquery to plan and to run.
const MOST_READERS: usize = 16;

struct Reader {
    source: Source,
    block: Block,
    /// The blocks around that one.
    enclosing: Vec<Plan>,
    /// Each column that it is joined on, and the value that it is joined to.
    joined: Vec<(Column, Scalar)>,
}

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    let Some(body) = matched.plan().input() else { return Vec::new() };
    vec![key_set::proposal(Subject::Rewrite(RULE.name, body.origin().block), restricted(matched, body, context))]
}

fn restricted(matched: &Match, body: &Plan, context: &Context) -> Outcome {
    let producer = matched.operator::<CteProducer>()?;
    let targets: Vec<_> = [Target::Window, Target::Grouping].into_iter().filter(|it| it.is_in(body)).collect();
    if targets.is_empty() || producer.references > MOST_READERS {
        return Err(Decline::NotApplicable);
    }
    let readers = readers_of(producer.cte, context.place()?.enclosing, context.factory);
    let positions = BTreeSet::from_iter(readers.iter().flat_map(|it| &it.joined).map(|(column, _)| column.position));
    let mut reason = Decline::NotApplicable;
    for column in positions.into_iter().map(|position| Column { source: Source::OUTPUT, position }) {
        let Some(key) = targets.iter().find_map(|&target| PartitionKey::of(target, body, column).ok()) else {
            continue;
        };
        context.ctes.get(producer.cte)?.is_rewritable()?;
        if context.ctes.have_volatile_neighbours {
            return Err(Decline::Volatile);
        }
        match keys_of_all(&readers, column.position, context.factory) {
            Ok(keys) => return Ok(matched.plan().with_replaced(key.block, &key.restricted_to(keys, context.factory)?)),
            Err(declined) => reason = declined,
        }
    }
    Err(reason)
}

/// `enclosing` ends with the block that owns the CTE.
fn readers_of(cte: CteId, enclosing: &[Plan], factory: &dyn Factory) -> Vec<Reader> {
    let (Some((owner, outside)), mut readers) = (enclosing.split_last(), Vec::new()) else { return Vec::new() };
    walk(owner, &mut |plan, place| {
        if let (Some(Logical::CteConsumer(reader)), Some((own, around))) =
            (plan.logical(), place.enclosing.split_last())
            && reader.cte == cte
        {
            let block = Block::of(&normalized(own, factory)).unwrap_or_default();
            let joined = key_set::joined_columns(&block, reader.source);
            readers.push(Reader { source: reader.source, block, enclosing: [outside, around].concat(), joined });
        }
        plan.clone()
    });
    readers
}

/// The key sets of the readers, appended. One that is joined to another's key needs none of its own.
fn keys_of_all(readers: &[Reader], position: i32, factory: &dyn Factory) -> Outcome {
    let values = |reader: &Reader| {
        Vec::from_iter(reader.joined.iter().filter(|(it, _)| it.position == position).map(|(_, value)| value.clone()))
    };
    let own_keys = |reader: &Reader| {
        let keys = |value| key_set::for_join(&reader.block, reader.source, &value, &reader.enclosing, factory).ok();
        values(reader).into_iter().find_map(keys)
    };
    let key_sets: Vec<_> = readers.iter().map(own_keys).collect();
    let follows = |reader: &Reader, (other, keys): (&Reader, &Option<Plan>)| {
        let key = Scalar::Column(Column { source: other.source, position });
        let is_safe = || {
            !derived_value_can_raise(
                &[&reader.enclosing[..], &Vec::from_iter(reader.block.clone().into_plan())].concat(),
            )
        };
        keys.is_some() && other.block.id == reader.block.id && values(reader).contains(&key) && is_safe()
    };
    let all = || readers.iter().zip(&key_sets);
    if !all().all(|(reader, keys)| keys.is_some() || all().any(|other| follows(reader, other))) {
        return Err(Decline::ReaderWithoutKeys);
    }
    let mut branches: Vec<Plan> = Vec::new();
    for keys in key_sets.into_iter().flatten() {
        let is_known = branches.iter().any(|it| have_same_rows(it, &keys, (it.origin().block, keys.origin().block)));
        branches.extend((!is_known).then_some(keys));
    }
    let typed_null = |keys: &Plan| {
        factory.expression(NewExpression::NullLike(&Scalar::Column(*Block::of(keys)?.output.columns.first()?)), keys)
    };
    match branches.as_slice() {
        [only] => Ok(only.clone()),
        [first, ..] if branches.iter().all(|keys| typed_null(keys) == typed_null(first)) => {
            Block::union_all(factory.new_block(), branches).into_plan().ok_or(Decline::NotApplicable)
        }
        _ => Err(Decline::ReaderWithoutKeys),
    }
}
