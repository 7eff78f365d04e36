//! Reasoning about conditions. A list of conditions means their AND.

use std::rc::Rc;

use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Call, Column, Compare, Comparison, Key, Meaning, Scalar};

/// A derived condition only says which rows may be dropped, so forgetting one is always right. These limits keep a
/// chain of CTEs from doubling its conditions at each link.
const MOST_CONDITIONS: usize = 64;
const LARGEST_CONDITION: usize = 2048;

/// Flattens ANDs, and drops repeats and whatever is too large.
pub fn tidy(conditions: impl IntoIterator<Item = Scalar>) -> Vec<Scalar> {
    let mut tidied = Vec::new();
    let mut pending: Vec<_> = conditions.into_iter().collect();
    pending.reverse();
    while let Some(condition) = pending.pop().filter(|_| tidied.len() < MOST_CONDITIONS) {
        match condition {
            Scalar::And(parts) => pending.extend(parts.into_iter().rev()),
            _ if condition.size() > LARGEST_CONDITION || tidied.contains(&condition) => {}
            _ => tidied.push(condition),
        }
    }
    tidied
}

/// What follows from `conditions` in terms of the tests that `accept` takes, each as `accept` returns it.
pub fn implied(conditions: &[Scalar], accept: &impl Fn(&Scalar) -> Option<Scalar>) -> Vec<Scalar> {
    tidy(conditions.iter().flat_map(|condition| match condition {
        Scalar::And(parts) => implied(parts, accept),
        Scalar::Or(arms) => either(arms.iter().map(|arm| implied(std::slice::from_ref(arm), accept)).collect()),
        test => Vec::from_iter(accept(test)),
    }))
}

/// What follows from `conditions` in terms of the tests that satisfy `keep`.
pub fn implied_where(conditions: &[Scalar], keep: impl Fn(&Scalar) -> bool) -> Vec<Scalar> {
    implied(conditions, &|test| keep(test).then(|| test.clone()))
}

/// The OR of the arms, with what they have in common factored out. An arm that adds to another is dropped.
pub fn either(arms: Vec<Vec<Scalar>>) -> Vec<Scalar> {
    if arms.iter().flatten().map(Scalar::size).sum::<usize>() > LARGEST_CONDITION {
        return Vec::new();
    }
    let mut arms = weakest(arms);
    let first = arms.first().into_iter().flatten();
    let mut common: Vec<_> = first.filter(|test| arms.iter().all(|arm| arm.contains(test))).cloned().collect();
    if arms.len() > 1 {
        arms.iter_mut().for_each(|arm| arm.retain(|test| !common.contains(test)));
        let alternatives = arms.into_iter().flat_map(|arm| match <[Scalar; 1]>::try_from(arm) {
            Ok([Scalar::Or(nested)]) => nested,
            Ok([test]) => vec![test],
            Err(tests) => vec![Scalar::And(tests)],
        });
        common.push(Scalar::Or(alternatives.collect()));
    }
    common
}

/// If the arms are ranges of one column that leave no gap between integers, as the buckets of a histogram are, the two
/// conditions at their ends. They follow from the OR, and take a fraction of its time.
pub fn joined_ranges(arms: &[Vec<Scalar>]) -> Option<Vec<Scalar>> {
    let column = arms.first()?.first()?.comparisons().find_map(|(column, ..)| column.as_column())?;
    let mut ranges: Vec<_> = arms.iter().map(|arm| range_of(arm, column)).collect::<Option<_>>()?;
    ranges.sort();
    let &[low, mut high] = ranges.first()?;
    for &[next_low, next_high] in &ranges {
        (next_low == low || next_low.0 <= high.0.saturating_add(2)).then_some(())?;
        high = high.max(next_high);
    }
    Some([low, high].into_iter().filter_map(|(_, condition)| condition.cloned()).collect())
}

/// The two ends of a range, each with its condition. They are doubled, so that a strict one can lie between two
/// integers.
fn range_of(conditions: &[Scalar], column: Column) -> Option<[(i64, Option<&Scalar>); 2]> {
    let (mut low, mut high) = ((i64::MIN, None), (i64::MAX, None));
    for condition in conditions {
        let (_, compare, value) = condition.comparisons().find(|(it, ..)| it.as_column() == Some(column))?;
        let bound = 2 * i64::from(i32::try_from(value.as_integer()?).ok()?);
        match compare.test {
            Comparison::GreaterOrEqual => low = (bound, Some(condition)),
            Comparison::Greater => low = (bound + 1, Some(condition)),
            Comparison::LessOrEqual => high = (bound, Some(condition)),
            Comparison::Less => high = (bound - 1, Some(condition)),
            _ => return None,
        }
    }
    Some([low, high])
}

/// The arms of an OR, without those that only add conditions to another arm.
pub fn weakest(mut arms: Vec<Vec<Scalar>>) -> Vec<Vec<Scalar>> {
    arms.sort_by_key(Vec::len);
    let mut kept: Vec<Vec<Scalar>> = Vec::new();
    for arm in arms {
        if !kept.iter().any(|weaker| weaker.iter().all(|test| arm.contains(test))) {
            kept.push(arm);
        }
    }
    kept
}

/// Whether `test` gives one answer for all rows that these keys put in one group.
pub fn takes_whole_groups(test: &Scalar, keys: &[Key]) -> bool {
    fn follows_from(keys: &[Key], value: &Scalar) -> bool {
        keys.iter().any(|key| key.standard && key.value == *value)
            || value.as_column().is_none() && value.arguments().iter().all(|part| follows_from(keys, part))
    }
    follows_from(keys, test) && !test.facts().any(Facts::IMAGE_SENSITIVE | Facts::VOLATILE)
}

/// Adds `b = 1` to `a = b AND a = 1`, and likewise for any test of a single column.
pub fn with_equal_columns(conditions: Vec<Scalar>) -> Vec<Scalar> {
    let equalities = conditions.iter().filter_map(equal_columns);
    let equalities: Vec<_> = equalities.flat_map(|(a, b, alike)| [(a, b, alike), (b, a, alike)]).collect();
    let mut all = tidy(conditions);
    let mut next = 0;
    while let Some(test) = all.get(next).filter(|_| all.len() < MOST_CONDITIONS).cloned() {
        next += 1;
        if test.reads_no_column() || test.facts().any(Facts::VOLATILE) {
            continue;
        }
        for &(from, to, interchangeable) in &equalities {
            let copy = test.substitute(&|column| (column == from).then_some(Scalar::Column(to)));
            let copy = if interchangeable { copy } else { copy.and_then(across_types) };
            if let Some(copy) = copy.filter(|copy| !all.contains(copy)) {
                all.push(copy);
            }
        }
    }
    all
}

/// From `a = b AND a = 1`, PostgreSQL derives `b = 1` even if `a` and `b` differ in type. Our copy of `a = 1` still has
/// the operator for the type of `a`, so it is a fact that must never be run.
fn across_types(copy: Scalar) -> Option<Scalar> {
    pinned_column(&copy).map(|_| never_evaluated(&copy))
}

/// The column that `test` equates with a constant.
pub fn pinned_column(test: &Scalar) -> Option<Column> {
    let is_equality = matches!(test.meaning(), Meaning::Compare(Compare { test: Comparison::Equal, .. }));
    let column = test.arguments().iter().find_map(Scalar::as_column);
    column.filter(|_| is_equality && test.arguments().iter().any(Scalar::reads_no_column))
}

/// Marks the test as one that can raise, so that no rule copies it to where it would run. A bound can still be read
/// from it.
pub fn never_evaluated(test: &Scalar) -> Scalar {
    let Scalar::Call(call) = test else { return test.clone() };
    Scalar::Call(Rc::new(Call { facts: call.facts | Facts::CAN_RAISE, ..(**call).clone() }))
}

/// For `a = b`: the two columns, and whether one can stand for the other in any expression.
fn equal_columns(condition: &Scalar) -> Option<(Column, Column, bool)> {
    match (condition.meaning(), condition.arguments()) {
        (Meaning::Compare(Compare { test: Comparison::Equal, interchangeable, .. }), [left, right]) => {
            Some((left.as_column()?, right.as_column()?, interchangeable))
        }
        _ => None,
    }
}
