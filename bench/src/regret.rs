//! The scenarios in `bench/regret`, on which pg_winnow must keep up with stock.

use winnow_tests::cluster::Cluster;
use winnow_tests::mode::Mode;
use winnow_tests::regret::scenarios;

use crate::{Bench, Options, figure, table};

pub fn run(cluster: &Cluster, options: &Options) {
    let mut scenarios = scenarios();
    scenarios.retain(|scenario| options.only.is_match(&format!("regret/{}", scenario.name)));
    if scenarios.is_empty() {
        return;
    }
    table("Where a rewrite could lose", &["Scenario", "Stock", "pg_winnow", "Time over stock's"]);
    for scenario in scenarios {
        let (name, script) = (&scenario.name, format!("{}\n{}", scenario.settings, scenario.query));
        let mut bench = Bench { session: scenario.load(cluster), options };
        let results = bench.race(&[(Mode::Stock, &script), (Mode::Default, &script)]);
        assert_eq!(results[1].1, results[0].1, "{name}: pg_winnow's answer differs");
        let (stock, winnow) = (results[0].0, results[1].0);
        println!("| `{name}` | {} | {} | {}x |", figure(stock), figure(winnow), figure(winnow / stock));
    }
}
