//! Takes a page of rows before it is joined, so that only the page's keys are passed.
//!
//! ```sql
//! FROM p LEFT JOIN groups g ON g.k = p.id WHERE p.a ORDER BY p.v LIMIT 10   -- becomes
//! FROM (SELECT id, v FROM p WHERE a ORDER BY v LIMIT 10) page LEFT JOIN groups g ON g.k = page.id ORDER BY page.v
//! ```
//!
//! A LEFT JOIN to at most one row neither drops nor repeats a row, so the LIMIT takes the same ones below it.

use std::collections::BTreeSet;

use crate::optimizer::factory::Factory;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Join, JoinKind, Logical, Plan, Scalar};
use crate::optimizer::rules::stacking::{as_result, reading_from};

/// `None` unless the block's topmost joins can wait for its LIMIT.
pub fn with_limit_first(plan: &Plan, factory: &dyn Factory) -> Option<Plan> {
    let block = Block::of(plan).filter(|_| !plan.facts().any(Facts::VOLATILE | Facts::IMMOVABLE))?;
    let keeps_rows =
        block.aggregate.is_none() && block.distinct.is_none() && block.windows.is_empty() && !block.returns_sets();
    let ([tree], true) = (block.from.as_slice(), keeps_rows && block.limit.is_some() && !block.has_lateral_item())
    else {
        return None;
    };
    let order = block.expanded_order();
    let deciding: Vec<_> = block.filter.iter().chain(order.iter().map(|key| &key.value)).collect();
    let (mut rows, mut joins) = (tree, Vec::new());
    while let Some((join, [left, right])) = waiting_join(rows, &deciding) {
        joins.push((join, right, rows.origin()));
        rows = left;
    }
    (!joins.is_empty() && rows.items().into_iter().all(can_move)).then_some(())?;

    let (id, source, sources) = (factory.new_block(), block.unused_source(), rows.sources());
    let mut outer = Block { from: vec![Plan::one_row(block.id)], filter: Vec::new(), limit: None, ..block.clone() };
    let read_above = outer.scalars().into_iter().chain(joins.iter().flat_map(|(join, ..)| join.conditions.clone()));
    let columns = read_above.flat_map(|value| value.columns()).chain(block.output.columns.iter().copied());
    let columns = BTreeSet::from_iter(columns.filter(|column| sources.contains(&column.source)));

    let Block { filter, limit, sublinks, .. } = block.clone();
    let mut page = Block { filter, limit, sublinks, ..Block::select(id, rows.clone(), columns.iter().copied()) };
    page.sort_by(order);
    page.drop_unused_sublinks();
    page.sublinks.iter_mut().for_each(|it| it.plan = reading_from(&it.plan, block.id, id, &|same| Some(same.clone())));

    let results: Vec<_> = columns.into_iter().map(Scalar::Column).collect();
    let read = |value: &Scalar| as_result(value, &results, source);
    outer = outer.with_scalars(&|value| value.with_parts(&read))?;
    outer
        .output
        .columns
        .iter_mut()
        .for_each(|it| *it = read(&Scalar::Column(*it)).and_then(|it| it.as_column()).unwrap_or(*it));
    let page = page.into_plan()?.as_item(block.id, source, Some("page"));
    outer.from = vec![joins.into_iter().rfold(page, |left, (join, right, origin)| {
        let join = Logical::Join(join.clone()).with_scalars(|value| value.with_parts(&read));
        Plan::new(join, vec![left, right.clone()], origin)
    })];
    outer.drop_unused_sublinks();
    outer.sublinks.iter_mut().for_each(|it| it.plan = reading_from(&it.plan, block.id, block.id, &read));
    outer.into_plan()
}

/// The join and its sides, if it is a LEFT JOIN to at most one row, which none of the `deciding` expressions reads.
fn waiting_join<'a>(tree: &'a Plan, deciding: &[&Scalar]) -> Option<(&'a Join, [&'a Plan; 2])> {
    let (Logical::Join(join), [left, right]) = (tree.logical()?, tree.children()) else { return None };
    let source =
        right.source().filter(|&source| join.kind == JoinKind::Left && !deciding.iter().any(|it| it.reads(source)))?;
    let equalities = join.conditions.iter().flat_map(Scalar::equalities);
    let equated = equalities.filter(|(_, compare, value)| compare.transitive && !value.reads(source));
    right
        .properties()
        .is_unique_on(&equated.filter_map(|(own, ..)| own.as_column()).collect())
        .then_some((join, [left, right]))
}

/// Lowering cannot move a view or a sampled table.
fn can_move(item: &Plan) -> bool {
    match item.logical() {
        Some(Logical::Scan(scan)) => !scan.facts.any(Facts::UNREPEATABLE),
        Some(Logical::Subquery(subquery)) => subquery.view.is_none(),
        operator => matches!(operator, Some(Logical::CteConsumer(_))),
    }
}
