-- Some releases of PostgreSQL prune the default partition for "k IS NOT NULL AND k IN (...)". No rewrite may expose that.
CREATE TABLE ranged (id int NOT NULL, k int, v int) PARTITION BY RANGE (k);
CREATE TABLE ranged_low PARTITION OF ranged FOR VALUES FROM (0) TO (3);
CREATE TABLE ranged_rest PARTITION OF ranged DEFAULT;
INSERT INTO ranged SELECT i, nullif(i % 12, 11), i * 37 % 101 FROM generate_series(1, 600) i;
CREATE INDEX ON ranged (k, v);
CREATE TABLE nested (id int NOT NULL, k int, v int, area int) PARTITION BY LIST (area);
CREATE TABLE nested_one PARTITION OF nested FOR VALUES IN (1) PARTITION BY RANGE (k);
CREATE TABLE nested_low PARTITION OF nested_one FOR VALUES FROM (0) TO (3);
CREATE TABLE nested_rest PARTITION OF nested_one DEFAULT;
INSERT INTO nested SELECT *, 1 FROM ranged;
ANALYZE;

-- case added_null_test_meets_a_list: the rank leaves out NULL keys, and PostgreSQL pushes the list below it
SELECT id FROM ranged JOIN (SELECT k, min(v) AS v FROM ranged GROUP BY k) m USING (k, v) WHERE k IN (0, 3, 9);
SELECT id FROM ranged t WHERE (k = 5 OR k = 9) AND NOT EXISTS (SELECT FROM ranged n WHERE n.k = t.k AND n.v > t.v);
SELECT * FROM (SELECT id, k, max(k) OVER (PARTITION BY v) AS m FROM ranged WHERE k IN (1, 9)) x WHERE k = m;

-- case added_null_test_empties_a_subpartition: with every partition pruned, the planner makes no path for it
SELECT id FROM nested JOIN (SELECT k, min(v) AS v FROM nested GROUP BY k) m USING (k, v) WHERE k IN (5, 9);

-- case added_null_test_meets_parameters: the executor prunes
SET LOCAL plan_cache_mode = force_generic_plan;
PREPARE least_of(int, int) AS
SELECT id FROM ranged JOIN (SELECT k, min(v) AS v FROM ranged GROUP BY k) m USING (k, v) WHERE k IN ($1, $2);
EXECUTE least_of(1, 9);
DEALLOCATE least_of;

-- case moved_filters_meet_a_null_test: the readers' filters become an OR in the body
WITH c AS (SELECT k, count(*) AS n FROM ranged WHERE k IS NOT NULL GROUP BY k)
SELECT a.n, b.n FROM c a, c b WHERE a.k = 1 AND b.k = 9;

-- case null_test_alone_prunes_rightly: a guard that is too wide would give up on every such table
-- fires: max_joined_back
SELECT id FROM ranged JOIN (SELECT k, min(v) AS v FROM ranged GROUP BY k) m USING (k, v) WHERE k > 1;
