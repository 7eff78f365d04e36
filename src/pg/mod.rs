//! Everything that touches PostgreSQL, and so all unsafe code.

mod carrier;
mod compat;
mod expr_facts;
mod fields;
mod guard;
mod gucs;
mod hooks;
mod node;
mod scan;
mod temp_file;
mod trace;

/// Called by PostgreSQL when it loads the library.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn _PG_init() {
    guard::boundary(|| {
        gucs::define();
        scan::register_nodes();
        hooks::install();
    });
}
