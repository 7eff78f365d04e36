//! Writes the SQL with which a foreign server cuts its own rows. It needs nothing there but window functions.
//!
//! ```sql
//! SELECT id, g, v FROM public.t WHERE ((v > 0))   -- becomes
//! SELECT c1, c2, c3
//! FROM (SELECT rank() OVER (PARTITION BY g ORDER BY v DESC NULLS FIRST), id, g, v FROM public.t WHERE ((v > 0)))
//!   AS winnow_cut(rank, c1, c2, c3)
//! WHERE rank <= 2 ORDER BY rank
//! ```
//!
//! postgres_fdw has printed every name and value in it. This module adds only keywords, numbers and placeholders.

use super::decision::{Bound, RankFunction};

const RANKED_ALIAS: &str = ") AS winnow_cut(";
const DISTINCT_ON: &str = "SELECT DISTINCT ON (";
const DEFAULT_DIRECTION: &str = "ASC NULLS LAST";
/// Stands for no limit. Two of these still add up to a `bigint`.
const HUGE: i64 = i64::MAX / 2;

/// One item of an ORDER BY that postgres_fdw has printed.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteKey {
    value: String,
    /// As in `DESC NULLS FIRST`.
    direction: String,
}

impl RemoteKey {
    /// Splits the text that one more sort key has added to a SELECT. See `appendOrderByClause` in postgres_fdw.
    pub fn parse(added: &str) -> Option<Self> {
        let item = added.strip_prefix(" ORDER BY ").or_else(|| added.strip_prefix(", "))?;
        let sorted = item.strip_suffix(" NULLS FIRST").or_else(|| item.strip_suffix(" NULLS LAST"))?;
        let by_operator = || {
            // The operator's schema may be a quoted name that holds the keyword.
            let is_outside_quotes = |&start: &usize| sorted[start..].matches('"').count().is_multiple_of(2);
            sorted.rmatch_indices(" USING ").map(|(start, _)| start).find(is_outside_quotes).map(|end| &sorted[..end])
        };
        let value = sorted.strip_suffix(" ASC").or_else(|| sorted.strip_suffix(" DESC")).or_else(by_operator)?;
        Some(Self { value: value.to_owned(), direction: item[value.len()..].trim_start().to_owned() })
    }

    fn sql(&self) -> String {
        format!("{} {}", self.value, self.direction)
    }
}

/// What a foreign server can be told of one value in a bound.
pub enum Operand {
    /// `None` is NULL.
    Constant(Option<f64>),
    /// A number of this SQL type, which is known once the statement runs.
    Parameter(&'static str),
    Unknown,
}

/// A condition that holds for each rank within the bound, and always for the first. `None` if no limit can be sent.
/// The values that it needs are appended to `parameters`, whose positions are the placeholders' numbers.
pub fn rank_test<V: Clone>(
    bound: &Bound<V>,
    operand: &impl Fn(&V) -> Operand,
    parameters: &mut Vec<V>,
) -> Option<String> {
    let known_before = parameters.len();
    let test = test_of(bound, operand, parameters);
    // The server refuses a parameter that the statement does not use.
    parameters.truncate(if test.is_some() { usize::MAX } else { known_before });
    test
}

fn test_of<V: Clone>(bound: &Bound<V>, operand: &impl Fn(&V) -> Operand, parameters: &mut Vec<V>) -> Option<String> {
    let mut is_constant = true;
    let constants = bound.map(&mut |value| match operand(value) {
        Operand::Constant(number) => number,
        _ => {
            is_constant = false;
            None
        }
    });
    let mut sql = |value: &V| match operand(value) {
        Operand::Constant(number) => Some(number.map_or("NULL".to_owned(), |number| (number as i64).to_string())),
        Operand::Parameter(type_name) => {
            parameters.push(value.clone());
            Some(format!("${}::{type_name}", parameters.len()))
        }
        Operand::Unknown => None,
    };
    let combined = |tests: Vec<String>, operator| match tests.len() {
        0 | 1 => tests.into_iter().next(),
        _ => Some(format!("({})", tests.join(operator))),
    };
    // GREATEST and LEAST ignore a NULL.
    match bound {
        Bound::Value { value, strict: false } if !is_constant => Some(format!("rank <= GREATEST({}, 1)", sql(value)?)),
        Bound::Value { value, strict: true } if !is_constant => Some(format!("rank < GREATEST({}, 2)", sql(value)?)),
        Bound::Limit { count, offset } if !is_constant => {
            let (count, offset) = (sql(count)?, offset.as_ref().map_or(Some("0".to_owned()), sql)?);
            Some(format!("rank <= GREATEST(LEAST({count}, {HUGE}), 1) + LEAST(GREATEST({offset}, 0), {HUGE})"))
        }
        Bound::Least(parts) if !is_constant => {
            combined(parts.iter().filter_map(|part| rank_test(part, operand, parameters)).collect(), " AND ")
        }
        Bound::Greatest(parts) if !is_constant => {
            combined(parts.iter().map(|part| rank_test(part, operand, parameters)).collect::<Option<_>>()?, " OR ")
        }
        _ => constants.evaluate(&mut |number| *number).map(at_most),
    }
}

fn at_most(ranks: u64) -> String {
    format!("rank <= {ranks}")
}

/// A cut of the rows of one remote SELECT.
pub struct RemoteCut<'a> {
    /// It has no ORDER BY, LIMIT or locking clause.
    pub select: &'a str,
    /// How many columns it returns.
    pub width: usize,
    pub function: RankFunction,
    pub partition: &'a [RemoteKey],
    pub order: &'a [RemoteKey],
    /// From [`rank_test`].
    pub test: &'a str,
    /// The order in which the rows must come. It is empty, or starts with the partition keys and the order keys.
    pub result_order: &'a [RemoteKey],
}

impl RemoteCut<'_> {
    pub fn sql(&self) -> Option<String> {
        let columns_and_rest = self.select.strip_prefix("SELECT ")?;
        if let Some(sql) = self.as_distinct_on(columns_and_rest) {
            return Some(sql);
        }
        let numbered = |prefix, count| Vec::from_iter((1..=count).map(|number| format!("{prefix}{number}")));
        let (keys, columns) = (numbered("k", self.result_order.len()), numbered("c", self.width).join(", "));
        let key_values: String = self.result_order.iter().map(|key| format!("{}, ", key.value)).collect();
        let key_names: String = keys.iter().map(|name| format!("{name}, ")).collect();
        let result_order = keys.iter().zip(self.result_order).map(|(name, key)| format!("{name} {}", key.direction));
        // postgres_fdw reads through a cursor, for which the server prefers a plan that starts fast. A sort on top
        // makes it choose the plan that ends first.
        let result_order = clause("ORDER BY", result_order).unwrap_or_else(|| "ORDER BY rank".to_owned());
        let (function, window, test) = (self.function.name(), self.window(), self.test);
        Some(format!(
            "SELECT {columns} FROM (SELECT {function}() OVER ({window}), {key_values}{columns_and_rest}\
             {RANKED_ALIAS}rank, {key_names}{columns}) WHERE {test} {result_order}"
        ))
    }

    /// If the rows must come in order anyway, this adds next to nothing to the SELECT, even where it drops no row.
    fn as_distinct_on(&self, columns_and_rest: &str) -> Option<String> {
        let keeps_one_row = self.function == RankFunction::RowNumber && self.test == at_most(1);
        let order = clause("ORDER BY", self.result_order.iter().map(RemoteKey::sql))?;
        let keys = Vec::from_iter(self.partition.iter().map(|key| key.value.as_str())).join(", ");
        (keeps_one_row && !keys.is_empty()).then(|| format!("{DISTINCT_ON}{keys}) {columns_and_rest} {order}"))
    }

    /// PARTITION BY takes a key's direction and its equality from the ORDER BY, if the key stands there too. An index
    /// that served postgres_fdw's own ORDER BY then serves the window.
    fn window(&self) -> String {
        let unusual = self.partition.iter().filter(|key| key.direction != DEFAULT_DIRECTION);
        let order = unusual.chain(self.order).map(RemoteKey::sql);
        let partition = self.partition.iter().map(|key| key.value.clone());
        Vec::from_iter(clause("PARTITION BY", partition).into_iter().chain(clause("ORDER BY", order))).join(" ")
    }
}

fn clause(keywords: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then(|| format!("{keywords} {}", items.join(", ")))
}

/// Whether [`RemoteCut::sql`] wrote the text. A string constant can mislead this, so it serves only for prices.
pub fn is_cut(sql: &str) -> bool {
    sql.starts_with(DISTINCT_ON) || sql.contains(RANKED_ALIAS)
}
