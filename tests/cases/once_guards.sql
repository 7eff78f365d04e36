-- Computing once must not change an answer, or evaluate what PostgreSQL's own plan does not.
CREATE TABLE p AS SELECT i AS id, i % 3 AS x, i % 4 AS g, i % 5 AS rid FROM generate_series(1, 60) i;
CREATE TABLE t AS SELECT i AS id, i % 80 AS g, i % 3 AS h, i % 7 AS v FROM generate_series(1, 3000) i;
CREATE TABLE r AS SELECT i AS id, i % 2 AS x FROM generate_series(0, 4) i;
-- Only the rows that no row of p asks for have a zero.
CREATE TABLE u AS SELECT i AS id, i % 3 AS h, CASE WHEN i <= 60 THEN 1 + i % 7 ELSE 0 END AS v FROM generate_series(1, 70) i;
ALTER TABLE p ADD PRIMARY KEY (id);
ALTER TABLE t ADD PRIMARY KEY (id);
ALTER TABLE r ADD PRIMARY KEY (id);
ALTER TABLE u ADD PRIMARY KEY (id);
ANALYZE;

-- case twins_ask_for_other_groups: one pass would have two rows
-- fires: not merge_twin_subqueries
SELECT id, (SELECT count(*) FROM t WHERE g = p.id AND h = 1 GROUP BY h), (SELECT count(*) FROM t WHERE g = p.id AND h = 2 GROUP BY h) FROM p;

-- case unique_twins_under_a_raising_condition: a plain join would test it on every row of u
-- fires: merge_twin_subqueries
SELECT id FROM p WHERE 10 / (SELECT v FROM u WHERE id = p.id) > 0 AND (SELECT h FROM u WHERE id = p.id) < 5;
SELECT * FROM (SELECT id, (SELECT v FROM u WHERE id = p.id) AS a, (SELECT h FROM u WHERE id = p.id) AS b FROM p) z WHERE 10 / a > 0;

-- case unique_twins_with_a_raising_result
-- fires: merge_twin_subqueries
SELECT id, (SELECT coalesce(10 / v, 0) FROM u WHERE id = p.id), (SELECT h FROM u WHERE id = p.id) FROM p;

-- case twin_that_nothing_reads: its column is not checked
CREATE ROLE once_reader;
GRANT SELECT ON p TO once_reader;
GRANT SELECT (id, h) ON u TO once_reader;
SET LOCAL ROLE once_reader;
SELECT b FROM (SELECT (SELECT h FROM u WHERE id = p.id) AS b, (SELECT v FROM u WHERE id = p.id) AS a FROM p) z;

-- case twin_without_the_privilege_fails: the second one's column is checked too
CREATE ROLE once_twin;
GRANT SELECT ON p TO once_twin;
GRANT SELECT (id, h) ON u TO once_twin;
SET LOCAL ROLE once_twin;
SELECT (SELECT h FROM u WHERE id = p.id), (SELECT v FROM u WHERE id = p.id) FROM p;

-- case sibling_without_the_privilege_fails
CREATE ROLE once_sibling;
GRANT SELECT (h) ON t TO once_sibling;
SET LOCAL ROLE once_sibling;
SELECT (SELECT sum(h) FROM t), (SELECT sum(v) FROM t);

-- case siblings_under_a_row_policy: no condition meets a hidden row
-- fires: merge_sibling_aggregates
CREATE ROLE once_tenant;
GRANT SELECT ON t TO once_tenant;
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CREATE POLICY visible ON t USING (v > 0);
SET LOCAL ROLE once_tenant;
SELECT (SELECT count(*) FROM t WHERE 10 / v > 2), (SELECT sum(v) FROM t WHERE h = 1);

-- case direct_argument_of_an_absent_group: FILTER does not keep it from being evaluated
SELECT h, percentile_disc(1.0 / h) WITHIN GROUP (ORDER BY v) FROM t WHERE h > 0 AND g = 1 GROUP BY h
UNION ALL SELECT h, mode() WITHIN GROUP (ORDER BY v) FROM t WHERE g = 2 GROUP BY h;

-- case final_function_of_an_absent_group
CREATE FUNCTION add_up(int[], int) RETURNS int[] LANGUAGE sql IMMUTABLE AS 'SELECT ARRAY[$1[1] + $2, $1[2] + 1]';
CREATE FUNCTION divide(int[]) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1[1] / $1[2]';
CREATE AGGREGATE mean(int) (sfunc = add_up, stype = int[], initcond = '{0,0}', finalfunc = divide);
SELECT h, mean(v) FROM t WHERE h = 1 GROUP BY h UNION ALL SELECT h, max(v) FROM t GROUP BY h;

-- case condition_that_the_planner_reorders: in FILTER it would run as written
SELECT (SELECT count(*) FROM t WHERE NOT (10 / v > 3 OR v = 0)), (SELECT count(*) FROM t WHERE h = 1), (SELECT count(*) FROM t WHERE h = 2);
SELECT (SELECT count(*) FROM t WHERE 10 / v > 3 AND v <> 0 OR 10 / v < 2 AND v <> 0), (SELECT count(*) FROM t WHERE h = 1);

-- case guard_that_is_null: AND goes on after a NULL
-- fires: merge_sibling_aggregates
SELECT (SELECT count(*) FILTER (WHERE 10 / v > 1) FROM t WHERE nullif(v, 0) > 0), (SELECT count(*) FROM t WHERE nullif(v, 0) > 1 AND 10 / v > 1), (SELECT count(*) FROM t);

-- case sibling_that_never_runs
-- fires: not merge_sibling_aggregates
SELECT CASE WHEN (SELECT count(*) FROM t) = 0 THEN (SELECT sum(10 / v) FROM t) END;

-- case raising_test_of_an_absent_group: its count is not zero
-- fires: merge_sibling_aggregates
SELECT * FROM (SELECT g, count(*) AS n FROM t WHERE g < 5 GROUP BY g) a JOIN (SELECT g, sum(v) AS s FROM t GROUP BY g) b USING (g) WHERE 100 / n > 1;

-- case key_of_a_rollup_total: the key set lacks what COALESCE makes of its NULL
SELECT p.id, (SELECT count(*) FROM t WHERE g = coalesce(p.id, 0)) FROM p WHERE x = 1 AND rid = 1 GROUP BY ROLLUP (p.id);

-- case guard_on_the_outer_row: it comes before the key
SELECT id, (SELECT count(*) FROM t WHERE p.x <> 0 AND g = 10 / p.x) FROM p;

-- case key_set_below_a_readers_condition: an unlisted key would count zero
SET LOCAL winnow.disabled_rules = 'inline_cte';
WITH z AS (SELECT p.id, (SELECT count(*) FROM t WHERE g = p.id) AS n FROM p JOIN r ON r.id = p.rid WHERE r.x = 1)
SELECT * FROM (SELECT id FROM z WHERE 300 / z.n > 0 OFFSET 0) y;

-- case distinct_above_a_rollup: its key has two values, although WHERE leaves one
SELECT id, ARRAY(SELECT DISTINCT g FROM t WHERE g = p.g GROUP BY ROLLUP (g) ORDER BY 1) FROM p;

-- case setting_that_changes_from_row_to_row
-- fires: not cache_subquery
SET LOCAL once.least = 0;
SELECT set_config('once.least', (id % 7)::text, true), (SELECT count(*) FROM t WHERE g < p.g AND v > current_setting('once.least')::int) FROM p;

-- case page_beside_a_ranked_subquery_that_has_its_keys
CREATE INDEX ON t (g);
SELECT p.id, a.id, b.n FROM p LEFT JOIN (SELECT DISTINCT ON (g) g, id FROM t ORDER BY g, id) a ON a.g = p.id
LEFT JOIN (SELECT g, count(*) AS n FROM t GROUP BY g) b ON b.g = p.id ORDER BY p.id LIMIT 5;

-- case several_groups_with_a_sorted_aggregate: its order is no key of the cached rows
-- fires: join_keys_into_grouping
CREATE INDEX ON t (g);
SELECT sum(n) FROM r JOIN (SELECT g, h, count(DISTINCT v) AS n FROM t GROUP BY g, h) x ON x.g = r.id;
