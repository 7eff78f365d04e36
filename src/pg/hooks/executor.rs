//! Times the plans that have a label, for `winnow.statements`. Any other pays for one look at an empty list.

use std::cell::Cell;
use std::ffi::c_int;

use pgrx::pg_sys::{self, QueryDesc};

use crate::pg::ffi::errors::boundary;
use crate::pg::ffi::memory::in_context;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::raw::{standard_ExecutorEnd, standard_ExecutorStart};
use crate::pg::report::statements::Label;

thread_local! {
    static PREVIOUS_START: Cell<pg_sys::ExecutorStart_hook_type> = const { Cell::new(None) };
    static PREVIOUS_END: Cell<pg_sys::ExecutorEnd_hook_type> = const { Cell::new(None) };
}

pub fn install() {
    // SAFETY: the process's only thread swaps the hooks while it loads the library.
    unsafe {
        PREVIOUS_START.set((&raw mut pg_sys::ExecutorStart_hook).replace(Some(start)));
        PREVIOUS_END.set((&raw mut pg_sys::ExecutorEnd_hook).replace(Some(end)));
    }
}

/// The label of a plan that is really run.
///
/// # Safety
/// `run` has been started, and has not ended.
#[inline]
unsafe fn label_of(run: &QueryDesc) -> Option<Label> {
    // SAFETY: a started run has a plan and an executor state.
    unsafe {
        let label = Label::of(Node::from_ptr(run.plannedstmt)?)?;
        ((*run.estate).es_top_eflags as u32 & pg_sys::EXEC_FLAG_EXPLAIN_ONLY == 0).then_some(label)
    }
}

unsafe extern "C-unwind" fn start(run: *mut QueryDesc, flags: c_int) {
    // SAFETY: the server passes a live run, and this frame has nothing to drop if the next hook raises an error.
    unsafe {
        PREVIOUS_START.get().unwrap_or(standard_ExecutorStart)(run, flags);
        if (*run).totaltime.is_null() && label_of(&*run).is_some() {
            // pg_stat_statements and auto_explain share this timer, and expect it to count buffers and WAL too.
            let timer = || pg_sys::InstrAlloc(1, pg_sys::InstrumentOption::INSTRUMENT_ALL as c_int, false);
            (*run).totaltime = boundary(|| in_context((*(*run).estate).es_query_cxt, timer));
        }
    }
}

unsafe extern "C-unwind" fn end(run: *mut QueryDesc) {
    // SAFETY: the server passes a started run, and this frame has nothing to drop if the next hook raises an error.
    unsafe {
        let timer = (*run).totaltime;
        if !timer.is_null()
            && let Some(label) = label_of(&*run)
        {
            boundary(|| {
                pg_sys::InstrEndLoop(timer);
                label.count_run((*timer).total * 1000.0);
            });
        }
        PREVIOUS_END.get().unwrap_or(standard_ExecutorEnd)(run);
    }
}
