//! The queries in `bench/workload`, beside their hand rewrites, their floors and bare scans of their keys.

use std::collections::BTreeMap;

use regex_lite::Regex;
use winnow_tests::mode::Mode;
use winnow_tests::sql_files;

use crate::{Bench, figure, table};

struct Times {
    stock: f64,
    winnow: f64,
    /// The hand rewrite's, the floor's and the bare scan's.
    yardsticks: [Option<f64>; 3],
}

/// The name and the text of each query whose name matches.
pub fn selected(only: &Regex) -> Vec<(String, String)> {
    sql_files("bench/workload/queries").into_iter().filter(|(name, _)| only.is_match(name)).collect()
}

/// Prints the tables, and returns each query's speed-up.
pub fn run(bench: &mut Bench, queries: &[(String, String)]) -> Vec<(String, f64)> {
    let yardsticks =
        ["expert", "floor", "scan"].map(|kind| BTreeMap::from_iter(sql_files(&format!("bench/workload/{kind}"))));
    if queries.is_empty() {
        return Vec::new();
    }
    table("Each query", &["Query", "Stock", "pg_winnow", "Speed-up", "Hand rewrite", "Floor", "Bare scan"]);
    let mut families: BTreeMap<&str, Vec<Times>> = BTreeMap::new();
    let mut speed_ups = Vec::new();
    for (name, query) in queries {
        let times = measure(bench, name, query, yardsticks.each_ref().map(|files| files.get(name)));
        let Times { stock, winnow, .. } = times;
        let [expert, floor, scan] = times.yardsticks.map(|time| time.map(figure).unwrap_or_default());
        println!(
            "| `{name}` | {} | {} | {}x | {expert} | {floor} | {scan} |",
            figure(stock),
            figure(winnow),
            figure(stock / winnow)
        );
        speed_ups.push((name.clone(), stock / winnow));
        families.entry(name.split('_').next().unwrap_or(name)).or_default().push(times);
    }
    summarize(&families);
    speed_ups
}

fn measure(bench: &mut Bench, name: &str, query: &str, yardsticks: [Option<&String>; 3]) -> Times {
    let mut entrants = vec![(Mode::Stock, query), (Mode::Default, query)];
    entrants.extend(yardsticks.iter().flatten().map(|sql| (Mode::Stock, sql.as_str())));
    let results = bench.race(&entrants);
    assert_eq!(results[1].1, results[0].1, "{name}: pg_winnow's answer differs");
    assert!(yardsticks[0].is_none() || results[2].1.rows == results[0].1.rows, "{name}: the hand rewrite is wrong");
    let mut others = results[2..].iter().map(|(time, _)| *time);
    Times {
        stock: results[0].0,
        winnow: results[1].0,
        yardsticks: yardsticks.map(|sql| sql.and_then(|_| others.next())),
    }
}

fn summarize(families: &BTreeMap<&str, Vec<Times>>) {
    table(
        "Geometric means",
        &["Family", "Queries", "Speed-up", "Worst", "Time over hand rewrite's", "Time over floor's"],
    );
    let geometric_mean = |ratios: Vec<f64>| match ratios.len() {
        0 => String::new(),
        count => figure((ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / count as f64).exp()) + "x",
    };
    for (family, times) in families {
        let gains: Vec<_> = times.iter().map(|times| times.stock / times.winnow).collect();
        let worst = figure(gains.iter().copied().fold(f64::INFINITY, f64::min));
        let [expert, floor] = [0, 1]
            .map(|kind| geometric_mean(times.iter().filter_map(|t| Some(t.winnow / t.yardsticks[kind]?)).collect()));
        println!("| `{family}` | {} | {} | {worst}x | {expert} | {floor} |", times.len(), geometric_mean(gains));
    }
}
