//! `group_subquery_once` and `store_subquery_rows`
//!
//! ```sql
//! (SELECT count(*) FROM t WHERE g = p.id AND a)   -- becomes
//! WITH groups AS MATERIALIZED (SELECT g, count(*) AS n FROM t
//!                              WHERE a AND g IN (SELECT id FROM p WHERE ...) GROUP BY g)
//! ... (SELECT coalesce(n, 0) FROM (SELECT) one LEFT JOIN groups ON g = p.id)
//! ```
//!
//! Without an index, PostgreSQL reads the whole table for each outer row. The CTE reads it once, and SharedCteScan
//! finds each row's group by key. The subquery stays, wherever it stands, so a second row is still an error, and its
//! results are computed only when they are asked for. A key without rows gets what the aggregates give over none.
//!
//! The CTE may compute keys that nobody asks for, so nothing in it may raise an error. If an aggregate could, or the
//! subquery has none or reads the outer row in other ways too, the second rule stores the rows themselves, and leaves
//! the rest in the subquery.

use super::is_planned_apart;
use super::reading::Reading;
use crate::optimizer::analysis::early_errors::derived_value_can_raise;
use crate::optimizer::analysis::lineage;
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{
    AggregateCall, Block, BlockId, Column, EmptyValue, Join, JoinKind, Logical, Plan, Scalar,
};
use crate::optimizer::report::{Decline, Subject};
use crate::optimizer::rules::implement::SHARED_CTE_SCAN;
use crate::optimizer::rules::join_keys::key_set;
use crate::optimizer::rules::stacking::{above_groups, as_result, columns_needed, moved_onto, return_groups};
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const GROUPED: Rule = Rule {
    name: "group_subquery_once",
    family: Family::Cte,
    trigger: Trigger::any_of(&[&[Feature::CorrelatedSubquery]]).reading(CatalogDetail::INDEXES),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::ForEachRow,
        summary: "aggregate {subject} for all keys at once",
        propose: |matched, context| {
            offer(GROUPED.name, GROUPING_HANDICAPS, matched, context, |subquery| subquery.grouped())
        },
    },
};

pub const STORED: Rule = Rule {
    name: "store_subquery_rows",
    action: Action::Offer {
        round: Round::ForEachRow,
        summary: "read the rows of {subject} for all keys at once",
        propose: |matched, context| {
            offer(STORED.name, STORING_HANDICAPS, matched, context, |subquery| subquery.stored())
        },
    },
    ..GROUPED
};

/// With a key set, and without. A unit of cost takes about two microseconds in a scan that is repeated and rejects
/// nearly every row, five in one that groups its rows, and twenty where a whole table is stored and indexed on disk.
const GROUPING_HANDICAPS: (f64, f64) = (2.5, 2.5);
const STORING_HANDICAPS: (f64, f64) = (4.0, 10.0);

const UNSAFE_FOR_ALL_KEYS: Facts = Facts::CAN_RAISE.union(Facts::VOLATILE);

/// Where there is a key set, it is offered with and without that: listing the keys may take longer than it saves.
fn offer(
    rule: &'static str,
    (narrowed, whole): (f64, f64),
    matched: &Match,
    context: &Context,
    rewrite: fn(&Subquery) -> Outcome,
) -> Vec<Proposal> {
    let subject = Subject::Rewrite(rule, matched.plan().origin().block);
    let mut subquery = match Subquery::of(matched.plan(), context) {
        Ok(subquery) => subquery,
        Err(reason) => return vec![Proposal::new(subject, Err(reason))],
    };
    let proposal = |variant, subquery: &Subquery| {
        let handicap = if subquery.asked_for.is_some() { narrowed } else { whole };
        Proposal { variant, handicap, ..Proposal::new(subject, rewrite(subquery)) }
    };
    let mut proposals = vec![proposal(0, &subquery)];
    if subquery.asked_for.take().is_some() {
        proposals.push(proposal(1, &subquery));
    }
    proposals
}

/// A correlated subquery that reads all of its inputs for each outer row.
struct Subquery<'a> {
    reading: Reading,
    /// Each equality with an outer value: the subquery's own side, the outer side, and the condition.
    keys: Vec<(Scalar, Scalar, Scalar)>,
    /// One of the keys, and its [key set](key_set).
    asked_for: Option<(Scalar, Plan)>,
    context: &'a Context<'a>,
}

impl<'a> Subquery<'a> {
    fn of(plan: &Plan, context: &'a Context) -> Result<Self, Decline> {
        let enclosing = context.place()?.enclosing;
        let reading =
            runs_for_each_row(plan, enclosing).then(|| Reading::of(plan)).flatten().ok_or(Decline::NotApplicable)?;
        let as_key = |condition: &Scalar| {
            let is_outer =
                |it: &Scalar| it.reads_no_column() && !it.outer_columns().is_empty() && it.sublinks().is_empty();
            let mut sides =
                condition.equalities().filter(|(key, ..)| key.is_self_contained() && !key.reads_no_column());
            let (key, _, value) = sides.find(|(_, compare, value)| compare.transitive && is_outer(value))?;
            Some((key.clone(), value.clone(), condition.clone()))
        };
        let keys: Vec<_> = reading.conditions.iter().filter_map(as_key).collect();
        // A stored CTE is read by key already, and may not be in scope at the top of the statement.
        let is_cte = |it: &Logical| matches!(it, Logical::CteConsumer(_)) || it.is_work_table();
        if keys.is_empty() || plan.operators().any(is_cte) || reading.block.output.cache.is_some() {
            return Err(Decline::NotApplicable);
        }
        if keys.iter().filter_map(|(key, ..)| key.as_column()).any(|key| starts_index(&reading.block, key)) {
            return Err(Decline::IndexServesIt);
        }
        // Shards that no key leads to may not be readable, and a remote view may raise an error on other rows.
        if plan.operators().any(|it| matches!(it, Logical::Scan(scan) if scan.remote_role.is_some())) {
            return Err(Decline::WidensRemoteScan);
        }
        // Without SharedCteScan, each outer row would read all stored rows.
        if plan.facts().any(Facts::VOLATILE) || context.ctes.have_volatile_neighbours {
            return Err(Decline::Volatile);
        }
        SHARED_CTE_SCAN.allowed(context.settings)?;
        let in_inputs =
            reading.inputs.iter().flat_map(Plan::own_subplans).filter_map(Plan::logical).flat_map(Logical::scalars);
        let mut inner_blocks = reading.inputs.iter().flat_map(|input| &input.properties().outer);
        if { in_inputs }.any(|it| reading.reads_outer_row(it))
            || inner_blocks.any(|&(block, _)| block != reading.block.id)
        {
            return Err(Decline::OuterValueIsNoKey);
        }
        let results = reading.block.output.columns.iter().copied().map(Scalar::Column);
        if reading.facts_of_inputs(&Vec::from_iter(results.chain(reading.block.scalars()))).any(UNSAFE_FOR_ALL_KEYS) {
            return Err(Decline::EvaluatesMore);
        }
        let asked_for = keys_asked_for(&reading.block, &keys, enclosing, context.factory);
        Ok(Self { reading, keys, asked_for, context })
    }

    fn factory(&self) -> &dyn Factory {
        self.context.factory
    }

    /// Whether the CTE can test the condition.
    fn is_for_all_keys(&self, condition: &Scalar) -> bool {
        !self.reading.reads_outer_row(condition) && !condition.facts().any(UNSAFE_FOR_ALL_KEYS)
    }

    /// The conditions that stay in the subquery.
    fn remaining(&self) -> Vec<Scalar> {
        self.reading.conditions.iter().filter(|condition| !self.is_for_all_keys(condition)).cloned().collect()
    }

    fn grouped(&self) -> Outcome {
        let (Reading { block, plan, .. }, factory) = (&self.reading, self.factory());
        let mut aggregate = block.aggregate.clone().ok_or(Decline::NotApplicable)?;
        let remaining = self.remaining();
        let is_lookup = |it: &Scalar| it.reads_no_column() || self.keys.iter().any(|(.., condition)| condition == it);
        let computed =
            || aggregate.keys.iter().map(|it| &it.value).chain(aggregate.calls.iter().map(|it| &it.definition.value));
        if computed().chain(remaining.iter().filter(|it| !is_lookup(it))).any(|it| self.reading.reads_outer_row(it)) {
            return Err(Decline::OuterValueIsNoKey);
        }
        if computed().any(|it| it.facts().any(UNSAFE_FOR_ALL_KEYS)) || !remaining.iter().all(is_lookup) {
            return Err(Decline::EvaluatesMore);
        }
        let needs_empty_row = aggregate.keys.is_empty();
        // In an ON clause, a condition on outer values alone no longer comes before a key that it guards.
        if needs_empty_row && remaining.len() > 1 && remaining.iter().any(|it| it.facts().any(Facts::CAN_RAISE)) {
            return Err(Decline::EvaluatesMore);
        }
        for (key, ..) in &self.keys {
            let key = factory.key(key, false, plan).ok_or(Decline::KeyIsNoColumn)?;
            aggregate.keys.extend((!aggregate.keys.iter().any(|known| known.groups_like(&key))).then_some(key));
        }
        let mut groups = Block { aggregate: Some(aggregate), ..self.rows_asked_for()? };
        let results = return_groups(&mut groups);
        let (id, source) = (factory.new_block(), block.unused_source());
        let (producer, stored) = finished(groups)?.stored(id, source);
        let read = |value: &Scalar| as_result(value, &results, source);
        let lookup = remaining.iter().map(|condition| condition.with_parts(&read)).collect();
        let reader = if needs_empty_row {
            self.reader_of_one_row(id, stored, lookup, &read)?
        } else {
            let reader = moved_onto(above_groups(block), id, stored, &read)?;
            Block { filter: [lookup, reader.filter.clone()].concat(), ..reader }
        };
        Block { ctes: vec![producer], ..reader }.into_plan().ok_or(Decline::NotApplicable)
    }

    /// `SELECT ... FROM (SELECT) LEFT JOIN stored ON lookup`
    fn reader_of_one_row(
        &self,
        id: BlockId,
        stored: Plan,
        lookup: Vec<Scalar>,
        read: &impl Fn(&Scalar) -> Option<Scalar>,
    ) -> Result<Block, Decline> {
        let (block, factory) = (&self.reading.block, self.factory());
        let filled = |call: &AggregateCall| {
            let column = Scalar::Column(call.definition.column);
            let value = match call.over_no_rows.ok_or_else(|| Decline::UnknownOverNoRows(call.name.clone()))? {
                EmptyValue::Null => Some(column.clone()),
                EmptyValue::Zero => factory
                    .expression(NewExpression::Bigint(0), &self.reading.plan)
                    .and_then(|zero| factory.expression(NewExpression::Coalesce(&column, &zero), &self.reading.plan)),
            };
            Ok((column, value.ok_or(Decline::NotApplicable)?.with_parts(read)))
        };
        let values: Vec<_> =
            block.aggregate.iter().flat_map(|it| &it.calls).map(filled).collect::<Result<_, Decline>>()?;
        let nothing = factory.new_block();
        let one_row = Block::select(nothing, Plan::one_row(nothing), []).into_plan().ok_or(Decline::NotApplicable)?;
        let source = Block::select(id, stored.clone(), []).unused_source();
        let join = Logical::Join(Join { kind: JoinKind::Left, conditions: lookup });
        let from = Plan::new(join, vec![one_row.as_item(id, source, Some("one_row")), stored], id.into());
        let upper = Block { order: Vec::new(), distinct: None, ..above_groups(block) };
        moved_onto(upper, id, from, &|value| {
            values.iter().find(|(it, _)| it == value).map(|(_, filled)| filled.clone())
        })
    }

    fn stored(&self) -> Outcome {
        let (block, remaining) = (&self.reading.block, self.remaining());
        // The groups are fewer to store.
        if self.grouped().is_ok() && GROUPED.allowed(self.context.settings).is_ok() {
            return Err(Decline::NotApplicable);
        }
        // A join may have kept the other keys' rows from a condition, which a single scan could test first.
        if block.items().nth(1).is_some() && remaining.iter().any(Scalar::can_raise_on_row) {
            return Err(Decline::EvaluatesMore);
        }
        // SQL lets a block read any column of a table whose key it groups by, but not of a CTE.
        if !block.reads_only_groups() {
            return Err(Decline::ReadsUngroupedColumn);
        }
        let upper = Block { filter: remaining, ..block.clone() };
        let mut rows = self.rows_asked_for()?;
        rows.output.columns = columns_needed(&upper);
        let results: Vec<_> = rows.output.columns.iter().copied().map(Scalar::Column).collect();
        let (id, source) = (self.factory().new_block(), block.unused_source());
        let (producer, stored) = finished(rows)?.stored(id, source);
        let reader = moved_onto(upper, id, stored, &|value| as_result(value, &results, source))?;
        Block { ctes: vec![producer], ..reader }.into_plan().ok_or(Decline::NotApplicable)
    }

    fn rows_asked_for(&self) -> Result<Block, Decline> {
        let mut rows = self.reading.rows(&|it| self.is_for_all_keys(it)).ok_or(Decline::NotApplicable)?;
        if let Some((key, keys)) = self.asked_for.clone() {
            key_set::restrict(&mut rows, &key, keys, self.factory()).ok_or(Decline::KeyIsNoColumn)?;
        }
        Ok(rows)
    }
}

/// `None` also if a row whose key is not listed could raise an error on the values over no rows.
fn keys_asked_for(
    own: &Block,
    keys: &[(Scalar, Scalar, Scalar)],
    enclosing: &[Plan],
    factory: &dyn Factory,
) -> Option<(Scalar, Plan)> {
    if own.aggregate.is_some() && own.facts_of_results().any(Facts::CAN_RAISE) || derived_value_can_raise(enclosing) {
        return None;
    }
    keys.iter().find_map(|(key, value, _)| {
        let (asker, _) = *value.outer_columns().first()?;
        // An UPDATE or a row lock may meet a newer version of a row, with a key that the snapshot lacks.
        let block = Block::of(enclosing.iter().find(|it| it.origin().block == asker)?)
            .filter(|it| it.side_effects.is_none())?;
        let as_own =
            |block, column| if block == asker { Scalar::Column(column) } else { Scalar::Outer { block, column } };
        Some((key.clone(), key_set::values_of(&block, &value.with_outer_columns(&as_own), factory).ok()?))
    })
}

fn finished(mut block: Block) -> Outcome {
    block.drop_unused_sublinks();
    block.into_plan().ok_or(Decline::NotApplicable)
}

/// Whether the block, or one between it and the block whose row it reads, is planned apart.
fn runs_for_each_row(plan: &Plan, enclosing: &[Plan]) -> bool {
    let blocks = std::iter::once(plan).chain(enclosing.iter().rev());
    let mut links = blocks.zip(enclosing.iter().rev()).take_while(|(block, _)| !block.properties().outer.is_empty());
    links.any(|(block, parent)| is_planned_apart(block, parent))
}

fn starts_index(block: &Block, key: Column) -> bool {
    block.items().filter(|item| item.source() == Some(key.source)).any(|item| match item.logical() {
        Some(Logical::Scan(scan)) => scan.relation.starts_index(key.position),
        _ => lineage::of_column(item, key).indexed,
    })
}
