//! Builds queries over `schema.sql` on which estimates are often wrong, or on which stock can stop early.
//!
//! Every relation has the columns of the tables, with `id` and `ts` unique. So any filter fits any relation, and SQL
//! can determine each answer.

mod filter;
mod ranked;
mod shared;

use fastrand::Rng;

const TABLES: [&str; 6] = ["unindexed", "skewed", "ordered", "clustered", "parted", "stale"];

type Make = fn(&mut Generator) -> String;

/// Each shape's name, its weight, and what builds it.
const SHAPES: [(&str, usize, Make); 12] = [
    ("ranked, aggregated", 4, Generator::ranked_total),
    ("ranked, ORDER BY and LIMIT", 3, Generator::ranked_page),
    ("ranked, LIMIT", 1, Generator::ranked_limit),
    ("ranked, in EXISTS or IN", 2, Generator::ranked_sublink),
    ("ranked, joined to a table", 4, Generator::ranked_join),
    ("ranked, joined to ranked", 2, Generator::ranked_pair),
    ("CTE, scalar subqueries", 3, Generator::cte_scalars),
    ("CTE, self-join", 3, Generator::cte_self_join),
    ("CTE, correlated subqueries", 2, Generator::cte_correlated),
    ("CTE, EXISTS or LIMIT", 2, Generator::cte_early_stops),
    ("CTE, joined to a table", 1, Generator::cte_join),
    ("repeated subquery", 2, Generator::repeated),
];

pub struct Query {
    pub shape: &'static str,
    settings: Vec<&'static str>,
    statement: String,
}

impl Query {
    /// The settings, and then the statement after `prefix`. It needs a transaction.
    pub fn script(&self, prefix: &str) -> String {
        let settings: String = self.settings.iter().map(|setting| format!("SET LOCAL {setting};\n")).collect();
        format!("{settings}{prefix}{};", self.statement)
    }
}

pub fn generate(seed: u64) -> Query {
    let mut generator = Generator { rng: Rng::with_seed(seed) };
    let weighted: Vec<_> = SHAPES.into_iter().flat_map(|shape| std::iter::repeat_n(shape, shape.1)).collect();
    let (shape, _, make) = generator.pick(&weighted);
    // With workers, the counts would depend on how they happen to share the rows.
    let mut settings = vec!["max_parallel_workers_per_gather = 0"];
    settings.extend(generator.chance(50).then_some("random_page_cost = 1.1"));
    Query { shape, settings, statement: make(&mut generator) }
}

struct Generator {
    rng: Rng,
}

impl Generator {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// The same on every platform, which `Rng::usize` is not.
    fn below(&mut self, limit: usize) -> usize {
        self.rng.u32(..limit as u32) as usize
    }

    fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    fn table(&mut self) -> &'static str {
        self.pick(&TABLES)
    }

    /// A table that drives a join, which is most often the small one.
    fn outer_table(&mut self) -> &'static str {
        if self.chance(60) { "small" } else { self.table() }
    }

    /// Aggregates that depend on which rows `alias` has.
    fn totals(&mut self, alias: &str) -> String {
        format!("count(*), sum({})", self.pick(&["@.id", "@.v", "@.id + @.v", "ascii(@.note)"]).replace('@', alias))
    }
}
