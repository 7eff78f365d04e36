//! The cluster, the tables and the queries that most tests share.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use winnow_tests::cluster::{Cluster, wait_for};
use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};
use winnow_tests::session::{Outcome, Session, describe_difference, literal};

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(&[]));

/// `heap` and `sorted` hold the same rows. Only `sorted` has an index for ranking.
pub fn tables(rows: usize) -> String {
    format!(
        "CREATE TABLE heap AS SELECT i AS id, i % 10 AS g, i * 37 % 1009 AS v, md5(i::text) AS note
           FROM generate_series(1, {rows}) i;
         CREATE TABLE sorted AS TABLE heap;
         CREATE INDEX sorted_rank ON sorted (g, v, id);
         ANALYZE heap, sorted;"
    )
}

pub struct Database {
    pub name: String,
}

impl Database {
    /// A new database in the shared cluster.
    pub fn new(setup: &str) -> Self {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test_{}", CREATED.fetch_add(1, Ordering::Relaxed));
        CLUSTER.create_database(&name, setup);
        Self { name }
    }

    pub fn with_tables(more: &str) -> Self {
        Self::new(&(tables(10_000) + more))
    }

    pub fn connect(&self, mode: Mode) -> Session {
        let mut session = CLUSTER.connect(&self.name);
        session.run("SET statement_timeout = '120s'");
        session.enter(mode);
        session
    }

    /// Runs `sql` in `session`, and calls `meanwhile` with its process id once `state` holds in pg_stat_activity.
    pub fn during(&self, session: &mut Session, sql: &str, state: &str, meanwhile: impl FnOnce(&str)) -> Outcome {
        let pid = session.text("SELECT pg_backend_pid()");
        let mut observer = self.connect(Mode::Stock);
        let reached = format!("SELECT FROM pg_stat_activity WHERE pid = {pid} AND state = 'active' AND {state}");
        std::thread::scope(|scope| {
            let running = scope.spawn(|| session.try_run(sql));
            wait_for(state, || (running.is_finished() || observer.run(&reached).count > 0).then_some(()));
            let ended_early = running.is_finished();
            meanwhile(&pid);
            let outcome = running.join().unwrap();
            assert!(!ended_early, "ended before {state}: {sql}: {:?}", outcome.err());
            outcome
        })
    }
}

/// One way of running each of our nodes under `winnow.force`.
pub const NODES: [Feature; 5] =
    [Feature::HashTopN, Feature::IndexTopN, Feature::KeyedScan, Feature::SortedTopN, Feature::ExactTopN];

/// A query that uses `node`, with `condition` tested below it.
pub fn query_using(node: Feature, condition: &str) -> String {
    match node {
        Feature::HashTopN | Feature::PartialTopN => top_two(&format!("heap WHERE {condition}")),
        Feature::ExactTopN | Feature::SharedExactTopN => past_two(&format!("heap WHERE {condition}")),
        Feature::IndexTopN => top_two(&format!("sorted WHERE {condition}")),
        Feature::StreamedTopN => top_two(&format!("(SELECT * FROM heap WHERE {condition} ORDER BY g) ordered")),
        Feature::SortedTopN => top_two(&format!("heap WHERE {condition}")).replace("SELECT id,", "SELECT 10 / id, id,"),
        Feature::RemoteTopN => top_two(&format!("sharded WHERE {condition}")),
        Feature::SharedScan | Feature::KeyedScan => format!(
            "WITH c AS MATERIALIZED (SELECT id, g, v, note FROM heap WHERE {condition})
             SELECT a.id, (SELECT max(b.note) FROM c b WHERE b.v = a.id) AS found FROM c a WHERE a.id <= 20"
        ),
    }
}

pub fn top_two(from: &str) -> String {
    format!(
        "SELECT * FROM (SELECT id, g, v, row_number() OVER (PARTITION BY g ORDER BY v, id) AS rn FROM {from}) ranked
         WHERE rn <= 2"
    )
}

pub fn past_two(from: &str) -> String {
    top_two(from).replace("rn <= 2", "rn > 2")
}

#[track_caller]
pub fn assert_shows(session: &mut Session, query: &str, feature: Feature) {
    assert!(Plan::of(session, "COSTS OFF", query).shows(feature), "no {feature:?} in\n{}", session.plan(query));
}

#[track_caller]
pub fn assert_stock_plan(session: &mut Session, query: &str) {
    let plan = session.plan(query);
    assert!(!plan.contains("Custom Scan"), "{plan}");
}

/// Compares sorted rows, in the session's own settings and with the extension off. Stock must succeed.
#[track_caller]
pub fn assert_stock_answer(session: &mut Session, query: &str) {
    let expected = session.run(&format!("SET LOCAL winnow.enabled = off; {query}")).sorted();
    assert_same(&Ok(expected), &session.try_run(query).map(|answer| answer.sorted()), query);
}

#[track_caller]
pub fn assert_same(expected: &Outcome, got: &Outcome, what: &str) {
    assert!(expected == got, "{}\nin: {what:.1000}", describe_difference(expected, got));
}

/// Every node appears and gives stock's answer in this session, whose database has [`tables`].
#[track_caller]
pub fn assert_nodes_work(session: &mut Session) {
    session.enter(Mode::Forced);
    for node in NODES {
        assert_shows(session, &query_using(node, "true"), node);
        assert_stock_answer(session, &query_using(node, "true"));
    }
}

/// The SQL that passes `query` to a function of the schema `winnow`.
pub fn call(function: &str, query: &str) -> String {
    format!("SELECT * FROM winnow.{function}({})", literal(query))
}

pub fn explain(session: &mut Session, query: &str) -> String {
    session.text(&call("explain", query))
}

#[track_caller]
pub fn assert_reason(session: &mut Session, query: &str, subject: &str, reason: &str) {
    let explanation = explain(session, query);
    let mut left_alone = explanation.lines().skip_while(|line| !["Left alone:", "Also considered:"].contains(line));
    assert!(left_alone.any(|line| line.contains(subject) && line.contains(reason)), "{explanation}\nfor {query}");
}
