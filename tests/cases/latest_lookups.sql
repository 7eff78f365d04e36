-- Subqueries that fetch the first rows for each outer row, and SQL functions that PostgreSQL inlines.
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
CREATE INDEX ON ev (v, seq);
CREATE FUNCTION best(k int DEFAULT 2) RETURNS TABLE (id int, g int) LANGUAGE sql STABLE AS 'SELECT id, g FROM (SELECT id, g, row_number() OVER (PARTITION BY g ORDER BY seq) AS rn FROM ev) r WHERE rn <= k';
ANALYZE;

-- case lookup_by_inner_join: a parent without children goes, and the NULL key matches nothing
-- fires: lateral_limit
SELECT p.id, e.* FROM parent p, LATERAL (SELECT * FROM ev WHERE g = p.g AND ok ORDER BY at DESC, id LIMIT 2) e WHERE p.k < 2;

-- case lookup_as_a_scalar: a parent without children gets NULL
-- fires: lateral_limit
SELECT p.id, (SELECT id FROM ev WHERE g = p.g ORDER BY seq DESC LIMIT 1 OFFSET 1) FROM parent p;

-- case lookup_as_an_array: the elements keep their order
-- fires: lateral_limit
SELECT p.id, ARRAY(SELECT id FROM ev WHERE p.g + 1 = g AND tag = chr(97 + p.k) ORDER BY seq LIMIT 4) FROM parent p;
SELECT p.id, ARRAY(SELECT id FROM ev WHERE p.g = g AND at = p.k ORDER BY seq DESC LIMIT 4) FROM parent p;

-- case lookup_with_ties: all rows that tie with the last one come
-- fires: lateral_limit
SELECT p.id, e.id FROM parent p LEFT JOIN LATERAL (SELECT id FROM ev WHERE g = p.g ORDER BY at FETCH FIRST 2 ROWS WITH TIES) e ON true;

-- case lookup_by_a_key_of_another_type: a cast may merge values that the column tells apart
SELECT p.id, (SELECT id FROM ev WHERE g = p.g::bigint ORDER BY seq LIMIT 1) FROM parent p;
SELECT p.id, (SELECT id FROM ev WHERE n = p.k ORDER BY seq LIMIT 1) FROM parent p;
SELECT p.id, (SELECT id FROM ev WHERE f = p.k ORDER BY s COLLATE lexical, seq LIMIT 1) FROM parent p;
SELECT p.id, ARRAY(SELECT id FROM ev WHERE g / 2 = p.g ORDER BY seq LIMIT 2) FROM parent p;

-- case lookup_through_an_index: PostgreSQL's own plan reads only the rows that it returns
-- fires: not lateral_limit
SELECT p.id, (SELECT id FROM ev WHERE v = p.g ORDER BY seq LIMIT 1) FROM parent p;

-- case lookup_that_is_not_of_first_rows: DISTINCT, an aggregate or a window reads past the limit
SELECT p.id, ARRAY(SELECT DISTINCT at FROM ev WHERE g = p.g ORDER BY at LIMIT 2) FROM parent p;
SELECT p.id, ARRAY(SELECT count(*) FROM ev WHERE g = p.g GROUP BY at ORDER BY at LIMIT 2) FROM parent p;
SELECT p.id, ARRAY(SELECT count(*) OVER () FROM ev WHERE g = p.g ORDER BY seq LIMIT 2) FROM parent p;
SELECT p.id, ARRAY(SELECT generate_series(1, v - 7) FROM ev WHERE g = p.g ORDER BY seq LIMIT 2) FROM parent p;
SELECT p.id, ARRAY(SELECT e.id FROM ev e JOIN parent q ON q.id = e.at + 10 WHERE e.g = p.g ORDER BY seq LIMIT 2) FROM parent p;

-- case lookup_skips_unasked_keys: only group 0, which no parent has, divides by zero
SELECT p.id, (SELECT id / g FROM ev WHERE g = p.id ORDER BY seq LIMIT 1) FROM parent p;
SELECT p.id, (SELECT id FROM ev WHERE g = p.id ORDER BY seq / g, id LIMIT 1) FROM parent p;
SELECT p.id, (SELECT id FROM ev WHERE g = p.id AND seq / g > 50 ORDER BY seq LIMIT 1) FROM parent p;

-- case lookup_over_partitions: a key's rows lie in partitions whose columns are in different orders
-- fires: lateral_limit
SELECT p.id, e.* FROM parent p, LATERAL (SELECT * FROM parted WHERE g = p.g ORDER BY seq LIMIT 2) e;

-- case lookup_behind_a_view: the view's filter comes before the first rows are taken
-- fires: lateral_limit
CREATE VIEW good AS SELECT g AS key, id, seq FROM ev WHERE ok;
SELECT j.k, (SELECT id FROM good WHERE key = j.g ORDER BY seq LIMIT 1) FROM (parent a JOIN (SELECT g FROM parent) b USING (g)) j;

-- case lookup_in_a_generic_plan: a NULL limit is none, and limit plus offset can overflow
-- fires: lateral_limit
SET LOCAL plan_cache_mode = force_generic_plan;
PREPARE page (bigint, bigint) AS SELECT p.id, ARRAY(SELECT id FROM ev WHERE g = p.g ORDER BY seq LIMIT $1 OFFSET $2) FROM parent p;
EXECUTE page (1, 0);
EXECUTE page (3, 2);
EXECUTE page (NULL, 60);
EXECUTE page (2, NULL);
EXECUTE page (0, 0);
EXECUTE page (9223372036854775807, 60);
PREPARE first (int) AS SELECT p.id, ARRAY(SELECT id FROM ev WHERE g = p.g ORDER BY seq LIMIT $1) FROM parent p;
EXECUTE first (2);

-- case lookup_with_a_negative_limit_fails: the subquery's own LIMIT raises the error
SELECT p.id, ARRAY(SELECT id FROM ev WHERE g = p.g ORDER BY seq LIMIT -1) FROM parent p;

-- case lookup_in_a_correlated_block: the rows stored for one outer row do not serve the next
SELECT o.id, (SELECT sum((SELECT id FROM ev WHERE g = p.g AND at > o.id ORDER BY seq LIMIT 1)) FROM parent p) FROM parent o;

-- case lookup_in_a_recursive_query: each step asks for another key
WITH RECURSIVE walk (step, g) AS (SELECT 0, 1 UNION ALL SELECT step + 1, (SELECT v FROM ev WHERE g = w.g ORDER BY seq LIMIT 1) FROM walk w WHERE step < 6) SELECT * FROM walk;

-- case lookup_that_locks: a stored row cannot be locked
-- fires: not lateral_limit
SELECT p.id, e.id FROM parent p, LATERAL (SELECT id FROM ev WHERE g = p.g ORDER BY seq LIMIT 1 FOR UPDATE) e;

-- case lookup_with_system_columns: a CTE has no ctid, and another row type
-- fires: not lateral_limit
SELECT p.id, (SELECT e FROM ev e WHERE g = p.g ORDER BY seq LIMIT 1) FROM parent p;
SELECT p.id, (SELECT ctid FROM ev WHERE g = p.g ORDER BY seq LIMIT 1) FROM parent p;

-- case lookup_with_a_volatile_filter: it runs again for each parent
-- fires: not lateral_limit
SELECT p.id, (SELECT id FROM ev WHERE g = p.g AND random() < 2 ORDER BY seq LIMIT 1) FROM parent p;

-- case lookup_in_writes: the subquery must not see the statement's own changes
UPDATE parent p SET k = (SELECT id FROM ev WHERE g = p.g ORDER BY seq LIMIT 1) RETURNING *, (SELECT id FROM ev WHERE g = p.id ORDER BY seq LIMIT 1);
UPDATE ev e SET seq = -(SELECT seq FROM ev WHERE g = e.g ORDER BY seq DESC LIMIT 1) WHERE id < 40 AND g IS NOT NULL RETURNING id, seq;
INSERT INTO parent VALUES (1, 2, 0) ON CONFLICT (id) DO UPDATE SET k = (SELECT id FROM ev WHERE g = excluded.g ORDER BY seq, id LIMIT 1) RETURNING *;

-- case function_with_named_and_default_arguments: they must reach the body
-- fires: inline_sql_function
SELECT * FROM best(k => 3) WHERE g < 4;
SELECT b, b.id FROM best() b;
SELECT * FROM best() b (x, y) JOIN parent p ON p.g = b.y;

-- case function_for_each_outer_row: the argument is a lateral reference
SELECT p.id, b.* FROM parent p LEFT JOIN best(p.k) b ON b.g = p.g;
SELECT p.id, (SELECT sum(id) FROM best(p.k)) FROM parent p;

-- case function_in_a_generic_plan: the statement's $1 is not the function's
-- fires: inline_sql_function
SET LOCAL plan_cache_mode = force_generic_plan;
PREPARE q (int, int) AS SELECT * FROM best($2) WHERE g = $1;
EXECUTE q (5, 2);

-- case function_with_a_standard_body: it is stored parsed, and returns a row type with a dropped column
-- fires: inline_sql_function
CREATE FUNCTION newest() RETURNS SETOF ev LANGUAGE sql STABLE BEGIN ATOMIC SELECT * FROM ev e WHERE seq = (SELECT max(seq) FROM ev WHERE g = e.g); END;
SELECT * FROM newest();

-- case function_within_a_function: only the inner body has a rank
-- fires: inline_sql_function
CREATE FUNCTION best_ids(k int) RETURNS SETOF bigint LANGUAGE sql STABLE AS 'SELECT id FROM best(k + 1)';
SELECT * FROM best_ids(1);

-- case function_that_calls_itself_fails: inlining must end
CREATE FUNCTION endless(k int) RETURNS TABLE (id int, g int) LANGUAGE sql STABLE AS 'SELECT 1, 1';
CREATE OR REPLACE FUNCTION endless(k int) RETURNS TABLE (id int, g int) LANGUAGE sql STABLE AS 'SELECT DISTINCT ON (g) * FROM endless(k) ORDER BY g, id';
SELECT * FROM endless(1);

-- case function_with_nothing_to_rewrite: PostgreSQL inlines it as before
-- fires: not inline_sql_function
CREATE FUNCTION of_group(k int) RETURNS SETOF int LANGUAGE sql STABLE AS 'SELECT id FROM ev WHERE g = k';
SELECT * FROM of_group(2);

-- case function_with_ordinality: PostgreSQL does not inline it
-- fires: not inline_sql_function
SELECT count(*), max(ordinality) FROM best(2) WITH ORDINALITY;

-- case function_that_is_strict: a NULL argument gives no rows
-- fires: not inline_sql_function
CREATE FUNCTION firsts(k int) RETURNS SETOF int LANGUAGE sql STABLE STRICT AS 'SELECT DISTINCT ON (g) id FROM ev ORDER BY g, seq';
SELECT * FROM firsts(NULL);

-- case function_with_a_volatile_argument: it is computed once
-- fires: not inline_sql_function
CREATE SEQUENCE calls;
SELECT *, currval('calls') FROM best(nextval('calls')::int);

-- case function_with_its_own_settings: they decide which table the body names
-- fires: not inline_sql_function
CREATE SCHEMA other;
CREATE TABLE other.ev AS SELECT * FROM ev WHERE ok;
ALTER FUNCTION best SET search_path = other;
SELECT * FROM best(1);

-- case function_with_polymorphic_types: the call decides the types and the collation in the body
CREATE FUNCTION first_above(lowest anyelement) RETURNS TABLE (id int, lowest anyelement) LANGUAGE sql STABLE AS 'SELECT DISTINCT ON (g) id, $1 FROM ev ORDER BY g, seq';
SELECT * FROM first_above(1.50);
CREATE FUNCTION first_after(word text) RETURNS SETOF int LANGUAGE sql STABLE AS 'SELECT DISTINCT ON (g) id FROM ev WHERE word < ''a'' OR ok ORDER BY g, seq';
SELECT * FROM first_after('B' COLLATE "C");
SELECT * FROM first_after('B' COLLATE lexical);

-- case function_with_a_column_list: the caller names the types of the record
CREATE FUNCTION firsts() RETURNS SETOF record LANGUAGE sql STABLE AS 'SELECT DISTINCT ON (g) id, tag FROM ev ORDER BY g, seq';
SELECT * FROM firsts() AS (a bigint, b varchar);
SELECT * FROM ROWS FROM (firsts() AS (a int, b text), generate_series(1, 0));

-- case function_in_writes: a row mark on a function is not one on its tables
UPDATE parent p SET k = b.id FROM best(1) b WHERE b.g = p.g RETURNING p.*;
SELECT p.id, b.id FROM parent p JOIN best(1) b USING (g) FOR UPDATE;
WITH ev AS (DELETE FROM parent RETURNING id) SELECT * FROM best(1) JOIN ev USING (id);

-- case function_with_an_argument_that_raises: no row of the body needs it
SELECT p.id, b.id FROM parent p, best(2 / p.k) b WHERE p.k <> 0;
SELECT * FROM best((SELECT max(k) FROM parent));
