//! Queries far larger than people write. Whatever stock can answer, we can.

use winnow_tests::mode::Mode;
use winnow_tests::session::{Answer, Failure};

use crate::fixture::*;

fn joined(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (1..=count).map(item).collect::<Vec<_>>().join(separator)
}

fn assert_stock_answers(setup: &str, queries: &[String]) {
    let database = Database::new(&(tables(100) + setup));
    for query in queries {
        let expected = Ok(database.connect(Mode::Stock).run(query).sorted());
        for mode in [Mode::Default, Mode::Forced, Mode::Inlined] {
            assert_same(&expected, &database.connect(mode).try_run(query).map(Answer::sorted), query);
        }
    }
}

#[test]
fn thousands_of_union_branches() {
    let readers = joined(2000, " UNION ALL ", |n| format!("SELECT id FROM c WHERE v = {n}"));
    let windows = joined(1000, " UNION ALL ", |n| top_two(&format!("heap WHERE v > {}", n % 50)));
    assert_stock_answers("", &[format!("WITH c AS (TABLE heap) {readers}"), windows]);
}

#[test]
fn lists_of_ten_thousand() {
    let list = joined(10_000, ", ", |n| (n * 3).to_string());
    let either = joined(10_000, " OR ", |n| format!("a.id = {n}"));
    assert_stock_answers(
        "",
        &[
            top_two("heap").replace("rn <= 2", &format!("rn IN ({list})")),
            top_two(&format!("sorted WHERE g IN ({list})")),
            format!(
                "WITH c AS (TABLE heap) SELECT * FROM c a JOIN c b USING (g) WHERE a.id IN ({list}) AND b.v IN ({list})"
            ),
            format!("WITH c AS (TABLE heap) SELECT * FROM c a JOIN c b USING (g) WHERE ({either}) AND b.id < 9"),
        ],
    );
}

#[test]
fn sixteen_hundred_columns() {
    let columns = joined(1598, ", ", |n| format!("(id * {n} % 7)::smallint AS c{n}"));
    let keys = joined(1598, ", ", |n| format!("c{n}"));
    let ranked =
        |window: &str| format!("SELECT * FROM (SELECT *, rank() OVER ({window}) AS rn FROM wide) r WHERE rn = 1");
    assert_stock_answers(
        &format!("CREATE TABLE wide AS SELECT id, g, {columns} FROM heap"),
        &[
            ranked("PARTITION BY g ORDER BY id"),
            ranked(&format!("PARTITION BY {keys} ORDER BY id")),
            ranked(&format!("PARTITION BY g ORDER BY {keys}")),
            "WITH c AS (TABLE wide) SELECT a.*, (SELECT max(c1598) FROM c b WHERE b.g = a.g) FROM c a".into(),
        ],
    );
}

#[test]
fn long_chains_of_ctes_do_not_expand() {
    let doubling = joined(30, ", ", |n| {
        format!("c{n} AS (SELECT a.id, b.v FROM c{0} a JOIN c{0} b USING (id) WHERE a.id > {n})", n - 1)
    });
    let many = joined(50, ", ", |n| format!("c{n} AS (SELECT g, sum(v + {n}) AS v FROM heap GROUP BY g)"));
    let readers = joined(50, " UNION ALL ", |n| format!("SELECT a.v + b.v FROM c{n} a JOIN c{n} b ON a.g = b.g + 1"));
    assert_stock_answers(
        "",
        &[format!("WITH c0 AS (TABLE heap), {doubling} TABLE c30"), format!("WITH {many} {readers}")],
    );
}

/// The depth at which stock runs out of stack is found by search, under a small `max_stack_depth`.
#[test]
fn deep_nesting_works_about_as_far_as_on_stock_and_then_is_a_clean_error() {
    let database = Database::new(&tables(100));
    let shapes: [fn(usize) -> String; 4] = [
        |depth| format!("{}{}{}", "SELECT * FROM (".repeat(depth), top_two("heap"), " OFFSET 0) s".repeat(depth)),
        |depth| format!("{}{}{}", "WITH c AS (".repeat(depth), top_two("heap"), ") TABLE c".repeat(depth)),
        |depth| {
            format!("{} AND {}rn < 2{}", top_two("heap"), "(g > 4 OR (v > 1 AND ".repeat(depth), "))".repeat(depth))
        },
        |depth| {
            format!("WITH c AS (TABLE heap) SELECT * FROM c a, c b WHERE b.id = 1 AND a.id{} = 9", " + 0".repeat(depth))
        },
    ];
    let [mut stock, mut forced] = [Mode::Stock, Mode::Forced].map(|mode| database.connect(mode));
    for session in [&mut stock, &mut forced] {
        session.run("SET max_stack_depth = '200kB'");
    }
    for shape in shapes {
        let depths: Vec<usize> = (1..2000).collect();
        let deepest = depths.partition_point(|depth| stock.try_run(&shape(*depth)).is_ok());
        for depth in [deepest / 8, deepest / 3, deepest * 9 / 10] {
            let query = shape(depth);
            let what = format!("depth {depth} of {}", shape(1));
            assert_same(&Ok(stock.run(&query).sorted()), &forced.try_run(&query).map(Answer::sorted), &what);
        }
        let beyond = shape(deepest * 3 / 2);
        assert_eq!(stock.error(&beyond).code().code(), "54001");
        let outcome = forced.try_run(&beyond);
        assert!(matches!(outcome.as_ref().map_err(Failure::sqlstate), Ok(_) | Err("54001")), "{outcome:?}");
    }
}
