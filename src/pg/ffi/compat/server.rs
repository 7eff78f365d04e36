//! Version differences in running a plan, and in reading a setting.

use std::ffi::c_int;

use pgrx::pg_sys;

/// A raw `ExecutorRun` for all rows.
///
/// # Safety
/// `run` has been started, and no destructor lies between this call and the nearest error handler.
pub unsafe fn run_to_end(run: *mut pg_sys::QueryDesc) {
    unsafe extern "C-unwind" {
        fn ExecutorRun(
            run: *mut pg_sys::QueryDesc,
            direction: c_int,
            count: u64,
            #[cfg(not(feature = "pg18"))] once: bool,
        );
    }
    // SAFETY: the run has been started, and the caller holds nothing for an error to jump over.
    unsafe {
        ExecutorRun(
            run,
            pg_sys::ScanDirection::ForwardScanDirection,
            0,
            #[cfg(not(feature = "pg18"))]
            true,
        );
    }
}

/// Where a built-in setting's value came from.
pub fn setting_source(name: &std::ffi::CStr) -> Option<pg_sys::GucSource::Type> {
    // SAFETY: the server's records of its settings are never freed, and each has a name.
    unsafe {
        #[cfg(feature = "pg15")]
        let (all, count) = (pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions());
        #[cfg(not(feature = "pg15"))]
        let mut count = 0;
        #[cfg(not(feature = "pg15"))]
        let all = pg_sys::get_guc_variables(&raw mut count);
        let mut settings = std::slice::from_raw_parts(all, count as usize).iter().map(|&setting| &*setting);
        settings.find(|setting| std::ffi::CStr::from_ptr(setting.name) == name).map(|setting| setting.source)
    }
}
