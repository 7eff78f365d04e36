//! Whole plans after the push-down step, as `winnow.explain` prints them.

use super::query::Query;

#[track_caller]
fn assert_plan(sql: &str, expected: &str) {
    let printed = Query::new(sql).printed_after_push_down().join("\n");
    let lines = expected.lines().skip(1).map(|line| line.strip_prefix("        ").unwrap());
    assert!(printed == lines.collect::<Vec<_>>().join("\n"), "the plan is\n{printed}");
}

#[test]
fn the_cut_goes_below_the_window_and_the_filter_stays() {
    assert_plan(
        "SELECT id FROM (SELECT id, rank() OVER (PARTITION BY g ORDER BY v DESC) AS r FROM t WHERE v > 0) x
         WHERE r <= 3",
        "
        Output id
          Filter r <= 3
            Subquery x
              Output id, r
                Window rank() partition by g order by v DESC
                  PartitionTopN rank <= 3 partition by g order by v DESC
                    Filter v > 0
                      Scan t",
    );
}

#[test]
fn a_limit_stays_above_its_cut() {
    assert_plan(
        "SELECT v + 1 AS next, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM t
         ORDER BY rn LIMIT 10 OFFSET 5",
        "
        Output next, rn
          TopN 10 offset 5 by rn
            Project v + 1
              Window row_number() partition by g order by v
                PartitionTopN row_number <= 10 + 5 partition by g order by v
                  Scan t",
    );
}

#[test]
fn distinct_on_is_cut_above_its_join() {
    assert_plan(
        "SELECT DISTINCT ON (t.g) t.v FROM t LEFT JOIN u ON u.id = t.id ORDER BY t.g, u.k DESC NULLS LAST",
        "
        Output t.v
          Sort t.g, u.k DESC NULLS LAST
            DistinctOn t.g
              PartitionTopN row_number <= 1 partition by t.g order by u.k DESC NULLS LAST
                Join left on t.id = u.id
                  Scan t
                  Scan u",
    );
}

#[test]
fn a_producer_is_filtered_and_pruned_and_its_readers_keep_their_filters() {
    assert_plan(
        "WITH c AS (SELECT g, sum(v) AS total, max(v) AS top FROM t GROUP BY g)
         SELECT a.total, b.total FROM c a, c b WHERE a.g = 1 AND b.g = 2",
        "
        Output a.total, b.total
          CteAnchor c
            CteProducer c without top
              Filter (g = 1 OR g = 2)
                Output g, total, top
                  Aggregate sum(v), max(v) by g
                    Scan t
            Filter a.g = 1 AND b.g = 2
              Join inner
                CteConsumer c AS a
                CteConsumer c AS b",
    );
}

#[test]
fn a_shared_window_is_cut_at_its_readers_largest_bound() {
    assert_plan(
        "WITH c AS (SELECT row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM t)
         SELECT * FROM c a, c b WHERE a.rn::int = 1 AND b.rn::int = 2",
        "
        Output a.rn, b.rn
          CteAnchor c
            CteProducer c
              Needed (rn::int = 1 OR rn::int = 2)
                Output rn
                  Window row_number() partition by g order by v
                    PartitionTopN row_number <= greatest(1, 2) partition by g order by v
                      Scan t
            Filter a.rn::int = 1 AND b.rn::int = 2
              Join inner
                CteConsumer c AS a
                CteConsumer c AS b",
    );
}
