//! The scenarios in `bench/field`, which are modelled on reports of slow queries, and those in `bench/regret`, on which
//! pg_winnow must keep up with stock.

use winnow_tests::cluster::Cluster;
use winnow_tests::mode::Mode;
use winnow_tests::regret::scenarios;

use crate::{Bench, Options, figure, table};

pub fn run(cluster: &Cluster, options: &Options) {
    run_collection(cluster, options, "field", "Speed-up", |stock, winnow| stock / winnow);
    run_collection(cluster, options, "regret", "Time over stock's", |stock, winnow| winnow / stock);
}

fn run_collection(cluster: &Cluster, options: &Options, collection: &str, heading: &str, ratio: fn(f64, f64) -> f64) {
    let mut scenarios = scenarios(collection);
    scenarios.retain(|scenario| options.only.is_match(&format!("{collection}/{}", scenario.name)));
    if scenarios.is_empty() {
        return;
    }
    table(&format!("The {collection} scenarios"), &["Scenario", "Stock", "pg_winnow", heading]);
    for scenario in scenarios {
        let (name, script) = (&scenario.name, format!("{}\n{}", scenario.settings, scenario.query));
        let mut bench = Bench { session: scenario.load(cluster), options };
        let results = bench.race(&[(Mode::Stock, &script), (Mode::Default, &script)]);
        assert_eq!(results[1].1, results[0].1, "{name}: pg_winnow's answer differs");
        let (stock, winnow) = (results[0].0, results[1].0);
        println!("| `{name}` | {} | {} | {}x |", figure(stock), figure(winnow), figure(ratio(stock, winnow)));
    }
}
