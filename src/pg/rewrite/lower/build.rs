//! Builds small parts of a Query.

use pgrx::pg_sys::{self, Alias, FromExpr, List, Query, RangeTblEntry, TargetEntry};

use crate::pg::ffi::node::{Node, c_string, list_of};

/// Adds `levels` to each reference that reaches at least `from_level` out of the query, in place.
pub fn shift_outer_references(query: Node<Query>, levels: i32, from_level: i32) {
    // SAFETY: the query is well formed, and the walk changes only integers in it.
    unsafe { pg_sys::IncrementVarSublevelsUp(query.as_ptr(), levels, from_level) }
}

pub fn column_names(body: Node<Query>) -> *mut List {
    let name = |target: Node<TargetEntry>| {
        let text = if target.resname.is_null() { c_string("?column?") } else { target.resname };
        // SAFETY: makeString keeps the C string, which lives as long as the query.
        unsafe { Node::from_ptr(pg_sys::makeString(text)) }
    };
    list_of(body.results().into_iter().filter_map(name))
}

pub fn integers(values: impl IntoIterator<Item = i32>) -> *mut List {
    // SAFETY: the list is NIL or lappend_int's own result.
    values.into_iter().fold(std::ptr::null_mut(), |list, value| unsafe { pg_sys::lappend_int(list, value) })
}

/// The lists of types, modifiers and collations that describe a CTE's columns.
pub fn type_lists(body: Node<Query>) -> [*mut List; 3] {
    let types = body.result_types();
    // SAFETY: the list is NIL or lappend_oid's own result.
    let oids = |list, oid| unsafe { pg_sys::lappend_oid(list, oid) };
    [
        types.iter().map(|column| column.oid).fold(std::ptr::null_mut(), oids),
        integers(types.iter().map(|column| column.modifier)),
        types.iter().map(|column| column.collation).fold(std::ptr::null_mut(), oids),
    ]
}

/// A FROM item with an alias. `columns` lists String nodes, and `fill` says where its rows come from.
pub fn from_item(name: &str, columns: *mut List, fill: impl FnOnce(&mut RangeTblEntry)) -> Node<RangeTblEntry> {
    let names = Node::make(|names: &mut Alias| (names.aliasname, names.colnames) = (c_string(name), columns));
    Node::make(|entry: &mut RangeTblEntry| {
        (entry.eref, entry.alias, entry.inFromCl) = (names.as_ptr(), names.deep_copy().as_ptr(), true);
        fill(entry);
    })
}

/// Gives `entry` the alias of `old`, and its column names too if it has as many. Returns whether a JOIN would list the
/// same columns for both, which it does not for a dropped one.
pub fn take_over_names(entry: Node<RangeTblEntry>, old: Node<RangeTblEntry>) -> Option<bool> {
    let (names, old_names) = (entry.names()?, old.names()?);
    let is_as_wide = names.columns().len() == old_names.columns().len();
    names.edit(|names| names.aliasname = old_names.aliasname);
    if is_as_wide {
        // A table's dropped column has an empty name, which SQL cannot spell.
        let pairs = names.columns().into_iter().zip(old_names.columns());
        let columns = list_of(pairs.map(|(own, old)| if old.is_empty_string() { own } else { old }));
        names.edit(|names| names.colnames = columns);
    }
    entry.edit(|entry| entry.alias = names.deep_copy().as_ptr());
    Some(is_as_wide && !old_names.columns().into_iter().any(Node::is_empty_string))
}

/// Returns the entry's range table index.
pub fn append_entry(query: Node<Query>, entry: Node<RangeTblEntry>) -> usize {
    let mut entries = query.range_table();
    entries.push(entry);
    query.edit(|query| query.rtable = list_of(entries.iter().copied()));
    entries.len()
}

/// `SELECT`, of no column and from nothing.
pub fn empty_select() -> Node<Query> {
    let join_tree = Node::make(|_: &mut FromExpr| {});
    Node::make(|query: &mut Query| {
        (query.commandType, query.jointree, query.canSetTag) = (pg_sys::CmdType::CMD_SELECT, join_tree.as_ptr(), true);
    })
}
