//! The `winnow.*` settings.

use std::ffi::{CStr, CString, c_char, c_void};

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use crate::algo::cost_settings::CostSettings;
use crate::algo::topn::Thresholds;
use crate::optimizer::Settings;
use crate::optimizer::rules;
use crate::pg::ffi::errors::boundary;
use crate::pg::ffi::guc;
use crate::pg::ffi::node::{c_string, rust_string};

pub static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
static ENABLE_PARTITION_TOPN: GucSetting<bool> = GucSetting::<bool>::new(true);
static ENABLE_CTE_REUSE: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static FORCE: GucSetting<bool> = GucSetting::<bool>::new(false);
static INLINE_CTE_REFERENCED_THRESHOLD: GucSetting<i32> = GucSetting::<i32>::new(1);
static DISABLED_RULES: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c""));
pub static MIN_PLAN_COST: GucSetting<f64> = GucSetting::<f64>::new(500.0);
static SEARCH_MIN_COST: GucSetting<f64> = GucSetting::<f64>::new(500.0);
static SEARCH_MAX_TRIALS: GucSetting<i32> = GucSetting::<i32>::new(12);
static SEARCH_MARGIN: GucSetting<f64> = GucSetting::<f64>::new(0.1);
static TOPN_MAX_RANK: GucSetting<i32> = GucSetting::<i32>::new(50_000);
static TOPN_EXACT_MIN_ROWS: GucSetting<i32> = GucSetting::<i32>::new(5_000);
static TOPN_MIN_DROP: GucSetting<f64> = GucSetting::<f64>::new(0.25);
static TOPN_SPILL_DROP: GucSetting<f64> = GucSetting::<f64>::new(0.6);

/// The settings that the optimizer reads.
pub fn settings() -> Settings {
    let disabled = DISABLED_RULES.get().unwrap_or_default();
    Settings {
        partition_topn: ENABLED.get() && ENABLE_PARTITION_TOPN.get(),
        cte_reuse: ENABLED.get() && ENABLE_CTE_REUSE.get(),
        inline_threshold: INLINE_CTE_REFERENCED_THRESHOLD.get() as usize,
        disabled_rules: rule_names(&disabled.to_string_lossy()).collect(),
        force: FORCE.get(),
        search_min_cost: SEARCH_MIN_COST.get(),
        search_max_trials: SEARCH_MAX_TRIALS.get() as usize,
        search_margin: SEARCH_MARGIN.get(),
    }
}

/// The largest bound that PartitionTopN's hash strategy accepts.
pub fn max_rank() -> u64 {
    TOPN_MAX_RANK.get().unsigned_abs().into()
}

/// The fewest kept rows for which PartitionTopN's exact strategy is offered.
pub fn exact_min_rows() -> f64 {
    TOPN_EXACT_MIN_ROWS.get().into()
}

/// How much PartitionTopN's hash strategy must drop to go on hashing, and to spill.
pub fn thresholds() -> Thresholds {
    Thresholds { min_drop: TOPN_MIN_DROP.get(), spill_drop: TOPN_SPILL_DROP.get() }
}

/// PostgreSQL's cost settings, for the formulas in [`crate::algo`].
pub fn costs() -> CostSettings {
    CostSettings {
        operator: guc::cpu_operator_cost(),
        tuple: guc::cpu_tuple_cost(),
        sequential_page: guc::seq_page_cost(),
        random_page: guc::random_page_cost(),
        page_bytes: pg_sys::BLCKSZ.into(),
    }
}

pub fn define() {
    define_switches();
    define_search_limits();
    define_disabled_rules();
    define_partition_topn();
    // SAFETY: the prefix is a C string, which the server copies.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"winnow".as_ptr()) };
}

fn define_switches() {
    boolean(c"winnow.enabled", c"Lets pg_winnow rewrite and plan queries.", &ENABLED);
    boolean(c"winnow.enable_partition_topn", c"Enables the top-N-per-group rules.", &ENABLE_PARTITION_TOPN);
    boolean(c"winnow.enable_cte_reuse", c"Enables the rules for CTEs and other repeated work.", &ENABLE_CTE_REUSE);
    boolean(c"winnow.force", c"For tests: uses pg_winnow's nodes wherever legal, whatever the cost.", &FORCE);
    integer(
        c"winnow.inline_cte_referenced_threshold",
        c"A CTE with at most this many references is inlined where that is legal.",
        &INLINE_CTE_REFERENCED_THRESHOLD,
        0..=i32::MAX,
    );
}

fn define_search_limits() {
    real(
        c"winnow.min_plan_cost",
        c"A statement whose own plan costs less than this keeps it, and is not looked at further.",
        &MIN_PLAN_COST,
        0.0..=f64::MAX,
    );
    real(
        c"winnow.search_min_cost",
        c"The plan cost below which no alternative plan is tried. The n-th trial needs n times this.",
        &SEARCH_MIN_COST,
        0.0..=f64::MAX,
    );
    integer(
        c"winnow.search_max_trials",
        c"The most alternative plans to try for one query.",
        &SEARCH_MAX_TRIALS,
        0..=1000,
    );
    real(
        c"winnow.search_margin",
        c"The fraction of a plan's cost that an alternative must save.",
        &SEARCH_MARGIN,
        0.0..=1.0,
    );
}

fn define_disabled_rules() {
    // SAFETY: both hooks wrap their bodies in `boundary`, so no panic unwinds into C.
    unsafe {
        GucRegistry::define_string_guc_with_hooks(
            c"winnow.disabled_rules",
            c"A comma-separated list of rules that must not fire.",
            c"",
            &DISABLED_RULES,
            GucContext::Userset,
            GucFlags::EXPLAIN | GucFlags::from_bits_retain(pg_sys::GUC_LIST_INPUT as i32),
            Some(check_rule_names),
            Some(replan_cached_queries::<*const c_char>),
            None,
        );
    }
}

fn define_partition_topn() {
    integer(
        c"winnow.partition_topn_max_rank",
        c"The largest rank bound for which PartitionTopN keeps rows in a hash table.",
        &TOPN_MAX_RANK,
        0..=1_000_000,
    );
    integer(
        c"winnow.partition_topn_exact_min_rows",
        c"PartitionTopN replaces the sort and the window only if it expects to keep at least this many rows.",
        &TOPN_EXACT_MIN_ROWS,
        0..=i32::MAX,
    );
    real(
        c"winnow.partition_topn_min_drop_fraction",
        c"PartitionTopN lets rows through unhashed while it drops less than this fraction of them.",
        &TOPN_MIN_DROP,
        0.0..=1.0,
    );
    real(
        c"winnow.partition_topn_spill_drop_fraction",
        c"PartitionTopN spills to disk only if it expects to drop at least this fraction of the rows.",
        &TOPN_SPILL_DROP,
        0.0..=1.0,
    );
}

/// Changes a setting until the current subtransaction or GUC nest level ends, as a function's SET clause does.
pub fn set_for_nest_level(name: &CStr, value: &CStr) {
    let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
    let action = pg_sys::GucAction::GUC_ACTION_SAVE;
    // SAFETY: both are C strings, which the server copies.
    unsafe { pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false) };
}

fn rule_names(list: &str) -> impl Iterator<Item = String> {
    list.split(',').map(|name| name.trim().trim_matches('"').to_lowercase()).filter(|name| !name.is_empty())
}

unsafe extern "C-unwind" fn check_rule_names(
    list: *mut *mut c_char,
    _: *mut *mut c_void,
    _: pg_sys::GucSource::Type,
) -> bool {
    // SAFETY: the server passes the new value as a C string, and reads the detail and the hint before it resets the
    // current memory context.
    boundary(|| unsafe {
        let list = rust_string(*list).unwrap_or_default();
        let Some(unknown) = rule_names(&list).find(|name| !rules::names().any(|(known, _)| known == name)) else {
            return true;
        };
        let valid: Vec<_> = rules::names().map(|(name, _)| name).collect();
        pg_sys::GUC_check_errdetail_string = c_string(&format!("There is no rule named \"{unknown}\"."));
        pg_sys::GUC_check_errhint_string = c_string(&format!("The rules are: {}.", valid.join(", ")));
        false
    })
}

/// The assign hook of every setting: cached plans were made under the old value. An assign hook must not fail.
extern "C-unwind" fn replan_cached_queries<T>(_new: T, _extra: *mut c_void) {
    // SAFETY: `ResetPlanCache` takes no argument, and only marks cached plans as invalid.
    boundary(|| unsafe { pg_sys::ResetPlanCache() });
}

fn boolean(name: &'static CStr, description: &'static CStr, setting: &'static GucSetting<bool>) {
    let (context, flags, assign) = (GucContext::Userset, GucFlags::EXPLAIN, replan_cached_queries::<bool>);
    // SAFETY: the hook wraps its body in `boundary`, so no panic unwinds into C.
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

fn integer(
    name: &'static CStr,
    description: &'static CStr,
    setting: &'static GucSetting<i32>,
    range: std::ops::RangeInclusive<i32>,
) {
    let (context, flags, assign) = (GucContext::Userset, GucFlags::EXPLAIN, replan_cached_queries::<i32>);
    let (min, max) = range.into_inner();
    // SAFETY: the hook wraps its body in `boundary`, so no panic unwinds into C.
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

fn real(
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
