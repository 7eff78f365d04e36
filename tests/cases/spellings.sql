-- Other ways to write a bound, a count or a join key, and their near misses.
CREATE TABLE t (id int PRIMARY KEY, g int, h int NOT NULL, v int);
INSERT INTO t SELECT i, CASE WHEN i % 31 <> 0 THEN i % 7 END, i % 3, CASE WHEN i % 17 <> 0 THEN (i * 37) % 23 END FROM generate_series(1, 600) i;
CREATE INDEX ON t (h, g);
CREATE TABLE few (id int PRIMARY KEY, g int, name text);
INSERT INTO few VALUES (1, 1, 'a'), (2, 1, 'b'), (3, NULL, 'c'), (4, 5, 'd'), (5, 99, 'e');
CREATE VIEW numbered AS SELECT id, g, h, v, row_number() OVER (PARTITION BY g ORDER BY v, id) AS rn FROM t;
CREATE VIEW flagged AS SELECT id, g, rn = 1 AS first, rn > 1 AS repeat, CASE WHEN rn = 1 THEN 1 ELSE 0 END AS one, CASE WHEN rn > 2 THEN 1 ELSE 0 END AS late, CASE WHEN rn <= 2 THEN true ELSE false END AS early, CASE WHEN rn = 1 THEN 'Y' ELSE 'N' END AS yes, CASE rn WHEN 1 THEN 1 ELSE 0 END AS short FROM numbered;
ANALYZE;

-- case spelling_equals_true: a flag that is compared with a boolean is read the wrong way round
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT id FROM flagged WHERE first = false;
SELECT id FROM flagged WHERE repeat <> false;
SELECT id FROM flagged WHERE first = NULL;
SELECT id FROM flagged WHERE false = repeat;
SELECT id FROM flagged WHERE first <> false;
SELECT id FROM flagged WHERE first = true;

-- case spelling_is_false: IS FALSE, or a test that accepts NULL, is read the wrong way round
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT id FROM flagged WHERE first IS FALSE;
SELECT id FROM flagged WHERE NOT (repeat IS FALSE);
SELECT id FROM numbered WHERE (rn > NULL::int) IS NOT TRUE;
SELECT id FROM flagged WHERE repeat IS FALSE;

-- case spelling_case_number: the wrong branch of a CASE is taken for the one that passes
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT id FROM flagged WHERE one = 0;
SELECT id FROM flagged WHERE one >= 0;
SELECT id FROM flagged WHERE 1 > one;
SELECT id FROM flagged WHERE late = 1;
SELECT id FROM flagged WHERE short = 1;
SELECT id FROM flagged WHERE one > 0;
SELECT id FROM flagged WHERE one = 1;

-- case spelling_case_else: a NULL condition also leads to ELSE
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT id FROM numbered WHERE CASE WHEN rn > NULL::int THEN 1 ELSE 0 END = 0;
SELECT id FROM numbered WHERE CASE WHEN rn > 2 OR v > 3 THEN 1 ELSE 0 END = 0;
SELECT id FROM numbered WHERE CASE WHEN rn > 2 THEN v ELSE 0 END = 0;
SELECT id FROM flagged WHERE late = 0;

-- case spelling_case_boolean: a CASE that gives a boolean is read the wrong way round
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT id FROM flagged WHERE NOT early;
SELECT id FROM numbered WHERE CASE WHEN rn = 1 THEN true ELSE v = 3 END;
SELECT id FROM numbered WHERE CASE WHEN rn < 4 THEN v = 0 END;
SELECT id FROM flagged WHERE early;

-- case spelling_case_text: texts that differ in bytes may still be equal
-- plan: uses PartitionTopN
-- fires: filter_through_window
CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
SELECT id FROM flagged WHERE yes = 'n' COLLATE nocase;
SELECT id FROM numbered WHERE CASE WHEN rn = 1 THEN 'Y' ELSE 'N ' END::bpchar = 'N';
SELECT id FROM flagged WHERE yes = 'N';
SELECT id FROM flagged WHERE yes <> 'Y';
SELECT id FROM flagged WHERE yes > 'A';
SELECT id FROM flagged WHERE yes = 'Y';

-- case spelling_counted_from_zero: what is taken off the rank is not added to the bound
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT id FROM numbered WHERE 5 - rn <= 1;
SELECT id FROM numbered WHERE rn - -2 <= 5;
SELECT id FROM numbered WHERE rn - v <= 1;
SELECT id FROM numbered WHERE rn - 1 = 0;
SELECT id FROM numbered WHERE rn - 1 < 3;

-- case spelling_bound_above_union: a bound does not reach the branches of a set operation that removes repeats
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT * FROM (SELECT g, rn FROM numbered EXCEPT SELECT h, rn FROM numbered) x WHERE rn IN (1, 3);
SELECT * FROM (SELECT g, rn FROM numbered UNION SELECT h, id::bigint FROM t) x WHERE rn <= 2;

-- case spelling_count_of_a_column: count(column) is taken for count(*) where the column can be NULL
-- plan: uses PartitionTopN
-- fires: filter_through_window, not index_topn
SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS r, count(v) OVER (PARTITION BY g) FROM t) x WHERE r = 1;
SELECT * FROM (SELECT t.id, row_number() OVER (PARTITION BY t.g ORDER BY t.id) AS r, count(few.id) OVER (PARTITION BY t.g) FROM t LEFT JOIN few ON few.id = t.v) x WHERE r = 1;
SELECT * FROM (SELECT h, row_number() OVER (ORDER BY h) AS r, count(h) OVER () FROM t GROUP BY ROLLUP (h)) x WHERE r = 1;
CREATE TABLE parent (id int NOT NULL, g int);
CREATE TABLE child () INHERITS (parent);
DO $$ BEGIN ALTER TABLE child ALTER id DROP NOT NULL; EXCEPTION WHEN OTHERS THEN ALTER TABLE child NO INHERIT parent; ALTER TABLE child ALTER id DROP NOT NULL; END $$;
INSERT INTO child SELECT v, g FROM t;
SELECT * FROM (SELECT g, row_number() OVER (PARTITION BY g ORDER BY id) AS r, count(id) OVER (PARTITION BY g) FROM parent) x WHERE r = 1;
DO $$ BEGIN IF current_setting('server_version_num')::int >= 180000 THEN EXECUTE 'ALTER TABLE t ADD NOT NULL v NOT VALID'; END IF; END $$;
SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS r, count(v) OVER (PARTITION BY g) FROM t) x WHERE r = 1;
SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS r, count(id) OVER (PARTITION BY g) AS n FROM t) x WHERE r <= 2 AND n > 50;

-- case spelling_limit_in_the_windows_order: rows that tie in the window are cut although ORDER BY tells them apart
-- plan: uses PartitionTopN
-- fires: topn_through_window
-- compare: ordered
SELECT id, rank() OVER (ORDER BY v) FROM t ORDER BY v DESC, id LIMIT 5;
SELECT id, rank() OVER (ORDER BY v) FROM t ORDER BY v NULLS FIRST, id LIMIT 5;
SELECT id, rank() OVER (ORDER BY v, h) FROM t ORDER BY v, id DESC LIMIT 5;
SELECT id FROM (SELECT id, row_number() OVER (ORDER BY v) AS r FROM t ORDER BY v, id DESC LIMIT 5) x WHERE r > 0 ORDER BY id;
SELECT id, dense_rank() OVER (PARTITION BY g ORDER BY v) FROM t ORDER BY v, id DESC LIMIT 5 OFFSET 30;
SELECT id, rank() OVER (ORDER BY v DESC), count(*) OVER () FROM t ORDER BY v DESC, id LIMIT 5;

-- case spelling_limit_by_group_and_rank: a key that is not constant within a group is passed over
-- plan: uses PartitionTopN
-- fires: topn_through_project_and_window
-- compare: ordered
SELECT id, rn FROM numbered ORDER BY h, rn, id LIMIT 5;
SELECT id, rn FROM numbered ORDER BY g DESC, rn DESC LIMIT 5;
SELECT id, rn FROM numbered ORDER BY g DESC, rn LIMIT 5 OFFSET 17;

-- case spelling_keys_through_a_join: join keys reach the padded side of a join, or one that must see every group
-- fires: filter_through_window, join_keys_into_window
SELECT f.id, s.id, s.name FROM few f LEFT JOIN (SELECT n.id, n.g, p.name FROM numbered n LEFT JOIN few p ON p.id = n.id WHERE n.rn <= 2) s ON s.g = f.g;
SELECT f.id, s.id FROM few f JOIN (SELECT n.id, n.g FROM few p JOIN numbered n ON p.id = n.h WHERE n.rn <= 4) s ON s.g = f.g;
SELECT s.id FROM (SELECT p.id, n.g FROM few p LEFT JOIN numbered n ON p.id = n.id) s WHERE s.g IN (SELECT g FROM few);
SELECT n.id, p.name FROM numbered n LEFT JOIN few p ON p.id = n.id WHERE n.rn = 1 AND n.g IN (SELECT g FROM few);
SELECT n.id, p.name FROM numbered n LEFT JOIN few p ON p.id = n.id WHERE n.rn = 1 AND n.g = p.g;
SELECT f.id, (SELECT sum(n.id) FROM few p RIGHT JOIN numbered n ON p.id = n.id WHERE n.rn < 3 AND n.g = f.g) FROM few f;

-- case spelling_keys_from_outer_joins: a key that an outer join may pad loses its marks on the way into the window
-- fires: filter_through_window, join_keys_into_window
SELECT a.id, n.id FROM few a LEFT JOIN few b ON b.id = a.id + 1 LEFT JOIN numbered n ON n.g = b.g AND n.rn = 1;
SELECT a.id, n.id FROM numbered n JOIN (few a LEFT JOIN few b ON b.id = a.id + 1) ON n.g = coalesce(b.g, 2) WHERE n.rn = 1;
SELECT g, n.id FROM few a FULL JOIN few b USING (g) LEFT JOIN (SELECT * FROM numbered WHERE rn = 1) n USING (g);
SELECT z.id, n.id FROM few z FULL JOIN (few a JOIN numbered n ON n.g = a.g AND n.rn = 1) ON z.id = a.id + 1;
SELECT z.id, n.id FROM few z LEFT JOIN (few a JOIN numbered n ON n.rn = 1) ON n.g = z.g AND a.g = n.g;
SELECT k, n.id FROM few z LEFT JOIN (SELECT id, 1 AS k FROM few) a ON a.id = z.id + 2 LEFT JOIN numbered n ON n.g = a.k AND n.rn = 1;
SELECT f.g, count(*), (SELECT sum(id) FROM numbered n WHERE n.g = f.g AND rn < 3), (SELECT sum(id) FROM numbered n WHERE n.g = max(f.id) AND rn < 3) FROM few f GROUP BY ROLLUP (f.g);
SELECT a.id, n.id FROM few a LEFT JOIN numbered n ON n.g = a.g AND n.rn = 1 AND EXISTS (WITH w AS MATERIALIZED (SELECT id FROM few) SELECT FROM w WHERE w.id = n.g + 0 OR w.id = n.g);
WITH w AS (SELECT g FROM few GROUP BY g) SELECT n.id FROM numbered n WHERE rn = 1 AND n.g IN (SELECT g FROM w) AND NOT EXISTS (SELECT FROM w WHERE w.g = n.h);

-- case spelling_keys_into_in: a test whose NULL shows, or that is not IN, narrows its subquery to one group
-- fires: distinct_on_as_topn
SELECT id FROM few WHERE g IN (SELECT g FROM numbered WHERE rn = 1 AND h = 1);
SELECT id FROM few WHERE g::bigint IN (SELECT DISTINCT ON (g) g FROM t WHERE h = few.id ORDER BY g, v);
SELECT id FROM few WHERE g = ALL (SELECT g FROM numbered WHERE rn = 1);
SELECT id FROM few WHERE g NOT IN (SELECT g FROM numbered WHERE rn = 1);
SELECT id, g IN (SELECT g FROM numbered WHERE rn = 1) FROM few;
SELECT id FROM few WHERE g IN (SELECT g FROM numbered WHERE rn = 1 ORDER BY g LIMIT 3);
SELECT a.id FROM few a LEFT JOIN few b ON b.id = a.id + 1 WHERE b.g IN (SELECT g FROM numbered WHERE rn = 2 AND v < 1);
CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE words AS SELECT id, (ARRAY['a', 'A'])[h % 2 + 1] COLLATE nocase AS w FROM t;
CREATE INDEX ON words (w);
SELECT id FROM few WHERE name COLLATE "C" IN (SELECT DISTINCT ON (w) w FROM words ORDER BY w, words.id);

-- case spelling_keys_of_two_windows: a subquery joins two ranked ones, and the keys of both go into the first
-- fires: join_keys_into_window
SELECT f.id, s.* FROM few f JOIN (SELECT a.id AS first, a.g, b.id AS second, b.h FROM (SELECT id, g, rank() OVER (PARTITION BY g ORDER BY v) AS rn FROM t) a, (SELECT id, h, rank() OVER (PARTITION BY h ORDER BY v) AS rn FROM t) b WHERE a.rn = 1 AND b.rn = 1) s ON s.h = f.id AND s.g = f.g;
SELECT f.id, s.* FROM few f JOIN (SELECT a.id AS first, a.g, b.id AS second, b.h FROM (SELECT id, g, rank() OVER (PARTITION BY g ORDER BY v) AS rn FROM t) a, (SELECT id, h, rank() OVER (PARTITION BY h ORDER BY v) AS rn FROM t) b WHERE a.rn = 1 AND b.rn = 1) s ON s.g = f.g AND s.h = f.id;

-- case spelling_keys_inside_using: the subquery moves to the right of its join, and the USING column above still reads the old place
-- fires: join_keys_into_window
SELECT * FROM (SELECT id AS first, g FROM numbered WHERE rn = 1) n JOIN few f USING (g) JOIN (SELECT id AS other, name FROM few) o USING (name);
SELECT * FROM ((SELECT id AS first, g AS k FROM numbered WHERE rn = 1) n JOIN few f ON n.k = f.g) LEFT JOIN (SELECT id AS other, name FROM few) o USING (name);

-- case spelling_keys_through_grouping: join keys go below grouping sets, or are read above the GROUP BY that they must narrow
-- fires: filter_through_window, join_keys_into_window
SELECT f.id, x.* FROM few f JOIN (SELECT g, h, sum(v), rank() OVER (PARTITION BY g ORDER BY sum(v)) AS r FROM t GROUP BY g, h HAVING count(*) > 2) x ON x.g = f.g AND r = 1;
SELECT f.id, x.* FROM few f JOIN (SELECT g, h, sum(v), rank() OVER (PARTITION BY g ORDER BY sum(v)) AS r FROM t GROUP BY CUBE (g, h)) x ON x.g = f.g AND r = 1;
SELECT f.id, x.* FROM few f JOIN (SELECT id, g, rank() OVER (PARTITION BY g ORDER BY v) AS r FROM t GROUP BY id) x ON x.g = f.g AND r = 1;
SELECT n.id, p.id, f.id FROM numbered n LEFT JOIN few p ON p.id = n.h JOIN few f ON f.g = n.g WHERE rn = 1;

-- case spelling_bound_in_a_table_of_parameters: a column is taken for a constant although a join or a grouping set can make it NULL
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT n.id FROM numbered n LEFT JOIN (SELECT 2 AS k) p ON n.h = 1 WHERE rn <= coalesce(k, 9);
SELECT n.id FROM numbered n, (SELECT 2 AS k GROUP BY ROLLUP (1)) p WHERE rn <= coalesce(k, 9);
SELECT n.id FROM numbered n, (SELECT generate_series(1, 3) AS k) p WHERE rn <= k;
WITH p AS (SELECT 2 AS k) SELECT id FROM numbered, p WHERE rn <= k;

-- case spelling_optional_bound: a bound is applied although the arm beside it holds
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT count(*) FROM numbered WHERE NULL::int IS NULL OR rn <= NULL::int;
SELECT count(*) FROM numbered WHERE now() > '2000-01-01' OR rn <= 2;
SELECT count(*) FROM numbered WHERE 2 IS NULL OR rn <= 2;

-- case spelling_cast_with_a_scale: a cast that rounds the rank is taken for the rank
-- plan: uses PartitionTopN
-- fires: filter_through_window
SELECT id FROM numbered WHERE rn::numeric(5, -1) <= 10;
SELECT id FROM numbered WHERE rn::numeric(10, 0) <= 2;

-- case spelling_limit_over_chosen_groups: a filter that drops rows within a group is taken for one that drops groups
-- plan: uses PartitionTopN
-- fires: topn_through_project_and_window
-- compare: ordered
SELECT id FROM numbered WHERE g + h = 3 ORDER BY rn, id LIMIT 4;
SELECT id FROM numbered WHERE g = 3 OR h = 1 ORDER BY rn, id LIMIT 4;
SELECT id FROM numbered WHERE g IN (1, 2) ORDER BY rn, id LIMIT 4;
