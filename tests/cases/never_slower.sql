-- The mechanisms that keep our plans from being slower than stock's must not change an answer.
CREATE TABLE item AS
SELECT i AS id, nullif(i / 50, 7) AS g, nullif(i * 37 % 101, 5) AS v, (i / 50)::numeric AS amount, md5(i::text) AS note
FROM generate_series(1, 3000) i;
CREATE INDEX ON item (g);
CREATE INDEX ON item (amount);
CREATE TABLE asked AS SELECT i AS id, nullif(i % 5, 4) AS g, i % 4 AS a, i % 4 AS b, i % 4 AS c FROM generate_series(1, 80) i;
CREATE TABLE altered AS
SELECT i AS id, 0 AS gone, i % 90 AS g, i * 37 % 1009 AS v, repeat(md5(i::text), 30) AS pad FROM generate_series(1, 4000) i;
ALTER TABLE altered DROP gone, ADD late text DEFAULT 'old';
UPDATE altered SET late = 'new' WHERE id % 3 = 0;
ANALYZE item, asked, altered;

-- case stream_keeps_its_order: the incremental sort above trusts it
-- plan: uses PartitionTopN
-- fires: distinct_on_as_topn
-- compare: ordered
SELECT DISTINCT ON (g) g, id FROM item ORDER BY g DESC, v NULLS FIRST, id LIMIT 45;

-- case stream_with_counts: a partition's weight leaves with its rows
-- plan: uses PartitionTopN
-- fires: filter_through_window, not index_topn
SELECT g, id, n FROM (
  SELECT *, rank() OVER (PARTITION BY g ORDER BY v) AS place, count(*) OVER (PARTITION BY g) AS n
  FROM (SELECT * FROM item ORDER BY g) ordered) r
WHERE place <= 2;

-- case stream_is_rescanned: a row that waited for the next partition must not outlive its scan
-- plan: uses PartitionTopN
-- fires: distinct_on_as_topn
SELECT o.id, (
  SELECT sum(id) FROM (
    SELECT DISTINCT ON (g) id FROM (SELECT * FROM item WHERE id > o.id * 30 ORDER BY g) ordered ORDER BY g, v, id LIMIT 2) s)
FROM asked o;

-- case passed_keys_repeat: each outer row gets its key's rows from the cache
-- fires: filter_through_window, join_keys_into_window
SELECT o.id, r.id FROM asked o
LEFT JOIN (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v, id) AS rn FROM item) r ON r.g = o.g AND rn <= 2;

-- case passed_keys_read_in_part: an entry that was not read to its end is no answer
-- fires: filter_through_window, join_keys_into_window
SELECT o.id FROM asked o WHERE EXISTS (
  SELECT FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v, id) AS rn FROM item) r
  WHERE r.g = o.g AND rn <= 3 AND r.id % 3 = o.id % 3 OFFSET 0);

-- case passed_keys_beside_another_parameter: the cache must not survive its change
-- fires: distinct_on_as_topn, join_keys_into_window
SELECT n, (
  SELECT sum(r.id) FROM asked o
  JOIN (SELECT DISTINCT ON (g) g, id FROM item WHERE v > n ORDER BY g, v, id) r ON r.g = o.g)
FROM generate_series(10, 90, 20) n;

-- case passed_keys_equal_but_distinct: 1.0 and 1.00 find the same rows
-- fires: join_keys_into_window
SELECT o.k, r.id, r.amount FROM (VALUES (1.0), (1.00), (1), (NULL)) o (k)
JOIN (SELECT DISTINCT ON (amount) amount, id FROM item ORDER BY amount, v, id) r ON r.amount = o.k;

-- case refetch_with_dropped_and_added_columns: the fetched row goes through the scan's projection
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT id, md5(pad), late FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v, id) AS rn FROM altered) r WHERE rn <= 3;

-- case loops_on_a_guess_become_hash_joins: of every join type, with NULL keys
WITH c AS (SELECT * FROM asked WHERE a = 1 AND b = 1 AND c = 1), d AS (SELECT * FROM item WHERE id % 40 = 0)
SELECT 'inner', c.id, d.id FROM c JOIN d USING (g)
UNION ALL SELECT 'left', c.id, d.id FROM c LEFT JOIN d ON d.g = c.g AND d.v > c.id
UNION ALL SELECT 'left, then filtered', c.id, d.id FROM c LEFT JOIN d ON d.v > 99 + c.id WHERE coalesce(d.g, 1) = c.g
UNION ALL SELECT 'semi', id, 0 FROM c WHERE g IN (SELECT g FROM d)
UNION ALL SELECT 'anti', id, 0 FROM c WHERE NOT EXISTS (SELECT FROM d WHERE d.g = c.g);

-- case one_partition_ends_at_its_bound: the exact cut stops reading, but not before the last tie
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT id, 100 / id FROM (SELECT id, rank() OVER (ORDER BY v + 1) AS place FROM item) r WHERE place <= 40;

-- case outer_bound_under_a_cache: 15 and 16 do not know that the window depends on it
-- fires: filter_through_window, join_keys_into_window
SELECT n, (
  SELECT count(*) FROM (VALUES (1), (2)) f (k)
  JOIN (SELECT g, row_number() OVER (PARTITION BY g ORDER BY g) AS rn FROM item) r ON r.g = f.k WHERE rn <= o.n AND f.k = o.n % 1 + 1)
FROM (VALUES (1), (2), (3)) o (n);

-- case outer_bound_under_a_hash_join: stock's loop reads the window again, and a hash table would not
CREATE TABLE pair AS SELECT i AS k FROM generate_series(1, 2) i;
CREATE TABLE grown AS SELECT 1 AS g, 1 AS v;
ANALYZE pair, grown;
INSERT INTO grown VALUES (1, 2), (1, 3);
SELECT n,
  (SELECT count(*) FROM pair JOIN (SELECT g, count(*) OVER (ORDER BY v) AS seen FROM grown) r ON r.g = pair.k AND seen <= o.n),
  (SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY v ORDER BY id) AS rn FROM item) r WHERE rn = 1)
FROM (VALUES (1), (2), (3)) o (n);

-- case passed_keys_over_a_cte_that_runs_again: the cache must not outlive the run
-- fires: filter_through_window, join_keys_into_window, topn_below_join
CREATE SEQUENCE counter;
SELECT (
  WITH c AS (SELECT nextval('counter') + o.x AS n)
  SELECT max(r.n) FROM asked f
  JOIN (SELECT g, c.n, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM item, c WHERE id > o.x) r ON r.g = f.g
  WHERE rn = 1)
FROM (VALUES (0), (0), (0)) o (x);

-- case cache_reads_no_row_that_could_raise: stock's EXISTS stops before the last row of a partition
-- fires: not join_keys_into_window
CREATE TABLE steps AS SELECT i / 50 AS g, i % 50 AS v, 49 - i % 50 AS d FROM generate_series(0, 19999) i;
CREATE INDEX ON steps (g, v);
ANALYZE steps;
SET LOCAL enable_sort = off;
SELECT count(*) FILTER (WHERE EXISTS (
  SELECT FROM (SELECT g, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM steps WHERE 1000 / d > 0) r
  WHERE r.g = f.a AND rn > f.a))
FROM asked f;

-- case cache_tests_no_key_that_could_raise: PostgreSQL pushes the test of the second partition key below the cache
-- fires: not join_keys_into_window
CREATE TABLE steps AS SELECT i / 500 AS g, i % 500 / 10 AS h, i % 10 AS v FROM generate_series(0, 99999) i;
CREATE INDEX ON steps (g, h, v);
ANALYZE steps;
SELECT count(*) FILTER (WHERE EXISTS (
  SELECT FROM (SELECT g, h, row_number() OVER (PARTITION BY g, h ORDER BY v) AS rn FROM steps) r
  WHERE r.g = f.a AND rn > f.a AND 1000 / (49 - h) > 0))
FROM asked f;

-- case ranked_rows_in_ranked_rows: one IN test can move into the left subquery, or pass keys into the right one, but not both
-- fires: distinct_on_as_topn, join_keys_into_window
SELECT g, id FROM (SELECT DISTINCT ON (g) g, id FROM item ORDER BY g, id) a
WHERE g IN (SELECT g FROM (SELECT g, row_number() OVER (PARTITION BY g ORDER BY v) AS rn FROM item) b WHERE rn = 50);
SELECT g FROM (SELECT DISTINCT ON (g) g FROM item ORDER BY g) a
WHERE g IN (SELECT g FROM (SELECT g, row_number() OVER (PARTITION BY g) FROM item) b) INTERSECT SELECT g FROM asked;

-- case loop_that_ends_at_its_match_stays: a hash join would test the row after it
-- fires: filter_through_window
CREATE TABLE one AS SELECT 1 AS k;
CREATE TABLE two AS SELECT 1 AS k, 2 - i AS d FROM generate_series(1, 2) i;
ANALYZE one, two;
SET LOCAL max_parallel_workers_per_gather = 0;
SELECT k, (SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY v ORDER BY id) AS rn FROM item) r WHERE rn = 1)
FROM one WHERE EXISTS (SELECT FROM two WHERE two.k = one.k AND 1 / d > 0);
CREATE VIEW firsts AS SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY v ORDER BY id) AS rn FROM item) r WHERE rn = 1;
SELECT k, (TABLE firsts) FROM one WHERE EXISTS (SELECT FROM two WHERE two.k = one.k AND one.k / d > 0);
SELECT k, (TABLE firsts) FROM one WHERE k IN (SELECT k FROM two WHERE 1 / d > 0 OFFSET 0);
SELECT k, (TABLE firsts) FROM one WHERE EXISTS (SELECT FROM (SELECT k FROM two WHERE 1 / d > 0 UNION ALL TABLE one) u WHERE u.k = one.k);
SELECT k, (TABLE firsts) FROM one WHERE NOT EXISTS (SELECT FROM two, one o WHERE o.k <= two.k AND two.k = one.k AND 1 / d > 0);

-- case passed_keys_reorder_no_left_joins: joined last, the inner ON clause would meet null-extended rows
-- fires: not join_keys_into_window
CREATE TABLE few AS SELECT i AS id, i % 3 AS p FROM generate_series(1, 7) i;
ALTER TABLE few ADD PRIMARY KEY (id);
ANALYZE few;
SELECT a.id, b.id FROM few a LEFT JOIN (
  SELECT r.id FROM (SELECT * FROM (SELECT id, rank() OVER (PARTITION BY id) AS place FROM few) x WHERE place = 2) r
  LEFT JOIN asked c ON 12 / coalesce(r.id, 0) = c.id AND r.place = 1) b ON a.p = b.id;

-- case passed_keys_reorder_no_left_joins_in_parentheses: the same, with no subquery around the inner one
-- fires: not join_keys_into_window
CREATE TABLE few AS SELECT i AS id, i % 3 AS p FROM generate_series(1, 7) i;
ALTER TABLE few ADD PRIMARY KEY (id);
ANALYZE few;
SELECT a.id, r.id FROM few a LEFT JOIN (
  (SELECT * FROM (SELECT id, rank() OVER (PARTITION BY id) AS place FROM few) x WHERE place = 2) r
  LEFT JOIN asked c ON 12 / coalesce(r.id, 0) = c.id AND r.place = 1) ON a.p = r.id;
