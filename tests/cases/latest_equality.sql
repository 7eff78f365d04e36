-- Values that are equal under one comparison and differ under another. A rule that keeps some rows of each group must
-- group and order them as the query does. Each statement's answer is the same whichever equal value stands for a group.
CREATE EXTENSION citext;
CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE DOMAIN required AS int NOT NULL;
CREATE TYPE pair AS (a int, b int);
CREATE TABLE t (id int PRIMARY KEY, g int NOT NULL, loose text COLLATE caseless NOT NULL, exact text COLLATE "C" NOT NULL, ci citext NOT NULL,
  padded bpchar, iv interval, f float8, n numeric, big bigint, d required, p pair, ar int[], code text COLLATE "C" NOT NULL);
INSERT INTO t SELECT i, i % 5, s, s, s, 'x' || repeat(' ', i % 3), ('{1 mon,30 days,1 day}'::interval[])[1 + i % 3], ('{0,-0,1}'::float8[])[1 + i % 3],
  round(i % 2, i % 3), 9007199254740992 + i % 3, i % 7, CASE WHEN i % 11 > 0 THEN (nullif(i % 3, 2), nullif(i % 4, 3))::pair END,
  CASE WHEN i % 13 > 0 THEN ARRAY[nullif(i % 3, 2)] END, chr(65 + i % 2 * 32) || i / 2
FROM generate_series(1, 300) i, LATERAL (SELECT ('{a,A,b,B,c,Z,z}'::text[])[1 + i % 7] AS s) x;
CREATE INDEX ON t (loose, id);
CREATE INDEX ON t (exact, id);
CREATE INDEX ON t (ci, id);
CREATE INDEX ON t (padded, id);
CREATE INDEX ON t (iv, id);
CREATE INDEX ON t (f, id);
CREATE INDEX ON t (n, id);
CREATE INDEX ON t (g, loose);
CREATE INDEX ON t (g, ci);
CREATE INDEX ON t (g, exact text_pattern_ops);
CREATE INDEX ON t (g, d);
CREATE INDEX ON t (g, ar DESC);
CREATE INDEX ON t (g, p DESC);
CREATE TABLE bare AS TABLE t;
CREATE TABLE asked AS SELECT id, exact, loose, ci, n, f, big::float8 AS rough, date '2024-01-31' + iv AS day FROM t WHERE id <= 7;
ANALYZE;

-- case groups_in_another_collation: the index's groups are coarser or finer than the query's
SELECT loose COLLATE "C", max(id) FROM t GROUP BY 1;
SELECT DISTINCT loose COLLATE "C" FROM t;
SELECT count(DISTINCT loose COLLATE "C"), count(DISTINCT loose) FROM t;
SELECT min(id), max(id) FROM t GROUP BY exact COLLATE caseless;
SELECT (array_agg(id ORDER BY id))[2] FROM t GROUP BY loose COLLATE "C";

-- case groups_in_another_type: a cast that changes no byte changes the equality
SELECT ci::text, max(id) FROM t GROUP BY 1;
SELECT DISTINCT ci::text FROM t;
SELECT max(id) FROM t GROUP BY exact::citext;
SELECT DISTINCT octet_length(padded) FROM t;
SELECT DISTINCT date '2024-01-31' + iv FROM t;
SELECT DISTINCT atan2(f, -1) FROM t;

-- case join_tells_equal_values_apart: one row of a group does not stand for the others in the join
SELECT a.id, max(t.id) FROM asked a JOIN t ON t.loose = a.exact COLLATE "C" GROUP BY a.id;
SELECT a.id, max(t.id) FROM asked a JOIN t ON t.ci::text = a.exact GROUP BY a.id;
SELECT a.id, max(t.id) FROM asked a JOIN t ON date '2024-01-31' + t.iv = a.day GROUP BY a.id;
SELECT a.id, max(t.id) FROM asked a JOIN t ON t.n::text = a.n::text GROUP BY a.id;
SELECT a.id, max(t.id) FROM asked a JOIN t ON t.loose ~<~ a.exact COLLATE "C" GROUP BY a.id;
SELECT a.id, max(t.id) FROM asked a JOIN t ON (t.loose COLLATE "C", 1) < (a.exact, a.id) GROUP BY a.id;
SELECT a.id, max(t.id) FROM asked a JOIN t ON t.loose COLLATE "C" IN (a.exact, 'Z') GROUP BY a.id;
SELECT a.id, max(t.id) FROM asked a JOIN t ON EXISTS (SELECT WHERE t.n::text = a.n::text) GROUP BY a.id;
SELECT max(id) FROM t WHERE loose COLLATE "C" IN (SELECT exact FROM asked WHERE id < 3) GROUP BY loose;

-- case extremes_in_another_order: the index's last entry is not the maximum
SELECT g, min(loose COLLATE "C"), max(loose COLLATE "C") FROM t GROUP BY g;
SELECT g, min(ci::text COLLATE "C"), max(ci::text COLLATE "C") FROM t GROUP BY g;
SELECT g, lower(min(exact::citext)), lower(max(exact COLLATE caseless)) FROM t GROUP BY g;
SELECT max(loose COLLATE "C") FROM t GROUP BY loose;
SELECT g, (array_agg(id ORDER BY loose USING ~>~, id))[1] FROM t GROUP BY g;

-- case pinned_by_a_coarser_equality: rows that equal one constant can still differ
SELECT DISTINCT exact FROM t WHERE exact = 'a' COLLATE caseless;
SELECT g, min(loose COLLATE "C"), max(loose COLLATE "C") FROM t WHERE loose = 'a' GROUP BY g;
SELECT g, (array_agg(big ORDER BY big DESC))[1] FROM t WHERE big = 9007199254740992::float8 GROUP BY g;

-- case extremes_of_containers: an array or a row of NULLs is a value, and a domain's constraint meets no new NULL
SELECT g, min(ar), max(ar), max(d) FROM t GROUP BY g;
SELECT id FROM t e WHERE ar = (SELECT max(ar) FROM t WHERE g = e.g);
SELECT id FROM t e WHERE id = (SELECT max(id) FROM t WHERE p = e.p);
SELECT id FROM t e WHERE NOT EXISTS (SELECT FROM t n WHERE n.g = e.g AND n.p > e.p);
SELECT id FROM t e WHERE NOT EXISTS (SELECT FROM t n WHERE n.p = e.p AND n.id > e.id);
SELECT e.id FROM t e LEFT JOIN t n ON n.g = e.g AND n.p > e.p WHERE n.p IS NULL;
SELECT e.id, n.d FROM t e LEFT JOIN t n ON n.g = e.g AND n.d > e.d WHERE n.d IS NULL;

-- case maximum_of_rows: IS NOT NULL is false for a row with a NULL field, which max does not skip
-- needs: 18
SELECT g, min(p), max(p) FROM t GROUP BY g;
SELECT id FROM t e WHERE p = (SELECT max(p) FROM t WHERE g = e.g);
SELECT id FROM (SELECT id, p, max(p) OVER (PARTITION BY g) AS last FROM t) x WHERE p = last;

-- case joined_back_by_another_equality: the comparison is not the one that made the groups or the maximum
SELECT e.id FROM t e JOIN (SELECT exact, max(d) AS d FROM t GROUP BY exact) m ON m.exact = e.exact COLLATE caseless AND m.d = e.d;
SELECT id FROM t e WHERE id = (SELECT max(id) FROM t WHERE exact = e.exact COLLATE caseless);
SELECT id FROM t e WHERE id = (SELECT max(id) FROM t WHERE ci::text = e.ci::text);
SELECT id FROM t e WHERE exact COLLATE caseless = (SELECT max(exact) FROM t WHERE g = e.g);
SELECT id FROM t e WHERE loose = (SELECT max(loose COLLATE "C") FROM t WHERE g = e.g) COLLATE caseless;
SELECT id FROM t e WHERE big::float8 = (SELECT max(big) FROM t WHERE g = e.g AND big < 9007199254740994) AND big < 9007199254740994;
SELECT id FROM (SELECT id, exact, max(exact) OVER (PARTITION BY g) AS last FROM t) x WHERE exact = last COLLATE caseless;

-- case joined_back_with_a_finer_filter: it reads only the key, and yet removes part of a group
SELECT id FROM t e WHERE g = (SELECT max(g) FROM t WHERE n = e.n AND scale(n) = 1);
SELECT id FROM t e WHERE g = (SELECT max(g) FROM t WHERE loose = e.loose AND loose = 'a' COLLATE "C");
SELECT id FROM t e WHERE g = (SELECT max(g) FROM t WHERE ci = e.ci AND ci::text = 'a');

-- case unique_in_another_collation: the index tells apart values that the column's equality does not
ALTER TABLE t ALTER code TYPE text COLLATE caseless;
CREATE UNIQUE INDEX ON t (code COLLATE "C");
SELECT id FROM t WHERE code IN (SELECT max(code) FROM t GROUP BY g);
SELECT id FROM t e WHERE NOT EXISTS (SELECT FROM t n WHERE n.f = e.f AND n.code < e.code);

-- case newer_by_another_comparison: the key, the order and the tie must each follow their own operator
SELECT id FROM t e WHERE NOT EXISTS (SELECT FROM t n WHERE n.loose = e.loose COLLATE "C" AND n.id > e.id);
SELECT id FROM t e WHERE NOT EXISTS (SELECT FROM t n WHERE n.g = e.g AND n.loose ~>~ e.loose);
SELECT id FROM t e WHERE NOT EXISTS (SELECT FROM t n WHERE n.g = e.g AND n.ci::text > e.ci::text COLLATE "C");
SELECT id FROM t e WHERE NOT EXISTS (SELECT FROM t n WHERE n.g = e.g AND (n.loose COLLATE "C", n.id) > (e.loose, e.id));
SELECT id FROM t e WHERE NOT EXISTS (SELECT FROM t n WHERE n.g = e.g AND (n.ci > e.ci OR n.ci::text = e.ci::text AND n.id > e.id));
SELECT a.id, e.id FROM asked a JOIN t e ON e.big = a.rough WHERE NOT EXISTS (SELECT FROM t n WHERE n.big = a.rough AND n.id > e.id);

-- case lookup_by_another_equality: the stored rows must be grouped as the subquery compares them
SELECT a.id, ARRAY(SELECT id FROM bare WHERE loose = a.exact COLLATE "C" ORDER BY id LIMIT 2) FROM asked a;
SELECT a.id, ARRAY(SELECT id FROM bare WHERE exact = a.loose COLLATE caseless ORDER BY id LIMIT 2) FROM asked a;
SELECT a.id, ARRAY(SELECT id FROM bare WHERE ci::text = a.exact ORDER BY id LIMIT 2) FROM asked a;
SELECT a.id, ARRAY(SELECT id FROM bare WHERE ci = a.ci ORDER BY ci::text COLLATE "C" DESC, id LIMIT 2) FROM asked a;
SELECT a.id, ARRAY(SELECT id FROM bare WHERE n = a.n ORDER BY scale(n) = a.id, id LIMIT 2) FROM asked a;
SELECT a.id, ARRAY(SELECT id FROM bare WHERE big = a.rough ORDER BY id DESC LIMIT 2) FROM asked a;

-- case partition_is_coarser_than_the_output: the first row of a partition does not show all of its values
SELECT DISTINCT loose COLLATE "C", first_value(id) OVER (PARTITION BY loose ORDER BY id) FROM t;
SELECT DISTINCT exact, first_value(id) OVER (PARTITION BY exact COLLATE caseless ORDER BY id) FROM t;
SELECT DISTINCT ci::text, first_value(id) OVER (PARTITION BY ci ORDER BY id) FROM t;
SELECT loose COLLATE "C", max(id) FILTER (WHERE rn = 1) FROM (SELECT *, row_number() OVER (PARTITION BY loose ORDER BY id) AS rn FROM t) r GROUP BY 1;
SELECT exact, max(id) FILTER (WHERE rn = 1) FROM (SELECT *, row_number() OVER (PARTITION BY exact::citext ORDER BY id) AS rn FROM t) r GROUP BY 1;
SELECT max(loose COLLATE "C"), min(loose COLLATE "C"), max(id) FILTER (WHERE rn = 1) FROM (SELECT *, row_number() OVER (PARTITION BY loose ORDER BY id) AS rn FROM t) r GROUP BY loose;
