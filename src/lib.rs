//! pg_winnow speeds up top-N-per-group queries and CTEs that are read more than once.
//!
//! [`optimizer`] and [`algo`] are safe Rust and build without a server. `pg` binds them to PostgreSQL.

pub mod algo;
pub mod optimizer;
#[cfg(feature = "server")]
mod pg;

// `#[pg_guard]` on an extern block looks for this name at the crate root.
#[cfg(feature = "server")]
#[allow(unused_imports)]
use pgrx::pg_sys::ffi;

#[cfg(feature = "server")]
pgrx::pg_module_magic!(name, version);

// A new installation is the first release's script, and then each upgrade.
#[cfg(feature = "server")]
pgrx::extension_sql_file!("../sql/pg_winnow--0.1.0.sql", name = "v0_1_0", bootstrap);
#[cfg(feature = "server")]
pgrx::extension_sql_file!("../sql/pg_winnow--0.1.0--0.2.0.sql", name = "v0_2_0");

/// Read by `cargo pgrx test`.
#[cfg(all(test, feature = "pg_test"))]
pub mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        vec!["shared_preload_libraries = 'pg_winnow'"]
    }
}
