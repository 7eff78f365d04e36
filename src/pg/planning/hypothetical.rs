//! Shows the planner the indexes that are assumed to exist. This mirrors `get_relation_info` in plancat.c.

use pgrx::pg_sys::{self, IndexOptInfo, Oid, RelOptInfo, TargetEntry, Var};

use crate::pg::catalog::hypothetical::{HypotheticalIndex, IndexColumn, assumed_for};
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::node::{Node, list_of};
use crate::pg::ffi::walk::variables_in;

/// The keys on one inner page of a btree, roughly. It only gives the tree's height.
const FAN_OUT: f64 = 250.0;

pub fn add_indexes(table: Oid, rel: Node<RelOptInfo>) {
    let added = assumed_for(table, rel.tuples).into_iter().filter_map(|(index, oid)| describe(&index, oid, table, rel));
    let indexes = list_of(rel.indexes().into_iter().chain(added));
    rel.edit(|rel| rel.indexlist = indexes);
}

/// A C array in the current memory context.
fn array<T>(values: impl ExactSizeIterator<Item = T>) -> *mut T {
    // SAFETY: the memory has room for that many values, and is aligned for any type.
    unsafe {
        let array = pg_sys::palloc0(size_of::<T>() * values.len()).cast::<T>();
        values.enumerate().for_each(|(place, value)| array.add(place).write(value));
        array
    }
}

/// The column's expression on `table`, which may be a partition whose columns have other numbers.
fn translated(column: &IndexColumn, parent: Oid, table: Oid, rel: Node<RelOptInfo>) -> Option<Node> {
    let value = column.value()?;
    for variable in variables_in([value]) {
        // SAFETY: the parent has the column, and so each of its partitions has one of that name.
        let number = unsafe { pg_sys::get_attnum(table, pg_sys::get_attname(parent, variable.varattno, false)) };
        variable.edit(|variable| (variable.varno, variable.varattno) = (rel.relid as _, number));
    }
    Some(value)
}

fn describe(index: &HypotheticalIndex, oid: Oid, table: Oid, rel: Node<RelOptInfo>) -> Option<Node<IndexOptInfo>> {
    let columns = || index.columns.iter();
    let values: Vec<_> = columns().map(|column| translated(column, index.table, table, rel)).collect::<Option<_>>()?;
    let entries = values.iter().zip(1..).map(|(value, number)| {
        Node::make(|entry: &mut TargetEntry| (entry.expr, entry.resno) = (value.deep_copy().as_ptr(), number))
    });
    let (entries, pages) = (list_of(entries), index.pages(rel.tuples));
    // SAFETY: `IndexColumn::new` has checked that each type has a default operator class, and btree has a routine.
    let (families, input_types, btree) = unsafe {
        let class = |&value: &Node| pg_sys::GetDefaultOpClass(ValueType::of(value).oid, pg_sys::BTREE_AM_OID);
        (
            array(values.iter().map(|value| pg_sys::get_opclass_family(class(value)))),
            array(values.iter().map(|value| pg_sys::get_opclass_input_type(class(value)))),
            *pg_sys::GetIndexAmRoutineByAmId(pg_sys::BTREE_AM_OID, false),
        )
    };
    Some(Node::make(|info: &mut IndexOptInfo| {
        (info.indexoid, info.rel, info.relam, info.hypothetical) = (oid, rel.as_ptr(), pg_sys::BTREE_AM_OID, true);
        (info.pages, info.tuples, info.tree_height) = (pages as _, rel.tuples, pages.log(FAN_OUT).ceil() as _);
        (info.ncolumns, info.nkeycolumns) = (values.len() as _, values.len() as _);
        info.indexkeys = array(values.iter().map(|value| value.cast::<Var>().map_or(0, |it| it.varattno.into())));
        (info.indexprs, info.indextlist) = (list_of(values.iter().copied().filter(|it| !it.is::<Var>())), entries);
        (info.opfamily, info.sortopfamily, info.opcintype) = (families, families, input_types);
        info.indexcollations = array(columns().map(|column| column.collation));
        info.reverse_sort = array(columns().map(|column| column.descending));
        info.nulls_first = array(columns().map(|column| column.nulls_first));
        info.canreturn = array(columns().map(|_| true));
        info.opclassoptions = array(columns().map(|_| std::ptr::null_mut()));
        (info.amoptionalkey, info.amsearcharray, info.amsearchnulls) = (true, true, true);
        (info.amhasgettuple, info.amhasgetbitmap, info.amcanparallel, info.amcanmarkpos) = (true, true, true, true);
        // SAFETY: both fields hold the same C function pointer, whose type one header spells less exactly.
        info.amcostestimate = unsafe { std::mem::transmute_copy(&btree.amcostestimate) };
    }))
}
