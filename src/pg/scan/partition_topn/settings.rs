//! The node's settings.

use pgrx::GucSetting;

use crate::algo::topn::Thresholds;
use crate::pg::settings;

static MAX_RANK: GucSetting<i32> = GucSetting::<i32>::new(50_000);
static MIN_DROP: GucSetting<f64> = GucSetting::<f64>::new(0.25);
static SPILL_DROP: GucSetting<f64> = GucSetting::<f64>::new(0.6);

pub fn define_settings() {
    settings::integer(
        c"winnow.partition_topn_max_rank",
        c"The largest rank bound for which PartitionTopN keeps rows in a hash table.",
        &MAX_RANK,
        0..=1_000_000,
    );
    settings::real(
        c"winnow.partition_topn_min_drop_fraction",
        c"PartitionTopN lets rows through unhashed while it drops less than this fraction of them.",
        &MIN_DROP,
        0.0..=1.0,
    );
    settings::real(
        c"winnow.partition_topn_spill_drop_fraction",
        c"PartitionTopN spills to disk only if it expects to drop at least this fraction of the rows.",
        &SPILL_DROP,
        0.0..=1.0,
    );
}

pub fn max_rank() -> u64 {
    MAX_RANK.get().unsigned_abs().into()
}

pub fn thresholds() -> Thresholds {
    Thresholds { min_drop: MIN_DROP.get(), spill_drop: SPILL_DROP.get() }
}

/// `work_mem` times `hash_mem_multiplier`.
pub fn memory_limit() -> usize {
    // SAFETY: it only reads two settings.
    unsafe { pgrx::pg_sys::get_hash_memory_limit() }
}
