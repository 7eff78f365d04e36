-- Parts of a Query that the logical plan does not show, in blocks that a rule moves or rebuilds.
CREATE TABLE t (id int PRIMARY KEY, g int, v int, spare int);
INSERT INTO t SELECT i, nullif(i % 40, 39), i * 37 % 1009, 0 FROM generate_series(1, 4000) i;
CREATE INDEX ON t (g, v, id);
CREATE TABLE few (id int PRIMARY KEY, k int);
INSERT INTO few VALUES (1, 1), (2, 1), (3, NULL), (4, 5), (5, 99);
CREATE VIEW ranked AS SELECT id, g, v, rank() OVER (PARTITION BY g ORDER BY v, id) AS n FROM t;
CREATE VIEW latest AS SELECT DISTINCT ON (f.id) f.k, t.id FROM few f JOIN t ON t.g = f.id ORDER BY f.id, t.v, t.id;
ALTER TABLE t DROP spare;
ANALYZE;

-- case unmodelled_unread_cte_in_a_twin: a CTE that nothing reads refers to a block that its subquery has left
-- fires: share_repeated_subquery
SELECT f.id,
       (SELECT max(total) + f.id FROM (WITH unread AS (SELECT f.k) SELECT g, sum(v) AS total FROM t GROUP BY g) x),
       (SELECT min(total) + f.id FROM (WITH unread AS (SELECT f.k) SELECT g, sum(v) AS total FROM t GROUP BY g) x)
FROM few f;
SELECT f.id, a.total, b.total
FROM few f LEFT JOIN LATERAL (WITH unread AS (SELECT f.k) SELECT g, sum(v) AS total FROM t GROUP BY g) a ON a.g = f.id
  LEFT JOIN LATERAL (WITH unread AS (SELECT f.k) SELECT g, sum(v) AS total FROM t GROUP BY g) b ON b.g = f.k;
-- Once shared, the reference names a sixth FROM item of the top block, whose join aliases are then expanded.
SELECT g, (SELECT count(*) FROM (SELECT) o0, (SELECT) o1, (SELECT) o2, (SELECT) o3, (SELECT) o4, few o5,
             LATERAL (WITH unread AS (SELECT o5.k) SELECT g, sum(v) AS total FROM t GROUP BY g) x,
             LATERAL (WITH unread AS (SELECT o5.k) SELECT g, sum(v) AS total FROM t GROUP BY g) y
           WHERE x.g = y.g + 1)
FROM ranked r JOIN few f ON r.g = f.k AND n = 1;

-- case unmodelled_window_that_only_another_extends: the windows of a rebuilt block have a gap in their numbers
-- fires: join_keys_into_window
SELECT id FROM ranked r WHERE n <= 2 AND EXISTS (
  SELECT FROM (SELECT k, sum(id + r.g) OVER (w ORDER BY id) AS total FROM few WINDOW w AS (PARTITION BY k)) x
  WHERE x.k = r.g AND total > 0);
SELECT id FROM ranked r WHERE n <= 2 AND EXISTS (
  SELECT FROM (SELECT k, r.g AS outer_key, row_number() OVER (w ORDER BY id) AS place FROM few WINDOW w AS (PARTITION BY k)) x
  WHERE x.k = outer_key AND place = 1);

-- case unmodelled_column_dropped_below_a_view: the view still names the column, so it is taken to exist
-- fires: topn_below_join
TABLE latest;

-- case unmodelled_unused_window: a table becomes a subquery, although an unused window reads its ctid or its row
-- fires: not topn_below_join
SELECT DISTINCT ON (f.id) f.k, t.id FROM few f JOIN t ON t.g = f.id WINDOW w AS (ORDER BY t.ctid) ORDER BY f.id, t.v, t.id;
SELECT DISTINCT ON (f.id) f.k, t.id FROM few f JOIN t ON t.g = f.id WINDOW w AS (ORDER BY t) ORDER BY f.id, t.v, t.id;

-- case unmodelled_unused_window_of_plain_columns: any unused window keeps a query from being improved
-- fires: topn_below_join
SELECT DISTINCT ON (f.id) f.k, t.id FROM few f JOIN t ON t.g = f.id WINDOW w AS (ORDER BY t.g, t.v + 1) ORDER BY f.id, t.v, t.id;

-- case unmodelled_unused_frame: a test moves into the subquery, and an unused frame in it still reads the old place
SELECT id FROM ranked r WHERE n <= 2 AND EXISTS (SELECT FROM few WHERE k = r.g WINDOW w AS (ROWS r.g PRECEDING));

-- case unmodelled_key_of_a_grouping_set: a copy of an outer key forgets that a grouping set can make it NULL
SELECT k, (SELECT max(id) FROM ranked r WHERE r.g = f.k AND n <= 2) FROM few f GROUP BY ROLLUP (k);
SELECT k, id FROM few f GROUP BY CUBE (k, id) HAVING EXISTS (SELECT FROM ranked r WHERE r.g = f.k AND n = 1 AND v > 0);

-- case unmodelled_row_of_a_join_in_a_sublink: a table becomes a subquery, whose rank shows in the row of the join
-- fires: not topn_below_join
SELECT DISTINCT ON (key) key, (SELECT j::text) FROM (few f (key) JOIN t ON t.g = f.key) j ORDER BY key, v, id;

-- case unmodelled_expression_inside_a_construct: a moved condition has an expression where it had a column
-- fires: filter_into_producer
SELECT count(*)
FROM (SELECT g, n, n / 2 AS half FROM (SELECT g, rank() OVER (PARTITION BY g) AS n FROM t) r WHERE n <= 3 AND g = 1) a
JOIN (SELECT g, n, n / 2 AS half FROM (SELECT g, rank() OVER (PARTITION BY g) AS n FROM t) r WHERE n <= 3 AND g = 1) b
  ON a.g = b.g WHERE coalesce(a.half, 9) <= 1 AND coalesce(b.half, 9) <= 1;
SELECT count(*)
FROM (SELECT g, n, n / 2 AS half FROM (SELECT g, rank() OVER (PARTITION BY g) AS n FROM t) r WHERE n <= 3 AND g = 1) a
JOIN (SELECT g, n, n / 2 AS half FROM (SELECT g, rank() OVER (PARTITION BY g) AS n FROM t) r WHERE n <= 3 AND g = 1) b
  ON a.g = b.g WHERE least(a.half, a.n) = 0 AND least(b.half, b.n) = 0;
