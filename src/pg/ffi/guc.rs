//! Reads PostgreSQL's own settings. Each function has the name of the C variable.

use pgrx::pg_sys;

macro_rules! readers {
    ($($name:ident: $type:ty),* $(,)?) => {
        $(pub fn $name() -> $type {
            // SAFETY: only the backend's one thread assigns a setting, and this copies it without taking a reference.
            unsafe { pg_sys::$name }
        })*
    };
}

readers! {
    cpu_operator_cost: f64,
    cpu_tuple_cost: f64,
    cursor_tuple_fraction: f64,
    effective_cache_size: i32,
    enable_hashjoin: bool,
    enable_incremental_sort: bool,
    enable_memoize: bool,
    max_stack_depth: i32,
    parallel_setup_cost: f64,
    random_page_cost: f64,
    seq_page_cost: f64,
    temp_file_limit: i32,
    work_mem: i32,
}

/// `work_mem` times `hash_mem_multiplier`, in bytes.
pub fn hash_memory_limit() -> usize {
    // SAFETY: the function only multiplies two settings.
    unsafe { pg_sys::get_hash_memory_limit() }
}
