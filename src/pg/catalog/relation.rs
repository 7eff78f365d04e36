//! What lifting needs to know about a table. The statement holds a lock on it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use pgrx::pg_sys::{self, List, Oid, RTEKind, RangeTblEntry};

use crate::pg::ffi::compat::parse::{has_valid_not_null, lists_virtual_column};
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::{Node, cells};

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

thread_local! {
    /// Which tables have a foreign descendant. Reading every partition takes far longer than planning a pruned query.
    static FOREIGN_DESCENDANTS: RefCell<HashMap<Oid, bool>> = RefCell::default();
    static IS_STALE: Cell<bool> = const { Cell::new(false) };
}

/// Called while the library loads. A new child at any depth invalidates its parent, so any invalidation counts.
pub fn watch_for_changes() {
    extern "C-unwind" fn note_change(_: pg_sys::Datum, _: Oid) {
        IS_STALE.set(true);
    }
    // SAFETY: the callback only sets a flag.
    unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(note_change), pg_sys::Datum::null()) };
}

/// Whether a partition or a child, at any depth, is a foreign table.
pub fn has_foreign_descendant(table: Oid) -> bool {
    // The map is out of its cell meanwhile, so that an error cannot leave that borrowed.
    let mut known = FOREIGN_DESCENDANTS.take();
    if IS_STALE.replace(false) {
        known.clear();
    }
    let answer = *known.entry(table).or_insert_with(|| find_foreign_descendant(table));
    FOREIGN_DESCENDANTS.set(known);
    answer
}

fn find_foreign_descendant(table: Oid) -> bool {
    // SAFETY: catalog lookups. A child that is dropped meanwhile has no kind, which is no error.
    unsafe {
        protect(|| has_subclass(table))
            && oids(protect(|| find_all_inheritors(table, pg_sys::NoLock as i32, std::ptr::null_mut())))
                .into_iter()
                .any(|child| pg_sys::get_rel_relkind(child) as u8 == pg_sys::RELKIND_FOREIGN_TABLE)
    }
}

/// The columns that are keys of one of the table's indexes.
pub fn indexed_columns(table: Oid) -> Vec<i32> {
    // SAFETY: the table is locked. Each catalog row is read before it is released, and lists that many keys.
    unsafe {
        let relation = pg_sys::relation_open(table, pg_sys::NoLock as i32);
        let indexes = oids(pg_sys::RelationGetIndexList(relation));
        pg_sys::relation_close(relation, pg_sys::NoLock as i32);
        let keys = |index: Oid| {
            let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as i32, index.into());
            (!row.is_null()).then(|| {
                let index = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row);
                let keys = index.indkey.values.as_slice(index.indnkeyatts as usize).to_vec();
                pg_sys::ReleaseSysCache(row);
                keys
            })
        };
        indexes.into_iter().filter_map(keys).flatten().map(i32::from).filter(|&column| column > 0).collect()
    }
}

/// Whether reading the column, or for 0 the whole row, computes something.
pub fn is_virtual(table: Node<RangeTblEntry>, column: i16) -> bool {
    // SAFETY: a catalog lookup of a column that the query reads.
    let is_generated = || unsafe { pg_sys::get_attgenerated(table.relid, column) } as u8 == b'v';
    table.rtekind == RTEKind::RTE_RELATION
        && column >= 0
        && has_virtual_columns(table.relid)
        && (column == 0 || is_generated())
}

pub fn has_virtual_columns(table: Oid) -> bool {
    // SAFETY: the table is locked, and its descriptor is read before it is closed.
    unsafe { lists_virtual_column(pgrx::PgRelation::open(table).rd_att) }
}

/// Whether a constraint keeps NULL out of the column, in every table that the entry reads.
pub fn is_never_null(table: Node<RangeTblEntry>, column: i16) -> bool {
    let Some(index) = usize::try_from(column - 1).ok().filter(|_| table.rtekind == RTEKind::RTE_RELATION) else {
        return false;
    };
    let oid = table.relid;
    let binds_every_row = match table.relkind as u8 {
        // SAFETY: a catalog lookup. A child need not have its parent's constraint.
        pg_sys::RELKIND_RELATION => !table.inh || !unsafe { protect(|| has_subclass(oid)) },
        pg_sys::RELKIND_PARTITIONED_TABLE => !has_foreign_descendant(oid),
        _ => false,
    };
    // SAFETY: the table is locked, and the query reads this column of it.
    binds_every_row
        && unsafe {
            let relation = pg_sys::relation_open(oid, pg_sys::NoLock as i32);
            let is_constrained = has_valid_not_null((*relation).rd_att, index);
            pg_sys::relation_close(relation, pg_sys::NoLock as i32);
            is_constrained
        }
}
