//! The planner's estimates. They can run a user's code, so they are declared raw, to be called inside `protect`.

use std::ffi::c_int;

use pgrx::pg_sys::{JoinType, List, ParamPathInfo, PlannerInfo, RelOptInfo, Relids, SpecialJoinInfo};

unsafe extern "C-unwind" {
    pub fn clauselist_selectivity(
        root: *mut PlannerInfo,
        clauses: *mut List,
        table: c_int,
        join: JoinType::Type,
        info: *mut SpecialJoinInfo,
    ) -> f64;
    pub fn get_baserel_parampathinfo(root: *mut PlannerInfo, rel: *mut RelOptInfo, outer: Relids)
    -> *mut ParamPathInfo;
    pub fn set_cte_size_estimates(root: *mut PlannerInfo, rel: *mut RelOptInfo, rows: f64);
}
