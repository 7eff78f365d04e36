//! What EXPLAIN says of our nodes.

use serde_json::Value;
use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};
use winnow_tests::session::Session;

use crate::fixture::*;

/// The server cannot be asked, since it may have been built without libxml.
fn tags_are_balanced(xml: &str) -> bool {
    let mut open = Vec::new();
    let mut tags = xml.split('<').skip(1).filter_map(|rest| rest.split(['>', ' ']).next());
    let nests = tags.all(|tag| match tag.strip_prefix('/') {
        Some(name) => open.pop() == Some(name),
        None => {
            open.push(tag);
            true
        }
    });
    nests && open.is_empty()
}

/// The node as EXPLAIN ANALYZE gives it in JSON, once the other formats have been seen to have the same labels.
#[track_caller]
fn analyzed(session: &mut Session, feature: Feature, labels: &[&str]) -> Value {
    let query = query_using(feature, "true");
    let plan = Plan::of(session, "ANALYZE, VERBOSE", &query);
    let node = plan.with(feature).first().copied().unwrap_or_else(|| panic!("no {feature:?} in {plan:?}")).clone();
    let [text, xml, yaml] = ["TEXT", "XML", "YAML"]
        .map(|format| session.text(&format!("EXPLAIN (ANALYZE, VERBOSE, FORMAT {format}) {query}")));
    assert!(tags_are_balanced(&xml), "{xml}");
    for label in labels {
        assert!(!node[label].is_null(), "no {label} in {node}");
        assert!(text.contains(&format!("{label}:")), "no {label} in {text}");
        assert!(xml.contains(&format!("<{}>", label.replace(' ', "-"))), "no {label} in {xml}");
        assert!(yaml.contains(&format!("{label}:")), "no {label} in {yaml}");
    }
    node
}

const TOP_N_LABELS: [&str; 7] =
    ["Function", "Partition Key", "Order Key", "Bound", "Strategy", "Phase", "Rows Removed"];

#[test]
fn the_hash_strategy_counts_every_row_once_with_or_without_workers() {
    let database = Database::with_tables("");
    let labels = [&TOP_N_LABELS[..], &["Rows In", "Rows Passed Through", "Partitions", "Peak Memory Usage"]];
    let serial = analyzed(&mut database.connect(Mode::Forced), Feature::HashTopN, &labels.concat());
    assert_eq!([&serial["Rows In"], &serial["Rows Removed"], &serial["Partitions"]], [10_000, 9_980, 10]);

    let mut session = database.connect(Mode::Parallel);
    session.run("SET parallel_leader_participation = off");
    assert_eq!(analyzed(&mut session, Feature::PartialTopN, &labels.concat())["Rows In"], 10_000);
}

#[test]
fn the_index_strategy_names_its_index_and_counts_descents() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    let node =
        analyzed(&mut session, Feature::IndexTopN, &[&TOP_N_LABELS[..], &["Index", "Descents", "Rows Read"]].concat());
    assert_eq!(node["Index"], "sorted_rank");
    assert!((10..=25).contains(&node["Descents"].as_u64().unwrap()), "{node}");
    assert!((20..500).contains(&node["Rows Read"].as_u64().unwrap()), "{node}");
}

#[test]
fn a_keyed_scan_counts_probes_and_shows_memory_or_disk() {
    let database = Database::with_tables("");
    let labels = ["CTE Name", "Lookup Key", "Probes", "Hits", "Rows Indexed", "Peak Memory Usage"];
    let node = analyzed(&mut database.connect(Mode::Forced), Feature::KeyedScan, &labels);
    assert_eq!([&node["Probes"], &node["Hits"], &node["Rows Indexed"]], [20, 20, 10_000]);

    let mut session = database.connect(Mode::LowMemory);
    session.run("SET hash_mem_multiplier = 1");
    let spilled = analyzed(&mut session, Feature::KeyedScan, &["Disk Usage"]);
    assert!(spilled["Peak Memory Usage"].as_u64().unwrap() <= 64, "{spilled}");
}

#[test]
fn workers_are_counted_over_rescans_and_when_none_starts() {
    let mut session = Database::with_tables("").connect(Mode::Parallel);
    session.run("SET enable_material = off");
    let query = format!("SELECT * FROM generate_series(1, 3) k LEFT JOIN ({}) r ON r.rn >= k", top_two("heap"));
    let rescanned = format!("SELECT (SELECT count(*) FROM ({}) r) FROM generate_series(1, 3) k", top_two("heap"))
        .replace("rn <= 2", "rn <= (SELECT k)");
    for workers in [8, 0] {
        session.run(&format!("SET max_parallel_workers = {workers}"));
        for query in [&query, &rescanned] {
            assert_stock_answer(&mut session, query);
        }
        let plan = Plan::of(&mut session, "ANALYZE", &query);
        let gather = plan.nodes().into_iter().find(|node| !node["Workers Planned"].is_null()).expect("a Gather");
        assert_eq!(gather["Actual Loops"], 3, "{plan:?}");
        assert_eq!(plan.with(Feature::PartialTopN)[0]["Rows In"], 30_000, "{plan:?}");
    }
}

#[test]
fn explaining_a_cached_plan_gives_the_same_text_before_and_after_it_runs() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    for node in NODES {
        session.run(&format!("DEALLOCATE ALL; PREPARE cached AS {}", query_using(node, "true")));
        let before = session.text("EXPLAIN VERBOSE EXECUTE cached");
        assert!(before.contains("Custom Scan") && !before.contains("Peak Memory") && !before.contains("Descents"));
        session.run("EXECUTE cached");
        assert_eq!(session.text("EXPLAIN VERBOSE EXECUTE cached"), before);
    }
}

#[test]
fn keys_read_as_they_do_in_the_sort_above() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    let query = "SELECT DISTINCT ON (a.g) b.id FROM heap a JOIN heap b USING (id) ORDER BY a.g, b.g DESC NULLS LAST";
    let plan = session.plan(query);
    for line in ["Sort Key: a.g, b.g DESC NULLS LAST", "Partition Key: a.g\n", "Order Key: b.g DESC NULLS LAST\n"] {
        assert!(plan.contains(line), "{plan}");
    }
}
