//! `winnow.statements`, and the settings that hold our plans back.

use winnow_tests::cluster::{Cluster, wait_for};
use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;
use winnow_tests::session::Session;

use crate::fixture::*;
use crate::loading::NOT_PRELOADED;

const HERE: &str = "winnow.statements WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())";

fn shown(session: &mut Session, columns: &str) -> String {
    session.text(&format!("SELECT concat_ws(' ', {columns}) FROM {HERE}"))
}

fn query_id(session: &mut Session, query: &str) -> String {
    winnow_tests::plan::Plan::of(session, "VERBOSE", query).0["Query Identifier"].to_string()
}

#[test]
fn another_connection_sees_the_rules_the_costs_and_the_runs_of_either_plan() {
    let database = Database::with_tables("");
    let (mut session, mut observer) = (database.connect(Mode::Default), database.connect(Mode::Default));
    let query = top_two("sorted");
    session.run("SELECT count(*) FROM heap; SELECT DISTINCT ON (g) * FROM sorted WHERE g = 1 AND v = 1");
    assert_eq!(shown(&mut observer, "queryid"), "");

    session.run("SET winnow.rollout = 0");
    assert_stock_plan(&mut session, &query);
    session.run(&query);
    let figures = "rules, stock_cost > winnow_cost, stock_calls, stock_exec_time > 0, winnow_calls, speed_up > 0";
    let rules = "{filter_through_window,index_topn,cut_row_estimate}";
    assert_eq!(shown(&mut observer, figures), format!("{rules} t 1 t 0"));

    session.run("RESET winnow.rollout");
    session.run(&format!("{query}; {}", query.replace("<= 2", "<= 3")));
    assert_eq!(shown(&mut observer, figures), format!("{rules} t 1 t 2 t"));
    assert_eq!(shown(&mut observer, "queryid"), query_id(&mut session, &query));
}

#[test]
fn a_rollout_divides_the_plannings_and_busy_clients_lose_no_count() {
    const CLIENTS: usize = 6;
    const RUNS: usize = 100;
    let database = Database::with_tables("");
    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            let mut session = database.connect(if client == 0 { Mode::StockParallel } else { Mode::Default });
            session.run("RESET winnow.enabled; SET winnow.rollout = 0.5");
            scope.spawn(move || (0..RUNS).for_each(|_| drop(session.run(&top_two("heap")))));
        }
    });
    let counts = "stock_calls + winnow_calls, least(stock_calls, winnow_calls) > 150";
    assert_eq!(shown(&mut database.connect(Mode::Stock), counts), format!("{} t", CLIENTS * RUNS));
}

#[test]
fn a_cached_plan_counts_again_after_a_reset() {
    let mut session = Database::with_tables("").connect(Mode::Default);
    session.run(&format!("PREPARE q AS {}; EXECUTE q; EXECUTE q", top_two("heap")));
    session.run(&format!("SELECT winnow.statements_reset(queryid => queryid + 1) FROM {HERE}"));
    assert_eq!(shown(&mut session, "winnow_calls"), "2");
    session.run(&format!("SELECT winnow.statements_reset(dbid => dbid) FROM {HERE}"));
    assert_eq!(shown(&mut session, "winnow_calls"), "");
    session.run("EXECUTE q");
    assert_eq!(shown(&mut session, "winnow_calls, 'hash_topn' = ANY (rules)"), "1 t");
}

#[test]
fn only_the_privileged_see_which_statements_others_run_or_reset_them() {
    let mut session = Database::with_tables("").connect(Mode::Default);
    session.run("CREATE ROLE onlooker; GRANT SELECT ON heap TO onlooker");
    session.run(&format!("{0}; SET ROLE onlooker; {0}", top_two("heap")));
    let seen = format!(
        "SELECT concat_ws(' ', userid::regrole, num_nonnulls(queryid, rules), winnow_calls) FROM {HERE} ORDER BY 1"
    );
    assert_eq!(session.column(&seen), ["onlooker 2 1", "postgres 0 1"]);
    assert_eq!(session.error("SELECT winnow.statements_reset()").code().code(), "42501");
    session.run("RESET ROLE; GRANT pg_read_all_stats TO onlooker; SET ROLE onlooker");
    assert_eq!(session.column(&seen), ["onlooker 2 1", "postgres 2 1"]);
}

#[test]
fn it_joins_pg_stat_statements_and_forgets_the_oldest_when_it_is_full() {
    for libraries in ["pg_stat_statements,pg_winnow", "pg_winnow,pg_stat_statements"] {
        let cluster = Cluster::start(&[&format!("shared_preload_libraries={libraries}"), "winnow.max_statements=10"]);
        let mut session = cluster.create_database("test", &(tables(10_000) + "CREATE EXTENSION pg_stat_statements"));
        let query = top_two("heap");
        for statement in [
            query.clone(),
            format!("CREATE TABLE best AS {query} AND v > 0"),
            format!("COPY ({query} AND g > 0) TO '/dev/null'"),
        ] {
            session.run(&statement);
        }
        let joined = "SELECT split_part(query, ' ', 1) FROM winnow.statements JOIN pg_stat_statements USING (userid, dbid, queryid)
                      WHERE calls = winnow_calls AND shared_blks_hit > 0 ORDER BY 1";
        assert_eq!(session.column(joined), ["COPY", "CREATE", "SELECT"], "{libraries}");
        for other in 1..30 {
            session.run(&format!("{query}; {query}{}", " AND v > 0".repeat(other)));
        }
        assert_eq!(session.text("SELECT count(*) || ' ' || max(winnow_calls) FROM winnow.statements"), "10 30");
        session.run("SELECT winnow.statements_reset()");
        assert_eq!(session.text("SELECT count(*) FROM winnow.statements"), "0");
    }
}

#[test]
fn a_reload_exempts_one_statement_even_where_it_is_prepared() {
    let cluster = Cluster::start(&[]);
    let mut session = cluster.create_database("test", &tables(10_000));
    let (exempt, other) = (top_two("heap"), top_two("sorted"));
    let store = format!("CREATE TEMP TABLE best ON COMMIT DROP AS {other}");
    session.run(&format!("PREPARE q AS {exempt}"));
    session.run("EXECUTE q");
    session.run(&store);
    let ids = session.column("SELECT queryid FROM winnow.statements").join(", ");
    let mut admin = cluster.connect("test");
    admin.run(&format!("ALTER SYSTEM SET winnow.skip_query_ids = {ids}"));
    admin.run("SELECT pg_reload_conf()");
    wait_for("the reload", || (session.text("SHOW winnow.skip_query_ids") == ids).then_some(()));
    session.run("EXECUTE q");
    session.run(&store);
    assert_eq!(session.column("SELECT stock_calls || ' ' || winnow_calls FROM winnow.statements"), ["1 1", "1 1"]);
    assert_stock_plan(&mut session, "EXECUTE q");
    assert_shows(&mut session, &top_two("sorted WHERE v > 0"), Feature::IndexTopN);
    session.run("SET winnow.skip_query_ids = ''");
    assert_shows(&mut session, "EXECUTE q", Feature::HashTopN);
}

#[test]
fn a_malformed_list_of_ids_is_refused_with_a_hint() {
    let mut session = Database::new("").connect(Mode::Default);
    session.run("SET winnow.skip_query_ids = ' -9223372036854775808 ,9223372036854775807'");
    for list in ["1; 2", "1,,2", "abc", "1.5", "9223372036854775808"] {
        let error = session.error(&format!("SET winnow.skip_query_ids = '{list}'"));
        assert!(error.code().code() == "22023" && error.hint().is_some_and(|hint| hint.contains("queryid")), "{error}");
    }
}

#[test]
fn without_shared_memory_the_view_says_so_and_the_settings_work() {
    let mut session = NOT_PRELOADED.create_database("no_view", &tables(10_000));
    for sql in ["TABLE winnow.statements", "SELECT winnow.statements_reset()"] {
        let error = session.error(sql);
        assert!(
            error.code().code() == "55000" && error.hint().unwrap().contains("shared_preload_libraries"),
            "{error}"
        );
    }
    let query = top_two("heap");
    session.run(&format!("PREPARE early AS {query}; EXECUTE early; SET compute_query_id = on"));
    let id = query_id(&mut session, &query);
    session.run("RESET compute_query_id");
    for (setting, reason) in
        [("rollout = 0".to_owned(), "rollout is 0"), (format!("skip_query_ids = {id}"), "skip_query_ids")]
    {
        session.run(&format!("BEGIN; SET LOCAL winnow.force = on; SET LOCAL winnow.{setting}"));
        assert_stock_plan(&mut session, &query);
        assert_stock_plan(&mut session, "EXECUTE early");
        let explanation = explain(&mut session, &query);
        assert!(
            explanation.starts_with("Not changed") && explanation.lines().next().unwrap().contains(reason),
            "{explanation}"
        );
        session.run("COMMIT");
        assert_shows(&mut session, &query, Feature::HashTopN);
    }
}
