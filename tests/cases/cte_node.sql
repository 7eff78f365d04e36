-- SharedCteScan's own states: plain and indexed probes, restarts, spills, joins and the cache above an aggregate.
CREATE TABLE item AS SELECT i AS id, nullif(i % 20, 7) AS k, i % 3 AS k2, (i * 37) % 101 AS v, round(i % 4, i % 3) AS n FROM generate_series(1, 400) i;
CREATE TABLE probe AS SELECT i AS id, nullif(i % 9, 4) AS k, i % 2 AS k2, round(i % 2, i % 3) AS n, CASE WHEN i % 3 = 0 THEN 'word' ELSE 'num' END AS kind, CASE WHEN i % 3 = 0 THEN 'w' ELSE i::text END AS val FROM generate_series(1, 24) i;
CREATE TABLE big AS SELECT i AS id, CASE WHEN i % 2 = 0 THEN 0 ELSE i % 3001 END AS k, repeat(md5(i::text), 2) AS pad FROM generate_series(1, 12000) i;
CREATE TABLE edge AS SELECT i AS id, i / 3 AS parent FROM generate_series(1, 200) i;
CREATE TYPE money_range AS RANGE (subtype = money);
CREATE TYPE priced AS (id int, price money);
ANALYZE;

-- case node_producer_changes: rows indexed for one outer value answer the probes of the next
-- plan: uses SharedCteScan
-- fires: shared_cte_scan
SELECT p.id, (WITH c AS (SELECT k, v + p.id AS v FROM item WHERE id % 5 = p.id % 5) SELECT sum((SELECT max(b.v) FROM c b WHERE b.k = a.k)) FROM c a) FROM probe p;
SELECT p.id, x.* FROM probe p, LATERAL (WITH c AS (SELECT id, k FROM item WHERE v < p.id) SELECT count(*), sum(b.id) FROM c a JOIN c b ON b.k = a.id % 20) x;

-- case node_producer_changes_after_spill: files of the old rows are still read
-- fires: shared_cte_scan
SET LOCAL work_mem = '64kB';
SELECT p.id, (WITH c AS (SELECT id, k, pad || p.id AS pad FROM big WHERE id % 3 = p.id % 3) SELECT sum(hashtext((SELECT min(b.pad) FROM c b WHERE b.k = a.id))) FROM c a WHERE a.id < 40) FROM probe p WHERE p.id < 5;

-- case node_filter_reads_outer_value: a condition whose subquery reads an outer value is applied only once
-- fires: shared_cte_scan
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, (SELECT count(*) FROM c WHERE c.k = p.k AND c.v > (SELECT p.id * 4)), (SELECT count(*) FROM c WHERE c.k = p.k AND c.v IN (SELECT i.v FROM item i WHERE i.k = p.id)), (SELECT count(*) FROM c WHERE c.k + (SELECT p.k2) = p.k) FROM probe p;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, (SELECT sum((SELECT count(*) FROM c WHERE c.k = q.k AND c.k2 = p.k2 AND c.v < p.id * 4)) FROM probe q) FROM probe p;

-- case node_interleaved_partial_probes: a probe that stopped early leaves rows out of the index, or in it twice
-- fires: shared_cte_scan
SET LOCAL work_mem = '64kB';
WITH c AS MATERIALIZED (SELECT * FROM big ORDER BY id) SELECT g, ARRAY(SELECT id FROM c WHERE c.k = g * 7 % 3001 LIMIT g % 4)::text FROM generate_series(1, 500) g;

-- case node_rows_larger_than_memory: a row wider than the limit, or stored out of line, is cut short
-- fires: shared_cte_scan
SET LOCAL work_mem = '64kB';
CREATE TABLE wide AS SELECT i % 5 AS k, (SELECT string_agg(md5((i * j)::text), '') FROM generate_series(1, 200) j) AS body FROM generate_series(1, 15) i;
WITH c AS MATERIALIZED (SELECT k, body, repeat(body, 40) AS huge FROM wide) SELECT p.id, ARRAY(SELECT md5(body) || md5(huge) FROM c WHERE c.k = p.k)::text, (SELECT count(*) FROM c WHERE c.body = (SELECT min(body) FROM wide WHERE k = p.k)) FROM probe p WHERE p.id < 9;

-- case node_spill_outlives_savepoint: files first opened inside a savepoint are closed with it
-- compare: ordered
SET LOCAL work_mem = '64kB';
DECLARE cur CURSOR FOR WITH c AS MATERIALIZED (SELECT * FROM big) SELECT g, (SELECT max(pad) FROM c WHERE c.k = g) FROM generate_series(1, 30) g;
SAVEPOINT a;
FETCH 10 FROM cur;
ROLLBACK TO a;
FETCH ALL FROM cur;

-- case node_parts_without_hash: a range, array or record is hashed although its parts cannot be
-- fires: shared_cte_scan
WITH c AS MATERIALIZED (SELECT money_range(k::money, (k + 1)::money) AS r, ROW(k, k2::money)::priced AS t FROM item) SELECT p.id, (SELECT count(*) FROM c WHERE c.r = p.r), (SELECT count(*) FROM c WHERE c.t = p.t) FROM (SELECT id, money_range(k::money, (k + 1)::money) AS r, ROW(k, k2::money)::priced AS t FROM probe OFFSET 0) p;

-- case node_volatile_condition: a volatile condition or output runs more or less often
CREATE TEMP SEQUENCE calls;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT sum((SELECT count(*) FROM c WHERE c.k = p.k AND nextval('calls') + c.v > 0)) FROM probe p;
SELECT currval('calls');
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT count((SELECT sum(nextval('calls')) FROM c WHERE c.k = p.k)) FROM probe p;
SELECT currval('calls');

-- case node_cache_tells_equal_values_apart: the result for 1.0 is returned for 1.00, or that for NULL for zero
-- plan: uses SharedCteScan
-- fires: shared_cte_scan
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, (SELECT count(*) || '/' || coalesce(p.n::text, '') FROM c WHERE c.n = p.n), (SELECT count(*) FROM c WHERE c.k = p.k HAVING count(*) > p.k) FROM probe p;

-- case node_cache_and_other_outer_values: a cached result ignores a value from further out, or a producer that changed
-- fires: shared_cte_scan
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, (SELECT sum((SELECT max(c.v + p.id) FROM c WHERE c.k = q.k)) FROM probe q), (SELECT max(c.v * p.id) FROM c WHERE c.k = p.k) FROM probe p;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, x.* FROM probe p LEFT JOIN LATERAL (SELECT count(*), max(v) FROM c WHERE c.k = p.k HAVING min(v) < 4) x ON true;

-- case node_joins_of_every_kind: a keyed inner side loses unmatched rows, or a condition of the join
-- plan: uses SharedCteScan
-- fires: shared_cte_scan
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, c.id FROM probe p LEFT JOIN c ON c.k = p.k AND p.k2 = 1 AND c.v < 9 WHERE c.k2 IS DISTINCT FROM p.k2;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id FROM probe p WHERE p.id IN (SELECT v FROM c WHERE c.k2 = 1 AND c.k < 9) AND NOT EXISTS (SELECT FROM c WHERE c.v = p.id AND c.k = p.k);
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, q.id, c.id FROM probe p LEFT JOIN probe q ON q.id = p.id * 2 LEFT JOIN c ON c.k = q.k AND c.k2 = p.k2 AND c.v < 20;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, x.one, c.id FROM probe p LEFT JOIN (SELECT id, 1 AS one FROM probe WHERE k2 = 0) x ON x.id = p.id JOIN c ON c.k = coalesce(x.one, 2) AND c.v = p.id;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, x.* FROM probe p LEFT JOIN (SELECT k, coalesce(v, 0) AS v FROM c) x ON x.v = p.id AND x.k = p.k;

-- case node_join_guard_comes_first: a key is computed for an outer row that the join's other condition rejects
-- fires: shared_cte_scan
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, c.id FROM probe p LEFT JOIN c ON p.kind = 'num' AND c.id = p.val::int;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, c.id FROM probe p JOIN c ON c.k2 < p.k2 AND c.id = 10 / p.k2;

-- case node_misjudged_reader_on_either_side: turning the loop around multiplies or loses rows
-- fires: shared_cte_scan
WITH c AS MATERIALIZED (SELECT * FROM big) SELECT count(*), sum(c.id) FROM c JOIN probe p ON p.k = c.k WHERE c.id + 0 = c.id AND c.k + 0 = c.k;
WITH c AS MATERIALIZED (SELECT * FROM big) SELECT p.id FROM probe p WHERE p.k IN (SELECT k FROM c WHERE c.id + 0 = c.id AND c.k + 0 = c.k);

-- case node_under_genetic_search: what one join order left in the reader is used after its memory has gone
-- fires: shared_cte_scan
SET LOCAL geqo_threshold = 2;
WITH c AS (SELECT * FROM item) SELECT count(*), sum(e.v) FROM c a JOIN c b ON b.id = a.v JOIN c d ON d.id = b.v JOIN c e ON e.id = d.v AND e.k2 = a.k2 WHERE a.v + 0 = a.v AND b.v + 0 = b.v AND d.v + 0 = d.v;

-- case node_in_recursion: the index is lost or stale between iterations
-- fires: shared_cte_scan
WITH RECURSIVE e AS MATERIALIZED (SELECT * FROM edge), tree AS (SELECT 1 AS id, 0 AS depth UNION ALL SELECT e.id, depth + 1 FROM tree JOIN e ON e.parent = tree.id) SELECT depth, count(*), sum(id) FROM tree GROUP BY depth;

-- case node_without_columns_or_behind_a_gate: a reader that returns no column, or whose scan is skipped, breaks the plan
-- fires: shared_cte_scan
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, (SELECT count(*) FROM c WHERE p.k2 = 1), (SELECT count(*) FROM c WHERE p.k2 = 1 AND c.k = p.k) FROM probe p;
WITH c AS MATERIALIZED (SELECT * FROM item) SELECT p.id, (SELECT sum(x) FROM (SELECT k, v + 1 AS x FROM c UNION ALL SELECT k2, id FROM c) u WHERE u.k = p.k) FROM probe p;

-- case node_whole_rows_and_records: a whole row or an anonymous record is rebuilt wrongly, or cannot be explained
-- plan: avoids SharedCteScan
WITH c AS MATERIALIZED (SELECT id, k, ROW(v, k2) AS r FROM item) SELECT p.id, (SELECT max(c::text) FROM c WHERE c.k = p.k), (SELECT max((c.r).f1) FROM c WHERE c.k = p.k) FROM probe p;

-- case node_statistics_of_any_producer: tracing a column fails on a kind of query
-- fires: shared_cte_scan
WITH c AS MATERIALIZED (SELECT k, 'a' AS tag, NULL::int AS nothing FROM item GROUP BY k, v UNION SELECT id::numeric, 'b', NULL FROM probe EXCEPT SELECT 1, 'a', NULL), d AS MATERIALIZED (SELECT k, tag, nothing FROM c WHERE k < 9 UNION ALL SELECT k, tag, nothing FROM c WHERE false UNION ALL VALUES (1.0, 'c', 1)) SELECT a.k::int, a.tag, count(*) FROM d a JOIN d b USING (k, tag) WHERE a.nothing IS NULL AND b.k > 2 AND b.tag LIKE 'a%' GROUP BY 1, 2;
