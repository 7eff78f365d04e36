//! Plans with our nodes, as the plan cache, parallel workers and other extensions handle them.

#[pgrx::pg_schema]
mod tests {
    use std::ffi::{CStr, c_char};
    use std::ptr::{null, null_mut};

    use pgrx::pg_sys::{self, Oid, PlannerInfo, RelOptInfo};
    use pgrx::{Spi, pg_test};

    use super::super::{analyzed, count_rows, run};

    use crate::pg::ffi::memory::new_context;
    use crate::pg::ffi::node::Node;

    const TABLE: &str = "
        CREATE TABLE t AS SELECT i AS id, i % 10 AS g, -i AS v FROM generate_series(1, 500) i;
        CREATE INDEX ON t (g, id);
        ANALYZE t;
        SET LOCAL winnow.force = on";

    #[pg_test]
    fn a_copied_or_printed_plan_runs_without_the_original() {
        run(TABLE);
        let top = |order| {
            format!("SELECT FROM (SELECT rank() OVER (PARTITION BY g ORDER BY {order}) r FROM t) s WHERE r < 4")
        };
        let lookup = "WITH c AS MATERIALIZED (TABLE t) SELECT FROM c a WHERE 1 = (SELECT 1 FROM c WHERE id = a.g)";
        for (sql, sign, rows) in [(top("v"), "Hash", 30), (top("id"), "Index", 30), (lookup.into(), "row_is_left", 450)]
        {
            // SAFETY: both copies are made in the outer context, before the one that holds the plan is deleted.
            unsafe {
                let (outer, planning) = (pg_sys::CurrentMemoryContext, new_context(c"planning"));
                pg_sys::CurrentMemoryContext = planning;
                let plan = pg_sys::pg_plan_query(analyzed(&sql).as_ptr(), null(), 0, null_mut());
                pg_sys::CurrentMemoryContext = outer;
                let (copy, text) = (pg_sys::copyObjectImpl(plan.cast()), pg_sys::nodeToString(plan.cast()));
                pg_sys::MemoryContextDelete(planning);
                assert!(CStr::from_ptr(text).to_string_lossy().contains(sign), "{sql}");
                assert_eq!(count_rows(pg_sys::stringToNode(text).cast()), rows, "{sql}");
                assert_eq!(count_rows(copy.cast()), rows, "{sql}");
                // A cached plan may be sent to workers after it has run.
                assert_eq!(count_rows(pg_sys::stringToNode(pg_sys::nodeToString(copy)).cast()), rows, "{sql}");
            }
        }
    }

    const MADE_UP: Oid = Oid::from_u32(u32::MAX - 1);

    unsafe extern "C-unwind" fn make_indexes_up(_: *mut PlannerInfo, _: Oid, _: bool, table: *mut RelOptInfo) {
        // SAFETY: the planner passes a live relation.
        for index in unsafe { Node::from_ptr(table) }.unwrap().indexes() {
            index.edit(|index| (index.indexoid, index.hypothetical) = (MADE_UP, true));
        }
    }

    unsafe extern "C-unwind" fn name_index(index: Oid) -> *const c_char {
        if index == MADE_UP { c"made up".as_ptr() } else { null() }
    }

    #[pg_test]
    fn explain_names_a_hypothetical_index() {
        run(TABLE);
        // SAFETY: the hooks are taken out again, and the test has this backend to itself.
        let plan = unsafe {
            pg_sys::get_relation_info_hook = Some(make_indexes_up);
            pg_sys::explain_get_index_name_hook = Some(name_index);
            let plan = Spi::explain("SELECT DISTINCT ON (g) * FROM t ORDER BY g, id");
            (pg_sys::get_relation_info_hook, pg_sys::explain_get_index_name_hook) = (None, None);
            plan.unwrap().0.to_string()
        };
        assert!(plan.contains(r#""Index":"made up""#), "{plan}");
    }
}
