//! Errors on their way between the server and Rust, and the subtransactions that contain them.

#[pgrx::pg_schema]
mod tests {
    use std::cell::Cell;
    use std::ffi::{c_char, c_int, c_long};

    use pgrx::{Spi, pg_sys, pg_test};

    use super::super::{run, sqlstate_of};
    use crate::algo::allocation;
    use crate::pg::ffi::errors::{check_recursion, protect};
    use crate::pg::ffi::node::c_string;
    use crate::pg::ffi::subtransaction::attempt;

    unsafe extern "C-unwind" {
        fn SPI_connect() -> c_int;
        fn SPI_execute(sql: *const c_char, read_only: bool, count: c_long) -> c_int;
        fn SPI_finish() -> c_int;
    }

    /// Runs `sql` in a subtransaction, and tells whether it succeeded.
    fn try_sql(sql: &str) -> bool {
        let sql = c_string(sql);
        // SAFETY: the closure has nothing to drop, and a rollback closes the connection.
        unsafe { attempt(|| (SPI_connect(), SPI_execute(sql, false, 0), SPI_finish())) }.is_some()
    }

    fn raising(sqlstate: &str) -> String {
        format!("DO 'BEGIN RAISE SQLSTATE ''{sqlstate}''; END'")
    }

    #[pg_test]
    fn a_failed_attempt_is_undone_and_a_good_one_stays() {
        run("CREATE TABLE log (n int)");
        // SAFETY: only the backend's one thread changes this state.
        let state = || unsafe {
            (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner, pg_sys::GetCurrentTransactionNestLevel())
        };
        let before = state();
        assert!(!try_sql(&format!("INSERT INTO log VALUES (1); {}", raising("WN001"))));
        assert_eq!(state(), before);
        assert!(try_sql("INSERT INTO log VALUES (2)"));
        assert_eq!(state(), before);
        assert_eq!(Spi::get_one::<i64>("SELECT sum(n) FROM log"), Ok(Some(2)));
    }

    #[pg_test]
    fn an_attempt_passes_on_errors_about_the_session() {
        for sqlstate in ["40001", "53200", "55P03", "57014", "58030"] {
            assert_eq!(sqlstate_of(|| _ = try_sql(&raising(sqlstate))).as_deref(), Some(sqlstate));
        }
        for sqlstate in ["22012", "42501", "54001", "XX000"] {
            assert_eq!(sqlstate_of(|| assert!(!try_sql(&raising(sqlstate)))), None);
        }
    }

    #[pg_test]
    fn nothing_is_attempted_in_parallel_mode() {
        // SAFETY: the mode is left again, and nothing runs in it.
        let outcome = unsafe {
            pg_sys::EnterParallelMode();
            let outcome = attempt(|| ());
            pg_sys::ExitParallelMode();
            outcome
        };
        assert_eq!(outcome, None);
    }

    #[pg_test]
    fn a_protected_error_runs_destructors_and_keeps_its_sqlstate() {
        struct Witness<'a>(&'a Cell<bool>);
        impl Drop for Witness<'_> {
            fn drop(&mut self) {
                self.0.set(true);
            }
        }
        unsafe extern "C-unwind" {
            fn pg_strtoint32(text: *const c_char) -> i32;
        }
        let dropped = Cell::new(false);
        let sqlstate = sqlstate_of(|| {
            let _witness = Witness(&dropped);
            // SAFETY: the argument is a C string, and the closure has nothing to drop.
            unsafe { protect(|| pg_strtoint32(c"seven".as_ptr())) };
        });
        assert_eq!((sqlstate.as_deref(), dropped.get()), (Some("22P02"), true));
    }

    #[pg_test]
    fn rusts_own_failures_become_errors() {
        fn descend(depth: u64) -> u64 {
            check_recursion();
            if depth == u64::MAX { 0 } else { std::hint::black_box(descend(depth + 1)) + 1 }
        }
        assert_eq!(sqlstate_of(|| allocation::resize(&mut Vec::<u64>::new(), 1 << 58)).as_deref(), Some("53200"));
        assert_eq!(sqlstate_of(|| _ = descend(0)).as_deref(), Some("54001"));
        assert_eq!(sqlstate_of(|| panic!("a fault")).as_deref(), Some("XX000"));
    }
}
