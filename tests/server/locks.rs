//! The locks that trial plans take.

use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;
use winnow_tests::session::Session;

use crate::fixture::*;

const PARTITIONED: &str = "
    CREATE TABLE m (k int, g int, v int) PARTITION BY LIST (k);
    CREATE TABLE m0 PARTITION OF m FOR VALUES IN (0);
    CREATE TABLE m1 PARTITION OF m FOR VALUES IN (1);
    CREATE TABLE m2 PARTITION OF m FOR VALUES IN (2);
    CREATE TABLE m3 PARTITION OF m FOR VALUES IN (3);
    INSERT INTO m SELECT i % 4, i % 7, i FROM generate_series(1, 120000) i;
    ANALYZE m;
    CREATE VIEW totals AS SELECT k, g, sum(v) AS s FROM m GROUP BY k, g";

/// A shared copy of the view would read every partition, since the second reader's filter cannot move into it.
const PREPARE: &str = "SET plan_cache_mode = force_custom_plan;
    PREPARE p(int) AS SELECT count(*) FROM totals a JOIN totals b USING (g) WHERE a.k = $1 AND b.k = $1 - 1 AND a.s > b.s";

fn locked_partitions(session: &mut Session) -> Vec<String> {
    session.column(
        "SELECT relation::regclass::text FROM pg_locks
         WHERE pid = pg_backend_pid() AND relation::regclass::text ~ '^m[0-9]' ORDER BY 1",
    )
}

#[test]
fn a_trial_that_loses_leaves_no_lock_and_one_that_wins_keeps_its_own() {
    let mut session = Database::new(PARTITIONED).connect(Mode::Default);
    session.run(&format!("{PREPARE}; BEGIN"));
    session.run("EXECUTE p(1)");
    assert_eq!(locked_partitions(&mut session), ["m0", "m1"]);
    session.run("COMMIT; BEGIN");
    let shared = "SELECT count(*) FROM totals a JOIN totals b USING (g) WHERE a.k < 3 AND b.k < 3";
    assert!(session.plan(shared).contains("shared_1"), "{}", session.plan(shared));
    assert_eq!(locked_partitions(&mut session), ["m0", "m1", "m2"]);
}

#[test]
fn only_the_final_plan_waits_for_a_lock() {
    let database = Database::new(PARTITIONED);
    let (mut holder, mut session) = (database.connect(Mode::Stock), database.connect(Mode::Default));
    session.run(PREPARE);
    let expected = session.run("EXECUTE p(1)");
    holder.run("BEGIN; LOCK m3");
    assert_eq!(session.run("EXECUTE p(1)"), expected);
    assert_eq!(session.text("SHOW lock_timeout"), "0");
    let waiting = "wait_event_type = 'Lock' AND clock_timestamp() > query_start + interval '200ms'";
    let outcome = database.during(&mut session, "EXECUTE p(3)", waiting, |_| drop(holder.run("COMMIT")));
    assert_eq!(outcome, session.try_run("EXECUTE p(3)"));
}

#[test]
fn a_function_that_writes_during_planning_keeps_its_lock() {
    let setup = "CREATE TABLE audit (n int);
        CREATE FUNCTION note(n int) RETURNS int LANGUAGE plpgsql AS $$BEGIN
          IF current_setting('test.noted', true) IS DISTINCT FROM 'y' THEN
            INSERT INTO audit VALUES (n); PERFORM set_config('test.noted', 'y', true);
          END IF; RETURN n; END$$;
        CREATE FUNCTION tenant() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN note(7); END'";
    let mut session = Database::new(&(tables(50_000) + setup)).connect(Mode::Default);
    session.run("BEGIN");
    assert_shows(&mut session, &top_two("heap WHERE id > tenant()"), Feature::HashTopN);
    let held = "SELECT mode FROM pg_locks WHERE pid = pg_backend_pid() AND relation = 'audit'::regclass";
    assert_eq!(session.text(held), "RowExclusiveLock");
}
