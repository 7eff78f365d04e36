//! Puts a bound on a rank into SQL.

use crate::optimizer::decision::Bound;
use crate::optimizer::factory::{Factory, NewExpression};
use crate::optimizer::plan::{Block, Column, Comparison, Plan, Scalar, Source};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::stacking::{as_result, columns_needed, moved_onto};

/// `SELECT columns FROM (ranked) WHERE rank <= bound`, where the rank is the last column of `ranked`, and is left out.
pub fn within_bound(ranked: Block, bound: &Bound<Scalar>, factory: &dyn Factory) -> Result<Block, Decline> {
    let reads_function = |value: &Scalar| !value.reads_only(&|column| ranked.window_function(column).is_none());
    let raises_on_null =
        |value: &Scalar| value.can_raise_on_row() && !value.propagates_nulls() && reads_function(value);
    if ranked.projections.iter().any(|projection| raises_on_null(&projection.value)) {
        return projected_within_bound(ranked, bound, factory);
    }
    let ranked = ranked.into_plan().ok_or(Decline::NotApplicable)?;
    let mut best = Block::around(factory.new_block(), &ranked, Some("ranked"));
    let rank = best.output.columns.pop().ok_or(Decline::NotApplicable)?;
    with_bound(best, rank, bound, factory)
}

/// The same with the projections computed above the bound. PostgreSQL may compute those beside a window for the first
/// row past its run condition, with NULL for each window function.
fn projected_within_bound(mut ranked: Block, bound: &Bound<Scalar>, factory: &dyn Factory) -> Result<Block, Decline> {
    let (id, from, sublinks) = (ranked.id, vec![Plan::one_row(ranked.id)], ranked.sublinks.clone());
    let (projections, output) = (std::mem::take(&mut ranked.projections), ranked.output.clone());
    let upper = Block { id, from, sublinks, projections, output, ..Block::default() };
    ranked.output.columns = columns_needed(&upper);
    if !ranked.order.is_empty() || !ranked.ctes.is_empty() || !ranked.reads_only_groups() {
        return Err(Decline::CouldRaise);
    }
    ranked.drop_unused_sublinks();
    let (id, results) =
        (factory.new_block(), Vec::from_iter(ranked.output.columns.iter().copied().map(Scalar::Column)));
    let item = ranked.into_plan().ok_or(Decline::NotApplicable)?.as_item(id, Source::INNER, Some("ranked"));
    let mut best = moved_onto(upper, id, item, &|value| as_result(value, &results, Source::INNER))?;
    let rank = best.output.columns.pop().ok_or(Decline::NotApplicable)?;
    let best = with_bound(best, rank, bound, factory)?.into_plan().ok_or(Decline::NotApplicable)?;
    Ok(Block::around(factory.new_block(), &best, None))
}

/// The block, with `rank <= bound` added to its WHERE clause.
pub fn with_bound(
    mut block: Block,
    rank: Column,
    bound: &Bound<Scalar>,
    factory: &dyn Factory,
) -> Result<Block, Decline> {
    let test = block.join_tree().and_then(|input| rank_test(&Scalar::Column(rank), bound, &input, factory));
    block.filter.push(test.ok_or(Decline::BoundIsNoInteger)?);
    Ok(block)
}

/// A bound of so many ranks.
pub fn first(ranks: i64, input: &Plan, factory: &dyn Factory) -> Result<Bound<Scalar>, Decline> {
    if ranks <= 1 {
        return Ok(Bound::One);
    }
    let value = factory.expression(NewExpression::Bigint(ranks), input).ok_or(Decline::BoundIsNoInteger)?;
    Ok(Bound::Value { value, strict: false })
}

/// `None` unless the bound consists of integers and their arrays, which alone share the operator family of a rank.
fn rank_test(rank: &Scalar, bound: &Bound<Scalar>, input: &Plan, factory: &dyn Factory) -> Option<Scalar> {
    let make = |wanted| factory.expression(wanted, input);
    let each = |parts: &[_]| parts.iter().map(|part| rank_test(rank, part, input, factory)).collect::<Option<_>>();
    let (limit, test) = match bound {
        Bound::Least(parts) => return each(parts).map(Scalar::And),
        Bound::Greatest(parts) => return each(parts).map(Scalar::Or),
        Bound::One => (&factory.expression(NewExpression::Bigint(1), input)?, Comparison::LessOrEqual),
        Bound::Value { value, strict } => (value, if *strict { Comparison::Less } else { Comparison::LessOrEqual }),
        Bound::Limit { .. } | Bound::RunCondition => return None,
    };
    make(NewExpression::Compare(rank, test, limit)).or_else(|| make(NewExpression::CompareAny(rank, test, limit)))
}
