//! Finds the index that would allow the index strategy. `winnow.explain` prices it before it gives it as advice.

use pgrx::pg_sys::{self, BoolExpr, NullTest, OpExpr, RestrictInfo, Var};

use super::index_match::EssentialKeys;
use super::request::TopNRequest;
use crate::optimizer::plan::facts::Facts;
use crate::pg::catalog::expr_facts::facts_of;
use crate::pg::catalog::hypothetical::{HypotheticalIndex, IndexColumn};
use crate::pg::catalog::types::{ValueType, unlabelled};
use crate::pg::ffi::node::Node;
use crate::pg::ffi::walk::{children, variables_in};
use crate::pg::scan::tuple::key_spec::KeySpec;

/// With fewer rows dropped, the groups are too small to jump over.
const LEAST_DROPPED_SHARE: f64 = 0.5;

/// The values that the conditions pin, then the partition keys, and then the order keys. `None` if no ordinary index on
/// the table could hold those.
pub fn wanted_index(request: &TopNRequest, keys: &EssentialKeys) -> Option<HypotheticalIndex> {
    let is_plain =
        |it: &Node<pg_sys::RangeTblEntry>| it.rtekind == pg_sys::RTEKind::RTE_RELATION && it.sample().is_none();
    let table = request.root.entry(request.input.relid).filter(is_plain)?;
    if request.estimate(request.cheapest_input.rows).0.dropped_share() < LEAST_DROPPED_SHARE {
        return None;
    }
    let column = |value, collation| IndexColumn::new(table, request.input.relid, value, collation);
    let pinned = request.input.restrictions().into_iter().filter_map(pinned_value);
    // An expression has no statistics until its index exists, and the default for an equality would promise too much.
    let pinned = pinned
        .filter(|&(value, _)| unlabelled(value).is::<Var>())
        .filter_map(|(value, collation)| column(value, collation));
    let outputs = request.target.columns();
    let key = |key: &KeySpec| {
        let value = outputs[key.column];
        let has_default_order = !key.sort_options(ValueType::of(unlabelled(value)).oid).contains("USING");
        // An index computes its key for the rows that the conditions reject too, and for all that are inserted later.
        let could_raise = facts_of(value).any(Facts::CAN_RAISE) && !request.input.restrictions().is_empty();
        let column = column(value, key.collation).filter(|_| has_default_order && !could_raise)?;
        Some(column.in_order(key.is_descending(), key.nulls_first))
    };
    HypotheticalIndex::new(
        table,
        pinned.map(Some).chain(keys.partition.iter().chain(&keys.order).map(key)).collect::<Option<_>>()?,
    )
}

/// The expression that a condition fixes to one value, and the collation by which it compares.
fn pinned_value(restriction: Node<RestrictInfo>) -> Option<(Node, pg_sys::Oid)> {
    let condition = restriction.condition().filter(|_| !restriction.pseudoconstant)?;
    let reads_row = |value: Node| !variables_in([value]).is_empty();
    let own_collation = |value: Node| (value, ValueType::of(value).collation);
    let is_null_test = condition.cast::<NullTest>().is_some_and(|it| it.nulltesttype == pg_sys::NullTestType::IS_NULL);
    match (children(condition).as_slice(), condition.cast::<OpExpr>()) {
        // Only a btree's equality has operator families to merge by.
        (&[left, right], Some(test))
            if !restriction.mergeopfamilies.is_null() && reads_row(left) != reads_row(right) =>
        {
            Some((if reads_row(left) { left } else { right }, test.inputcollid))
        }
        (&[value], _) if is_null_test || condition.is::<BoolExpr>() && value.is::<Var>() => Some(own_collation(value)),
        _ => condition.is::<Var>().then(|| own_collation(condition)),
    }
}
