//! What the catalog says of aggregate functions.

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::expr_facts::Function;
use crate::optimizer::plan::EmptyValue;

/// `Anum_pg_aggregate_aggsortop`, which `pg_sys` lacks.
const SORT_OPERATOR_COLUMN: i16 = 16;

/// The built-in aggregates, other than those with a sort operator, that pass over a NULL first argument.
const SKIP_NULLS: &[&str] = &["any_value", "avg", "bit_and", "bit_or", "bit_xor", "count", "string_agg", "sum"];

/// For an aggregate such as `min`, the operator under which its result is the first of its input.
pub fn sort_operator(aggregate: Oid) -> Option<Oid> {
    let (cache, mut is_null) = (SysCacheIdentifier::AGGFNOID as i32, false);
    // SAFETY: the catalog row is read before it is released, and the column holds an OID.
    let operator = unsafe {
        let row = Some(pg_sys::SearchSysCache1(cache, aggregate.into())).filter(|row| !row.is_null())?;
        let operator = pg_sys::SysCacheGetAttr(cache, row, SORT_OPERATOR_COLUMN, &raw mut is_null);
        pg_sys::ReleaseSysCache(row);
        Oid::from_u32(operator.value() as u32)
    };
    (operator != Oid::INVALID).then_some(operator)
}

/// Whether a row whose first argument is NULL has no effect on the aggregate.
pub fn skips_nulls(aggregate: &Function) -> bool {
    SKIP_NULLS.contains(&aggregate.built_in_name()) || sort_operator(aggregate.oid).is_some()
}

/// Whether it is the `array_agg` that makes one element of each row. That of arrays adds a dimension.
pub fn is_array_agg(aggregate: Oid) -> bool {
    aggregate == Oid::from(pg_sys::F_ARRAY_AGG_ANYNONARRAY)
}

/// Known for the built-in aggregates, apart from the hypothetical-set ones, which rank their own argument first.
pub fn over_no_rows(aggregate: &Function) -> Option<EmptyValue> {
    match aggregate.built_in_name() {
        "count" | "regr_count" => Some(EmptyValue::Zero),
        "" | "rank" | "dense_rank" | "percent_rank" | "cume_dist" => None,
        _ => Some(EmptyValue::Null),
    }
}
