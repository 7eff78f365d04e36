//! What EXPLAIN says of our nodes.

use serde_json::Value;
use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};
use winnow_tests::session::{Session, literal};

use crate::fixture::*;

/// The node as EXPLAIN ANALYZE gives it in JSON, once the other formats have been seen to have the same labels.
#[track_caller]
fn analyzed(session: &mut Session, feature: Feature, labels: &[&str]) -> Value {
    let query = query_using(feature, "true");
    let plan = Plan::of(session, "ANALYZE, VERBOSE", &query);
    let node = plan.with(feature).first().copied().unwrap_or_else(|| panic!("no {feature:?} in {plan:?}")).clone();
    let [text, xml, yaml] = ["TEXT", "XML", "YAML"]
        .map(|format| session.text(&format!("EXPLAIN (ANALYZE, VERBOSE, FORMAT {format}) {query}")));
    assert_eq!(session.text(&format!("SELECT xml_is_well_formed_document({})", literal(&xml))), "t");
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
