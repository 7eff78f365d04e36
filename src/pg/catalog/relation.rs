//! What lifting needs to know about a table. The statement holds a lock on it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use pgrx::pg_sys::{self, List, Oid, RTEKind, RangeTblEntry};

use super::foreign::is_read_by_postgres_fdw;
use super::hypothetical::assumed_keys;
use super::types::{ValueType, is_deterministic};
use crate::optimizer::plan::IndexKey;
use crate::pg::ffi::compat::columns::{column_reference, has_valid_not_null, lists_virtual_column};
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::lsyscache::read_cached;
use crate::pg::ffi::node::{Node, cells, rust_string};
use crate::pg::ffi::raw::{find_all_inheritors, has_subclass};

/// # Safety
/// `list` is NIL or a list of oids.
unsafe fn oids(list: *mut List) -> Vec<Oid> {
    // SAFETY: each cell of such a list holds an OID.
    unsafe { cells(list).iter().map(|cell| cell.oid_value).collect() }
}

thread_local! {
    /// Which tables have a foreign descendant. Reading every partition takes far longer than planning a pruned query.
    static FOREIGN_DESCENDANTS: RefCell<HashMap<Oid, ForeignDescendants>> = RefCell::default();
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

/// The foreign tables among a table's partitions and children, at any depth.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ForeignDescendants {
    None,
    OfPostgresFdw,
    OfAnyWrapper,
}

pub fn has_foreign_descendant(table: Oid) -> bool {
    foreign_descendants(table) != ForeignDescendants::None
}

pub fn foreign_descendants(table: Oid) -> ForeignDescendants {
    // The map is taken out of its RefCell, so that an error in the look-up cannot leave the cell borrowed.
    let mut known = FOREIGN_DESCENDANTS.take();
    if IS_STALE.replace(false) {
        known.clear();
    }
    let answer = *known.entry(table).or_insert_with(|| find_foreign_descendants(table));
    FOREIGN_DESCENDANTS.set(known);
    answer
}

/// The table and its descendants, or nothing if it has no child. They are not locked.
pub fn inheritors(table: Oid) -> Vec<Oid> {
    // SAFETY: catalog lookups, whose closures hold nothing.
    unsafe {
        let all = || protect(|| find_all_inheritors(table, pg_sys::NoLock as i32, std::ptr::null_mut()));
        if protect(|| has_subclass(table)) { oids(all()) } else { Vec::new() }
    }
}

fn find_foreign_descendants(table: Oid) -> ForeignDescendants {
    let kind = |child| match is_read_by_postgres_fdw(child) {
        None => ForeignDescendants::None,
        Some(true) => ForeignDescendants::OfPostgresFdw,
        Some(false) => ForeignDescendants::OfAnyWrapper,
    };
    inheritors(table).into_iter().map(kind).max().unwrap_or(ForeignDescendants::None)
}

/// The key columns of one of a table's indexes. An expression is column 0.
pub struct IndexKeys {
    pub columns: Vec<i32>,
    /// Set for a valid btree.
    pub btree_keys: Option<Vec<IndexKey>>,
    oid: Oid,
    /// Unique at all times, and for all rows: valid, not deferrable, and without a WHERE clause.
    is_always_unique: bool,
}

pub fn indexes_of(table: Oid) -> Vec<IndexKeys> {
    // SAFETY: the statement has locked the table, which stays open while its list is read.
    let indexes = unsafe { oids(pg_sys::RelationGetIndexList(pgrx::PgRelation::open(table).as_ptr())) };
    // SAFETY: each row of pg_index is read before it is released. `indkey` starts with that many keys, and `indoption`
    // is a vector of as many flags that is never NULL or compressed.
    let read = |oid: Oid| unsafe {
        let (cache, is_btree) = (pg_sys::SysCacheIdentifier::INDEXRELID as i32, is_btree(oid));
        let row = pg_sys::SearchSysCache1(cache, oid.into());
        (!row.is_null()).then(|| {
            let index = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row);
            let columns: Vec<_> =
                index.indkey.values.as_slice(index.indnkeyatts as usize).iter().map(|&it| it.into()).collect();
            let is_always_unique = index.indisunique
                && index.indimmediate
                && index.indisvalid
                && pg_sys::heap_attisnull(row, pg_sys::Anum_pg_index_indpred as i32, std::ptr::null_mut());
            let options = pg_sys::SysCacheGetAttr(cache, row, pg_sys::Anum_pg_index_indoption as i16, &mut false);
            let options = (*options.cast_mut_ptr::<pg_sys::int2vector>()).values.as_slice(columns.len());
            let key = |(&position, &flags): (&i32, &i16)| IndexKey {
                position,
                descending: flags as u32 & pg_sys::INDOPTION_DESC != 0,
                nulls_first: flags as u32 & pg_sys::INDOPTION_NULLS_FIRST != 0,
            };
            let btree_keys = (is_btree && index.indisvalid).then(|| columns.iter().zip(options).map(key).collect());
            pg_sys::ReleaseSysCache(row);
            IndexKeys { columns, btree_keys, oid, is_always_unique }
        })
    };
    let assumed = assumed_keys(table).into_iter().map(|keys| IndexKeys {
        columns: keys.iter().map(|key| key.position).collect(),
        btree_keys: Some(keys),
        oid: Oid::INVALID,
        is_always_unique: false,
    });
    indexes.into_iter().filter_map(read).chain(assumed).collect()
}

fn is_btree(index: Oid) -> bool {
    // SAFETY: the row of pg_class is read before it is released.
    unsafe {
        let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as i32, index.into());
        !row.is_null() && {
            let method = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(row)).relam;
            pg_sys::ReleaseSysCache(row);
            method == pg_sys::BTREE_AM_OID
        }
    }
}

/// The columns of each index that lets no two rows of the entry be equal under their types' default equality.
pub fn unique_keys(table: Node<RangeTblEntry>) -> Vec<Vec<i32>> {
    let has_default_equality = |index: &IndexKeys, place: i32, column: i32| {
        let of_type = Some(column).filter(|&it| it > 0).and_then(|it| column_reference(table, 1, it, 0));
        // SAFETY: catalog lookups of a key column of an existing index.
        let family = unsafe { pg_sys::get_opclass_family(pg_sys::get_index_column_opclass(index.oid, place)) };
        // All deterministic collations find the same strings equal.
        of_type.map(|column| ValueType::of(column.erase())).is_some_and(|it| {
            it.btree_family() == family && (it.collation == pg_sys::InvalidOid || is_deterministic(it.collation))
        })
    };
    let is_key = |index: &IndexKeys| {
        index.is_always_unique && (1..).zip(&index.columns).all(|(place, &it)| has_default_equality(index, place, it))
    };
    let indexes = if constraints_bind_every_row(table) { indexes_of(table.relid) } else { Vec::new() };
    indexes.into_iter().filter(is_key).map(|index| index.columns).collect()
}

/// An inheritance child need not have its parent's constraints, and a foreign partition does not enforce them.
fn constraints_bind_every_row(table: Node<RangeTblEntry>) -> bool {
    let oid = table.relid;
    match table.relkind as u8 {
        _ if table.rtekind != RTEKind::RTE_RELATION => false,
        // SAFETY: the closure holds nothing, and the table exists.
        pg_sys::RELKIND_RELATION => !table.inh || !unsafe { protect(|| has_subclass(oid)) },
        pg_sys::RELKIND_PARTITIONED_TABLE => !has_foreign_descendant(oid),
        _ => false,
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

/// The names in a range table entry do not tell: a view keeps those that its tables had when it was made.
pub fn dropped_columns(table: Oid) -> Vec<i32> {
    // SAFETY: the statement has locked the table.
    let table = unsafe { pgrx::PgRelation::open(table) };
    let columns = table.tuple_desc();
    columns.iter().filter(|column| column.attisdropped).map(|column| column.attnum.into()).collect()
}

pub fn has_virtual_columns(table: Oid) -> bool {
    // SAFETY: the table is locked, and its descriptor is read before it is closed.
    unsafe { lists_virtual_column(pgrx::PgRelation::open(table).rd_att) }
}

/// Whether a constraint keeps NULL out of the column, in every table that the entry reads.
pub fn is_never_null(table: Node<RangeTblEntry>, column: i16) -> bool {
    let Ok(index) = usize::try_from(column - 1) else { return false };
    // SAFETY: the statement has locked the table, which has this column, and stays open while it is read.
    constraints_bind_every_row(table)
        && unsafe { has_valid_not_null(pgrx::PgRelation::open(table.relid).rd_att, index) }
}

/// The table's name with its schema, as SQL.
pub fn qualified_name(table: Oid) -> Option<String> {
    // SAFETY: the table is locked, so it and its schema have names.
    unsafe {
        let schema = pg_sys::get_namespace_name_or_temp(pg_sys::get_rel_namespace(table));
        rust_string(pg_sys::quote_qualified_identifier(schema, pg_sys::get_rel_name(table)))
    }
}

/// The number of key columns, if the index is unique.
pub fn unique_key_count(index: Oid) -> Option<usize> {
    let keys = |index: &pg_sys::FormData_pg_index| index.indisunique.then_some(index.indnkeyatts as usize);
    // SAFETY: this cache holds rows of pg_index.
    unsafe { read_cached(pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as i32, index.into()), keys) }?
}
