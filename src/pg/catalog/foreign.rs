//! What the catalog says of foreign tables, and of postgres_fdw's options for them.

use std::ffi::{CStr, c_char};
use std::ptr;

use pgrx::pg_sys::SysCacheIdentifier::{FOREIGNSERVEROID, FOREIGNTABLEREL};
use pgrx::pg_sys::{self, DefElem, List, Oid, Query, RangeTblEntry, RowMarkClause};

use super::relation::{ForeignDescendants, foreign_descendants, has_foreign_descendant};
use super::table_columns::size_of_table;
use crate::pg::ffi::compat::plans::DEFAULT_FDW_TUPLE_COST;
use crate::pg::ffi::guc;
use crate::pg::ffi::lsyscache::read_cached;
use crate::pg::ffi::node::{Node, members, rust_string};

/// postgres_fdw takes a table that was never analyzed for ten pages. We take it for this many times as large, so that
/// a statement which reads it does not pass for too cheap to look at.
pub const UNANALYZED_GROWTH: f64 = 100.0;

pub fn is_unanalyzed(table: Oid) -> bool {
    size_of_table(table).rows < 0.0
}

/// A server that postgres_fdw reads, with the options that say how to price its scans.
#[derive(Clone, Copy)]
pub struct RemoteServer {
    /// The cost of sending one row and reading it here.
    pub row_cost: f64,
    /// `use_remote_estimate`: the costs and rows are the remote planner's.
    pub is_asked_for_estimates: bool,
}

impl RemoteServer {
    /// `None` for another wrapper. The options of `table`, a foreign table, come before the server's.
    pub fn of(server: Oid, table: Option<Oid>) -> Option<Self> {
        // SAFETY: both exist, and their options are lists of DefElems whose values postgres_fdw has validated.
        unsafe {
            let server = pg_sys::GetForeignServer(server).as_ref().filter(|it| is_postgres_fdw(it.fdwid))?;
            let own_options = table.map_or(ptr::null_mut(), |table| (*pg_sys::GetForeignTable(table)).options);
            let find = |name| option(own_options, name).or_else(|| option(server.options, name));
            let tuple_cost = find(c"fdw_tuple_cost").and_then(|it| rust_string(pg_sys::defGetString(it.as_ptr())));
            let tuple_cost = tuple_cost.and_then(|text| text.trim().parse().ok()).unwrap_or(DEFAULT_FDW_TUPLE_COST);
            Some(Self {
                row_cost: tuple_cost + guc::cpu_tuple_cost(),
                is_asked_for_estimates: find(c"use_remote_estimate")
                    .is_some_and(|it| pg_sys::defGetBoolean(it.as_ptr())),
            })
        }
    }
}

/// `None` if it is no foreign table. It need not be locked: one that is dropped meanwhile is none.
pub fn is_read_by_postgres_fdw(table: Oid) -> Option<bool> {
    // SAFETY: each cache holds rows of that type.
    unsafe {
        let row = |cache, key: Oid| pg_sys::SearchSysCache1(cache as i32, key.into());
        let server =
            read_cached(row(FOREIGNTABLEREL, table), |table: &pg_sys::FormData_pg_foreign_table| table.ftserver)?;
        read_cached(row(FOREIGNSERVEROID, server), |server: &pg_sys::FormData_pg_foreign_server| server.srvfdw)
            .map(is_postgres_fdw)
    }
}

/// # Safety
/// `options` is NIL or a list of DefElems.
unsafe fn option(options: *mut List, name: &CStr) -> Option<Node<DefElem>> {
    // SAFETY: each DefElem has a name.
    unsafe { members::<DefElem>(options).find(|option| CStr::from_ptr(option.defname) == name) }
}

/// A wrapper's name proves nothing, so this goes by the C function that is its handler.
fn is_postgres_fdw(wrapper: Oid) -> bool {
    let (mut library, mut symbol): (*mut c_char, *mut c_char) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the wrapper exists, and so does any handler. Both outputs are null or C strings.
    unsafe {
        let handler = (*pg_sys::GetForeignDataWrapper(wrapper)).fdwhandler;
        if handler != Oid::INVALID {
            pg_sys::fmgr_symbol(handler, &raw mut library, &raw mut symbol);
        }
        rust_string(symbol).as_deref() == Some("postgres_fdw_handler")
            && rust_string(library).is_some_and(|path| path.rsplit('/').next() == Some("postgres_fdw"))
    }
}

fn is_foreign(table: Node<RangeTblEntry>) -> bool {
    table.relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE
}

/// Whether postgres_fdw reads the table or one of its descendants, and no other wrapper reads any.
pub fn is_remote(table: Node<RangeTblEntry>) -> bool {
    match if table.inh { foreign_descendants(table.relid) } else { ForeignDescendants::None } {
        ForeignDescendants::OfAnyWrapper => false,
        _ if is_foreign(table) => is_read_by_postgres_fdw(table.relid) == Some(true),
        descendants => descendants == ForeignDescendants::OfPostgresFdw,
    }
}

/// Whether the query or one of its CTEs locks or changes rows of a foreign table. A remote scan sees what its own
/// statement has changed by the time that it starts, so its rows then depend on the plan.
pub fn locks_or_changes_foreign_rows(query: Node<Query>) -> bool {
    let mut queries = query.ctes().into_iter().filter_map(|cte| cte.query()).chain([query]);
    queries.any(|query| {
        // SAFETY: the field lists RowMarkClauses.
        let locked = unsafe { members::<RowMarkClause>(query.rowMarks) }.map(|mark| mark.rti as usize);
        let mut tables = locked.chain([query.resultRelation as usize]).filter_map(|it| query.entry_at(it));
        tables.any(|table| is_foreign(table) || has_foreign_descendant(table.relid))
    })
}
