-- A subquery in a table's place changes which rows meet an expression, and in which order. None may gain an error by it.
-- In mixed, s is a number only where k says so.
CREATE TABLE mixed (id int PRIMARY KEY, g int, v int, s text, k text, list int[], j jsonb, n numeric);
INSERT INTO mixed SELECT i, i % 11, i * 7919 % 6007, CASE WHEN i % 5 = 0 THEN 'abc' ELSE (i % 4)::text END, CASE WHEN i % 5 = 0 THEN 'txt' ELSE 'num' END,
  ARRAY[i % 3, i % 2], CASE WHEN i > 3000 THEN 'true' ELSE '"x"' END::jsonb, (ARRAY['1.0', '1.00'])[i % 2 + 1]::numeric FROM generate_series(1, 6000) i;
CREATE INDEX ON mixed (g, v);
CREATE INDEX ON mixed (n, v);
CREATE TABLE few AS SELECT generate_series(1, 4) AS k;
CREATE TABLE secret (a int);
ANALYZE;

-- case raising_test_of_a_key_stays_behind_its_guard: PostgreSQL would push it alone below the window
-- fires: not max_joined_back, not no_newer_row
SELECT id FROM mixed t WHERE k = 'num' AND s::int > 0 AND v = (SELECT max(v) FROM mixed n WHERE n.s = t.s) AND id < 500;
SELECT id FROM mixed t WHERE k = 'num' AND s::int > 0 AND NOT EXISTS (SELECT FROM mixed n WHERE n.s = t.s AND n.v > t.v);
SELECT id FROM (SELECT * FROM mixed WHERE k = 'num' AND id IN (SELECT max(id) FROM mixed GROUP BY s)) x WHERE s::int > 0;
SELECT id FROM mixed WHERE k = 'num' AND s::int > 0 AND id IN (SELECT max(id) FROM mixed GROUP BY s);

-- case raising_filter_keeps_the_index_that_guards_it: a walk would test it on the rows that the other index skips
-- fires: not loose_index_scan
SELECT DISTINCT g FROM mixed WHERE j::bool AND id > 5900;

-- case raising_policy_keeps_the_key_that_guards_it: the cheap leakproof condition comes before the policy
-- fires: not lateral_limit
CREATE ROLE case_ann;
GRANT SELECT ON mixed, few TO case_ann;
CREATE POLICY numbers ON mixed USING (s::int >= 0);
ALTER TABLE mixed ENABLE ROW LEVEL SECURITY;
CREATE TABLE kinds AS SELECT 'num' AS k FROM few;
GRANT SELECT ON kinds TO case_ann;
SET LOCAL ROLE case_ann;
SELECT (SELECT v FROM mixed WHERE k = kinds.k ORDER BY v LIMIT 1) FROM kinds;

-- case policy_on_a_setting: what can raise there does not depend on the row
-- fires: min_max_by_index
CREATE ROLE case_ann;
GRANT SELECT ON mixed TO case_ann;
CREATE POLICY tenant ON mixed USING (g <= current_setting('extra_float_digits')::int + 3);
ALTER TABLE mixed ENABLE ROW LEVEL SECURITY;
SET LOCAL ROLE case_ann;
SELECT g, min(v) FROM mixed GROUP BY g;

-- case lookup_key_that_raises_on_the_parent: it stays in the subquery
-- fires: lateral_limit
SELECT k, (SELECT id FROM mixed WHERE s = (few.k - 1)::text ORDER BY v LIMIT 1) FROM few;

-- case set_returning_group_key: it multiplies the rows once, above the cut
-- fires: first_of_array_agg
SELECT unnest(list), (array_agg(id ORDER BY v))[2] FROM mixed GROUP BY 1;
SELECT generate_series(1, g), (array_agg(id ORDER BY v))[2] FROM mixed GROUP BY 1;

-- case having_tells_equal_keys_apart: PostgreSQL makes a join condition of it
-- fires: not min_max_by_index
SELECT few.k, min(v) FROM few, mixed GROUP BY few.k, n HAVING scale(n) = few.k;

-- case two_timestamps_equal_one_moment: on the day that clocks go forward, such an equality pins no column
SET LOCAL timezone = 'America/New_York';
CREATE TABLE gap AS SELECT i % 11 AS g, '2020-03-08 02:30'::timestamp + i % 2 * interval '1 hour' AS at FROM generate_series(1, 500) i;
CREATE INDEX ON gap (g, at);
ANALYZE gap;
SET LOCAL enable_indexscan = off;
SET LOCAL enable_bitmapscan = off;
SELECT g, max(at), min(at) FROM gap WHERE at = '2020-03-08 03:30-04'::timestamptz GROUP BY g;

-- case ordered_window_picks_the_spelling_of_its_maximum: 1.0 and 1.00 are equal
-- fires: not window_max_as_rank
SELECT id, m::text FROM (SELECT id, n, max(n) OVER (PARTITION BY g ORDER BY id DESC ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS m FROM mixed WHERE id < 99) x WHERE n = m;

-- case unread_sublink_of_the_removed_subquery: PostgreSQL drops it, and checks no privilege for it
-- fires: not max_joined_back
CREATE ROLE case_ann;
GRANT SELECT ON mixed TO case_ann;
SET LOCAL ROLE case_ann;
SELECT id FROM mixed t WHERE NOT EXISTS (SELECT (SELECT a FROM secret) FROM mixed n WHERE n.g = t.g AND n.v > t.v);
SELECT t.id FROM mixed t JOIN (SELECT g, max(v) AS v, (SELECT a FROM secret) FROM mixed GROUP BY g) m USING (g, v);

-- case unused_window_reads_the_removed_item: its key stays in the Query unless the targets are made anew
-- fires: max_joined_back
SELECT t.id FROM mixed t JOIN (SELECT g, max(v) AS top FROM mixed GROUP BY g) m ON (m.g, m.top) = (t.g, t.v) WINDOW w AS (ORDER BY m.top);
