//! Reads a bound on a rank out of conditions or a LIMIT.

use crate::optimizer::decision::Bound;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Column, Compare, Comparison, Limit, Literal, Meaning, Scalar};
use crate::optimizer::report::Decline;

/// The cut evaluates its bound once, below the window. A value with any of these facts cannot be moved there.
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

/// The bound that follows if `condition` is true, or if it is false when `negated`.
fn of_condition(condition: &Scalar, rank: Column, negated: bool) -> Option<Bound<Scalar>> {
    let parts = condition.arguments().iter().map(|part| of_condition(part, rank, negated));
    match (condition, condition.meaning(), condition.arguments()) {
        (Scalar::And(_) | Scalar::Or(_), ..) if matches!(condition, Scalar::And(_)) != negated => {
            combine(parts.flatten().collect(), Bound::Least)
        }
        (Scalar::And(_) | Scalar::Or(_), ..) => {
            // In `$1 IS NULL OR rank <= $1`, PostgreSQL may fold the first arm away, and derive a run condition from
            // the rest.
            let mut on_rows = condition.arguments().iter().filter(|arm| !arm.reads_no_column());
            if let (Some(only), None) = (on_rows.next(), on_rows.next())
                && condition.arguments().len() > 1
            {
                return of_condition(only, rank, negated).map(|_| Bound::RunCondition);
            }
            let arms = parts.map(|arm| arm.filter(|bound| *bound != Bound::RunCondition));
            combine(arms.collect::<Option<_>>()?, Bound::Greatest)
        }
        (_, Meaning::Not, [inner]) => of_condition(inner, rank, !negated),
        (_, Meaning::IsTrue, [inner]) if !negated => of_condition(inner, rank, false),
        (_, Meaning::IsFalse, [inner]) if !negated => of_condition(inner, rank, true),
        (_, Meaning::Choice, _) => of_choice(condition, rank, |outcome| outcome == Literal::Boolean(!negated)),
        (_, Meaning::Compare(compare), [left, right]) => {
            let test = if negated { compare.test.negated() } else { compare.test };
            [(left, test, right), (right, test.commuted(), left)].into_iter().find_map(|(left, test, right)| {
                let direct = compare.numbers.then(|| of_comparison(left, test, right, rank)).flatten();
                direct.or_else(|| of_flag(left, Compare { test, ..compare }, right.as_literal()?, rank))
            })
        }
        (_, Meaning::CompareAny(Compare { test, numbers: true, .. }), [left, list]) if !negated => {
            of_comparison(left, test, list, rank).filter(|bound| *bound != Bound::RunCondition)
        }
        _ => None,
    }
}

/// For `flag <test> literal`, where the flag is a condition on the rank, or a CASE on one.
fn of_flag(flag: &Scalar, compare: Compare, literal: Literal, rank: Column) -> Option<Bound<Scalar>> {
    let may_pass = |outcome| match (outcome, literal) {
        (Literal::Boolean(left), Literal::Boolean(right)) => compare.test.accepts(left.cmp(&right)),
        (Literal::Integer(left), Literal::Integer(right)) if compare.numbers => compare.test.accepts(left.cmp(&right)),
        (Literal::Text(left), Literal::Text(right)) if compare.interchangeable => {
            compare.test != Comparison::Equal || left == right
        }
        _ => true,
    };
    match [true, false].map(|truth| may_pass(Literal::Boolean(truth))) {
        [if_true, if_false] if if_true != if_false => of_condition(flag, rank, if_false),
        _ => of_choice(flag, rank, may_pass),
    }
}

/// For a CASE of which only one branch can pass.
fn of_choice(choice: &Scalar, rank: Column, may_pass: impl Fn(Literal) -> bool) -> Option<Bound<Scalar>> {
    let (Meaning::Choice, [condition, then, otherwise]) = (choice.meaning(), choice.arguments()) else { return None };
    let fails = |branch: &Scalar| branch.as_literal().is_some_and(|value| value == Literal::Null || !may_pass(value));
    if fails(otherwise) {
        return of_condition(condition, rank, false);
    }
    // ELSE is also reached if the condition is NULL, so ELSE implies its negation only if it cannot be NULL.
    let is_known = |value: &Scalar| is_rank(value, rank) || matches!(value.as_literal(), Some(Literal::Integer(_)));
    let is_two_valued =
        matches!(condition.meaning(), Meaning::Compare(_)) && condition.arguments().iter().all(is_known);
    (fails(then) && is_two_valued).then(|| of_condition(condition, rank, true)).flatten()
}

/// For `rank <test> value`, and for `rank - 1 <test> value`, as ranks that count from zero are written.
fn of_comparison(left: &Scalar, test: Comparison, value: &Scalar, rank: Column) -> Option<Bound<Scalar>> {
    let is_upper_limit = matches!(test, Comparison::Less | Comparison::LessOrEqual | Comparison::Equal);
    if !is_upper_limit || !value.reads_no_column() {
        return None;
    }
    if let (Meaning::Minus, [inner, first]) = (left.meaning(), left.arguments())
        && let (Some(Literal::Integer(0..=1000)), Some(Literal::Integer(_))) = (first.as_literal(), value.as_literal())
    {
        return is_rank(inner, rank).then(|| Bound::Limit { count: value.clone(), offset: Some(first.clone()) });
    }
    if !is_rank(left, rank) {
        return None;
    }
    if can_travel(value) && !value.facts().any(Facts::CAN_RAISE) {
        return Some(Bound::Value { value: value.clone(), strict: test == Comparison::Less });
    }
    left.as_column().map(|_| Bound::RunCondition)
}

/// The largest rank that `conditions` are known to reject along with all smaller ones, if any asks for the later ranks.
/// It is zero for a limit that is no integer literal.
pub fn lower_of_conditions(conditions: &[Scalar], rank: Column) -> Option<u64> {
    let of_condition = |condition: &Scalar| {
        let (condition, negated) = match (condition.meaning(), condition.arguments()) {
            (Meaning::Not, [inner]) => (inner, true),
            _ => (condition, false),
        };
        let (Meaning::Compare(compare @ Compare { numbers: true, .. }), [left, right]) =
            (condition.meaning(), condition.arguments())
        else {
            return None;
        };
        let test = if negated { compare.test.negated() } else { compare.test };
        let (_, test, limit) = [(left, test, right), (right, test.commuted(), left)]
            .into_iter()
            .find(|(left, _, right)| is_rank(left, rank) && right.reads_no_column())?;
        // A rank that is cast to `real` is inexact beyond some millions.
        let literal = limit.as_integer().and_then(|limit| u16::try_from(limit).ok()).map_or(0, u64::from);
        match test {
            Comparison::Greater => Some(literal),
            Comparison::GreaterOrEqual => Some(literal.saturating_sub(1)),
            Comparison::NotEqual => (literal == 1).then_some(1),
            _ => None,
        }
    };
    conditions.iter().filter_map(of_condition).max()
}

/// Whether `value` is the rank, perhaps cast to other number types.
pub fn is_rank(value: &Scalar, rank: Column) -> bool {
    match (value.meaning(), value.arguments()) {
        (Meaning::NumberCast, [inner, ..]) => is_rank(inner, rank),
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

/// The part of a bound that can be written as a condition anywhere in its block.
pub fn as_filter(bound: &Bound<Scalar>) -> Option<Bound<Scalar>> {
    match bound {
        Bound::One => Some(Bound::One),
        Bound::Value { value, .. } => value.is_self_contained().then(|| bound.clone()),
        Bound::Least(parts) => Some(parts.iter().filter_map(as_filter).collect::<Vec<_>>())
            .filter(|parts| !parts.is_empty())
            .map(Bound::Least),
        Bound::Greatest(parts) => parts.iter().map(as_filter).collect::<Option<_>>().map(Bound::Greatest),
        Bound::Limit { .. } | Bound::RunCondition => None,
    }
}
