//! Version differences in the columns of tables and range table entries, and in the Vars that read them.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, RangeTblEntry, Var};

use crate::pg::ffi::node::{Node, cells, members};

/// The Vars in `node` that reach `levels` out of it, those inside subqueries too. They are not copies.
pub fn vars_of_level(node: Node, levels: i32) -> Vec<Node<Var>> {
    // SAFETY: the node is a query or an expression. Before planning, the result lists only Vars.
    unsafe { members(pg_sys::pull_vars_of_level(node.as_ptr(), levels)) }.collect()
}

/// From 16, a Var lists the outer joins that can have made it NULL.
pub fn set_nulling_joins(_var: Node<Var>, _joins: impl Iterator<Item = usize>) {
    #[cfg(not(feature = "pg15"))]
    {
        // SAFETY: the set is empty or bms_add_member's own result, and no index is negative.
        let set = _joins.fold(null_mut(), |set, join| unsafe { pg_sys::bms_add_member(set, join as c_int) });
        _var.edit(|var| var.varnullingrels = set);
    }
}

/// A column of a range table entry.
pub struct EntryColumn {
    pub number: i32,
    /// A String node.
    pub name: Node,
    /// A Var that reads it. For a JOIN, the Var may read the table behind the column.
    pub value: Node,
}

/// The columns of the entry with this range table index, without the dropped ones.
pub fn table_columns(entry: Node<RangeTblEntry>, index: usize) -> Vec<EntryColumn> {
    let (mut names, mut values) = (null_mut(), null_mut());
    // SAFETY: the entry is well formed. With dropped columns included, both lists have a node for each column.
    let columns = unsafe {
        pg_sys::expandRTE(
            entry.as_ptr(),
            index as c_int,
            0,
            #[cfg(feature = "pg18")]
            pg_sys::VarReturningType::VAR_RETURNING_DEFAULT,
            -1,
            true,
            &raw mut names,
            &raw mut values,
        );
        members(names).zip(members(values))
    };
    let columns = (1..).zip(columns).map(|(number, (name, value))| EntryColumn { number, name, value });
    columns.filter(|column| column.value.is::<Var>()).collect()
}

/// A Var for a column of the entry with this range table index, `levels` out. Only a table has system columns here, and
/// a whole row as column 0.
pub fn column_reference(entry: Node<RangeTblEntry>, index: usize, column: i32, levels: u32) -> Option<Node<Var>> {
    let (mut oid, mut modifier, mut collation) = (pg_sys::InvalidOid, -1, pg_sys::InvalidOid);
    // SAFETY: the statement has locked a table, and the look-up raises an error for a column that it lacks. A CTE's
    // three lists hold oids, integers and oids.
    unsafe {
        match entry.rtekind {
            pg_sys::RTEKind::RTE_RELATION if column == 0 => {
                return Node::from_ptr(pg_sys::makeWholeRowVar(entry.as_ptr(), index as c_int, levels, false));
            }
            pg_sys::RTEKind::RTE_RELATION => {
                pg_sys::get_atttypetypmodcoll(
                    entry.relid,
                    column as i16,
                    &raw mut oid,
                    &raw mut modifier,
                    &raw mut collation,
                );
            }
            // `expandRTE` makes all columns at once, which for each of a wide entry's would take quadratic time.
            pg_sys::RTEKind::RTE_SUBQUERY => {
                let var =
                    pg_sys::makeVarFromTargetEntry(index as c_int, entry.query()?.target_at(column as usize)?.as_ptr());
                (oid, modifier, collation) = ((*var).vartype, (*var).vartypmod, (*var).varcollid);
            }
            pg_sys::RTEKind::RTE_CTE => {
                let cell = |list| cells(list).get(usize::try_from(column - 1).ok()?);
                (oid, modifier) = (cell(entry.coltypes)?.oid_value, cell(entry.coltypmods)?.int_value);
                collation = cell(entry.colcollations)?.oid_value;
            }
            _ => {
                let var =
                    table_columns(entry, index).into_iter().find(|it| it.number == column)?.value.cast::<Var>()?;
                (oid, modifier, collation) = (var.vartype, var.vartypmod, var.varcollid);
            }
        }
        Node::from_ptr(pg_sys::makeVar(index as c_int, column as i16, oid, modifier, collation, levels))
    }
}

/// From 18 a NOT NULL constraint may be NOT VALID.
///
/// # Safety
/// `columns` is an open table's, and has a column at `index`.
pub unsafe fn has_valid_not_null(columns: pg_sys::TupleDesc, index: usize) -> bool {
    // SAFETY: the descriptor is live, and has a column at this index.
    unsafe {
        #[cfg(feature = "pg18")]
        return (*(*columns).compact_attrs.as_ptr().add(index)).attnullability as u8 == pg_sys::ATTNULLABLE_VALID;
        #[cfg(not(feature = "pg18"))]
        return (*(*columns).attrs.as_ptr().add(index)).attnotnull;
    }
}

/// From 18 a generated column may be computed each time that it is read.
///
/// # Safety
/// `columns` is an open table's.
pub unsafe fn lists_virtual_column(_columns: pg_sys::TupleDesc) -> bool {
    #[cfg(feature = "pg18")]
    // SAFETY: the descriptor is live. Its constraints are null or live.
    return unsafe { (*_columns).constr.as_ref() }.is_some_and(|constraints| constraints.has_generated_virtual);
    #[cfg(not(feature = "pg18"))]
    return false;
}
