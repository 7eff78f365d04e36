//! Cases chosen to be hard on pg_winnow.

use std::time::Instant;

use winnow_tests::mode::Mode;
use winnow_tests::plan::{Feature, Plan};

use crate::{Bench, figure, milliseconds_since, table};

type Benchmark = fn(&mut Bench);

pub const BENCHMARKS: [(&str, Benchmark); 4] =
    [("tiny_groups", tiny_groups), ("lookup_growth", lookup_growth), ("planning", planning), ("cancel", cancel)];

fn tiny_groups(bench: &mut Bench) {
    table("Tiny groups, with statistics that claim ten", &["Query", "Rows a group", "Stock", "pg_winnow", "Speed-up"]);
    let ranked = "SELECT sum(note) FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM tiny) t WHERE rn = 1";
    let distinct = "SELECT sum(v) FROM (SELECT DISTINCT ON (g) g, v FROM tiny ORDER BY g, v) t";
    for size in [1, 2] {
        bench.session.run(&format!(
            "DROP TABLE IF EXISTS tiny;
             CREATE TABLE tiny AS SELECT i / {size} AS g, i AS v, i % 100 AS note FROM generate_series(1, {}) i;
             CREATE INDEX ON tiny (g, v);
             ALTER TABLE tiny ALTER g SET (n_distinct = 10)",
            bench.options.rows / 2
        ));
        bench.session.run("VACUUM ANALYZE tiny");
        for (name, query) in [("`row_number() = 1`", ranked), ("`DISTINCT ON`, index-only", distinct)] {
            let fooled = Plan::of(&mut bench.session, "COSTS OFF", query).shows(Feature::IndexTopN);
            let results = bench.race(&[(Mode::Stock, query), (Mode::Default, query)]);
            assert_eq!(results[0].1, results[1].1, "{query}");
            let (stock, winnow) = (results[0].0, results[1].0);
            let note = if fooled { "" } else { " (index strategy not chosen)" };
            println!(
                "| {name}{note} | {size} | {} | {} | {}x |",
                figure(stock),
                figure(winnow),
                figure(stock / winnow)
            );
        }
    }
}

fn lookup_growth(bench: &mut Bench) {
    let sizes = [bench.options.rows / 40, bench.options.rows / 4];
    let [small, large] = sizes.map(|rows| format!("{rows} rows"));
    table("A lookup in a CTE for each of its rows", &["`work_mem`", &small, &large, "Growth"]);
    let queries = sizes.map(|rows| {
        format!(
            "WITH c AS MATERIALIZED (SELECT id, id * 7919 % {rows} / 4 AS k, quantity FROM orders WHERE id <= {rows})
             SELECT count(*) FROM c a WHERE quantity > (SELECT avg(quantity) FROM c b WHERE b.k = a.k)"
        )
    });
    for memory in ["4MB", "64kB"] {
        let limited = queries.each_ref().map(|query| format!("SET LOCAL work_mem = '{memory}'; {query}"));
        let results = bench.race(&limited.each_ref().map(|query| (Mode::Default, query.as_str())));
        let (small, large) = (results[0].0, results[1].0);
        println!("| {memory} | {} | {} | {}x |", figure(small), figure(large), figure(large / small));
    }
}

fn planning(bench: &mut Bench) {
    table("Planning", &["Query", "Stock", "pg_winnow"]);
    let each = |count: usize, item: fn(usize) -> String| (1..=count).map(item).collect::<Vec<_>>();
    let ctes = each(50, |n| format!("c{n} AS (SELECT * FROM orders WHERE store_id = {n})"));
    let readers = each(50, |n| format!("SELECT a.id FROM c{n} a JOIN c{n} b USING (customer_id) WHERE a.id = {n}"));
    let chain = each(30, |n| format!("c{n} AS (SELECT a.id, b.amount FROM c{0} a JOIN c{0} b USING (id))", n - 1));
    let ranked =
        "SELECT * FROM (SELECT *, rank() OVER (PARTITION BY store_id ORDER BY amount) FROM orders) t WHERE rank < 4";
    let keys = each(500, |n| format!("store_id + {n}"));
    for (name, query) in [
        ("One row by its key", "SELECT * FROM orders WHERE id = 1".to_owned()),
        ("Top 3 of each group", ranked.to_owned()),
        ("The same, with 500 partition keys", ranked.replace("store_id", &keys.join(", "))),
        ("50 CTEs, each read twice", format!("WITH {} {}", ctes.join(", "), readers.join(" UNION ALL "))),
        (
            "30 CTEs that each read the last twice",
            format!("WITH c0 AS (TABLE orders), {} SELECT * FROM c30 WHERE id = 1", chain.join(", ")),
        ),
    ] {
        let mut best = [f64::INFINITY; 2];
        for _ in 0..5 * bench.options.runs {
            for (mode, best) in [Mode::Stock, Mode::Default].into_iter().zip(&mut best) {
                bench.session.run(&mode.begin());
                let plan = Plan::of(&mut bench.session, "SUMMARY", &query);
                *best = best.min(plan.0["Planning Time"].as_f64().expect("a planning time"));
                bench.session.run("ROLLBACK");
            }
        }
        println!("| {name} | {:.3} | {:.3} |", best[0], best[1]);
    }
}

fn cancel(bench: &mut Bench) {
    table("From `statement_timeout` to the error", &["Node", "Longest delay"]);
    let top = |from: &str, keys: &str| {
        format!(
            "SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY {keys}) AS rn FROM {from}) t WHERE rn <= 2"
        )
    };
    let skipping = top("readings WHERE milli_value = p.id", "sensor_id ORDER BY ts DESC");
    let lookup = "WITH c AS MATERIALIZED (SELECT e.id + p.id AS k FROM events e, products p)
                  SELECT sum((SELECT count(*) FROM c WHERE k = id)) FROM sensors";
    for (name, query) in [
        ("PartitionTopN, hash", top("events e, products p", "e.user_id ORDER BY p.id")),
        (
            "PartitionTopN, exact",
            top("events e, generate_series(1, 2) p", "e.tenant_id ORDER BY e.path").replace("rn <= 2", "rn > 2"),
        ),
        ("PartitionTopN, index", format!("SET LOCAL enable_seqscan = off; SELECT sum(({skipping})) FROM products p")),
        ("SharedCteScan", lookup.to_owned()),
    ] {
        let delays = [100, 300, 1000].map(|timeout| {
            bench.session.run(&format!("{} SET LOCAL statement_timeout = {timeout}", Mode::Forced.begin()));
            let started = Instant::now();
            assert_eq!(bench.session.error(&query).code().code(), "57014");
            let delay = milliseconds_since(started) - f64::from(timeout);
            bench.session.run("ROLLBACK");
            delay
        });
        println!("| {name} | {} |", figure(delays.into_iter().fold(0.0, f64::max)));
    }
}
