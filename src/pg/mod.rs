//! Everything that touches PostgreSQL, and so all unsafe code.

mod allocator;
mod carrier;
mod compat;
mod counters;
mod cursor;
mod deparse;
mod error_copies;
mod estimates;
mod expr_facts;
mod fields;
mod functions;
mod guard;
mod gucs;
mod hazards;
mod hooks;
mod incumbent;
mod lift;
mod loop_guard;
mod lower;
mod memoize;
mod memory;
mod next_planner;
mod node;
mod pipeline;
mod plan_tree;
mod planner;
mod precheck;
mod pricing;
mod relation;
mod scan;
mod setback;
mod subtransaction;
mod survey;
mod temp_file;
mod templates;
#[cfg(feature = "pg_test")]
mod tests;
mod trace;
mod trial;
mod types;
mod walk;

/// Called by PostgreSQL when it loads the library.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn _PG_init() {
    guard::boundary(|| {
        error_copies::set_memory_aside();
        allocator::show_as_memory_context();
        functions::status::note_how_loaded();
        gucs::define();
        relation::watch_for_changes();
        scan::register_nodes();
        hooks::install();
        planner::install();
    });
}
