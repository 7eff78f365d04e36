//! The `winnow.*` settings.

mod lists;
pub mod replanning;

use std::ffi::{CStr, c_void};

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

pub use self::lists::is_skipped;
use self::replanning::{SWITCHES, TUNING, replanning};
use crate::algo::cost_settings::CostSettings;
use crate::algo::topn::Thresholds;
use crate::optimizer::Settings;
use crate::pg::ffi::guc;

pub static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ROLLOUT: GucSetting<f64> = GucSetting::<f64>::new(1.0);
pub static MAX_STATEMENTS: GucSetting<i32> = GucSetting::<i32>::new(5_000);
static ENABLE_PARTITION_TOPN: GucSetting<bool> = GucSetting::<bool>::new(true);
static ENABLE_CTE_REUSE: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static FORCE: GucSetting<bool> = GucSetting::<bool>::new(false);
static INLINE_CTE_REFERENCED_THRESHOLD: GucSetting<i32> = GucSetting::<i32>::new(1);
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
    Settings {
        partition_topn: ENABLED.get() && ENABLE_PARTITION_TOPN.get(),
        cte_reuse: ENABLED.get() && ENABLE_CTE_REUSE.get(),
        inline_threshold: INLINE_CTE_REFERENCED_THRESHOLD.get() as usize,
        disabled_rules: lists::disabled_rules(),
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
    lists::define();
    define_partition_topn();
}

/// Such a setting can be defined only while the postmaster starts.
pub fn define_for_postmaster() {
    let (name, description) = (c"winnow.max_statements", c"The most rows that winnow.statements keeps.");
    let (context, flags) = (GucContext::Postmaster, GucFlags::default());
    GucRegistry::define_int_guc(name, description, c"", &MAX_STATEMENTS, 10, 1_000_000, context, flags);
}

pub fn reserve_prefix() {
    // SAFETY: the prefix is a C string, which the server copies.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"winnow".as_ptr()) };
}

fn define_switches() {
    boolean(c"winnow.enabled", c"Lets pg_winnow rewrite and plan queries.", replanning!(SWITCHES, ENABLED: bool));
    real(
        c"winnow.rollout",
        c"The share of plannings that may use pg_winnow's plan. At 0 it only observes.",
        replanning!(SWITCHES, ROLLOUT: f64),
        0.0..=1.0,
    );
    boolean(
        c"winnow.enable_partition_topn",
        c"Enables the top-N-per-group rules.",
        replanning!(TUNING, ENABLE_PARTITION_TOPN: bool),
    );
    boolean(
        c"winnow.enable_cte_reuse",
        c"Enables the rules for CTEs and other repeated work.",
        replanning!(TUNING, ENABLE_CTE_REUSE: bool),
    );
    boolean(
        c"winnow.force",
        c"For tests: uses pg_winnow's nodes wherever legal, whatever the cost.",
        replanning!(TUNING, FORCE: bool),
    );
    integer(
        c"winnow.inline_cte_referenced_threshold",
        c"A CTE with at most this many references is inlined where that is legal.",
        replanning!(TUNING, INLINE_CTE_REFERENCED_THRESHOLD: i32),
        0..=i32::MAX,
    );
}

fn define_search_limits() {
    real(
        c"winnow.min_plan_cost",
        c"A statement whose own plan costs less than this keeps it, and is not looked at further.",
        replanning!(TUNING, MIN_PLAN_COST: f64),
        0.0..=f64::MAX,
    );
    real(
        c"winnow.search_min_cost",
        c"The plan cost below which no alternative plan is tried. The n-th trial needs n times this.",
        replanning!(TUNING, SEARCH_MIN_COST: f64),
        0.0..=f64::MAX,
    );
    integer(
        c"winnow.search_max_trials",
        c"The most alternative plans to try for one query.",
        replanning!(TUNING, SEARCH_MAX_TRIALS: i32),
        0..=1000,
    );
    real(
        c"winnow.search_margin",
        c"The fraction of a plan's cost that an alternative must save.",
        replanning!(TUNING, SEARCH_MARGIN: f64),
        0.0..=1.0,
    );
}

fn define_partition_topn() {
    integer(
        c"winnow.partition_topn_max_rank",
        c"The largest rank bound for which PartitionTopN keeps rows in a hash table.",
        replanning!(TUNING, TOPN_MAX_RANK: i32),
        0..=1_000_000,
    );
    integer(
        c"winnow.partition_topn_exact_min_rows",
        c"PartitionTopN replaces the sort and the window only if it expects to keep at least this many rows.",
        replanning!(TUNING, TOPN_EXACT_MIN_ROWS: i32),
        0..=i32::MAX,
    );
    real(
        c"winnow.partition_topn_min_drop_fraction",
        c"PartitionTopN lets rows through unhashed while it drops less than this fraction of them.",
        replanning!(TUNING, TOPN_MIN_DROP: f64),
        0.0..=1.0,
    );
    real(
        c"winnow.partition_topn_spill_drop_fraction",
        c"PartitionTopN spills to disk only if it expects to drop at least this fraction of the rows.",
        replanning!(TUNING, TOPN_SPILL_DROP: f64),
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

/// A variable and its assign hook.
type Replanning<T> = (&'static GucSetting<T>, extern "C-unwind" fn(T, *mut c_void));

fn boolean(name: &'static CStr, description: &'static CStr, (setting, assign): Replanning<bool>) {
    let (context, flags) = (GucContext::Userset, GucFlags::EXPLAIN);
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
    (setting, assign): Replanning<i32>,
    range: std::ops::RangeInclusive<i32>,
) {
    let (context, flags) = (GucContext::Userset, GucFlags::EXPLAIN);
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
    (setting, assign): Replanning<f64>,
    range: std::ops::RangeInclusive<f64>,
) {
    let (context, flags) = (GucContext::Userset, GucFlags::EXPLAIN);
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
