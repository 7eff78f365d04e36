//! The settings that are lists: `winnow.disabled_rules` and `winnow.skip_query_ids`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_void};

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use super::replanning::{TUNING, of_query_id};
use crate::optimizer::rules;
use crate::pg::ffi::errors::boundary;
use crate::pg::ffi::node::{c_string, rust_string};
use crate::pg::ffi::plan_cache::require_query_ids;

type List = GucSetting<Option<CString>>;

static DISABLED_RULES: List = List::new(Some(c""));
static SKIP_QUERY_IDS: List = List::new(Some(c""));

thread_local! {
    static SKIPPED: RefCell<BTreeSet<i64>> = const { RefCell::new(BTreeSet::new()) };
}

pub fn disabled_rules() -> Vec<String> {
    rule_names(&DISABLED_RULES.get().unwrap_or_default().to_string_lossy()).collect()
}

pub fn is_skipped(query_id: i64) -> bool {
    SKIPPED.with_borrow(|skipped| skipped.contains(&query_id))
}

pub fn define() {
    let define = |name: &'static CStr, description: &'static CStr, setting, check, assign| {
        let flags = GucFlags::EXPLAIN | GucFlags::from_bits_retain(pg_sys::GUC_LIST_INPUT as i32);
        let context = GucContext::Userset;
        // SAFETY: the hooks wrap their bodies in `boundary`, so no panic unwinds into C.
        unsafe {
            GucRegistry::define_string_guc_with_hooks(
                name,
                description,
                c"",
                setting,
                context,
                flags,
                check,
                assign,
                None,
            )
        }
    };
    let description = c"A comma-separated list of rules that must not fire.";
    define(c"winnow.disabled_rules", description, &DISABLED_RULES, Some(check_rule_names), Some(assign_rule_names));
    let description = c"A comma-separated list of the query ids of statements that keep PostgreSQL's own plan.";
    define(c"winnow.skip_query_ids", description, &SKIP_QUERY_IDS, Some(check_query_ids), Some(assign_query_ids));
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(|item| item.trim().trim_matches('"'))
}

fn rule_names(list: &str) -> impl Iterator<Item = String> {
    items(list).filter(|name| !name.is_empty()).map(str::to_lowercase)
}

/// Fails with the first item that is no `bigint`.
fn query_ids(list: &str) -> Result<BTreeSet<i64>, &str> {
    items(list).filter(|_| !list.trim().is_empty()).map(|item| item.parse().map_err(|_| item)).collect()
}

/// Ends a check hook that refuses the value.
fn refuse(detail: &str, hint: &str) -> bool {
    // SAFETY: the server reads both before it resets the current memory context.
    unsafe {
        (pg_sys::GUC_check_errdetail_string, pg_sys::GUC_check_errhint_string) = (c_string(detail), c_string(hint))
    };
    false
}

unsafe extern "C-unwind" fn check_rule_names(
    list: *mut *mut c_char,
    _: *mut *mut c_void,
    _: pg_sys::GucSource::Type,
) -> bool {
    boundary(|| {
        // SAFETY: the server passes the new value as a C string.
        let list = unsafe { rust_string(*list) }.unwrap_or_default();
        rule_names(&list).find(|name| !rules::names().any(|(known, _)| known == name)).is_none_or(|unknown| {
            let valid = Vec::from_iter(rules::names().map(|(name, _)| name)).join(", ");
            refuse(&format!("There is no rule named \"{unknown}\"."), &format!("The rules are: {valid}."))
        })
    })
}

unsafe extern "C-unwind" fn check_query_ids(
    list: *mut *mut c_char,
    _: *mut *mut c_void,
    _: pg_sys::GucSource::Type,
) -> bool {
    const HINT: &str = "List values of queryid from winnow.statements or pg_stat_statements, as in '123, -456'.";
    boundary(|| {
        // SAFETY: the server passes the new value as a C string.
        let list = unsafe { rust_string(*list) }.unwrap_or_default();
        query_ids(&list).err().is_none_or(|item| refuse(&format!("\"{item}\" is not a query id."), HINT))
    })
}

unsafe extern "C-unwind" fn assign_rule_names(list: *const c_char, _: *mut c_void) {
    boundary(|| {
        // SAFETY: the server passes the new value as a C string.
        if !rule_names(&unsafe { rust_string(list) }.unwrap_or_default()).eq(disabled_rules()) {
            TUNING.invalidate();
        }
    });
}

unsafe extern "C-unwind" fn assign_query_ids(list: *const c_char, _: *mut c_void) {
    boundary(|| {
        // SAFETY: the server passes the new value as a C string.
        let new = query_ids(&unsafe { rust_string(list) }.unwrap_or_default()).unwrap_or_default();
        if !new.is_empty() {
            require_query_ids();
        }
        let old = SKIPPED.replace(new.clone());
        old.symmetric_difference(&new).for_each(|&id| of_query_id(id).invalidate());
    });
}
