-- PartitionTopN's hash strategy: stored rows, key shortcuts, weights, and what happens when memory runs out.
CREATE TABLE big (id int NOT NULL, g int, h int, v int, pad text) WITH (parallel_workers = 2);
INSERT INTO big SELECT i, nullif((i * 7) % 1499, 0), i % 3, (i * 7919) % 1009, repeat('x', (i * 31) % 200) FROM generate_series(1, 30000) i;
CREATE TABLE numbers (id int, n numeric);
INSERT INTO numbers SELECT row_number() OVER (), sign * digits * 10::numeric ^ power FROM unnest('{-1,0,1}'::int[]) sign, unnest('{1,1.00,1.0001,2.55,9999,10000,25.6}'::numeric[]) digits, unnest('{-300,-260,-8,-1,0,3,4,250,260,300}'::int[]) power;
INSERT INTO numbers VALUES (-1, 'NaN'), (-2, 'Infinity'), (-3, '-Infinity'), (-4, NULL), (-5, repeat('1234', 3000)::numeric), (-6, repeat('1234', 3000)::numeric);
CREATE TABLE kinds AS SELECT i AS id, i % 2 = 0 AS b, (i % 5 - 2)::smallint AS s, (4294967290 + i % 4)::oid AS o, date '1999-12-29' + i % 7 AS d, time '23:00' + i % 5 * interval '30 min' AS t, decode(repeat(to_hex(i % 3 * 100 + 17), i % 4), 'hex') AS bytes, md5((i % 9)::text)::uuid AS u, ('n' || i % 3)::name AS nm, point(i, 1) AS p FROM generate_series(1, 300) i;
DO $$BEGIN EXECUTE (SELECT 'CREATE TABLE wide AS SELECT i AS id, ' || string_agg(format('nullif(i %% %s, 1)::%s AS c%s', c % 7 + 2, (ARRAY['int', 'text'])[c % 2 + 1], c), ', ') || ' FROM generate_series(1, 200) i' FROM generate_series(1, 140) c); END$$;
CREATE FUNCTION cuts(q text) RETURNS SETOF jsonb LANGUAGE plpgsql AS $$DECLARE j jsonb; BEGIN EXECUTE 'EXPLAIN (ANALYZE, VERBOSE, FORMAT JSON) ' || q INTO j; RETURN QUERY SELECT jsonb_path_query(j, 'strict $.** ? (@."Custom Plan Provider" == "PartitionTopN")'); END$$;
ANALYZE;

-- case node_numeric_order: the shortcut for numeric disagrees with the server on signs, scales, long forms or toasted values
-- plan: uses PartitionTopN
-- fires: hash_topn
SELECT id, r FROM (SELECT id, dense_rank() OVER (PARTITION BY id % 7 ORDER BY n) AS r FROM numbers) x WHERE r <= 14;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY id % 2 ORDER BY n DESC NULLS LAST) AS r FROM numbers) x WHERE r <= 40;
SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY n ORDER BY id) AS r FROM numbers) x WHERE r = 1;

-- case node_key_shortcuts: a narrow or unsigned value is widened wrongly, or bytes are compared as signed
-- plan: uses PartitionTopN
-- fires: hash_topn
SELECT id FROM (SELECT id, rank() OVER (PARTITION BY o ORDER BY b DESC, s) AS r FROM kinds) x WHERE r = 1;
SELECT id FROM (SELECT id, dense_rank() OVER (PARTITION BY b, s ORDER BY d, t DESC) AS r FROM kinds) x WHERE r <= 2;
SELECT id, nm, p::text FROM (SELECT *, dense_rank() OVER (PARTITION BY u ORDER BY bytes DESC) AS r FROM kinds) x WHERE r <= 2;
SELECT id FROM (SELECT id, dense_rank() OVER (PARTITION BY bytes, nm ORDER BY u, o) AS r FROM kinds) x WHERE r <= 2;

-- case node_mirrored_operator_class: a built-in operator is taken to sort in its usual direction in any class
-- fires: hash_topn
CREATE OPERATOR <<< (LEFTARG = int, RIGHTARG = int, FUNCTION = int4gt);
CREATE OPERATOR >>> (LEFTARG = int, RIGHTARG = int, FUNCTION = int4lt);
CREATE OPERATOR === (LEFTARG = int, RIGHTARG = int, FUNCTION = int4eq, COMMUTATOR = ===, MERGES);
CREATE FUNCTION mirrored(int, int) RETURNS int LANGUAGE sql IMMUTABLE STRICT AS 'SELECT btint4cmp($2, $1)';
CREATE OPERATOR CLASS mirrored_ops FOR TYPE int USING btree AS OPERATOR 1 <<<, OPERATOR 3 ===, OPERATOR 5 >>>, FUNCTION 1 mirrored(int, int);
SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY s ORDER BY id USING <<<) AS r FROM kinds) x WHERE r <= 2;
SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY s ORDER BY id USING >>>) AS r FROM kinds) x WHERE r <= 2;

-- case node_many_columns: null flags past the first 64 columns are lost
-- plan: uses PartitionTopN
-- fires: hash_topn
SELECT * FROM (SELECT *, rank() OVER (PARTITION BY c130 ORDER BY c69, c140 DESC) AS r FROM wide) x WHERE r <= 3;

-- case node_equal_volatile_columns: two calls of one volatile function are taken for one column
-- fires: hash_topn, not index_topn
CREATE SEQUENCE calls;
SELECT count(*), bool_and(a <> b) FROM (SELECT DISTINCT ON (h) h, nextval('calls') AS a, nextval('calls') AS b FROM big WHERE id < 99 ORDER BY h, 2, 3) x;

-- case node_bound_equals_a_column: the planner makes the bound read an output column, which is not filled yet
-- fires: hash_topn
SELECT k, (SELECT sum(id) FROM (SELECT id, row_number() OVER (PARTITION BY h ORDER BY k, id) AS r FROM big WHERE id < 99) x WHERE r <= k) FROM unnest('{2,5,1}'::bigint[]) k;

-- case node_rising_bound: a rescan replays rows kept for a smaller bound, or after a spill
-- fires: hash_topn
SELECT k, (SELECT sum(id * r) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM big WHERE id < 9000) x WHERE r <= k) FROM unnest('{1,1,2,3,0,5,NULL,2,20000,1}'::int[]) k;

-- case node_weights_survive_pressure: dropped rows are miscounted when partitions spill, flush, pass through or meet from workers
-- plan: uses PartitionTopN
-- fires: hash_topn
SET LOCAL work_mem = '64kB';
SELECT count(*), sum(id * n) FROM (SELECT id, row_number() OVER (PARTITION BY id / 7 ORDER BY v, id) AS r, count(*) OVER (PARTITION BY id / 7) AS n FROM big) x WHERE r = 1;
SELECT count(*), sum(id * n) FROM (SELECT id, dense_rank() OVER (PARTITION BY h ORDER BY id / 900 DESC) AS r, count(1) OVER (PARTITION BY h) AS n FROM big) x WHERE r <= 2;
SELECT count(*), sum(id * n + m), sum(length(pad)) FROM (SELECT id, pad, rank() OVER (PARTITION BY g ORDER BY v / 50) AS r, count(*) OVER (PARTITION BY g) AS n, count(*) OVER () AS m FROM big) x WHERE r <= 2;

-- case node_count_is_used_above: a sort key, a run condition or an expression still names the count that became a sum
-- fires: hash_topn
-- compare: ordered
SELECT * FROM (SELECT g, id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r, count(*) OVER (PARTITION BY g) AS n FROM big WHERE v < 300 ORDER BY n DESC, id) x WHERE r = 1 ORDER BY n DESC, id LIMIT 30;
SELECT * FROM (SELECT g, id, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r, count(*) OVER (PARTITION BY g) AS n FROM big WHERE v < 300) x WHERE r = 1 AND n <= 3 ORDER BY id;
SELECT id, row_number() OVER (PARTITION BY h ORDER BY v, id) AS r, count(*) OVER (PARTITION BY h) + count(*) OVER () AS n FROM big WHERE v < 300 ORDER BY r, count(*) OVER (PARTITION BY h), id LIMIT 5;

-- case node_counters_add_up: rows are counted twice or not at all across batches and workers, or memory passes the limit
SET LOCAL work_mem = '64kB';
SELECT count(*) FROM cuts('SELECT * FROM (SELECT pad, row_number() OVER (PARTITION BY g ORDER BY v) AS r FROM big) x WHERE r = 1') c
WHERE (c ->> 'Peak Memory Usage')::int > 64 * current_setting('hash_mem_multiplier')::float8 OR c ->> 'Phase' <> 'final' AND (c ->> 'Rows In')::int <> 30000
   OR abs((c ->> 'Rows In')::int - (c ->> 'Rows Removed')::int - (c ->> 'Actual Rows')::numeric * (c ->> 'Actual Loops')::int) > 3;

-- case node_explain_over_a_window: EXPLAIN cannot print a column that only the node below can describe
SELECT count(*) >= 0 FROM cuts('SELECT DISTINCT ON (h) h, sum(v) OVER (PARTITION BY g) AS s FROM big WHERE id < 99 ORDER BY h, s');
SELECT count(*) >= 0 FROM cuts('SELECT DISTINCT ON (h) h, (r).f1 FROM (SELECT h, ROW(v, id) AS r FROM big LIMIT 99) x ORDER BY h, (r).f2');

-- case node_rows_fetched_again: a row kept as keys and an address comes back changed, twice, or not at all
CREATE TABLE w AS SELECT id, id % 4000 AS g, v, md5(id::text) || repeat('y', 900) AS body FROM big WHERE id <= 16000;
ANALYZE w;
SET LOCAL work_mem = '64kB';
SELECT count(*), sum(id), sum(hashtext(body)) FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v, id) AS r FROM w) x WHERE r = 1;
SET LOCAL work_mem = '512kB';
SELECT count(*) FROM cuts('SELECT DISTINCT ON (g) * FROM w ORDER BY g, v') c WHERE c ->> 'Phase' = 'complete' AND c ->> 'Storage' <> 'keys';
DECLARE best CURSOR FOR SELECT DISTINCT ON (g) id, md5(body) FROM w ORDER BY g, v, id;
UPDATE w SET body = 'changed' FROM (SELECT DISTINCT ON (g) id, body FROM w ORDER BY g, v, id) x WHERE x.id = w.id AND x.body < '8';
FETCH ALL FROM best;

-- case node_large_table: rows that were read ahead, once the table outgrew the cache, are lost at the end or at a flush
-- plan: uses PartitionTopN
-- fires: hash_topn
SET LOCAL work_mem = '700kB';
SELECT count(*), sum(id * n) FROM (SELECT id, pad || id AS s, row_number() OVER (PARTITION BY id / 3 ORDER BY pad || id) AS r, count(*) OVER (PARTITION BY id / 3) AS n FROM big) x WHERE r = 1;
SELECT count(*), sum(id), sum(length(pad)) FROM (SELECT id, pad, rank() OVER (PARTITION BY (id % 9973)::text ORDER BY v) AS r FROM big) x WHERE r = 1;

-- case node_deeply_nested_bound: the plan holds a bound that the executor cannot read back
CREATE FUNCTION nested(depth int) RETURNS bigint LANGUAGE plpgsql AS $$DECLARE test text := 'r <= 2'; n bigint; BEGIN FOR i IN 1..depth LOOP test := format('r <= %s %s (%s)', 2 + (depth - i + 1) % 2 * 2, (ARRAY['OR', 'AND'])[(depth - i + 1) % 2 + 1], test); END LOOP; EXECUTE format('SELECT sum(id) FROM (SELECT id, rank() OVER (PARTITION BY s ORDER BY id) AS r FROM kinds) x WHERE %s', replace(test, '(r <= 2)', '(r <= 3 AND r < (SELECT 9))')) INTO n; RETURN n; END$$;
SELECT depth, nested(depth) FROM generate_series(45, 70) depth;

-- case node_operator_without_hash_function: an equality is hashed because it says that it can be
CREATE FUNCTION same(int, int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE STRICT AS 'BEGIN RETURN $1 = $2; END';
CREATE OPERATOR <<< (LEFTARG = int, RIGHTARG = int, FUNCTION = int4lt);
CREATE OPERATOR === (LEFTARG = int, RIGHTARG = int, FUNCTION = same, COMMUTATOR = ===, MERGES, HASHES);
CREATE OPERATOR CLASS unhashed_ops FOR TYPE int USING btree AS OPERATOR 1 <<<, OPERATOR 3 ===, FUNCTION 1 btint4cmp(int, int);
SELECT DISTINCT ON (h) id FROM big WHERE id < 999 ORDER BY h USING <<<, id;

-- case node_key_without_collation: a node that never runs raises an error as it starts
-- A stock Gather Merge raises it too.
SET LOCAL max_parallel_workers_per_gather = 0;
CREATE TABLE mixed AS SELECT id, nm::text COLLATE "C" AS a, nm::text COLLATE "POSIX" AS b FROM kinds;
SELECT k, CASE WHEN k > 5 THEN (SELECT count(*) FROM (SELECT rank() OVER (PARTITION BY id % 3 ORDER BY ab) AS r FROM (SELECT id, a || b AS ab FROM mixed) m) x WHERE r = 1) END FROM generate_series(1, 2) k;

-- case node_expanded_values: an array that a function returns in its expanded form is stored as a pointer into freed memory
-- plan: uses PartitionTopN
-- fires: hash_topn
CREATE FUNCTION grown(n int) RETURNS int[] LANGUAGE plpgsql IMMUTABLE AS 'DECLARE a int[] := ARRAY[n % 5]; BEGIN a[2] := n % 3; RETURN a; END';
SELECT id, a::text, b::text FROM (SELECT id, grown(id) AS a, grown(-id) AS b, rank() OVER (PARTITION BY grown(id) ORDER BY grown(-id), id) AS r FROM kinds) x WHERE r <= 2;
