//! The assign hooks, which have only those cached plans made again that a change could affect.

use crate::pg::ffi::plan_cache::Dependency;

/// On the plan of each statement that some rule could be about. The settings of the rules and the search change it.
pub const TUNING: Dependency = Dependency::new(0x7769_0001);
/// On our plans, and on stock's where it was not allowed to be ours. `winnow.enabled` and `winnow.rollout` change it.
pub const SWITCHES: Dependency = Dependency::new(0x7769_0002);

/// On the same plans, for the statement's entry in `winnow.skip_query_ids`.
pub fn of_query_id(id: i64) -> Dependency {
    Dependency::new((id ^ id >> 32) as u32)
}

/// A setting with its assign hook, which runs while the variable still has its old value.
macro_rules! replanning {
    ($dependency:expr, $setting:ident: $type:ty) => {{
        extern "C-unwind" fn assign(new: $type, _extra: *mut std::ffi::c_void) {
            if new != $setting.get() {
                $crate::pg::ffi::errors::boundary(|| $dependency.invalidate());
            }
        }
        (&$setting, assign as extern "C-unwind" fn($type, *mut std::ffi::c_void))
    }};
}
pub(super) use replanning;
