//! Everything that touches PostgreSQL, and so all unsafe code.
//!
//! Each layer uses only those before it: `ffi`, `catalog`, `settings`, `report`, `rewrite`, `scan`, `planning`, and
//! last `hooks` and `functions`, which the server calls.

mod catalog;
mod ffi;
mod functions;
mod hooks;
mod planning;
mod report;
mod rewrite;
mod scan;
mod settings;
#[cfg(feature = "pg_test")]
mod tests;

/// Called by PostgreSQL when it loads the library.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn _PG_init() {
    ffi::errors::boundary(|| {
        ffi::error_copies::set_memory_aside();
        ffi::allocator::show_as_memory_context();
        functions::status::note_how_loaded();
        settings::define();
        catalog::relation::watch_for_changes();
        scan::register_nodes();
        hooks::paths::install();
        hooks::planner::install();
        // SAFETY: the call only marks cached plans as invalid, and the other line reads a server global.
        let is_preloaded = unsafe {
            // This connection may have cached plans before it loaded us.
            pgrx::pg_sys::ResetPlanCache();
            pgrx::pg_sys::process_shared_preload_libraries_in_progress
        };
        if is_preloaded {
            ffi::plan_cache::require_query_ids();
            settings::define_for_postmaster();
            report::statements::reserve_memory();
            hooks::executor::install();
        }
        settings::reserve_prefix();
    });
}
