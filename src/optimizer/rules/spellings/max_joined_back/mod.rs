//! `max_joined_back`
//!
//! ```sql
//! FROM t JOIN (SELECT g, max(v) AS v FROM t GROUP BY g) m USING (g, v)
//! FROM t WHERE (g, v) IN (SELECT g, max(v) FROM t GROUP BY g)
//! FROM t WHERE v = (SELECT max(v) FROM t n WHERE n.g = t.g)   -- all read, in place of t and the subquery,
//! SELECT * FROM (SELECT *, rank() OVER (PARTITION BY g ORDER BY v DESC) AS r
//!                FROM t WHERE g IS NOT NULL AND v IS NOT NULL) ranked WHERE r <= 1
//! ```
//!
//! Each row that ties for the maximum has rank 1, and a NULL key or value equals nothing. The rank is taken under the
//! subquery's filters, and the table's others stay above it. If `v` is unique, as in `id IN (SELECT max(id) ...)`, it
//! names the very row that the subquery saw, so the keys need not be compared, and a NULL key is a group like any other.
//!
//! This file finds the subquery and how it is compared, and [`lookup`] says which rows that leaves.

mod lookup;

use self::lookup::{Link, Lookup};
use super::partner::{check_keys_are_safe, is_read_by, scan_of};
use super::{LOOP_HANDICAP, offer};
use crate::optimizer::plan::{
    Block, Column, Comparison, Distinct, JoinKind, Logical, Meaning, Output, Plan, Scalar, Source, SublinkKind,
};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::first_rows::Table;
use crate::optimizer::rules::first_rows::clauses::{
    filters_of, has_immovable_part, is_nullable, joins_above, reduce_outer_joins, remove_item, remove_sublinks_of,
    take_filters,
};
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "max_joined_back",
    family: Family::TopN,
    trigger: Trigger::any_of(&[
        &[Feature::TableReadTwice, Feature::Extreme],
        &[Feature::CorrelatedLimit, Feature::TableReadTwice],
    ])
    .reading(CatalogDetail::all()),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::BeforeCuts,
        summary: "rank the rows of {subject} in place of looking up each group's first",
        propose,
    },
};

/// A subquery, and the block without it.
type Candidate = (Plan, Result<Block, Decline>);

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    offer(RULE.name, matched, |block, subject| {
        let mut proposals = Vec::new();
        for item in block.items() {
            let Some(table) = scan_of(item).map(|scan| scan.source) else { continue };
            let mut subqueries = block.sublinks.iter().map(|it| &it.plan).chain(block.items().filter_map(Plan::input));
            if !subqueries.any(|subquery| is_read_by(item, subquery)) {
                continue;
            }
            let mut block = block.clone();
            reduce_outer_joins(&mut block, table);
            let tests = filters_of(&block, table);
            let tested = tests.iter().filter_map(|test| without_sublink(&block, item, test, context));
            let joined = block.items().filter_map(|other| without_item(&block, item, other, context));
            proposals.extend(tested.chain(joined).map(|(subquery, block)| {
                let outcome = block.and_then(|block| block.into_plan().ok_or(Decline::NotApplicable));
                let handicap = if subquery.properties().outer.is_empty() { 1.0 } else { LOOP_HANDICAP };
                Proposal { handicap, ..Proposal::new(subject, outcome) }.for_variant((item.origin(), subquery.origin()))
            }));
        }
        Ok(Proposal::legal_or_first(proposals))
    })
}

/// The link that the condition makes, where `position_of` tells which of the subquery's columns a value is.
fn link_in(condition: &Scalar, table: Source, position_of: impl Fn(&Scalar) -> Option<usize>) -> Option<Link> {
    condition.comparisons().find_map(|(own, compare, other)| {
        let column = own.as_column().filter(|column| column.source == table)?;
        Some(Link { column, compare, index: position_of(other)?.checked_sub(1)? })
    })
}

/// For `column = (SELECT ...)` and `(columns) IN (SELECT ...)`.
fn without_sublink(block: &Block, item: &Plan, test: &Scalar, context: &Context) -> Option<Candidate> {
    let (table, &[number]) = (item.source()?, test.sublinks().as_slice()) else { return None };
    let is_scalar = !matches!(test.meaning(), Meaning::Sublink(SublinkKind::Any, _));
    let links = if is_scalar {
        let position_of =
            |value: &Scalar| (value.meaning() == Meaning::Sublink(SublinkKind::Scalar, number)).then_some(1);
        vec![link_in(test, table, position_of)?]
    } else {
        let position_of =
            |value: &Scalar| if let Meaning::SublinkColumn(it) = value.meaning() { Some(it) } else { None };
        let all = test.arguments().first()?;
        let each = if let Scalar::And(parts) = all { parts.as_slice() } else { std::slice::from_ref(all) };
        each.iter().map(|part| link_in(part, table, position_of)).collect::<Option<_>>()?
    };
    let plan = &block.sublink(number).filter(|sublink| is_read_by(item, &sublink.plan))?.plan;
    let lookup = Lookup { subquery: Block::of(plan)?, links, is_scalar };
    let mut rest = block.clone();
    take_filters(&mut rest, table, |condition| condition == test);
    remove_sublinks_of(&mut rest, std::slice::from_ref(test));
    Some((plan.clone(), with_first_rows(&rest, item, &lookup, context)))
}

/// For a subquery in FROM that an inner join links to the table.
fn without_item(block: &Block, item: &Plan, other: &Plan, context: &Context) -> Option<Candidate> {
    let subquery = Block::of(other.input().filter(|body| is_read_by(item, body))?)?;
    let (table, joined, mut rest) = (item.source()?, other.source()?, block.clone());
    reduce_outer_joins(&mut rest, joined);
    let position_of = |value: &Scalar| Some(value.as_column().filter(|column| column.source == joined)?.index()? + 1);
    let link = |it: &Scalar| link_in(it, table, position_of).filter(|link| link.compare.test == Comparison::Equal);
    let filters = filters_of(&rest, joined);
    let links = take_filters(&mut rest, table, |condition| link(condition).is_some());
    let filters_both = links.iter().all(|link| filters.contains(link));
    let lookup = Lookup { subquery, links: links.iter().filter_map(link).collect(), is_scalar: false };
    let is_barrier = matches!(other.logical()?, Logical::Subquery(subquery) if subquery.security_barrier);
    let rewrite = || {
        lookup.check_is_one()?;
        if is_barrier {
            return Err(Decline::SecurityBarrier);
        }
        let is_outer_joined = joins_above(&rest, joined).first().is_some_and(|(join, _)| join.kind != JoinKind::Inner);
        let (could_be_null, conditions) = (is_nullable(&rest, joined), remove_item(&mut rest, joined));
        if is_outer_joined || !filters_both || could_be_null && !conditions.is_empty() {
            return Err(Decline::PreservedSide);
        }
        rest.filter.extend(conditions);
        let rest = reading_table_instead(&rest, joined, table, &lookup)?;
        with_first_rows(&rest, item, &lookup, context)
    };
    Some((other.clone(), { rewrite }()))
}

/// The block, reading the table's columns wherever it read those of the subquery `joined`, which it has lost.
fn reading_table_instead(block: &Block, joined: Source, table: Source, lookup: &Lookup) -> Result<Block, Decline> {
    fn renamed(plan: &Plan, table: Source, rename: &impl Fn(Column) -> Column) -> Option<Plan> {
        let operator = match plan.logical()? {
            Logical::Output(output) => Logical::Output(Output {
                columns: output.columns.iter().copied().map(rename).collect(),
                ..output.clone()
            }),
            item if item.source().is_some() && !plan.children().is_empty() => return Some(plan.clone()),
            Logical::CteProducer(_) => return Some(plan.clone()),
            operator => operator.with_scalars(|value| value.renamed(rename)),
        };
        // An ON clause sees only the items below it.
        let sees_table = !matches!(operator, Logical::Join(_)) || plan.sources().contains(&table);
        (sees_table || Some(&operator) == plan.logical()).then_some(())?;
        let is_block = |child: &Plan| matches!(child.logical(), Some(Logical::Output(_)));
        let children =
            plan.children().iter().map(|it| if is_block(it) { Some(it.clone()) } else { renamed(it, table, rename) });
        Some(Plan::new(operator, children.collect::<Option<_>>()?, plan.origin()))
    }
    if has_immovable_part(block) {
        return Err(Decline::PartsNotModelled);
    }
    let is_read_inside =
        |plan: &Plan| plan.properties().outer.iter().any(|&(of, it)| (of, it.source) == (block.id, joined));
    if block.hidden.iter().any(|it| it.reads(joined)) || block.sublinks.iter().any(|it| is_read_inside(&it.plan)) {
        return Err(Decline::SubqueryIsRead);
    }
    let is_stuck = std::cell::Cell::new(false);
    let rename = |column: Column| {
        let stand_in = (column.source == joined).then(|| lookup.stand_in_for(column, table));
        is_stuck.set(is_stuck.get() || stand_in == Some(None));
        stand_in.flatten().unwrap_or(column)
    };
    let plan = block.clone().into_plan().and_then(|plan| renamed(&plan, table, &rename)).filter(|_| !is_stuck.get());
    let mut block = plan.as_ref().and_then(Block::of).ok_or(Decline::SubqueryIsRead)?;
    if let Some(Distinct { keys, first_by: Some(order) }) = &mut block.distinct {
        order.retain(|key| !keys.iter().any(|distinct| distinct.groups_like(key)));
    }
    Ok(block)
}

/// `block`, which has lost the subquery, with only the rows of the table that the lookup finds.
fn with_first_rows(block: &Block, item: &Plan, lookup: &Lookup, context: &Context) -> Result<Block, Decline> {
    lookup.check_is_one()?;
    let (table, factory) = (Table::of(block, item)?, context.factory);
    let cut = lookup.cut(&table, block.id, &filters_of(block, table.scan.source), factory)?;
    check_keys_are_safe(block, &cut.partition, context)?;
    let body = table.appended(vec![table.first_rows(&cut, factory)?], factory)?;
    let mut block = table.replaced_by(body);
    take_filters(&mut block, table.scan.source, |condition| cut.filter.contains(condition));
    Ok(block)
}
