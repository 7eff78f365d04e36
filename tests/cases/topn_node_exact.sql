-- PartitionTopN's exact strategy, which has no Sort or WindowAgg above it to mend a mistake. The modes Exact and
-- ExactParallel run it on tables of any size, with 64kB of work_mem.
CREATE TABLE big (id int NOT NULL, g int, h int, v int, pad text) WITH (parallel_workers = 2);
INSERT INTO big SELECT i, nullif((i * 7) % 9001, 0), i % 3, nullif((i * 7919) % 1009, 5), repeat('x', (i * 31) % 200) FROM generate_series(1, 30000) i;
CREATE TABLE kinds AS SELECT i AS id, i % 2 = 0 AS b, (i % 5 - 2)::smallint AS s, (i % 7 - 3) * 3074457345618258602 AS huge, nullif(i % 11 - 5, 2) * 10.0 ^ (i % 9 - 4) AS n, nullif(i % 6, 1) / 3::float8 AS f, decode(repeat(to_hex(i % 3 * 100 + 17), i % 12) || repeat('00', i % 2), 'hex') AS bytes, md5((i % 9)::text)::uuid AS u, repeat('a', 7) || i % 13 AS word, i % 4 * interval '12 hours' AS span FROM generate_series(1, 400) i;
CREATE TABLE layout (a "char", gone bigint, b smallint, t text, c bigint, n name, d int, e bool, f int, g int, h uuid, tail text);
INSERT INTO layout SELECT chr(65 + i % 5), i, nullif(i % 7, 0), repeat('t', nullif(i * 37 % 300, 11)), nullif(i % 50, 3), 'n' || i % 4, i, i % 2 = 0, nullif(i % 3, 0), i % 40, md5(i::text)::uuid, CASE WHEN i % 90 = 0 THEN (SELECT string_agg(md5(j::text), '') FROM generate_series(i, i + 400) j) WHEN i % 80 = 0 THEN repeat('z', 9000) END FROM generate_series(1, 900) i;
ALTER TABLE layout DROP gone, ADD later int DEFAULT 7, ADD later_text text DEFAULT 'absent', ADD later_null int;
UPDATE layout SET later = d % 4, later_text = 'set' WHERE d % 10 = 0;
DELETE FROM layout WHERE d % 17 = 0;
CREATE TABLE wide AS SELECT i AS id, i % 6000 AS g, i * 7919 % 1009 AS v, repeat(md5(i::text), 20) AS pad FROM generate_series(1, 18000) i;
CREATE FUNCTION exact_cuts(q text) RETURNS SETOF jsonb LANGUAGE plpgsql AS $$DECLARE j jsonb; BEGIN EXECUTE 'EXPLAIN (ANALYZE, VERBOSE, FORMAT JSON) ' || q INTO j; RETURN QUERY SELECT jsonb_path_query(j, 'strict $.** ? (@."Strategy" == "exact")'); END$$;
ANALYZE;

-- case exact_three_functions: a rank is off by the ties before it, or restarts within a partition
-- plan: avoids WindowAgg
-- fires: exact_topn
SELECT id, r FROM (SELECT id, dense_rank() OVER (PARTITION BY g ORDER BY v / 400 DESC) AS r FROM big) x WHERE r <= 2;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY g ORDER BY v / 400 NULLS FIRST) AS r FROM big) x WHERE r < 3;
SELECT g, v, n, r, d FROM (SELECT g, v / 300 AS v, row_number() OVER w AS n, rank() OVER w AS r, dense_rank() OVER w AS d FROM big WINDOW w AS (PARTITION BY g ORDER BY v / 300)) x WHERE n <= 3;

-- case exact_distinct_on: a Unique or a Sort stays although nothing uses the order, or the wrong row of a group is kept
-- plan: avoids Sort
-- fires: exact_topn
SELECT count(*), sum(id), sum(length(pad)) FROM (SELECT DISTINCT ON (g, h) * FROM big ORDER BY g, h, v DESC, id) x;

-- case exact_distinct_on_keeps_its_order: an ORDER BY is dropped although the client, an aggregate or a LIMIT sees it
-- fires: exact_topn
-- compare: ordered
SELECT DISTINCT ON (g) g, id FROM big ORDER BY g DESC, v, id;
SELECT id FROM (SELECT DISTINCT ON (g) g, id FROM big ORDER BY g, v, id) x;
SELECT md5(array_agg(id)::text) FROM (SELECT DISTINCT ON (g) g, id FROM big ORDER BY g, v, id) x;
SELECT md5(ARRAY(SELECT DISTINCT ON (g) id FROM big ORDER BY g, v, id)::text);
SELECT sum(id) FROM (SELECT * FROM (SELECT DISTINCT ON (g) g, id FROM big ORDER BY g, v, id) x LIMIT 7 OFFSET 3) y;
SELECT sum(id) FROM (SELECT DISTINCT ON (g) g, id FROM big ORDER BY g, v, id LIMIT 7) x;
SELECT sum(id * n) FROM (SELECT id, row_number() OVER () AS n FROM (SELECT DISTINCT ON (g) g, id FROM big ORDER BY g, v, id) x) y;
SELECT sum(id * n) FROM (SELECT id, row_number() OVER (ORDER BY (SELECT NULL)) AS n FROM (SELECT DISTINCT ON (g) g, id FROM big ORDER BY g, v, id) x) y;
SELECT id FROM (SELECT DISTINCT ON (h, g) h, id FROM big ORDER BY h, g, id) x ORDER BY h;
SELECT id FROM (SELECT g, id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM big) x WHERE r > 1 ORDER BY g;
CREATE AGGREGATE sum(text) (SFUNC = textcat, STYPE = text);
SELECT md5(sum(id::text)) FROM (SELECT DISTINCT ON (g) g, id FROM kinds, LATERAL (SELECT id / 2) k (g) ORDER BY g, id) x;
WITH c AS MATERIALIZED (SELECT DISTINCT ON (g) g, id FROM big ORDER BY g, v, id) SELECT (SELECT count(*) FROM c), md5(string_agg(id::text, ',')) FROM c;

-- case exact_window_order_is_kept_where_it_decides: an array or a page follows the order of the hashes
-- fires: not exact_topn
SELECT md5(array_agg(id)::text) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM big) x WHERE r <= 2;
SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM big) x WHERE r > 1 LIMIT 5;

-- case exact_columns_after_the_order_by: columns that PostgreSQL computes after the sort are lost with it
-- fires: exact_topn
SELECT count(*), sum(n) FROM (SELECT DISTINCT ON (g) g, generate_series(1, h + 1) AS n FROM big ORDER BY g, v, id) x;

-- case exact_set_returning_column: a function that workers must not run is put above the node in a worker
-- fires: exact_topn
CREATE TEMPORARY TABLE mine AS SELECT 1 AS k;
CREATE FUNCTION restricted(int) RETURNS SETOF int LANGUAGE plpgsql STABLE PARALLEL RESTRICTED ROWS 2 AS 'BEGIN RETURN QUERY SELECT k FROM mine; END';
SET LOCAL parallel_leader_participation = off;
SELECT sum(z) FROM (SELECT restricted(id) AS z, row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big WHERE id < 9100) x WHERE r > 1;

-- case exact_is_not_rescanned: a loop that was estimated at one row ranks the table again for each, and repeats its volatile calls
CREATE SEQUENCE calls;
SELECT count(x.id) FROM kinds k LEFT JOIN (SELECT DISTINCT ON (g) id FROM big WHERE nextval('calls') > 0 ORDER BY g, v, id) x ON x.id < k.id WHERE k.s + 0 = k.s AND k.id + 0 < 20;
SELECT currval('calls');
SELECT count(*) FROM exact_cuts('SELECT count(x.id) FROM kinds k LEFT JOIN (SELECT id FROM (SELECT id, rank() OVER (PARTITION BY g ORDER BY v) AS r FROM big) x WHERE r > 1) x ON x.id < k.id WHERE k.s + 0 = k.s AND k.id + 0 < 20') c
WHERE (c ->> 'Rows In')::int > 30000;

-- case exact_rows_past_the_bound: the first rows are returned too, or the later ones are numbered from one
-- plan: avoids WindowAgg
-- fires: rows_past_bound, exact_topn
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY g ORDER BY v / 500) AS r FROM big) x WHERE 2 <= r;
SELECT id, r FROM (SELECT id, dense_rank() OVER (PARTITION BY g ORDER BY v / 300) AS r FROM big) x WHERE r <> 1;
SELECT count(*), sum(id * r) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big) x WHERE r > (SELECT 2);
SELECT count(*), sum(id * r) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big) x WHERE r > 1.5 AND r > -1;
SELECT id, r FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id DESC)::int AS r FROM big) x WHERE r > 2;

-- case exact_copies_are_deleted: the wrong copy goes
-- fires: rows_past_bound
DELETE FROM big WHERE ctid IN (SELECT ctid FROM (SELECT ctid, row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big) x WHERE r > 1) RETURNING id;
DELETE FROM wide USING (SELECT id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM wide) x WHERE x.id = wide.id AND r > 1 RETURNING wide.id;

-- case exact_rows_are_inserted: a statement that writes is taken to depend on the order
-- fires: exact_topn
INSERT INTO wide SELECT id, g FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big) x WHERE r = 1 RETURNING id;

-- case exact_other_functions_need_the_sort: a lag or a count is left uncomputed
-- plan: uses WindowAgg
SELECT id, l FROM (SELECT id, lag(id) OVER w AS l, row_number() OVER w AS r FROM big WINDOW w AS (PARTITION BY g ORDER BY id)) x WHERE r > 3;
SELECT id, o FROM (SELECT id, rank() OVER (PARTITION BY g ORDER BY v) AS o, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM big) x WHERE r <= 2;
SELECT id, l FROM (SELECT id, lag(id) OVER w AS l, row_number() OVER w AS r FROM big WINDOW w AS (PARTITION BY g ORDER BY id)) x WHERE r <= 2;

-- case exact_giant_partitions_and_endless_ties: runs are merged wrongly, or ranks restart with each run
-- fires: exact_topn
SELECT count(*), sum(id * r) FROM (SELECT id, row_number() OVER (PARTITION BY h ORDER BY pad DESC, id) AS r FROM big) x WHERE r > 1;
SELECT count(*), sum(id * r), sum(length(pad)) FROM (SELECT id, pad, rank() OVER (PARTITION BY id > 100 ORDER BY h) AS r FROM big) x WHERE r <= 15000;
SELECT count(*), sum(id * r) FROM (SELECT id, dense_rank() OVER (PARTITION BY least(g, 500) ORDER BY h) AS r FROM big) x WHERE r <= 2;

-- case exact_abbreviated_keys: the first bytes of a key sort otherwise than the key, or NULL ties with an extreme value
-- fires: exact_topn
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY b ORDER BY n) AS r FROM kinds) x WHERE r > 1;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY b ORDER BY n DESC NULLS LAST) AS r FROM kinds) x WHERE r > 1;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY u ORDER BY nullif(huge, 0) DESC) AS r FROM kinds) x WHERE r > 1;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY s ORDER BY nullif(sign(s)::int8 * 9223372036854775807 * (id % 2), 0)) AS r FROM kinds) x WHERE r >= 1;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY n ORDER BY bytes DESC, s) AS r FROM kinds) x WHERE r > 1;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY f ORDER BY word COLLATE "C") AS r FROM kinds) x WHERE r > 1;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY span ORDER BY u DESC, f) AS r FROM kinds) x WHERE r > 1;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY word ORDER BY b, f DESC) AS r FROM kinds) x WHERE r > 1;

-- case exact_hashes_collide: partitions with one hash are taken for one
-- fires: exact_topn
CREATE FUNCTION same(int, int) RETURNS bool LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS 'BEGIN RETURN $1 = $2; END';
CREATE FUNCTION poor_hash(int) RETURNS int LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE AS 'SELECT $1 % 2';
CREATE OPERATOR ==== (LEFTARG = int, RIGHTARG = int, FUNCTION = same, COMMUTATOR = ====, HASHES, MERGES);
CREATE OPERATOR <<< (LEFTARG = int, RIGHTARG = int, FUNCTION = int4lt);
CREATE OPERATOR CLASS poor_ops FOR TYPE int USING btree AS OPERATOR 1 <<<, OPERATOR 3 ====, FUNCTION 1 btint4cmp(int, int);
CREATE OPERATOR CLASS poor_ops FOR TYPE int USING hash AS OPERATOR 1 ====, FUNCTION 1 poor_hash(int);
SELECT count(*), sum(id) FROM (SELECT DISTINCT ON (g) id, pad FROM big WHERE id < 12000 ORDER BY g USING <<<, v, id) x;

-- case exact_bounds_at_run_time: a run condition that replaced its filter is not tested, or a rescan keeps the old bound
-- fires: exact_topn
SELECT count(*), sum(id * r) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM big) x WHERE r <= (SELECT 2);
SELECT count(*) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM big) x WHERE r <= 0;
SELECT count(*) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM big) x WHERE r < (SELECT NULL::int);
SELECT k, n FROM unnest('{2,0,NULL,1,70000}'::int[]) k, LATERAL (SELECT sum(id * r) AS n FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM big WHERE h <> k) x WHERE r <= k) y;

-- case exact_output_raises_past_the_bound: a column is computed before the rank is tested
-- fires: exact_topn
SELECT sum(q) FROM (SELECT 10 / (row_number() OVER w - 3) AS q, row_number() OVER w AS r FROM big WINDOW w AS (PARTITION BY g ORDER BY id)) x WHERE r <= 1;

-- case exact_over_groups_and_under_a_sort: an aggregate, a subquery or a sort key is not found among the node's columns
-- fires: exact_topn
-- compare: ordered
SELECT * FROM (SELECT g, h, sum(v) + 1 AS s, (SELECT count(*) FROM kinds WHERE s = h) AS n, rank() OVER (PARTITION BY g ORDER BY sum(v), h) AS r FROM big WHERE g < 900 GROUP BY g, h) x WHERE r <= 2 ORDER BY g, r;
SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big ORDER BY r, id LIMIT 9;

-- case exact_parallel_scan_is_repeated: workers of a second scan find the files or the barrier of the first
-- fires: exact_topn
SET LOCAL enable_material = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;
SELECT k, n FROM (VALUES (1), (2), (3)) v (k) LEFT JOIN (SELECT sum(id) AS n FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big) x WHERE r = 1) y ON n > k;

-- case exact_without_workers_or_without_leader: one process waits for another that never comes
-- fires: exact_topn
SET LOCAL parallel_leader_participation = off;
SELECT count(*), sum(id) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big) x WHERE r = 2;
SET LOCAL max_parallel_workers = 0;
SELECT count(*), sum(id) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big) x WHERE r = 2;

-- case exact_creates_a_table: rows are lost between the workers and the new table
-- fires: exact_topn
CREATE TABLE staged AS SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM wide) x WHERE r = 1;
SELECT count(*), sum(id), sum(hashtext(pad)) FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY id) AS n FROM staged) x WHERE n = 1;

-- case exact_rows_fetched_again: a row that was kept as its address comes back with another row's rank
-- fires: exact_topn
SELECT sum(id * r), sum(hashtext(pad) * r) FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM wide) x WHERE r <= 2;

-- case exact_cursor: a scrollable cursor runs the node backward
-- fires: exact_topn
DECLARE c SCROLL CURSOR FOR SELECT r FROM (SELECT row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big) x WHERE r = 2;
FETCH 5 FROM c;
FETCH BACKWARD 2 FROM c;
MOVE LAST FROM c;
FETCH FIRST FROM c;
SELECT count(*) FROM (SELECT row_number() OVER (PARTITION BY g ORDER BY id) AS r FROM big) x WHERE r = 2;

-- case exact_counters_add_up: rows are counted twice or not at all across workers, or memory passes the limit
SET LOCAL work_mem = '64kB';
SELECT count(*) FROM exact_cuts('SELECT * FROM (SELECT pad, row_number() OVER (PARTITION BY least(g, 4000) ORDER BY v) AS r FROM big) x WHERE r > 1') c
WHERE (c ->> 'Peak Memory Usage')::int > 64 * current_setting('hash_mem_multiplier')::float8 OR (c ->> 'Rows In')::int <> 30000 OR (c ->> 'Rows Removed')::int <> 4000 OR (c ->> 'Partitions')::int <> 4000;

-- case pages_columns_of_every_layout: reading a page directly misplaces a column after a NULL, a dropped or a short one, or misses a default
-- fires: hash_topn
SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY h) AS r FROM layout) x WHERE r <= 5;
SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY later, later_text, later_null ORDER BY tail, d) AS r FROM layout) x WHERE r <= 30;
SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY a, b ORDER BY c DESC, n, d) AS r FROM layout) x WHERE r > 2;
SELECT d, k, again FROM (SELECT DISTINCT ON (f, t) d, 'constant' AS k, tail, d AS again FROM layout ORDER BY f, t, d) x;
SELECT d, k FROM (SELECT DISTINCT ON (e, f) d, 'constant' AS k, tail FROM layout ORDER BY e, f, h) x;
