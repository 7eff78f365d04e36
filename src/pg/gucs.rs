//! The `winnow.*` settings.

use std::ffi::{CStr, c_void};

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use super::guard::boundary;

pub static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_PARTITION_TOPN: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_CTE_REUSE: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static FORCE: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static INLINE_CTE_REFERENCED_THRESHOLD: GucSetting<i32> = GucSetting::<i32>::new(1);

pub fn define() {
    boolean(c"winnow.enabled", c"Lets pg_winnow rewrite and plan queries.", &ENABLED);
    boolean(c"winnow.enable_partition_topn", c"Enables the top-N-per-group rules.", &ENABLE_PARTITION_TOPN);
    boolean(c"winnow.enable_cte_reuse", c"Enables the rules for CTEs and repeated subqueries.", &ENABLE_CTE_REUSE);
    boolean(c"winnow.force", c"For tests: uses pg_winnow's nodes wherever legal, whatever the cost.", &FORCE);
    integer(
        c"winnow.inline_cte_referenced_threshold",
        c"A CTE with at most this many references is inlined where that is legal.",
        &INLINE_CTE_REFERENCED_THRESHOLD,
        0..=i32::MAX,
    );
    super::scan::partition_topn::define_settings();
    // SAFETY: the prefix is a C string, which the server copies.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"winnow".as_ptr()) };
}

/// Cached plans were made under the old value. Like the server's own `enable_*` hooks, this cannot fail.
extern "C-unwind" fn replan_cached_queries<T>(_new: T, _extra: *mut c_void) {
    // SAFETY: it only marks cached plans as invalid.
    boundary(|| unsafe { pg_sys::ResetPlanCache() });
}

fn boolean(name: &'static CStr, description: &'static CStr, setting: &'static GucSetting<bool>) {
    let (context, flags, assign) = (GucContext::Userset, GucFlags::EXPLAIN, replan_cached_queries::<bool>);
    // SAFETY: the hook is wrapped in a boundary.
    unsafe {
        GucRegistry::define_bool_guc_with_hooks(
            name,
            description,
            c"",
            setting,
            context,
            flags,
            None,
            Some(assign),
            None,
        )
    }
}

pub fn integer(
    name: &'static CStr,
    description: &'static CStr,
    setting: &'static GucSetting<i32>,
    range: std::ops::RangeInclusive<i32>,
) {
    let (context, flags, assign) = (GucContext::Userset, GucFlags::EXPLAIN, replan_cached_queries::<i32>);
    let (min, max) = range.into_inner();
    // SAFETY: the hook is wrapped in a boundary.
    unsafe {
        GucRegistry::define_int_guc_with_hooks(
            name,
            description,
            c"",
            setting,
            min,
            max,
            context,
            flags,
            None,
            Some(assign),
            None,
        )
    }
}

pub fn real(
    name: &'static CStr,
    description: &'static CStr,
    setting: &'static GucSetting<f64>,
    range: std::ops::RangeInclusive<f64>,
) {
    let (context, flags, assign) = (GucContext::Userset, GucFlags::EXPLAIN, replan_cached_queries::<f64>);
    let (min, max) = range.into_inner();
    GucRegistry::define_float_guc_with_hooks(
        name,
        description,
        c"",
        setting,
        min,
        max,
        context,
        flags,
        None,
        Some(assign),
        None,
    )
}
