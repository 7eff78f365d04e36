-- Expressions that PostgreSQL evaluates earlier, later or less often than the query's text suggests.
CREATE TABLE raw (id int, kind text, val text, d int);
INSERT INTO raw SELECT i, CASE WHEN i % 3 = 0 THEN 'word' ELSE 'num' END, CASE WHEN i % 3 = 0 THEN 'w' || i ELSE i::text END, i % 3 FROM generate_series(1, 90) i;
CREATE TABLE clean AS SELECT id FROM raw, generate_series(1, 20) WHERE kind = 'num';
CREATE TABLE one AS SELECT 4 AS n;
CREATE TABLE secret (id int);
CREATE FUNCTION parsed() RETURNS TABLE (id int, n int) LANGUAGE sql STABLE AS 'SELECT id, val::int FROM raw JOIN clean USING (id)';
CREATE FUNCTION parsed_raw() RETURNS TABLE (id int, val text) LANGUAGE sql STABLE AS 'SELECT id, val FROM raw JOIN clean USING (id)';
CREATE FUNCTION slow_nonzero(int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE COST 50 AS 'BEGIN RETURN $1 <> 0; END';
CREATE DOMAIN present AS int NOT NULL;
CREATE VIEW quotients AS SELECT id, d, 6 / d AS q FROM raw WHERE id > 1;
CREATE VIEW sums AS SELECT d, count(*) AS n, sum(6 / d) AS q FROM raw GROUP BY d;
ANALYZE;

-- case hidden_case_guards_a_view_column: sharing computes a column for rows on which its reader's CASE or FILTER skips it
-- fires: share_repeated_subquery
SELECT CASE WHEN d <> 0 THEN q END FROM quotients UNION ALL SELECT CASE WHEN d = 1 THEN q END FROM quotients;
SELECT sum(q) FILTER (WHERE d = 1) FROM quotients UNION ALL SELECT sum(q) FILTER (WHERE d = 2) FROM quotients;
WITH c AS (SELECT d, 6 / d AS q FROM raw) SELECT sum(CASE WHEN d <> 0 THEN q END) FROM c;
CREATE VIEW per_group AS SELECT d, 6 / d AS q FROM (SELECT d FROM raw GROUP BY d) g;
SELECT CASE WHEN d <> 0 THEN q END FROM per_group UNION ALL SELECT CASE WHEN d = 1 THEN q END FROM per_group;

-- case hidden_unused_expression_over_a_view_column: a column counts as used although only an unused expression reads it
SELECT n FROM (SELECT n, coalesce(q, 0) + 1 FROM sums) a UNION ALL SELECT n FROM (SELECT n, coalesce(q, 1) + 1 FROM sums) b;
WITH c AS (SELECT count(*) AS n, sum(6 / d) AS q FROM raw) SELECT n FROM (SELECT n, coalesce(q, 0) + 1 FROM c LIMIT 1) a;

-- case hidden_unused_sublink_column: sharing plans a subquery that nothing reads, and so checks its privileges
-- fires: not share_repeated_subquery
CREATE ROLE case_ann;
GRANT SELECT ON raw TO case_ann;
SET LOCAL ROLE case_ann;
SELECT a.n, b.n FROM (SELECT count(*) AS n, EXISTS (SELECT FROM secret) FROM raw) a, (SELECT count(*) AS n, EXISTS (SELECT FROM secret) FROM raw) b;

-- case hidden_inlined_function: a filter or a copy enters the body of a SQL function that PostgreSQL inlines
-- fires: not filter_into_producer, not inline_cte_reader
WITH c AS (SELECT * FROM parsed()) SELECT (SELECT count(*) FROM c WHERE n = 4), (SELECT count(*) FROM c WHERE n = 5);
WITH c AS (SELECT * FROM parsed_raw()) SELECT (SELECT count(*) FROM c WHERE val::int = 4), (SELECT count(*) FROM c WHERE val::int = 5);

-- case hidden_virtual_column: a moved filter computes a virtual column for rows that the producer's join removes
DO $$ BEGIN EXECUTE 'CREATE TABLE ratio (id int, d int, q int' || CASE WHEN current_setting('server_version_num')::int >= 180000 THEN ' GENERATED ALWAYS AS (6 / d) VIRTUAL)' ELSE ')' END; END $$;
INSERT INTO ratio (id, d) SELECT id, d FROM raw;
WITH c AS (SELECT id, q FROM ratio JOIN clean USING (id)) SELECT (SELECT count(*) FROM c WHERE q = 6), (SELECT count(*) FROM c WHERE q = 3);

-- case hidden_guard_stays_behind: in a copy, a reader's division goes further down than its guard, or runs before it
-- fires: inline_cte_reader
WITH c AS (SELECT d, sum(d) AS s FROM raw GROUP BY d) SELECT d FROM c WHERE s > 0 AND 6 / d > 3 UNION ALL SELECT d FROM c;
WITH c AS (SELECT d, (d + 0.0 + 0.0 + 0.0 + 0.0) <> 0 AS ok FROM raw) SELECT d FROM c WHERE ok AND 6 / d > 3 UNION ALL SELECT d FROM c;

-- case hidden_with_keeps_a_subquery_apart: once its WITH is gone, a subquery is merged into a join that reaches its cast too early
SELECT count(*), rank() OVER (ORDER BY 1) FROM (WITH c AS (SELECT id FROM clean) SELECT val::int AS n FROM raw JOIN c USING (id)) s JOIN one USING (n);
SELECT count(*) FROM (WITH c AS (SELECT id FROM clean) SELECT val::int AS n FROM raw JOIN c USING (id) WHERE EXISTS (SELECT FROM c)) s JOIN one USING (n);

-- case hidden_names_in_whole_rows: subqueries that differ only in the column names of a whole row are merged
-- fires: not share_repeated_subquery
SELECT (SELECT max(to_jsonb(s)::text) FROM (SELECT id AS x FROM raw) s), (SELECT max(to_jsonb(s)::text) FROM (SELECT id AS y FROM raw) s);
SELECT (SELECT max(to_jsonb(s)::text) FROM (SELECT id FROM raw) s (x)), (SELECT max(to_jsonb(s)::text) FROM (SELECT id FROM raw) s (y));
SELECT (SELECT max(to_jsonb(s)::text) FROM raw, (VALUES (1), (2)) s (x)), (SELECT max(to_jsonb(s)::text) FROM raw, (VALUES (1), (2)) s (y));

-- case hidden_pruned_domain: the NULL that stands for an unused column meets a domain's constraint
WITH c AS (SELECT id, d::present AS p FROM raw) SELECT count(*) FROM (SELECT a.id, a.p::int::present FROM c a JOIN c b USING (id) OFFSET 0) x;
CREATE FUNCTION run_rewritten(query text) RETURNS bigint LANGUAGE plpgsql AS 'DECLARE n bigint; BEGIN EXECUTE winnow.rewrite(query) INTO n; RETURN n; END';
SELECT run_rewritten('WITH c AS (SELECT id, d::present AS p FROM raw) SELECT count(*) FROM c a JOIN c b USING (id)');

-- case hidden_filter_on_an_aggregate: a filter that follows the aggregates still shields a division above them
-- plan: uses SharedCteScan
-- fires: share_repeated_subquery
CREATE VIEW shares AS SELECT d, sum(d) AS s, 6 / sum(d) AS q FROM raw GROUP BY d;
SELECT q FROM shares WHERE s > 0 UNION ALL SELECT q FROM shares WHERE s > 1;
CREATE VIEW products AS SELECT d, sum(id * d) AS s FROM raw GROUP BY d;
SELECT * FROM products WHERE s = (SELECT max(s) FROM products);

-- case hidden_guarded_ratio: a division is taken for safe although NULLIF guards against another value
-- plan: uses SharedCteScan
-- fires: share_repeated_subquery
CREATE VIEW unguarded AS SELECT d, avg(id) / nullif(sum(d), 1) AS q FROM raw GROUP BY d;
SELECT a.q, b.q FROM unguarded a, unguarded b WHERE a.d = 1 AND b.d + 1 = 3;
CREATE VIEW guarded AS SELECT d, round(avg(id) / nullif(sum(d), 0), 2) AS q FROM raw GROUP BY d;
SELECT a.q, b.q FROM guarded a, guarded b WHERE a.d = 1 AND b.d + 1 < 3;

-- case hidden_filter_through_another_type: PostgreSQL carries a constant across a join of two types, and skips the other groups
-- fires: filter_through_window
CREATE TABLE wide AS SELECT i::bigint AS d FROM generate_series(0, 2) i;
SELECT a.q, b.q FROM wide w JOIN sums a ON a.d = w.d JOIN sums b ON b.d = w.d WHERE w.d = 1;
WITH c AS (SELECT id, d FROM raw) SELECT count(*) FROM wide w JOIN c a ON a.d = w.d JOIN c b ON b.d = w.d WHERE w.d = 4294967297;
SELECT x.id FROM one JOIN (SELECT id, row_number() OVER (PARTITION BY d ORDER BY id) AS rn FROM raw) x ON x.rn = one.n WHERE one.n = 4;

-- case hidden_sublink_is_printed: the parameter that stands for a subquery's result trips an assertion in winnow.explain
SELECT count(*) > 0 FROM winnow.explain('SELECT DISTINCT ON (d) id FROM raw WHERE id IN (SELECT id FROM clean)');

-- case hidden_rows_past_the_bound: a row that a cut lets through is computed in place of the one at which stock stops
-- plan: uses PartitionTopN
-- fires: filter_through_window
CREATE TABLE version (g int, age int, val text);
INSERT INTO version SELECT g, age, (age % 2)::text FROM generate_series(1, 3) age, generate_series(1, 9000) g ORDER BY g, age;
INSERT INTO version SELECT g, 4, 'junk' FROM generate_series(9000, 1, -1) g;
INSERT INTO version SELECT g, age, (age % 2)::text FROM generate_series(5, 9) age, generate_series(1, 9000) g WHERE g % 2 = 0;
CREATE TABLE part_1 AS SELECT * FROM version WHERE age <= 3;
CREATE TABLE part_2 () INHERITS (part_1);
INSERT INTO part_2 SELECT * FROM version WHERE age > 3;
CREATE INDEX ON part_1 (g, age);
CREATE INDEX ON part_2 (g, age);
ANALYZE version, part_1, part_2;
SELECT sum(n) FROM (SELECT val::int AS n, row_number() OVER (PARTITION BY g ORDER BY age) AS rn FROM version) x WHERE rn = 1;
SELECT sum(n) FROM (SELECT 6 / (age % 2 - lag(age % 2) OVER w) AS n, row_number() OVER w AS rn FROM part_1 WINDOW w AS (PARTITION BY g ORDER BY age)) x WHERE rn IN (0, 1);
SELECT sum(n) FROM (SELECT val::int AS n, rank() OVER (PARTITION BY g ORDER BY age) AS rn FROM part_1) x WHERE rn < 2;
SELECT sum(n) FROM (SELECT val::int AS n, rank() OVER (PARTITION BY g ORDER BY age) AS rn FROM part_1) x WHERE rn <= (SELECT n - 3 FROM one);
SELECT sum(n) FROM (SELECT val::int AS n, rank() OVER (PARTITION BY g ORDER BY age) AS rn FROM version) x WHERE rn < (SELECT n - 2 FROM one);
