-- PartitionTopN's index strategy: probes, key lists, and the pace of its jumps.
CREATE TABLE m AS SELECT i AS id, nullif(i % 3, 2) AS a, nullif(i % 7, 0) AS b, ('k' || nullif(i % 5, 1))::varchar(4) AS c, nullif((i * 31) % 211, 7) AS ts FROM generate_series(1, 30000) i;
CREATE INDEX ON m (a DESC, b NULLS FIRST, c DESC NULLS LAST, ts, id);
CREATE INDEX ON m (b, ts DESC, id);
CREATE INDEX ON m (c, a, ts, id);
-- Long runs of tiny partitions between large ones.
CREATE TABLE uneven AS SELECT i AS id, CASE WHEN i / 3000 % 2 = 0 THEN i / 2 ELSE -(i / 150) END AS g, (i * 37) % 11 AS ts FROM generate_series(1, 15000) i;
CREATE INDEX ON uneven (g, ts, id);
CREATE TABLE base (id int, g int, ts int);
CREATE TABLE indexed (extra text) INHERITS (base);
INSERT INTO base SELECT id, b, ts FROM m WHERE id <= 500;
INSERT INTO indexed SELECT id, b, ts, c FROM m WHERE id > 500 AND id < 9000;
CREATE INDEX ON indexed (g, ts, id);
CREATE TABLE parted (id int, g int, ts int) PARTITION BY RANGE (id);
CREATE TABLE parted_1 PARTITION OF parted FOR VALUES FROM (0) TO (3000);
CREATE TABLE parted_2 PARTITION OF parted DEFAULT PARTITION BY HASH (g);
CREATE TABLE parted_2a PARTITION OF parted_2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE parted_2b PARTITION OF parted_2 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO parted SELECT id, b, ts FROM m WHERE id < 9000;
CREATE INDEX ON parted (g, ts, id);
-- True if a cut through an index read more rows than this.
CREATE FUNCTION reads_over(most int, q text) RETURNS boolean LANGUAGE plpgsql AS $$DECLARE j jsonb; BEGIN EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) ' || q INTO j; RETURN jsonb_path_exists(j, 'strict $.** ? (@."Custom Plan Provider" == "PartitionTopN") ? (@.Strategy == "hash" || @."Rows Read" > $most)', jsonb_build_object('most', most)); END$$;
ANALYZE;

-- case index_three_keys: a partition is missed or repeated where NULLs, directions and several keys meet
-- plan: uses PartitionTopN
-- fires: index_topn
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY c, a, b ORDER BY ts DESC) AS r FROM m) x WHERE r <= 3;
SELECT id, r FROM (SELECT id, dense_rank() OVER (PARTITION BY a, b, c ORDER BY ts) AS r FROM m WHERE b IS NOT NULL AND c < 'k4') x WHERE r <= 2;
SELECT DISTINCT ON (a, b, c) id FROM m ORDER BY a, b, c, ts, id;

-- case index_pinned_columns: a column fixed by the query, before or between the keys, hides partitions or breaks the order
-- plan: uses PartitionTopN
-- fires: index_topn
SELECT DISTINCT ON (b, c) id FROM m WHERE a IS NULL ORDER BY b, c, ts DESC, id DESC;
SELECT DISTINCT ON (a, c) id FROM m WHERE b = 3 ORDER BY a, c, ts, id;
SELECT DISTINCT ON (c) id FROM m WHERE a = 1 ORDER BY c, ts, id;
SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY b ORDER BY ts DESC, id) AS r FROM m WHERE b = 4) x WHERE r <= 3;

-- case index_key_lists: elements that are unsorted, repeated, NULL or of another type give rows twice or out of order
-- fires: index_topn
-- compare: ordered
SELECT DISTINCT ON (b) b, id FROM m WHERE b = ANY ('{6,2,5000000000,2,NULL,-1,4}'::bigint[]) ORDER BY b DESC, ts, id DESC;
SELECT DISTINCT ON (c, a) c, a, id FROM m WHERE c IN ('k4', 'k0', 'none', 'k4') ORDER BY c, a, ts, id;
SELECT DISTINCT ON (a, b, c) id FROM m WHERE a IN (0, 1) AND b IN (2, 3) AND a IN (1, 7) ORDER BY a DESC, b NULLS FIRST, c DESC NULLS LAST, ts, id;
SELECT DISTINCT ON (b) b, id FROM m WHERE b IN (1, 2, 6) AND b > 1 AND ts < 50 ORDER BY b, ts DESC, id;
SELECT DISTINCT ON (b) b, id FROM m WHERE b < ANY ('{2,4}') ORDER BY b, ts DESC, id;

-- case index_key_list_rescans: a rescan keeps the last list, or reads one that has been freed
-- fires: index_topn
SELECT list, ARRAY(SELECT DISTINCT ON (c, a) id FROM m WHERE c = ANY (list::varchar[]) ORDER BY c, a, ts, id LIMIT 4)::text FROM unnest(ARRAY['{k3,k0}', '{}', NULL, '{NULL}', '{k2}', '{k4,k3,k2}']) list;

-- case index_as_of: a row that was read only to find a partition is returned, or a partition with no row in range ends the scan
-- plan: uses PartitionTopN
-- fires: index_topn
SELECT DISTINCT ON (g) g, id FROM uneven WHERE ts <= 4 ORDER BY g, ts DESC, id DESC;
SELECT id FROM (SELECT id, rank() OVER (PARTITION BY a, b, c ORDER BY ts DESC) AS r FROM m WHERE ts BETWEEN 100 AND 101 AND id < 9000) x WHERE r = 1;
SELECT DISTINCT ON (b) b, id FROM m WHERE ts < 100 AND 1000 / (ts - 210) < 0 ORDER BY b, ts DESC, id;
SELECT DISTINCT ON (b) b, id FROM m WHERE ts < 100 ORDER BY b, ts DESC, id;

-- case index_uneven_partitions: a stretch of unexamined rows ends inside a partition, whose best rows are then lost
-- plan: uses PartitionTopN
-- fires: index_topn
SELECT count(*), sum(id * r) FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY ts, id) AS r FROM uneven) x WHERE r <= 2;
SELECT count(*), sum(id * r) FROM (SELECT id, dense_rank() OVER (PARTITION BY g ORDER BY ts DESC) AS r FROM uneven) x WHERE r <= 2;

-- case index_one_time_filter: a filter that reads no column comes between the node and its scan, or is lost
-- fires: index_topn
SELECT k, ARRAY(SELECT DISTINCT ON (b) id FROM m WHERE k > 1 ORDER BY b, ts DESC, id)::text FROM generate_series(1, 3) k;
SELECT k, ARRAY(SELECT DISTINCT ON (g) id FROM parted WHERE k <> 2 ORDER BY g, ts, id)::text FROM generate_series(1, 3) k;

-- case index_table_trees: a table without the index is left out, or pruning at run time drops the wrong node
-- plan: uses PartitionTopN
-- fires: index_topn
SELECT k, ARRAY(SELECT DISTINCT ON (g) id FROM parted WHERE id > k ORDER BY g, ts, id)::text FROM unnest('{0,5000,9999,10}'::int[]) k;
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY g ORDER BY ts DESC) AS r FROM parted WHERE id >= 3000) x WHERE r <= 9;
SELECT DISTINCT ON (g) g, id FROM (SELECT id, g, ts FROM indexed UNION ALL SELECT -id, g, ts FROM uneven WHERE g < 0) u ORDER BY g, ts, id;
SELECT DISTINCT ON (g) g, id + ts, tableoid::regclass::text FROM base ORDER BY g, ts, id;

-- case index_sampled_table: the index is used in place of the sample
SELECT DISTINCT ON (b) b, id FROM m TABLESAMPLE BERNOULLI (1) REPEATABLE (3) ORDER BY b, ts DESC, id;

-- case index_reads_few_rows: the scan steps through partitions that it should jump over
SELECT reads_over(400, 'SELECT DISTINCT ON (b) * FROM m ORDER BY b, ts DESC, id');
SELECT reads_over(400, 'SELECT DISTINCT ON (b) * FROM m WHERE ts < 100 ORDER BY b, ts DESC, id');
SELECT reads_over(3, 'SELECT DISTINCT ON (b) * FROM m WHERE b IN (1, 3, 5) ORDER BY b, ts DESC, id');

-- case index_redundant_keys: a key that is constant, repeated or equal to another rules out an index that lacks it
-- fires: index_topn
SET LOCAL winnow.force = on;
SELECT reads_over(1000, 'SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY a, b ORDER BY b DESC, ts DESC, a, id) AS r FROM m WHERE a = 1) x WHERE r <= 2');
SELECT reads_over(1000, 'SELECT DISTINCT ON (b, a) * FROM m WHERE a = b ORDER BY b, a, ts DESC, id');
SELECT id, r FROM (SELECT id, rank() OVER (PARTITION BY a, b ORDER BY b DESC, ts DESC, a) AS r FROM m WHERE a = 1) x WHERE r <= 2;
SELECT DISTINCT ON (b, a) id FROM m WHERE a = b ORDER BY b, a, ts DESC, id;

-- case index_first_probe_has_no_key: the scan is opened without keys and then with some, and loses its place, NULLs or a rescan
-- plan: uses PartitionTopN
-- fires: index_topn
CREATE TABLE ends AS SELECT i AS id, nullif(CASE WHEN i > 900 THEN i ELSE i % 3 END, 0) AS g FROM generate_series(1, 1000) i;
CREATE INDEX ON ends (g, id);
ANALYZE ends;
SELECT DISTINCT ON (g) g, id FROM ends ORDER BY g DESC, id DESC;
SELECT DISTINCT ON (g) g, id FROM ends WHERE g IS NULL OR id > 900 ORDER BY g, id;
SELECT DISTINCT ON (g) g, id FROM ends WHERE id + 0 < 0 ORDER BY g, id;
SELECT k, ARRAY(SELECT DISTINCT ON (g) id FROM ends WHERE id <> k ORDER BY g, id LIMIT k)::text FROM unnest('{1,1,3,0,1,200,2,50,1}'::int[]) k;
SELECT DISTINCT ON (g) g, id FROM ends ORDER BY g, id;

-- case index_toasted_keys: a key that is compressed or out of line is compared as it is stored
-- plan: uses PartitionTopN
-- fires: index_topn
CREATE TABLE long (id int, g text, v text) WITH (toast_tuple_target = 128);
ALTER TABLE long ALTER g SET STORAGE EXTERNAL;
INSERT INTO long SELECT i, repeat(md5((i % 4)::text), 30), repeat('v', 4000) || i % 7 FROM generate_series(1, 400) i;
CREATE INDEX ON long (g, v);
ANALYZE long;
SELECT id, md5(g), r FROM (SELECT id, g, dense_rank() OVER (PARTITION BY g ORDER BY v) AS r FROM long) x WHERE r <= 2;
