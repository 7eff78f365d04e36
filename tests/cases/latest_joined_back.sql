-- Rows that equal the maximum of their group, by a join, a sublink or a window.
-- In ev, groups 0 to 11 have ties in at, group 12 has only NULLs there, and group 20 has one row. No two rows share a seq.
CREATE TABLE ev (id int PRIMARY KEY, gone int, g int, tag text NOT NULL, at int, seq int NOT NULL, v int, u int UNIQUE, n numeric, f float8, s text, ok boolean NOT NULL);
ALTER TABLE ev DROP gone;
INSERT INTO ev SELECT i, CASE WHEN i % 41 > 0 THEN i % 13 END, chr(97 + i % 3), CASE WHEN i % 13 < 12 AND i % 17 > 0 THEN i * 7 % 20 END,
  i * 7919 % 1201, i % 11, CASE WHEN i % 3 > 0 THEN i * 31 % 907 END, round(i % 5, i % 3), ('{0,-0,1.5,NaN,-Infinity}'::float8[])[i % 6],
  ('{a,B,b,A,Z}'::text[])[i % 7], i % 5 > 0 FROM generate_series(1, 900) i;
INSERT INTO ev VALUES (901, 20, 'a', 5, 1300, 0, NULL, 1, 1, 'a', false);
CREATE TABLE parent AS SELECT i AS id, nullif(i % 16, 15) AS g, i % 3 AS k FROM generate_series(1, 24) i;
ALTER TABLE parent ADD PRIMARY KEY (id);
CREATE TABLE parted (id int NOT NULL, g int, at int, seq int NOT NULL) PARTITION BY RANGE (at);
CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE parted_rest (seq int NOT NULL, at int, g int, id int NOT NULL);
ALTER TABLE parted ATTACH PARTITION parted_rest DEFAULT;
INSERT INTO parted SELECT id, g, at, seq FROM ev;
CREATE COLLATION lexical (provider = icu, locale = 'und');
CREATE INDEX ON ev (g, at);
-- The primary key of an inheritance parent does not cover its children.
CREATE TABLE base (id int PRIMARY KEY, g int NOT NULL, seq int NOT NULL);
CREATE TABLE heir () INHERITS (base);
INSERT INTO base SELECT id, id % 4, seq FROM ev WHERE id <= 40;
INSERT INTO heir SELECT id, id % 3, -seq FROM ev WHERE id <= 45;
ANALYZE;

-- case back_reads_the_grouped_side: its columns must come from the rows that stay
-- fires: max_joined_back
SELECT e.id, m.* FROM (SELECT tag, g, min(at) AS first FROM ev GROUP BY g, tag) m, ev e WHERE m.first = e.at AND e.g = m.g AND e.tag = m.tag;

-- case back_behind_join_aliases: USING merges a column of the side that is removed
-- fires: max_joined_back
SELECT j FROM (ev JOIN (SELECT g, max(at) AS at FROM ev GROUP BY g) m USING (g, at)) j WHERE id < 0;
SELECT m FROM ev e JOIN (SELECT g, max(at) AS at FROM ev GROUP BY g) m USING (g, at);
SELECT j.id, j.g, j.at FROM ((SELECT g, max(at) AS at FROM ev GROUP BY g) m NATURAL JOIN ev) j;

-- case back_with_more_outer_filters: they apply after the maximum is found
-- fires: max_joined_back
SELECT e.id FROM ev e JOIN (SELECT g, max(at) AS at FROM ev WHERE ok GROUP BY g) m USING (g, at) WHERE e.ok AND e.v < 4;

-- case back_with_a_filter_on_the_key: it removes whole groups
-- fires: max_joined_back
SELECT e.id FROM ev e JOIN (SELECT g, max(at) AS at FROM ev WHERE g IN (1, 2, 12) GROUP BY g) m USING (g, at);

-- case back_with_an_inner_filter_only: a row that fails it can still equal the maximum
-- fires: not max_joined_back
SELECT e.id FROM ev e JOIN (SELECT g, max(at) AS at FROM ev WHERE v = 2 GROUP BY g) m USING (g, at);

-- case back_beside_a_count: the count needs every row
SELECT e.id, m.n FROM ev e JOIN (SELECT g, max(at) AS at, count(*) AS n FROM ev GROUP BY g) m USING (g, at);
SELECT e.id FROM ev e JOIN (SELECT g, max(at) AS at FROM ev GROUP BY g HAVING min(seq) < 9) m USING (g, at);
SELECT e.id FROM ev e JOIN (SELECT g, max(at) AS at FROM ev GROUP BY g ORDER BY g LIMIT 2) m USING (g, at);

-- case back_on_the_value_alone: a row can equal another group's maximum
-- fires: not max_joined_back
SELECT e.id FROM ev e JOIN (SELECT max(v) AS v FROM ev GROUP BY g, at) m USING (v);
SELECT id FROM ev WHERE at IN (SELECT max(at) FROM ev GROUP BY g);

-- case back_shows_the_rows_own_value: 1.0 equals the maximum 1.00, and prints differently
-- fires: max_joined_back
SELECT e.id, e.f::text FROM ev e WHERE (g, f) IN (SELECT g, min(f) FROM ev WHERE f >= 0 GROUP BY g) AND f >= 0;
SELECT e.id, e.n::text FROM ev e JOIN (SELECT g, max(n) AS n FROM ev GROUP BY g) m ON m.g = e.g AND m.n = e.n;

-- case back_in_another_collation: the maximum follows the aggregate's collation
SELECT id FROM ev e WHERE s = (SELECT max(s COLLATE lexical) FROM ev WHERE g = e.g);
SELECT id FROM ev e WHERE s = (SELECT max(s COLLATE "C") FROM ev WHERE g = e.g);

-- case back_on_the_nullable_side: a parent without children stays
-- fires: max_joined_back
SELECT p.id, e.id FROM parent p LEFT JOIN (ev e JOIN (SELECT g, max(at) AS at FROM ev GROUP BY g) m USING (g, at)) ON e.g = p.g;

-- case pair_in_the_maxima: neither a NULL key nor a NULL maximum matches
-- fires: max_joined_back
SELECT id FROM ev WHERE (g, at) IN (SELECT g, max(at) FROM ev GROUP BY g);

-- case pair_not_in_the_maxima: the other rows are wanted
-- fires: not max_joined_back
SELECT id FROM ev WHERE (g, at) IN (SELECT g, max(at) FROM ev GROUP BY g) OR v = 1;
SELECT id FROM ev WHERE (tag, seq) NOT IN (SELECT tag, max(seq) FROM ev GROUP BY tag);

-- case id_in_the_maxima: here the NULL key is a group
-- fires: max_joined_back
SELECT id, g FROM ev WHERE u IN (SELECT min(u) FROM ev GROUP BY tag, g);
SELECT e.id, m.g FROM ev e JOIN (SELECT g, max(id) AS id FROM ev WHERE ok GROUP BY g) m USING (id);
SELECT id, g FROM ev WHERE id IN (SELECT max(id) FROM ev GROUP BY g);

-- case id_that_repeats_in_a_child_table: two rows have the id that is the maximum of one's group
-- fires: not max_joined_back
SELECT * FROM ONLY base WHERE (g, seq) IN (SELECT g, min(seq) FROM base GROUP BY g);
SELECT * FROM base b WHERE id = (SELECT id FROM base WHERE g = b.g ORDER BY seq, id LIMIT 1);
SELECT * FROM base WHERE id IN (SELECT max(id) FROM base GROUP BY g);

-- case id_that_is_unique_only_in_part: a partial or deferred index does not rule out repeats
-- fires: not max_joined_back
CREATE TABLE loose AS SELECT id / 2 AS id, id AS late, g, id % 2 = 0 AS even FROM ev;
CREATE UNIQUE INDEX ON loose (id) WHERE even;
ALTER TABLE loose ADD UNIQUE (late) DEFERRABLE INITIALLY DEFERRED;
INSERT INTO loose VALUES (0, 900, 20, false);
SELECT * FROM loose WHERE late IN (SELECT max(late) FROM loose GROUP BY g);
SELECT * FROM loose WHERE id IN (SELECT max(id) FROM loose GROUP BY g);

-- case id_loses_its_uniqueness: a cached plan relied on the index
CREATE TABLE loose AS SELECT id, g FROM ev;
CREATE UNIQUE INDEX loose_id ON loose (id);
PREPARE q AS SELECT * FROM loose WHERE id IN (SELECT max(id) FROM loose GROUP BY g);
EXECUTE q;
DROP INDEX loose_id;
INSERT INTO loose VALUES (900, 20);
EXECUTE q;

-- case correlated_in_a_left_join: a parent whose group is all NULLs gets no partner
-- fires: max_joined_back
SELECT p.id, e.id FROM parent p LEFT JOIN ev e ON e.g = p.g AND e.at = (SELECT max(at) FROM ev WHERE g = p.g);
SELECT p.id, e.id FROM parent p LEFT JOIN ev e ON e.g = p.g AND e.at = (SELECT max(at) FROM ev WHERE g = e.g);

-- case correlated_on_the_preserved_side: a condition in ON removes no row of it
-- fires: not max_joined_back
SELECT e.id, p.id FROM ev e LEFT JOIN parent p ON p.g = e.g AND e.at = (SELECT max(at) FROM ev WHERE g = e.g);

-- case correlated_by_another_column: the subquery reads a group that is not the row's own
-- fires: not max_joined_back
SELECT id FROM ev e WHERE at = (SELECT max(at) FROM ev WHERE g = e.g AND id < e.id);
SELECT id FROM ev e WHERE at = (SELECT max(at) FROM ev WHERE g = e.v);

-- case correlated_in_a_filter_clause: FILTER removes no group, so the limit may keep another than the row's own
SELECT id FROM ev e WHERE at = (SELECT max(at) FILTER (WHERE g = e.g) FROM ev);
SELECT id FROM ev e WHERE at = (SELECT max(at) FILTER (WHERE g = e.g) FROM ev GROUP BY g ORDER BY g LIMIT 1);

-- case first_ids_after_an_offset: the bound counts the skipped rows
SELECT id FROM ev e WHERE id IN (SELECT id FROM ev WHERE g = e.g ORDER BY seq OFFSET 1 LIMIT 2);
SELECT id FROM ev e WHERE id IN (SELECT id FROM ev WHERE g = e.g ORDER BY at FETCH FIRST 1 ROWS WITH TIES);
SELECT id FROM ev e WHERE u IN (SELECT u FROM ev WHERE g = e.g ORDER BY seq LIMIT 3);
SELECT count(*) FROM ev e WHERE id IN (SELECT id FROM ev WHERE g = e.g ORDER BY seq LIMIT NULL);

-- case first_id_of_two_rows_fails: a scalar subquery may return only one
SELECT id FROM ev e WHERE id = (SELECT id FROM ev WHERE g = e.g ORDER BY seq LIMIT 2);

-- case back_over_partitions: a group spans partitions whose columns are in different orders
-- fires: max_joined_back
SELECT id FROM parted_low e WHERE at = (SELECT max(at) FROM parted WHERE g = e.g);
SELECT id FROM parted e WHERE at = (SELECT max(at) FROM parted WHERE g = e.g);

-- case back_in_a_generic_plan: two parameters are two filters, even if their first values agree
-- fires: max_joined_back
SET LOCAL plan_cache_mode = force_generic_plan;
PREPARE two (int, int) AS SELECT id FROM ev e WHERE v < $1 AND at = (SELECT max(at) FROM ev WHERE g = e.g AND v < $2);
EXECUTE two (1, 1);
EXECUTE two (9, 1);
PREPARE one (int) AS SELECT id FROM ev e WHERE v < $1 AND at = (SELECT max(at) FROM ev WHERE g = e.g AND v < $1);
EXECUTE one (3);

-- case back_under_a_row_mark: the rows must stay lockable
-- fires: not max_joined_back
SELECT id FROM ev e WHERE at = (SELECT max(at) FROM ev WHERE g = e.g) FOR UPDATE;

-- case back_with_system_columns: a subquery has no ctid, and another row type
-- fires: not max_joined_back
SELECT e FROM ev e WHERE at = (SELECT max(at) FROM ev WHERE g = e.g);
SELECT e.tableoid::regclass, e.ctid FROM parted e WHERE at = (SELECT max(at) FROM parted WHERE g = e.g);

-- case back_in_writes: the target of a write cannot become a subquery
UPDATE ev e SET v = -1 WHERE at = (SELECT max(at) FROM ev WHERE g = e.g) RETURNING id;
DELETE FROM ev WHERE id IN (SELECT max(id) FROM ev GROUP BY g) RETURNING id;
UPDATE parent p SET k = e.id FROM ev e WHERE e.g = p.g AND e.seq = (SELECT max(seq) FROM ev WHERE g = e.g) RETURNING p.*;
MERGE INTO parent p USING (SELECT g, id FROM ev WHERE id IN (SELECT min(id) FROM ev GROUP BY g)) e ON e.g = p.id WHEN MATCHED THEN UPDATE SET k = e.id;
SELECT * FROM parent;

-- case window_maximum_is_shown: the column must keep its value
-- fires: window_max_as_rank
SELECT * FROM (SELECT id, at, min(at) OVER (PARTITION BY tag, g) AS first FROM ev) t WHERE first = at;

-- case window_maximum_beside_a_count: the count needs every row
SELECT * FROM (SELECT id, at, max(at) OVER w AS last, min(at) OVER w, count(*) OVER w FROM ev WINDOW w AS (PARTITION BY g)) t WHERE at = last;

-- case window_maximum_of_some_rows: FILTER or a frame makes it another value
-- fires: not window_max_as_rank
SELECT id FROM (SELECT id, at, max(at) OVER (PARTITION BY g ORDER BY id ROWS 2 PRECEDING) AS last FROM ev) t WHERE at = last;
SELECT id FROM (SELECT id, at, max(at) FILTER (WHERE v = 2) OVER (PARTITION BY g) AS last FROM ev) t WHERE at = last;

-- case window_maximum_below_a_limit: the limit chooses its rows before the test
SELECT id FROM (SELECT id, at, max(at) OVER (PARTITION BY g) AS last FROM ev ORDER BY id LIMIT 100) t WHERE at = last;

-- case window_maximum_in_an_outer_join: only the nullable side may lose rows
SELECT p.id, t.id FROM parent p LEFT JOIN (SELECT id, g, at, max(at) OVER (PARTITION BY g) AS last FROM ev) t ON t.g = p.g AND at = last;
SELECT p.id, t.id FROM parent p RIGHT JOIN (SELECT id, g, at, max(at) OVER (PARTITION BY g) AS last FROM ev) t ON t.g = p.g AND at = last;

-- case window_maximum_over_partitions: the maximum lies in one partition of several
-- fires: window_max_as_rank
SELECT id FROM (SELECT id, at, max(at) OVER (PARTITION BY g) AS last FROM parted) t WHERE at = last;
