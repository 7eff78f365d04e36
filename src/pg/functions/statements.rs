//! The function behind the view `winnow.statements`, and `winnow.statements_reset`.

use pgrx::PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
use pgrx::pg_sys::{self, Oid};

use super::{Row, refuse};
use crate::pg::ffi::node::rust_string;
use crate::pg::ffi::shared_table::{Entry, SharedTable};
use crate::pg::report::statements::{self, Key, Statistics};

fn table() -> SharedTable<Key, Statistics> {
    statements::table().unwrap_or_else(|| {
        refuse(
            ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            "winnow.statements needs pg_winnow to be loaded through shared_preload_libraries",
            "Add pg_winnow to shared_preload_libraries, and restart the server. Everything else works without that.",
        )
    })
}

/// As in pg_stat_statements, anyone sees the figures, but not which statement of another user they belong to.
pub fn rows() -> impl Iterator<Item = Row> {
    // SAFETY: a catalog lookup of the current user.
    let (user, sees_all) = unsafe {
        let user = pg_sys::GetUserId();
        (user, pg_sys::has_privs_of_role(user, pg_sys::ROLE_PG_READ_ALL_STATS.into()))
    };
    table().entries().into_iter().map(move |Entry { key, value }| {
        let Statistics { summary, ours, stock, fallbacks, last_seen } = value;
        let is_visible = sees_all || key.user == user;
        let rules = summary.filter(|_| is_visible).map(|it| Vec::from_iter(it.rules.names()).join(","));
        let cost = |cost: Option<f32>| cost.filter(|cost| !cost.is_nan()).map(|cost| format!("{cost:.2}"));
        vec![
            Some(key.user.to_u32().to_string()),
            Some(key.database.to_u32().to_string()),
            is_visible.then(|| key.query_id.to_string()),
            rules.map(|rules| format!("{{{rules}}}")),
            cost(summary.map(|it| it.stock_cost)),
            cost(summary.map(|it| it.cost)),
            Some(stock.calls.to_string()),
            Some(stock.milliseconds.to_string()),
            Some(ours.calls.to_string()),
            Some(ours.milliseconds.to_string()),
            Some(fallbacks.to_string()),
            // SAFETY: the result is a C string in ISO style, which stays until the next call.
            unsafe { rust_string(pg_sys::timestamptz_to_str(last_seen)) },
        ]
    })
}

/// A zero matches every value.
pub fn reset(user: Oid, database: Oid, query_id: i64) {
    table().remove(|key| {
        [Oid::INVALID, key.user].contains(&user)
            && [Oid::INVALID, key.database].contains(&database)
            && [0, key.query_id].contains(&query_id)
    });
}
