//! Notes on a finished plan that the plan cache copies along with it.
//!
//! A PlannedStmt has no field for extensions, but it lists the catalog rows that it depends on, each as a cache's id
//! and a hash value. The plan cache only compares those with the invalidations that arrive.

use pgrx::pg_sys::{self, PlanInvalItem, PlannedStmt, SysCacheIdentifier};

use super::node::{Node, members};

/// The id of no cache, so that nothing invalidates an item which has it.
const LABEL_CACHE: i32 = -0x7769_6e6e;
const FUNCTION_CACHE: i32 = SysCacheIdentifier::PROCOID as i32;

/// Something that cached plans can depend on. It poses as a function's hash value, and a collision only costs a
/// planning.
#[derive(Clone, Copy)]
pub struct Dependency(u32);

impl Dependency {
    pub const fn new(number: u32) -> Self {
        // Zero stands for all functions.
        Self(number | 1 << 31)
    }

    pub fn add_to(self, plan: Node<PlannedStmt>) {
        add_item(plan, FUNCTION_CACHE, self.0);
    }

    /// Has this connection make the plans that depend on it again. It reads no catalog, and cannot fail.
    pub fn invalidate(self) {
        // SAFETY: the id is that of a cache, whose callbacks only mark things as invalid.
        unsafe { pg_sys::CallSyscacheCallbacks(FUNCTION_CACHE, self.0) }
    }
}

/// Has the server compute query ids from now on, unless `compute_query_id` says otherwise. Each costs a short statement
/// about 3% more instructions. The queries that are cached by now are parsed again, to get theirs.
pub fn require_query_ids() {
    use pg_sys::ComputeQueryIdType::{COMPUTE_QUERY_ID_OFF, COMPUTE_QUERY_ID_ON};
    // SAFETY: these read and set flags of this process.
    unsafe {
        let is_decided = matches!(pg_sys::compute_query_id as u32, COMPUTE_QUERY_ID_ON | COMPUTE_QUERY_ID_OFF);
        if !is_decided && !pg_sys::query_id_enabled {
            pg_sys::ResetPlanCache();
        }
        pg_sys::EnableQueryId();
    }
}

fn add_item(plan: Node<PlannedStmt>, cache: i32, value: u32) {
    let item = Node::make(|item: &mut PlanInvalItem| (item.cacheId, item.hashValue) = (cache, value));
    // SAFETY: the field is NIL or a list of such items.
    let items = unsafe { pg_sys::lappend(plan.invalItems, item.as_ptr()) };
    plan.edit(|plan| plan.invalItems = items);
}

pub fn add_label<const N: usize>(plan: Node<PlannedStmt>, words: [u32; N]) {
    words.into_iter().for_each(|word| add_item(plan, LABEL_CACHE, word));
}

/// The first label that the plan was given. The plans of parallel workers have none.
#[inline]
pub fn label<const N: usize>(plan: Node<PlannedStmt>) -> Option<[u32; N]> {
    // SAFETY: the field lists such items.
    let mut items = unsafe { members::<PlanInvalItem>(plan.invalItems) }.filter(|item| item.cacheId == LABEL_CACHE);
    let mut words = [0; N];
    for word in &mut words {
        *word = items.next()?.hashValue;
    }
    Some(words)
}
