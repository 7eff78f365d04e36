-- Rewrites inside statements that change data, and under rules, triggers, policies and recursion.
CREATE TABLE t (id int PRIMARY KEY, g int, v int);
INSERT INTO t SELECT i, i % 7, (i * 37) % 23 FROM generate_series(1, 300) i;
CREATE INDEX ON t (g, v, id);
CREATE TABLE best (g int PRIMARY KEY, id int, n bigint, serial int GENERATED ALWAYS AS IDENTITY);
INSERT INTO best (g, id) VALUES (1, 0), (2, 0), (50, 0);
CREATE VIEW numbered AS SELECT id, g, v, row_number() OVER (PARTITION BY g ORDER BY v, id) AS rn FROM t;
CREATE VIEW totals AS SELECT g, count(*) AS n, max(v) AS top FROM t GROUP BY g;
ANALYZE;

-- case statement_upsert: a reader in ON CONFLICT or RETURNING is not counted
WITH c AS (SELECT * FROM numbered) INSERT INTO best (g, id) SELECT g, id FROM c WHERE rn = 1 ON CONFLICT (g) DO UPDATE SET id = (SELECT id FROM c WHERE rn = 2 AND c.g = excluded.g) WHERE EXISTS (SELECT FROM c WHERE rn = 9) RETURNING g, id, (SELECT sum(v) FROM c WHERE rn = 20);
INSERT INTO best (g, n) VALUES (60, (SELECT sum(n) FROM totals)), (61, (SELECT sum(top) FROM totals)) RETURNING g, n;
INSERT INTO best (g, id) SELECT g + 100, '7' FROM t GROUP BY g RETURNING g, id, (SELECT count(*) FROM (SELECT g + 100, '7' FROM t GROUP BY g) x);

-- case statement_update: a column that only SET or RETURNING reads is pruned
-- fires: filter_through_window
WITH c AS (SELECT * FROM totals) UPDATE best b SET (id, n) = (SELECT top, n FROM c WHERE c.g = b.g + 1) FROM c WHERE c.g = b.g AND c.g < 2 RETURNING b.g, b.id, b.n, c;
UPDATE best b SET id = x.id, n = y.n + z.top FROM numbered x, totals y, totals z WHERE x.g = b.g AND x.rn = 2 AND y.g = b.g AND z.g = b.g + 1 RETURNING b.g, b.id, b.n;
DELETE FROM t USING numbered x WHERE x.id = t.id AND x.rn > 2 RETURNING x.rn;
DELETE FROM t WHERE id NOT IN (SELECT id FROM numbered WHERE rn = 1) RETURNING id;

-- case statement_merge: source rows that fail the join condition are cut, although they are inserted
MERGE INTO best b USING numbered x ON b.g = x.g AND x.rn = 1 WHEN MATCHED THEN UPDATE SET id = x.id WHEN NOT MATCHED THEN INSERT (g, id) VALUES (x.id + 100, x.rn);
WITH c AS (SELECT * FROM totals) MERGE INTO best b USING c ON b.g = c.g AND c.g = 1 WHEN MATCHED AND c.n > (SELECT min(top) FROM c WHERE g = 3) THEN UPDATE SET n = c.n WHEN NOT MATCHED THEN INSERT (g, n) VALUES (c.g + 1000, c.top);
SELECT g, id, n FROM best;

-- case statement_modifying_ctes: a change is skipped or repeated, or twins that read its rows are computed before it
WITH gone AS (DELETE FROM t WHERE id IN (SELECT id FROM numbered WHERE rn <= 2) RETURNING *), unread AS (UPDATE best SET n = (SELECT max(n) FROM totals) + (SELECT min(top) FROM totals)) SELECT * FROM (SELECT g, sum(v) FROM gone GROUP BY g) a JOIN (SELECT g, sum(v) FROM gone GROUP BY g) b USING (g) WHERE g < 3;
SELECT (SELECT count(*) FROM t), g, n FROM best;

-- case statement_rules_and_views: what the rewriter adds to a statement is not seen
-- fires: share_repeated_subquery
CREATE TABLE log (g int, n bigint);
CREATE RULE logged AS ON UPDATE TO best DO ALSO INSERT INTO log SELECT new.g, a.n + b.top FROM totals a JOIN totals b USING (g) WHERE g = old.g;
UPDATE best SET id = x.id FROM numbered x WHERE x.g = best.g AND x.rn = 1;
SELECT * FROM log;
CREATE VIEW leaders AS SELECT * FROM t WHERE id IN (SELECT id FROM numbered WHERE rn <= 3) WITH CHECK OPTION;
UPDATE leaders SET v = v + (SELECT min(n) FROM totals) - (SELECT min(top) FROM totals) RETURNING *;
CREATE FUNCTION ignore() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER ignore INSTEAD OF UPDATE ON totals FOR EACH ROW EXECUTE FUNCTION ignore();
UPDATE totals a SET n = b.top FROM totals b WHERE b.g = a.g + 1 RETURNING a.*;

-- case statement_policies_with_subqueries: a policy's subquery is merged with one that runs under other rights
-- fires: share_repeated_subquery, filter_into_producer
CREATE ROLE case_ann;
GRANT ALL ON t, best, totals TO case_ann;
ALTER TABLE best ENABLE ROW LEVEL SECURITY;
CREATE POLICY busy ON best USING (g IN (SELECT g FROM totals WHERE n > 5));
SET LOCAL ROLE case_ann;
UPDATE best SET n = (SELECT max(n) FROM totals) RETURNING g, n;
WITH c AS (SELECT g, id FROM best) SELECT * FROM c a JOIN c b USING (g) JOIN best USING (g) WHERE g > 1;

-- case statement_search_and_cycle: the columns that SEARCH and CYCLE add are pruned or misplaced
-- fires: share_repeated_subquery, prune_producer_columns
WITH RECURSIVE e AS (SELECT g, v, id FROM numbered WHERE rn <= 2), r(n) AS (SELECT g FROM e WHERE g = 1 UNION ALL SELECT e.id % 7 FROM r JOIN e ON e.g = r.n) SEARCH DEPTH FIRST BY n SET place CYCLE n SET looped USING path SELECT a.n, a.place::text, b.path::text FROM r a JOIN r b ON a.place = b.place WHERE a.looped;
WITH RECURSIVE r(n) AS (SELECT max(g) FROM totals UNION ALL SELECT n - 1 FROM r WHERE n - 1 IN (SELECT g FROM totals)) SEARCH BREADTH FIRST BY n SET place SELECT n, place::text FROM r;

-- case statement_shadowed_names: a copy's reader finds another CTE of the same name
-- fires: share_repeated_subquery, inline_cte
WITH a AS (SELECT g, count(*) AS n FROM t GROUP BY g), b AS (SELECT g, n FROM a WHERE g < 4) SELECT (WITH a AS (SELECT 1 AS g, 2 AS n) SELECT sum(a.n * b.n) FROM a, b, a a2), (WITH b AS (SELECT * FROM b) SELECT sum(n) FROM b), (SELECT sum(n) FROM a);
WITH shared_1 AS (SELECT 5 AS n) SELECT (WITH shared_2 AS MATERIALIZED (SELECT 6 AS n) SELECT sum(x.n * y.n) FROM totals x, shared_2 y), (SELECT sum(x.n * y.n) FROM totals x, shared_1 y, shared_1 z);

-- case statement_grouped_expressions: a subquery or a join alias among the GROUP BY keys is lifted wrongly
-- fires: filter_into_producer, prune_producer_columns
WITH c AS (SELECT * FROM t) SELECT (SELECT max(v) FROM c b WHERE b.id = a.g) AS k, count(*), rank() OVER (ORDER BY (SELECT max(v) FROM c b WHERE b.id = a.g)) FROM c a WHERE a.id < 50 GROUP BY 1 ORDER BY 3 LIMIT 3;
WITH c AS (SELECT * FROM t) SELECT g, grouping(g), (SELECT count(*) FROM c WHERE c.v = j.g), (SELECT sum(j.v)) FROM (c LEFT JOIN (SELECT g FROM best) b USING (g)) j GROUP BY ROLLUP (g);
WITH c AS (SELECT * FROM t), d AS (SELECT v / 5 AS k, count(*) AS n FROM c GROUP BY v / 5) SELECT n FROM d WHERE k = 1 UNION ALL SELECT n FROM d WHERE k = 2 UNION ALL SELECT id FROM c WHERE v = 7;
WITH c AS (SELECT * FROM t) SELECT * FROM (SELECT v / 5 AS k, count(*) FROM c GROUP BY v / 5) d WHERE k IN (1, 3) UNION ALL SELECT v, id FROM c WHERE v = 7;

-- case statement_records: a column of anonymous rows loses its fields when it is stored or wrapped
-- fires: filter_through_window
WITH c AS (SELECT g, ROW(g, max(v)) AS r, min(v) FROM t GROUP BY g) SELECT a.r::text, (b.r).f2 FROM c a JOIN c b USING (g) WHERE g < 3;
SELECT (a.r).f2, to_jsonb(b.r) FROM (SELECT g, ROW(g, max(v)) AS r FROM t GROUP BY g) a JOIN (SELECT g, ROW(g, max(v)) AS r FROM t GROUP BY g) b USING (g);
SELECT * FROM (SELECT t, row_number() OVER (PARTITION BY g ORDER BY t) AS rn FROM t) x WHERE rn = 1;

-- case statement_insert_of_ranked_rows: the cut changes the rows that are inserted, or their columns
-- fires: filter_through_window
INSERT INTO best (id, g) SELECT id, g FROM numbered WHERE rn = 1 ON CONFLICT (g) DO UPDATE SET id = excluded.id RETURNING g, id;

-- case statement_merge_of_ranked_rows: the cut loses source rows, matched or not
-- fires: filter_through_window
MERGE INTO best b USING (SELECT * FROM numbered WHERE rn = 1) x ON b.g = x.g WHEN MATCHED THEN UPDATE SET id = x.id WHEN NOT MATCHED THEN INSERT (g, id) VALUES (x.g, x.id);

-- case statement_delete_of_later_rows: a lower bound is taken for an upper one
-- fires: not filter_through_window
DELETE FROM t USING numbered x WHERE x.id = t.id AND x.rn > 2 RETURNING x.rn;

-- case statement_modifying_cte_is_fixed: the readers' filters, or a copy for each, change what is deleted
-- fires: shared_cte_scan, not inline_cte, not inline_cte_reader, not filter_into_producer
WITH gone AS (DELETE FROM t RETURNING *) SELECT id FROM gone WHERE g = 1 UNION ALL SELECT id FROM gone WHERE g = 2;
