//! `lateral_limit`
//!
//! ```sql
//! FROM p, LATERAL (SELECT x FROM t WHERE g = p.id ORDER BY v LIMIT 3) c   -- becomes
//! WITH first AS MATERIALIZED (
//!     SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v) AS n FROM t) ranked WHERE n <= 3)
//! ... FROM p, LATERAL (SELECT x FROM first WHERE g = p.id ORDER BY v LIMIT 3) c
//! ```
//!
//! Without an index, PostgreSQL reads the whole table for each parent. The CTE reads it once, and SharedCteScan finds
//! each parent's rows by key. The subquery stays, wherever it stands, and so still computes its columns only for the
//! rows that it returns. The CTE also ranks the keys that no parent has, so nothing in it may raise an error.

use super::{LOOP_HANDICAP, offer, with_handicap};
use crate::optimizer::analysis::rank_bound;
use crate::optimizer::decision::{Bound, RankFunction};
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Limit, Plan, Scalar, Source};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::first_rows::thinning::{self, Needs, keeps_rows_apart};
use crate::optimizer::rules::first_rows::{Cut, Table, ranked};
use crate::optimizer::rules::implement::SHARED_CTE_SCAN;
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Outcome, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "lateral_limit",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::CorrelatedLimit]]).reading(CatalogDetail::all()),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::ForEachRow,
        summary: "find the first rows of {subject} for all keys at once",
        propose,
    },
};

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    offer(RULE.name, matched, |block, subject| {
        let is_ours = !block.order.is_empty() && block.distinct.is_none() && keeps_rows_apart(&block);
        let limit = block.limit.as_ref().filter(|_| is_ours && !matched.plan().properties().outer.is_empty());
        let limit = limit.ok_or(Decline::NotApplicable)?;
        let cut = Cut {
            order: block.expanded_order(),
            function: if limit.with_ties { RankFunction::Rank } else { RankFunction::RowNumber },
            bound: rows_read(limit, matched.plan(), context.factory)?,
            ..Cut::ONE_ROW
        };
        let needs = Needs { groups: Vec::new(), cuts: vec![cut], may_raise: false };
        let replace = |table: &Table, needs: &Needs, filter: &[Scalar]| looked_up(table, needs, filter, context);
        Ok(with_handicap(LOOP_HANDICAP, thinning::proposals(subject, &block, &needs, &replace)))
    })
}

fn rows_read(limit: &Limit, input: &Plan, factory: &dyn Factory) -> Result<Bound<Scalar>, Decline> {
    let Bound::Limit { count, offset } = rank_bound::of_limit(limit)? else { return Err(Decline::NotApplicable) };
    if let Some((count, offset)) = count.as_integer().zip(offset.as_ref().map_or(Some(0), Scalar::as_integer)) {
        return ranked::first(count.saturating_add(offset), input, factory);
    }
    let value = factory.expression(NewExpression::RowsToLimit(&count, offset.as_ref()), input);
    Ok(Bound::Value { value: value.ok_or(Decline::BoundIsNoInteger)?, strict: false })
}

/// `WITH first AS (the first rows of each key) SELECT * FROM first WHERE the conditions that read the parent`
fn looked_up(table: &Table, needs: &Needs, filter: &[Scalar], context: &Context) -> Outcome {
    let (correlated, filter): (Vec<_>, Vec<_>) =
        filter.iter().cloned().partition(|it| it.facts().any(Facts::OUTER_REFERENCE));
    let key_of = |condition: &Scalar| {
        let mut sides = condition.equalities();
        sides.find(|(key, _, value)| key.is_self_contained() && value.reads_no_column()).map(|(key, ..)| key.clone())
    };
    let keys: Vec<_> = correlated.iter().filter_map(key_of).collect();
    let (Some(cut), false) = (needs.cuts.first(), keys.is_empty()) else { return Err(Decline::NotApplicable) };
    if table.has_index_on(&Vec::from_iter(keys.iter().filter_map(Scalar::as_column)), &filter) {
        return Err(Decline::IndexServesIt);
    }
    // A foreign server may have an index, and shards that no key leads to may not be readable at all.
    if table.scan.remote_role.is_some() {
        return Err(Decline::WidensRemoteScan);
    }
    if keys.len() < correlated.len() {
        return Err(Decline::OuterValueIsNoKey);
    }
    let cut = needs.within_groups(&Cut { partition: [&keys[..], &cut.partition].concat(), ..cut.clone() }, &filter);
    if cut.order.is_empty() {
        return Err(Decline::NoOrderKeyOfTable);
    }
    // Without SharedCteScan, each parent would read all stored rows.
    if context.ctes.have_volatile_neighbours {
        return Err(Decline::Volatile);
    }
    SHARED_CTE_SCAN.allowed(context.settings)?;
    let table = table.also_reading(&correlated);
    let body = table.first_rows(&cut, context.factory)?.into_plan().ok_or(Decline::NotApplicable)?;
    let (producer, reader) = body.stored(context.factory.new_block(), Source::INNER);
    let (ctes, reader) = (vec![producer], table.widened(reader, &correlated, context.factory));
    reader.and_then(|reader| Block { ctes, ..reader }.into_plan()).ok_or(Decline::NotApplicable)
}
