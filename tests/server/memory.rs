//! Running out of memory, and giving it back.

use winnow_tests::cluster::Cluster;
use winnow_tests::mode::Mode;
use winnow_tests::session::Session;

use crate::fixture::*;

/// Lets the backend's address space grow by only so much, as `ulimit -v` would.
fn limit_growth(session: &mut Session, megabytes: u64) {
    let pid = session.text("SELECT pg_backend_pid()");
    let size = session.text(r"SELECT substring(pg_read_file('/proc/self/status') FROM 'VmSize:\s*(\d+)')");
    let limit = (size.parse::<u64>().unwrap() << 10) + (megabytes << 20);
    // Only its owner may limit a process, unless the caller has a capability that containers often lack.
    session.run(&format!("COPY (SELECT WHERE false) TO PROGRAM 'prlimit --pid={pid} --core=0 --as={limit}'"));
}

#[test]
fn running_out_of_memory_is_an_error_and_the_connection_goes_on() {
    // Its own cluster, since a crash restarts every backend.
    let cluster = Cluster::start(&[]);
    cluster.create_database("test", &tables(60_000));
    let list = |count, item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(" + ");
    let counts = list(150, |n| format!("(SELECT count(*) FROM c WHERE v = {n})"));
    let planning = format!("WITH c AS (SELECT id, v FROM heap WHERE id < 100) SELECT {counts}");
    let lookups = list(8, |n| format!("length(max((SELECT max(note) FROM c WHERE c.id = i + {n})))"));
    let indexing = format!("WITH c AS MATERIALIZED (TABLE heap) SELECT {lookups} FROM generate_series(1, 12) i");
    let ranking = "SELECT count(note) FROM (SELECT note, rank() OVER (PARTITION BY id / 2 ORDER BY v) FROM heap) r
                   WHERE rank = 1";
    for query in [&planning, &indexing, ranking] {
        let expected = cluster.connect("test").run(query);
        let mut failures = 0;
        for megabytes in [1, 2, 3, 4, 5, 6, 8, 10, 13, 16] {
            let mut session = cluster.connect("test");
            session.run("SET max_parallel_workers_per_gather = 0");
            session.enter(if query == ranking { Mode::Forced } else { Mode::Default });
            limit_growth(&mut session, megabytes);
            for _ in 0..2 {
                match session.try_run(query) {
                    Ok(answer) => assert_eq!(answer, expected),
                    Err(failure) => {
                        assert_eq!(failure.sqlstate(), "53200", "{megabytes}MB: {failure}: {query:.100}");
                        failures += 1;
                    }
                }
            }
            assert_eq!(session.text("SELECT 1"), "1");
        }
        assert!(failures > 0, "memory never ran out: {query:.100}");
    }
    assert!(cluster.report_crashes());
}

#[test]
fn a_node_shows_its_memory_and_frees_it_when_its_rows_are_used_up() {
    let database = Database::new(&tables(60_000));
    let mut session = database.connect(Mode::Forced);
    let kilobytes = |session: &mut Session| -> u64 {
        session
            .text("SELECT total_bytes / 1024 FROM pg_backend_memory_contexts WHERE name = 'pg_winnow'")
            .parse()
            .unwrap()
    };
    let idle = kilobytes(&mut session);

    let lookups =
        "WITH c AS MATERIALIZED (TABLE heap) SELECT (SELECT note FROM c WHERE id = n) FROM generate_series(1, 9) n";
    session.run(&format!("BEGIN; DECLARE lookups CURSOR FOR {lookups}; FETCH 5 FROM lookups"));
    assert!(kilobytes(&mut session) > idle + 2000);
    session.run("CLOSE lookups");
    assert!(kilobytes(&mut session) < idle + 100);

    for bound in ["1", "(SELECT 1)"] {
        let ranked = format!(
            "SELECT note FROM (SELECT note, rank() OVER (PARTITION BY id / 2 ORDER BY v) FROM heap) r WHERE rank <= {bound}"
        );
        assert_shows(&mut session, &ranked, NODES[0]);
        session.run(&format!("DECLARE ranked CURSOR FOR {ranked}; FETCH 5 FROM ranked"));
        assert!(kilobytes(&mut session) < idle + 100, "{bound}");
        session.run("CLOSE ranked");
    }
}
