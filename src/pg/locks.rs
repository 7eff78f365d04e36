//! The locks that one planning takes, kept apart so that they can go if its plan does.

use pgrx::pg_sys::{self, ResourceOwner, ResourceReleasePhase};

/// A resource owner. It has no destructor: after an error, the abort releases it with its parent.
#[derive(Clone, Copy)]
pub struct PlanningLocks(ResourceOwner);

impl PlanningLocks {
    /// Makes a new owner the current one, as a child of that which was. Returns the new one and the old.
    pub fn begin() -> (Self, ResourceOwner) {
        // SAFETY: a transaction always has a current owner, and its abort makes its own current again.
        unsafe {
            let parent = pg_sys::CurrentResourceOwner;
            pg_sys::CurrentResourceOwner = pg_sys::ResourceOwnerCreate(parent, c"pg_winnow plan".as_ptr());
            (Self(pg_sys::CurrentResourceOwner), parent)
        }
    }

    /// # Safety
    /// Neither this owner nor `parent` has ended.
    pub unsafe fn move_to(self, parent: ResourceOwner) {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::ResourceOwnerNewParent(self.0, parent) }
    }

    /// Passes the locks to the owner's parent if it `keeps` them, or releases them.
    ///
    /// # Safety
    /// The owner is not the current one, and no copy of it is used again.
    pub unsafe fn end(self, keeps: bool) {
        use ResourceReleasePhase::{
            RESOURCE_RELEASE_AFTER_LOCKS, RESOURCE_RELEASE_BEFORE_LOCKS, RESOURCE_RELEASE_LOCKS,
        };
        // SAFETY: the caller's promise, and the owner is released in the three phases before it is deleted.
        unsafe {
            for phase in [RESOURCE_RELEASE_BEFORE_LOCKS, RESOURCE_RELEASE_LOCKS, RESOURCE_RELEASE_AFTER_LOCKS] {
                pg_sys::ResourceOwnerRelease(self.0, phase, keeps, false);
            }
            pg_sys::ResourceOwnerDelete(self.0);
        }
    }
}
