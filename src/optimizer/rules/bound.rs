//! Reads an upper bound on a rank out of conditions or a LIMIT.

use crate::optimizer::decision::Bound;
use crate::optimizer::facts::Facts;
use crate::optimizer::plan::{Column, Compare, Comparison, Limit, Meaning, Scalar};
use crate::optimizer::report::Decline;

/// A value with any of these cannot be evaluated once, below the window, in place of where it was written.
const TIED_TO_ITS_PLACE: [Facts; 4] = [Facts::VOLATILE, Facts::OUTER_REFERENCE, Facts::SUBLINK, Facts::RETURNS_SET];

fn can_travel(value: &Scalar) -> bool {
    value.reads_no_column() && !value.facts().any(TIED_TO_ITS_PLACE.into_iter().collect())
}

/// A bound that every row which passes all `conditions` obeys.
pub fn of_conditions(conditions: &[Scalar], rank: Column) -> Option<Bound<Scalar>> {
    let bounds: Vec<_> = conditions.iter().filter_map(|condition| of_condition(condition, rank, false)).collect();
    combine(bounds, Bound::Least)
}

fn combine(mut bounds: Vec<Bound<Scalar>>, combined: fn(Vec<Bound<Scalar>>) -> Bound<Scalar>) -> Option<Bound<Scalar>> {
    bounds.dedup();
    if bounds.len() > 1 { Some(combined(bounds)) } else { bounds.pop() }
}

fn of_condition(condition: &Scalar, rank: Column, negated: bool) -> Option<Bound<Scalar>> {
    let parts = condition.arguments().iter().map(|part| of_condition(part, rank, negated));
    match (condition, condition.meaning(), condition.arguments()) {
        (Scalar::And(_) | Scalar::Or(_), ..) if matches!(condition, Scalar::And(_)) != negated => {
            combine(parts.flatten().collect(), Bound::Least)
        }
        (Scalar::And(_) | Scalar::Or(_), ..) => {
            // PostgreSQL derives no run condition from an OR.
            let arms = parts.map(|arm| arm.filter(|bound| *bound != Bound::RunCondition));
            combine(arms.collect::<Option<_>>()?, Bound::Greatest)
        }
        (_, Meaning::Not, [inner]) => of_condition(inner, rank, !negated),
        (_, Meaning::IsTrue, [inner]) if !negated => of_condition(inner, rank, false),
        (_, Meaning::Compare(Compare { test, numbers: true, .. }), [left, right]) => {
            let test = if negated { test.negated() } else { test };
            of_comparison(left, test, right, rank).or_else(|| of_comparison(right, test.commuted(), left, rank))
        }
        (_, Meaning::CompareAny(Compare { test, numbers: true, .. }), [left, list]) if !negated => {
            of_comparison(left, test, list, rank).filter(|bound| *bound != Bound::RunCondition)
        }
        _ => None,
    }
}

fn of_comparison(left: &Scalar, test: Comparison, value: &Scalar, rank: Column) -> Option<Bound<Scalar>> {
    let is_upper_limit = matches!(test, Comparison::Less | Comparison::LessOrEqual | Comparison::Equal);
    if !is_upper_limit || !is_rank(left, rank) || !value.reads_no_column() {
        return None;
    }
    if can_travel(value) && !value.facts().any(Facts::CAN_RAISE) {
        return Some(Bound::Value { value: value.clone(), strict: test == Comparison::Less });
    }
    left.as_column().map(|_| Bound::RunCondition)
}

/// Whether `value` is the rank, perhaps cast to other number types.
pub fn is_rank(value: &Scalar, rank: Column) -> bool {
    match (value.meaning(), value.arguments()) {
        (Meaning::NumberCast, [inner]) => is_rank(inner, rank),
        _ => value.as_column() == Some(rank),
    }
}

/// The Limit node evaluates both values before it asks for a row, so it does not matter that they can raise.
pub fn of_limit(limit: &Limit) -> Result<Bound<Scalar>, Decline> {
    let count = limit.count.clone().ok_or(Decline::NotApplicable)?;
    if !can_travel(&count) || !limit.offset.iter().all(can_travel) {
        return Err(Decline::LimitNotKnown);
    }
    Ok(Bound::Limit { count, offset: limit.offset.clone() })
}
