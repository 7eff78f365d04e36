//! `no_newer_row`
//!
//! ```sql
//! FROM t WHERE NOT EXISTS (SELECT FROM t n WHERE n.g = t.g AND n.v > t.v)
//! FROM t LEFT JOIN t n ON n.g = t.g AND n.v > t.v WHERE n.id IS NULL   -- both read, in place of t and the test,
//! SELECT * FROM (SELECT *, rank() OVER (PARTITION BY g ORDER BY v DESC) AS r
//!                FROM t WHERE g IS NOT NULL AND v IS NOT NULL) ranked WHERE r <= 1
//! UNION ALL SELECT * FROM t WHERE g IS NULL OR v IS NULL
//! ```
//!
//! A row has rank 1 exactly if no row of its partition comes before it. Nothing compares with a NULL, so a row with a
//! NULL key or value has no newer row, and is newer than none. Each filter on the newer rows must be one of the table's
//! too, or a row that fails it would have no rank.

use super::newness::order_of;
use super::offer;
use super::partner::{Pairing, Partner, check_keys_are_safe, is_read_by, scan_of};
use crate::optimizer::decision::RankFunction;
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::{Block, Column, Join, JoinKind, Meaning, Origin, Plan, Scalar, Source, SublinkKind};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::first_rows::clauses::{
    columns_read, filters_of, has_immovable_part, is_nullable, joins_above, reduce_outer_joins, remove_item,
    remove_sublinks_of, revise_joins, take_filters,
};
use crate::optimizer::rules::first_rows::thinning::keeps_rows_apart;
use crate::optimizer::rules::first_rows::{Cut, Table};
use crate::optimizer::rules::{
    Action, CatalogDetail, Context, Family, Feature, Match, Proposal, Round, Rule, Trigger, operator,
};

pub const RULE: Rule = Rule {
    name: "no_newer_row",
    family: Family::TopN,
    trigger: Trigger::any_of(&[&[Feature::SelfJoin], &[Feature::TableReadTwice, Feature::Sublink]])
        .reading(CatalogDetail::all()),
    pattern: operator!(Output),
    action: Action::Offer {
        round: Round::BeforeCuts,
        summary: "rank the rows of {subject} in place of looking for newer ones",
        propose,
    },
};

type Candidate = ((Origin, Origin), Result<Block, Decline>);

fn propose(matched: &Match, context: &Context) -> Vec<Proposal> {
    offer(RULE.name, matched, |block, subject| {
        let tables = block.items().filter(|item| scan_of(item).is_some());
        let candidates =
            tables.flat_map(|table| [not_exists(&block, table, context), anti_joins(&block, table, context)].concat());
        let propose = |(variant, block): Candidate| {
            let outcome = block.and_then(|block| block.into_plan().ok_or(Decline::NotApplicable));
            Proposal::new(subject, outcome).for_variant(variant)
        };
        Ok(Proposal::legal_or_first(candidates.map(propose).collect()))
    })
}

/// For each NOT EXISTS that reads the table again.
fn not_exists(block: &Block, item: &Plan, context: &Context) -> Vec<Candidate> {
    let Some(source) = item.source().filter(|_| block.sublinks.iter().any(|it| is_read_by(item, &it.plan))) else {
        return Vec::new();
    };
    let mut block = block.clone();
    reduce_outer_joins(&mut block, source);
    let filters = filters_of(&block, source);
    let above_outer_join = block.filter.iter().filter(|_| is_nullable(&block, source));
    let candidate = |test: &Scalar| {
        let (Meaning::Not, [exists]) = (test.meaning(), test.arguments()) else { return None };
        let Meaning::Sublink(SublinkKind::Exists, number) = exists.meaning() else { return None };
        let plan = &block.sublink(number).filter(|it| test.reads(source) && is_read_by(item, &it.plan))?.plan;
        let mut rest = block.clone();
        let is_filter = !take_filters(&mut rest, source, |condition| condition == test).is_empty();
        rest.filter.retain(|condition| condition != test);
        remove_sublinks_of(&mut rest, std::slice::from_ref(test));
        let subquery = Block::of(plan)?;
        let partner = any_row_counts(&subquery).and_then(|()| Partner::in_subquery(&subquery, None, block.id));
        let newest = partner.and_then(|partner| newest_rows(rest, item, &partner, is_filter, None, context));
        Some(((item.origin(), plan.origin()), newest))
    };
    filters.iter().chain(above_outer_join).filter_map(candidate).collect()
}

/// Checks that the subquery returns a row exactly if one passes its WHERE clause.
fn any_row_counts(subquery: &Block) -> Result<(), Decline> {
    let keeps_first_row = subquery.limit.as_ref().is_none_or(|limit| {
        limit.offset.is_none() && limit.count.as_ref().and_then(Scalar::as_integer).is_some_and(|count| count > 0)
    });
    let is_plain = keeps_first_row && keeps_rows_apart(subquery);
    is_plain.then_some(()).ok_or(Decline::SubqueryDoesMore)
}

/// For each outer join of the table to itself, of which WHERE keeps the rows without a partner.
fn anti_joins(block: &Block, item: &Plan, context: &Context) -> Vec<Candidate> {
    let candidate = |other: &Plan| {
        let (source, scan) = (item.source()?, scan_of(other).filter(|_| !other.is(item) && is_read_by(item, other))?);
        let mut joins = joins_above(block, scan.source).into_iter();
        let (join, _) =
            joins.next().filter(|(join, side)| join.kind != JoinKind::Full && join.kind.null_extends(*side))?;
        let is_about_both = join.conditions.iter().any(|condition| condition.reads(source));
        (is_about_both && joins.all(|(join, side)| !join.kind.null_extends(side))).then_some(())?;
        let tested = |condition: &Scalar| match (condition.meaning(), condition.arguments()) {
            (Meaning::IsNull, [Scalar::Column(column)]) if column.source == scan.source => Some(*column),
            _ => None,
        };
        let (place, column) = block.filter.iter().enumerate().find_map(|(place, it)| Some((place, tested(it)?)))?;
        let mut rest = block.clone();
        rest.filter.remove(place);
        let newest = without_partner(rest, scan.source, context.factory).and_then(|mut rest| {
            reduce_outer_joins(&mut rest, source);
            let (is_filter, tested) = (!is_nullable(&rest, source), Some(column.position));
            newest_rows(rest, item, &Partner::joined(scan, &join.conditions), is_filter, tested, context)
        });
        Some(((item.origin(), other.origin()), newest))
    };
    block.items().filter_map(candidate).collect()
}

/// The block without the joined item. If it reads the item's NULLs, the join stays, and finds nothing.
fn without_partner(block: Block, item: Source, factory: &dyn Factory) -> Result<Block, Decline> {
    if has_immovable_part(&block) {
        return Err(Decline::PartsNotModelled);
    }
    let mut removed = block.clone();
    remove_item(&mut removed, item);
    if columns_read(&removed, item, &removed.output.columns).is_empty() {
        return Ok(removed);
    }
    let mut never = block.join_tree().and_then(|input| factory.expression(NewExpression::False, &input));
    let mut kept = block;
    revise_joins(&mut kept, item, &mut |join, _| {
        never.take().into_iter().for_each(|never| join.conditions = vec![never]);
    });
    Ok(kept)
}

/// `block`, which has lost the test, with only the rows of the table that have no partner. The test stood in a clause
/// that filters the table, or else in WHERE. For a join, `tested` is the column whose NULL stood for "no partner".
fn newest_rows(
    mut block: Block,
    item: &Plan,
    partner: &Partner,
    is_filter: bool,
    tested: Option<i32>,
    context: &Context,
) -> Result<Block, Decline> {
    let (source, filters) = item.source().map(|it| (it, filters_of(&block, it))).ok_or(Decline::NotApplicable)?;
    let (table, factory) = (Table::of(&block, item)?, context.factory);
    let pairing = partner.paired_with(&table, &filters)?;
    if pairing.keys.is_empty() || pairing.others.is_empty() {
        return Err(Decline::NotApplicable);
    }
    if !pairing.filter.iter().all(|condition| filters.contains(condition)) {
        return Err(Decline::OtherFilters);
    }
    pairing.check_remote_filters(&table, &filters)?;
    let order = order_of(&pairing, &table)?;
    let compared: Vec<_> = pairing.keys.iter().copied().chain(order.first().map(|&(column, _)| column)).collect();
    let not_null = table.not_null(&pairing.filter);
    let has_value = |column: Column| column.position < 0 || compared.contains(&column) || not_null.contains(&column);
    if !tested.is_none_or(|position| has_value(table.column(position))) {
        return Err(Decline::TestedColumnIsNullable);
    }
    if !is_filter && !keeps_a_row_for_each_parent(&block, &table, &pairing) {
        return Err(Decline::PreservedSide);
    }
    check_keys_are_safe(&block, &Vec::from_iter(pairing.keys.iter().copied().map(Scalar::Column)), context)?;
    let nullable: Vec<_> =
        compared.into_iter().filter(|column| !not_null.contains(column)).map(Scalar::Column).collect();
    let body = table.appended(parts(&table, &pairing, &order, &nullable, &filters, factory)?, factory)?;
    block = table.replaced_by(body);
    take_filters(&mut block, source, |condition| pairing.filter.contains(condition));
    Ok(block)
}

/// The newest rows, and then those with a NULL in a compared column, if any of them can pass `filters`.
fn parts(
    table: &Table,
    pairing: &Pairing,
    order: &[(Column, bool)],
    nullable: &[Scalar],
    filters: &[Scalar],
    factory: &dyn Factory,
) -> Result<Vec<Block>, Decline> {
    let order = order.iter().map(|&(column, descending)| factory.key(&Scalar::Column(column), descending, table.plan));
    let cut = Cut {
        filter: pairing.filter.clone(),
        partition: pairing.keys.iter().copied().map(Scalar::Column).collect(),
        order: order.collect::<Option<_>>().ok_or(Decline::KeyIsNoColumn)?,
        function: RankFunction::Rank,
        ..Cut::ONE_ROW
    };
    let mut parts = vec![table.first_rows(&table.without_nulls(cut.simplified(), nullable, factory)?, factory)?];
    let rejected = table.not_null(filters);
    let may_be_null = nullable.iter().filter(|value| !value.as_column().is_some_and(|it| rejected.contains(&it)));
    let tests = may_be_null.map(|value| factory.expression(NewExpression::IsNull(value), table.plan));
    let tests: Vec<_> = tests.collect::<Option<_>>().ok_or(Decline::KeyIsNoColumn)?;
    if !tests.is_empty() {
        parts.push(table.rows_where(&[pairing.filter.clone(), vec![Scalar::Or(tests)]].concat(), factory)?);
    }
    Ok(parts)
}

/// For a test in WHERE, above the one outer join that null-extends the table. A parent whose partners all failed the
/// test would vanish, where with fewer rows in the table it is null-extended. That cannot happen if the join takes
/// whole groups, since each group keeps a row.
fn keeps_a_row_for_each_parent(block: &Block, table: &Table, pairing: &Pairing) -> bool {
    let takes_groups = |join: &Join| {
        let mut conditions = join.conditions.iter();
        join.kind != JoinKind::Full
            && conditions.all(|it| pairing.is_about_keys(it, table) || pairing.filter.contains(it))
    };
    let joins = joins_above(block, table.scan.source);
    let mut joins = joins.iter().map(|(join, side)| (join, join.kind.null_extends(*side)));
    joins.next().is_some_and(|(join, null_extends)| null_extends && takes_groups(join))
        && joins.all(|(_, null_extends)| !null_extends)
}
