//! What lifting needs to know about a table. The statement holds a lock on it.

use pgrx::pg_sys::{self, List, Oid};

use super::guard::protect;
use super::node::cells;

unsafe extern "C-unwind" {
    fn has_subclass(table: Oid) -> bool;
    fn find_all_inheritors(table: Oid, lock: pg_sys::LOCKMODE, parents: *mut *mut List) -> *mut List;
}

/// # Safety
/// `list` is NIL or a list of oids.
unsafe fn oids(list: *mut List) -> Vec<Oid> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.oid_value).collect() }
}

/// Whether a partition or a child, at any depth, is a foreign table.
pub fn has_foreign_descendant(table: Oid) -> bool {
    // SAFETY: catalog lookups. A child that is dropped meanwhile has no kind, which is no error.
    unsafe {
        protect(|| has_subclass(table))
            && oids(protect(|| find_all_inheritors(table, pg_sys::NoLock as i32, std::ptr::null_mut())))
                .into_iter()
                .any(|child| pg_sys::get_rel_relkind(child) as u8 == pg_sys::RELKIND_FOREIGN_TABLE)
    }
}

/// The columns that come first in one of the table's indexes.
pub fn leading_index_columns(table: Oid) -> Vec<i32> {
    // SAFETY: the table is locked. Each catalog row is read before it is released, and an index has a first column.
    unsafe {
        let relation = pg_sys::relation_open(table, pg_sys::NoLock as i32);
        let indexes = oids(pg_sys::RelationGetIndexList(relation));
        pg_sys::relation_close(relation, pg_sys::NoLock as i32);
        let first_column = |index: Oid| {
            let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as i32, index.into());
            (!row.is_null()).then(|| {
                let column = *(*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row)).indkey.values.as_ptr();
                pg_sys::ReleaseSysCache(row);
                i32::from(column)
            })
        };
        indexes.into_iter().filter_map(first_column).filter(|&column| column > 0).collect()
    }
}
