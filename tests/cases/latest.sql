-- Other spellings of "the first rows of each group". Groups 0 to 11 have ties in at; group 12 has only NULLs there.
-- The files latest_*.sql go through each rule in detail.
CREATE TABLE ev (id int PRIMARY KEY, g int, tag text NOT NULL, at int, seq int NOT NULL, v int, f float8, ok boolean NOT NULL);
INSERT INTO ev SELECT i, CASE WHEN i % 41 > 0 THEN i % 13 END, chr(97 + i % 3) || chr(65 + i % 2 * 32),
  CASE WHEN i % 13 < 12 AND i % 17 > 0 THEN i * 7 % 50 END, i * 7919 % 6007, i % 11,
  CASE WHEN i % 500 = 0 THEN 'NaN'::float8 WHEN i % 7 > 0 THEN i % 90 END, i % 5 > 0 FROM generate_series(1, 6000) i;
INSERT INTO ev VALUES (6001, 20, 'aA', 5, 6100, 0, 1, false);
CREATE INDEX ON ev (g, at);
CREATE INDEX ON ev (g, seq DESC);
CREATE INDEX ON ev (g, f);
CREATE INDEX ON ev (tag, g, id);
CREATE TABLE parent AS SELECT nullif(i % 16, 15) AS g, i AS id, i % 3 AS n FROM generate_series(1, 24) i;
CREATE TABLE nothing (g int, at int);
CREATE INDEX ON nothing (g, at);
ANALYZE;

-- case extreme_skips_nulls: NULLs sort last in the index, so the last entry of a group is not its maximum
-- fires: min_max_by_index
SELECT g, min(at) FROM ev GROUP BY g;
SELECT g, max(at) FROM ev GROUP BY g;

-- case extreme_both_ends: one group needs two descents, and a group of NULLs must still appear
-- fires: min_max_by_index
SELECT g, min(at), max(at), max(at) - min(at) FROM ev GROUP BY g;

-- case extreme_beside_other_aggregates: these need every row
-- fires: not min_max_by_index
SELECT g, max(seq), count(*) FROM ev GROUP BY g;
SELECT g, max(seq) FROM ev GROUP BY g HAVING sum(v) > 2200;
SELECT g, max(seq) FROM ev GROUP BY g ORDER BY count(*), g LIMIT 3;

-- case extreme_with_filters: WHERE removes a group, and FILTER only its value
-- fires: min_max_by_index
SELECT g, max(seq) FILTER (WHERE ok) FROM ev GROUP BY g;
SELECT g, max(seq) FROM ev WHERE ok AND seq < 3000 GROUP BY g HAVING max(seq) > 2990;

-- case extreme_over_grouping_sets: the total row appears even over no input
SELECT g, max(seq) FROM ev GROUP BY ROLLUP (g);
SELECT g, max(at) FROM nothing GROUP BY ROLLUP (g);
SELECT g, max(at) FROM nothing GROUP BY g;

-- case extreme_by_name_only: an aggregate is no maximum because it is called max
-- fires: not min_max_by_index
CREATE SCHEMA other;
CREATE AGGREGATE other.max(int) (sfunc = int4pl, stype = int);
SELECT g, other.max(seq) FROM ev GROUP BY g;

-- case extreme_with_pinned_and_listed_keys: the leading index column is fixed, and the list has repeats and absent keys
-- fires: min_max_by_index
SELECT g, max(id) FROM ev WHERE tag = 'aA' AND g = ANY ('{3,3,NULL,99,20,1}') GROUP BY g;

-- case distinct_keys: NULL is a value for DISTINCT, and none for count
-- fires: loose_index_scan
SELECT DISTINCT tag, g FROM ev;
SELECT g FROM ev GROUP BY g;
SELECT DISTINCT g FROM ev;

-- case distinct_aggregates: a count beside them needs every row
-- fires: loose_index_scan
SELECT count(DISTINCT g), count(*) FROM ev;
SELECT count(DISTINCT g) FROM nothing;
SELECT tag, count(DISTINCT g), array_agg(DISTINCT g) FROM ev GROUP BY tag;
SELECT count(DISTINCT g) FROM ev;

-- case joined_back_keeps_ties: every row with the maximum joins, and neither a NULL key nor a NULL maximum does
-- fires: max_joined_back
SELECT e.id FROM ev e JOIN (SELECT g, max(at) AS at FROM ev GROUP BY g) m USING (g, at);

-- case joined_back_with_different_filters: a filter on one side says nothing about the other
SELECT e.id FROM ev e JOIN (SELECT g, max(at) AS at FROM ev GROUP BY g) m USING (g, at) WHERE NOT e.ok;
SELECT e.id FROM ev e JOIN (SELECT g, max(at) AS at FROM ev WHERE NOT ok GROUP BY g) m USING (g, at);
SELECT e.id, m.at FROM ev e LEFT JOIN (SELECT g, max(at) AS at FROM ev GROUP BY g) m USING (g, at) WHERE e.id < 200;

-- case correlated_maximum: a row with a NULL key or value finds nothing, although it ranks first
-- fires: max_joined_back
SELECT id FROM ev e WHERE at = (SELECT max(at) FROM ev WHERE g = e.g);

-- case correlated_first_row: a descending sort puts NULLs first, where max ignores them
-- fires: max_joined_back
SELECT id FROM ev e WHERE id = (SELECT id FROM ev WHERE g = e.g ORDER BY at DESC, id LIMIT 1) AND id < 900;
SELECT id FROM ev e WHERE id IN (SELECT id FROM ev WHERE g = e.g ORDER BY seq DESC LIMIT 2);

-- case no_newer_row: every row with a NULL key or value survives, since nothing compares as newer
-- fires: not no_newer_row
SELECT count(*), sum(id) FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND n.at > e.at);
SELECT count(*), sum(id) FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND n.at >= e.at AND n.id <> e.id);

-- case no_newer_row_without_nulls: here it is a plain rank
-- fires: no_newer_row
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq);

-- case first_of_an_ordered_array: the first element may be NULL, and the second may not exist
-- fires: first_of_array_agg
SELECT g, (array_agg(at ORDER BY seq DESC))[1], (array_agg(id ORDER BY seq DESC))[2], (array_agg(id ORDER BY seq DESC))[1:3] FROM ev GROUP BY g;

-- case distinct_first_value: one row of each partition decides
-- fires: distinct_first_value
SELECT DISTINCT g, first_value(id) OVER (PARTITION BY g ORDER BY seq DESC) FROM ev;

-- case distinct_other_values: under the default frame last_value differs from row to row, and so may another column
-- fires: not distinct_first_value
SELECT count(*) FROM (SELECT DISTINCT g, last_value(id) OVER (PARTITION BY g ORDER BY seq) FROM ev) d;
SELECT DISTINCT g, ok, first_value(id) OVER (PARTITION BY g ORDER BY seq) FROM ev;
SELECT count(*) FROM (SELECT DISTINCT g, first_value(id) OVER (PARTITION BY g ORDER BY seq ROWS 1 PRECEDING) FROM ev) d;

-- case equals_the_partitions_maximum: NULLs never match, but the NULL key is a partition
-- fires: window_max_as_rank
SELECT id FROM (SELECT id, at, max(at) OVER (PARTITION BY g) AS newest FROM ev) t WHERE at = newest;

-- case equals_a_running_maximum: an ORDER BY makes it another question
-- fires: not window_max_as_rank
SELECT id FROM (SELECT id, seq, max(seq) OVER (PARTITION BY g ORDER BY id) AS best FROM ev) t WHERE seq = best;
SELECT count(*) FROM (SELECT v, max(at) OVER (PARTITION BY g) AS newest FROM ev) t WHERE v * 7 = newest;

-- case pivot_of_ranks: group 20 has no second row, and must still appear
-- fires: pivot_of_ranks
SELECT g, max(CASE WHEN rn = 2 THEN id END), sum(v) FILTER (WHERE rn <= 3)
FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY seq) AS rn FROM ev) r GROUP BY g;

-- case lateral_limit: parents repeat, one has a NULL key, and some have no children
-- fires: lateral_limit
SELECT p.id, e.id FROM parent p LEFT JOIN LATERAL (SELECT id FROM ev WHERE v = p.g ORDER BY seq DESC OFFSET 1 LIMIT 2) e ON true;

-- case lateral_limit_depends_on_the_parent: the count, the order or another condition reads the outer row
-- fires: not lateral_limit
SELECT p.id, e.id FROM parent p, LATERAL (SELECT id FROM ev WHERE v = p.g ORDER BY seq LIMIT p.n) e;
SELECT p.id, e.id FROM parent p, LATERAL (SELECT id FROM ev WHERE v = p.g ORDER BY abs(seq - p.id * 100), id LIMIT 1) e;
SELECT p.id, e.id FROM parent p, LATERAL (SELECT id FROM ev WHERE v = p.g AND seq > p.id * 100 ORDER BY seq LIMIT 1) e;

-- case window_in_an_inlined_function: PostgreSQL inlines the body after the planner hook has run
-- plan: uses PartitionTopN
-- fires: inline_sql_function
CREATE FUNCTION best(k int) RETURNS SETOF int LANGUAGE sql STABLE AS 'SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY v ORDER BY seq) AS rn FROM ev) r WHERE rn <= k';
SELECT * FROM best(2);

-- case inlined_function_keeps_its_checks_fails: the body needs the caller's rights, and a new body must reach a cached plan
CREATE FUNCTION best(k int) RETURNS SETOF int LANGUAGE sql STABLE AS 'SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY v ORDER BY seq) AS rn FROM ev) r WHERE rn <= k';
PREPARE p AS SELECT * FROM best(1);
EXECUTE p;
CREATE OR REPLACE FUNCTION best(k int) RETURNS SETOF int LANGUAGE sql STABLE AS 'SELECT 7';
EXECUTE p;
CREATE ROLE case_ann;
REVOKE EXECUTE ON FUNCTION best FROM PUBLIC;
SET LOCAL ROLE case_ann;
SELECT * FROM best(1);

-- case duplicates_are_deleted: the rows past the bound are the ones that are wanted
DELETE FROM ev WHERE id IN (SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY seq / 2 ORDER BY id DESC) AS rn FROM ev) r WHERE rn > 1);
SELECT count(*), sum(id) FROM ev;

-- case self_join_keeps_column_checks_fails: the reference that a rewrite removes named a forbidden column
CREATE ROLE case_ann;
GRANT SELECT (id, tag, seq) ON ev TO case_ann;
SET LOCAL ROLE case_ann;
SELECT e.id FROM ev e JOIN (SELECT tag, max(seq) AS seq, max(v) FROM ev GROUP BY tag) m USING (tag, seq);

-- case table_of_1600_columns: the subquery in its place has every column, and a rank more
DO $$ BEGIN EXECUTE 'CREATE TABLE wide (id int, g int, at int' || (SELECT string_agg(', c' || i || ' int', '') FROM generate_series(4, 1600) i) || ')'; END $$;
INSERT INTO wide SELECT id, g, at FROM ev WHERE id <= 100;
CREATE INDEX ON wide (g, at);
SELECT g, min(at), max(at) FROM wide GROUP BY g;
SELECT DISTINCT g FROM wide;
SELECT id FROM wide e WHERE at = (SELECT max(at) FROM wide WHERE g = e.g);
SELECT id FROM wide e WHERE NOT EXISTS (SELECT FROM wide n WHERE n.g = e.g AND n.at > e.at);
SELECT g, (array_agg(id ORDER BY at, id))[2] FROM wide GROUP BY g;
SELECT p.id, ARRAY(SELECT id FROM wide WHERE at = p.id ORDER BY id LIMIT 2) FROM parent p;

-- case table_with_odd_columns: unread ones have no equality, a NOT NULL domain, or a name that a rewrite uses
CREATE DOMAIN required AS int NOT NULL;
CREATE TABLE odd AS SELECT id, g, at, 1::required AS d, '{}'::json AS j, point(1, 2) AS ranked, 1 AS rank, 2 AS row_number FROM ev WHERE id <= 100;
CREATE INDEX ON odd (g, at);
SELECT g, min(at), max(at) FROM odd GROUP BY g;
SELECT DISTINCT g FROM odd;
SELECT id FROM odd e WHERE at = (SELECT max(at) FROM odd WHERE g = e.g);
SELECT id FROM odd e WHERE NOT EXISTS (SELECT FROM odd n WHERE n.g = e.g AND n.at > e.at);
SELECT g, (array_agg(id ORDER BY at, id))[2] FROM odd GROUP BY g;
SELECT p.id, ARRAY(SELECT id FROM odd WHERE at = p.id ORDER BY id LIMIT 2) FROM parent p;

-- case table_with_a_virtual_column: its expression raises in rows that no query reads it from
-- needs: 18
CREATE TABLE computed (id int, g int, at int, ratio int GENERATED ALWAYS AS (100 / (id - 7)) VIRTUAL, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL);
INSERT INTO computed SELECT id, g, at FROM ev WHERE id <= 100;
CREATE INDEX ON computed (g, at);
SELECT g, min(at), max(at) FROM computed GROUP BY g;
SELECT DISTINCT g FROM computed;
SELECT twice FROM computed e WHERE at = (SELECT max(at) FROM computed WHERE g = e.g);
SELECT twice FROM computed e WHERE NOT EXISTS (SELECT FROM computed n WHERE n.g = e.g AND n.at > e.at);
SELECT g, (array_agg(twice ORDER BY at, id))[2] FROM computed GROUP BY g;
SELECT p.id, ARRAY(SELECT twice FROM computed WHERE at = p.id ORDER BY id LIMIT 2) FROM parent p;

-- case table_with_an_heir: the child has more columns, no index, and rows that ONLY leaves out
CREATE TABLE base AS SELECT id, g, at FROM ev WHERE id <= 100;
CREATE INDEX ON base (g, at);
CREATE TABLE heir (more text) INHERITS (base);
INSERT INTO heir SELECT id, g, at + 3 FROM ev WHERE id BETWEEN 101 AND 200;
SELECT g, min(at), max(at) FROM base GROUP BY g;
SELECT DISTINCT g FROM base;
SELECT id FROM base e WHERE at = (SELECT max(at) FROM base WHERE g = e.g);
SELECT id FROM base e WHERE NOT EXISTS (SELECT FROM base n WHERE n.g = e.g AND n.at > e.at);
SELECT g, (array_agg(id ORDER BY at, id))[2] FROM base GROUP BY g;
SELECT p.id, ARRAY(SELECT id FROM base WHERE at = p.id ORDER BY id LIMIT 2) FROM parent p;
SELECT id FROM base e WHERE NOT EXISTS (SELECT FROM ONLY base n WHERE n.g = e.g AND n.at > e.at);

-- case spellings_in_a_scroll_cursor: it must still move backward
DECLARE ends SCROLL CURSOR FOR SELECT g, min(at), max(at) FROM ev GROUP BY g ORDER BY g;
FETCH 5 FROM ends;
FETCH BACKWARD 3 FROM ends;
DECLARE lookups SCROLL CURSOR FOR SELECT id, (SELECT id FROM ev WHERE v = p.g ORDER BY seq LIMIT 1) FROM parent p;
FETCH 5 FROM lookups;
FETCH BACKWARD 3 FROM lookups;

-- case cursor_stays_updatable: WHERE CURRENT OF needs a plain scan of the table
DECLARE newest CURSOR FOR SELECT tag FROM ev e WHERE tag = 'aA' AND seq = (SELECT max(seq) FROM ev WHERE tag = e.tag);
FETCH newest;
UPDATE ev SET v = -1 WHERE CURRENT OF newest RETURNING id;
