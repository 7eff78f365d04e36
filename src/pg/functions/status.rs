//! `winnow.status`: how the library is loaded, and what it has done in this connection.

use std::cell::Cell;

use pgrx::{Spi, pg_sys};

use super::Row;
use crate::optimizer::rules;
use crate::pg::ffi::compat::server::setting_source;
use crate::pg::ffi::node::{c_string, rust_string};
use crate::pg::report::{counters, setback};
use crate::pg::settings;

const LIBRARY: &str = "pg_winnow";
const SHARED: &str = "shared_preload_libraries";
const SESSION: &str = "session_preload_libraries";

/// The value of the setting that a new connection of this user to this database would take from the catalog.
const STORED_SETTING: &str = "
    SELECT (SELECT pg_catalog.substr(setting, pg_catalog.strpos(setting, '=') OPERATOR(pg_catalog.+) 1)
            FROM pg_catalog.pg_db_role_setting, pg_catalog.unnest(setconfig) AS setting
            WHERE pg_catalog.starts_with(setting, 'session_preload_libraries=')
              AND setdatabase OPERATOR(pg_catalog.=) ANY (ARRAY[0::pg_catalog.oid, $1])
              AND setrole OPERATOR(pg_catalog.=) ANY (ARRAY[0::pg_catalog.oid, $2])
            ORDER BY setrole DESC, setdatabase DESC LIMIT 1)";

thread_local! {
    static LOADED_BY: Cell<&'static str> = const { Cell::new("") };
}

/// Called while the library loads.
pub fn note_how_loaded() {
    // SAFETY: a plain read of a server global.
    LOADED_BY.set(if unsafe { pg_sys::process_shared_preload_libraries_in_progress } {
        SHARED
    } else if libraries(&current_session_setting()).any(is_ours) {
        SESSION
    } else {
        "LOAD, CREATE EXTENSION or a function call"
    });
}

fn current_session_setting() -> String {
    // SAFETY: the global is null or a C string.
    unsafe { rust_string(pg_sys::session_preload_libraries_string) }.unwrap_or_default()
}

fn libraries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(|library| library.trim().trim_matches('"')).filter(|library| !library.is_empty())
}

fn is_ours(library: &str) -> bool {
    std::path::Path::new(library).file_stem().is_some_and(|name| name == LIBRARY)
}

fn next_session_setting() -> String {
    // SAFETY: plain reads of the session's identity.
    let arguments = unsafe { [pg_sys::MyDatabaseId.into(), pg_sys::GetSessionUserId().into()] };
    let stored = Spi::connect(|client| client.select(STORED_SETTING, Some(1), &arguments)?.first().get_one::<String>());
    stored.ok().flatten().unwrap_or_else(|| if came_from_catalog() { String::new() } else { current_session_setting() })
}

/// Whether this connection's value is from an ALTER DATABASE or ALTER ROLE, which may have been reset since.
fn came_from_catalog() -> bool {
    let from_catalog = pg_sys::GucSource::PGC_S_GLOBAL..=pg_sys::GucSource::PGC_S_DATABASE_USER;
    setting_source(c"session_preload_libraries").is_some_and(|source| from_catalog.contains(&source))
}

fn load_command(others: &str) -> Option<String> {
    let quote = |library: &str| format!("'{}'", library.replace('\'', "''"));
    let list: Vec<_> = libraries(others).chain([LIBRARY]).map(quote).collect();
    // SAFETY: the current database exists, and both results are C strings.
    let database = unsafe {
        rust_string(pg_sys::quote_identifier(c_string(&rust_string(pg_sys::get_database_name(pg_sys::MyDatabaseId))?)))
    }?;
    Some(format!("ALTER DATABASE {database} SET {SESSION} = {};", list.join(", ")))
}

pub fn status() -> Vec<Row> {
    let next = next_session_setting();
    let will_load = LOADED_BY.get() == SHARED || libraries(&next).any(is_ours);
    let yes_or_no = |answer| if answer { "yes" } else { "no" }.to_owned();
    let mut rows = vec![
        ("version".to_owned(), env!("CARGO_PKG_VERSION").to_owned()),
        ("enabled".to_owned(), yes_or_no(settings::ENABLED.get())),
        ("loaded_by".to_owned(), LOADED_BY.get().to_owned()),
        ("new_connections_load_it".to_owned(), yes_or_no(will_load)),
        ("internal_fallbacks".to_owned(), setback::fallbacks().to_string()),
    ];
    // The command names the other libraries, which only a superuser may see.
    // SAFETY: a catalog lookup of the current user.
    if !will_load && unsafe { pg_sys::superuser() } {
        rows.extend(load_command(&next).map(|command| ("load_command".to_owned(), command)));
    }
    rows.extend(rules::names().map(|(name, rule)| (format!("rule.{name}"), counters::count_of(rule).to_string())));
    rows.into_iter().map(|(name, value)| vec![Some(name), Some(value)]).collect()
}
