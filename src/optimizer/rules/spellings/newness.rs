//! Finds the order in which a partner row comes first, from conditions that compare it with a row column by column.
//!
//! An order has many spellings, with OR, NOT and row comparisons. But such conditions depend only on whether each
//! column of the partner is less, equal, greater or NULL. So this tries all of those cases, and reads the order off.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use super::partner::{PARTNER, Pairing};
use crate::optimizer::plan::{Column, Comparison, Meaning, Scalar};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::first_rows::Table;

/// Each further column multiplies the cases by up to four.
const MOST_COLUMNS: usize = 5;

/// How each column of the partner compares with the row's. `None` if one of the two is NULL.
type Case = BTreeMap<Column, Option<Ordering>>;

enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    /// `(partner's columns) <test> (row's columns)`
    Compare(Vec<Column>, Comparison),
}

impl Test {
    fn of(condition: &Scalar, table: &Table) -> Option<Self> {
        let each = || condition.arguments().iter().map(|part| Self::of(part, table)).collect::<Option<_>>();
        let compare = |partner: &[Scalar], test, row: &[Scalar]| {
            let own = |(theirs, ours): (&Scalar, &Scalar)| {
                let column = table.column(theirs.as_column().filter(|it| it.source == PARTNER)?.position);
                ours.as_column().filter(|&it| it == column)
            };
            Some(Self::Compare(partner.iter().zip(row).map(own).collect::<Option<_>>()?, test))
        };
        match (condition, condition.meaning(), condition.arguments()) {
            (Scalar::And(_), ..) => each().map(Self::All),
            (Scalar::Or(_), ..) => each().map(Self::Any),
            (_, Meaning::Not, [inner]) => Self::of(inner, table).map(Box::new).map(Self::Not),
            (_, Meaning::CompareRows(test), fields) => {
                let (left, right) = fields.split_at(fields.len() / 2);
                compare(left, test, right).or_else(|| compare(right, test.commuted(), left))
            }
            _ => condition.comparisons().find_map(|(left, it, right)| {
                compare(std::slice::from_ref(left), it.test, std::slice::from_ref(right))
            }),
        }
    }

    fn columns(&self) -> Vec<Column> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Self::Not(inner) => inner.columns(),
            Self::Compare(columns, _) => columns.clone(),
        }
    }

    /// SQL's three-valued result. A column that the case lacks is equal.
    fn value(&self, case: &Case) -> Option<bool> {
        let decided_by = |parts: &[Self], decisive: bool| {
            let values: Vec<_> = parts.iter().map(|part| part.value(case)).collect();
            if values.contains(&Some(decisive)) {
                Some(decisive)
            } else {
                (!values.contains(&None)).then_some(!decisive)
            }
        };
        match self {
            Self::All(parts) => decided_by(parts, false),
            Self::Any(parts) => decided_by(parts, true),
            Self::Not(inner) => inner.value(case).map(|value| !value),
            Self::Compare(columns, test) => {
                let mut orders = columns.iter().filter_map(|column| case.get(column).copied());
                let first_unequal = orders.find(|&order| order != Some(Ordering::Equal));
                first_unequal.unwrap_or(Some(Ordering::Equal)).map(|order| test.accepts(order))
            }
        }
    }
}

/// The keys, each with whether it is descending, such that the pairing's other conditions hold exactly if the partner
/// comes strictly before the row. They do not hold if the first key is NULL in either, and no later key can be NULL.
pub fn order_of(pairing: &Pairing, table: &Table) -> Result<Vec<(Column, bool)>, Decline> {
    let test = Test::of(&Scalar::And(pairing.others.clone()), table).ok_or(Decline::NoOrder)?;
    let (not_null, keys) = (table.not_null(&pairing.filter), BTreeSet::from_iter(pairing.keys.iter().copied()));
    let columns = &BTreeSet::from_iter(test.columns()) - &keys;
    (columns.len() <= MOST_COLUMNS).then_some(()).ok_or(Decline::NoOrder)?;
    // Rows that are equal in a unique key are one row.
    let is_possible = |case: &Case| {
        let equal = case.iter().filter(|(_, order)| **order == Some(Ordering::Equal)).map(|(&column, _)| column);
        case.values().flatten().all(|order| order.is_eq()) || !table.is_unique_on(&equal.chain(keys.clone()).collect())
    };
    let cases = all_cases(&columns, &not_null).into_iter().filter(is_possible);
    let mut open: Vec<_> = cases.map(|case| (test.value(&case) == Some(true), case)).collect();
    let mut order = Vec::new();
    while open.iter().any(|&(holds, _)| holds) {
        let decides = |&(column, before): &(Column, Ordering)| {
            let mut unequal = open.iter().filter(|(_, case)| case[&column] != Some(Ordering::Equal)).peekable();
            unequal.peek().is_some() && unequal.all(|(holds, case)| *holds == (case[&column] == Some(before)))
        };
        let mut candidates = columns.iter().flat_map(|&column| [(column, Ordering::Greater), (column, Ordering::Less)]);
        let (column, before) = candidates.find(decides).ok_or(Decline::NoOrder)?;
        if !order.is_empty() && !not_null.contains(&column) {
            return Err(Decline::NullableTieBreak);
        }
        open.retain(|(_, case)| case[&column] == Some(Ordering::Equal));
        order.push((column, before.is_gt()));
    }
    if order.is_empty() { Err(Decline::NoOrder) } else { Ok(order) }
}

fn all_cases(columns: &BTreeSet<Column>, not_null: &BTreeSet<Column>) -> Vec<Case> {
    columns.iter().fold(vec![Case::new()], |cases, &column| {
        let orders = [Some(Ordering::Less), Some(Ordering::Equal), Some(Ordering::Greater), None];
        let orders = orders.into_iter().filter(|order| order.is_some() || !not_null.contains(&column));
        orders
            .flat_map(|order| cases.iter().map(move |case| case.clone().into_iter().chain([(column, order)]).collect()))
            .collect()
    })
}
