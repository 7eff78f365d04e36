-- What PostgreSQL derives, folds away or never reaches, and a rewrite must not compute in its place.
CREATE TABLE small AS SELECT i AS id, i % 5 AS g, i + 1 AS x FROM generate_series(0, 999) i;
CREATE TABLE one AS SELECT 1 AS id;
CREATE TABLE teams AS SELECT i AS id FROM generate_series(0, 99) i;
CREATE TABLE prizes AS SELECT i::bigint AS place FROM generate_series(1, 4) i;
CREATE TABLE big AS SELECT i AS id, i % 100 AS g, i AS amount FROM generate_series(1, 50000) i;
CREATE TABLE secret AS SELECT i AS id FROM generate_series(1, 100) i;
-- Group 0 divides by zero.
CREATE VIEW ratios AS SELECT g, sum(amount / g) AS q FROM big GROUP BY g;
CREATE VIEW guarded_ratios WITH (security_barrier) AS SELECT g, sum(amount / g) AS q FROM big GROUP BY g;
ANALYZE;

-- case bound_reads_a_grouping_key: setrefs makes the bound read an equal output column, which a grouping set turns into NULL
SELECT count(*) FROM (SELECT length(current_user::text) AS n, row_number() OVER (PARTITION BY g ORDER BY id) AS rn FROM small GROUP BY GROUPING SETS ((g, id), (1, g))) x
WHERE rn <= length(current_user::text) AND n IS NULL;

-- case old_and_new_are_one_column: two windows that differ only in OLD and NEW are taken to sort alike
-- needs: 18
UPDATE one SET id = -1 RETURNING (SELECT sum(other) FROM (SELECT row_number() OVER (PARTITION BY g ORDER BY x * old.id) AS rn, rank() OVER (PARTITION BY g ORDER BY x * new.id) AS other FROM small) r WHERE rn <= 2);

-- case lateral_hides_a_sublink_fails: the column is pruned, and the check on the sublink's table goes with it
-- fires: not prune_producer_columns
CREATE ROLE case_ann;
GRANT SELECT ON small TO case_ann;
SET LOCAL ROLE case_ann;
WITH c AS (SELECT a.id, b.s FROM (SELECT id, (SELECT max(id) FROM secret) AS s FROM small) a, LATERAL (SELECT a.s) b)
SELECT count(*) FROM c x JOIN c y USING (id);

-- case lateral_values_hide_a_sublink_fails: the same through VALUES
-- fires: not prune_producer_columns
CREATE ROLE case_ann;
GRANT SELECT ON small TO case_ann;
SET LOCAL ROLE case_ann;
WITH c AS (SELECT a.id, b.s FROM (SELECT id, (SELECT max(id) FROM secret) AS s FROM small) a, LATERAL (VALUES (a.s)) b(s))
SELECT count(*) FROM c x JOIN c y USING (id);

-- case lateral_hides_a_division: a filter moves onto a computed column, ahead of the join that drops its bad rows
-- fires: not filter_into_producer
WITH c AS (SELECT a.id, b.q FROM (SELECT id, g, 100 / g AS q FROM small) a JOIN prizes p ON p.place = a.g, LATERAL (SELECT a.q) b)
SELECT count(*) FROM c x JOIN c y USING (id) WHERE x.q > 30 AND y.q > 30;

-- case lateral_hides_a_spelling: a filter on scale() moves below a window, and splits its partition
-- fires: not filter_into_producer
CREATE TABLE n AS SELECT * FROM (VALUES (1, 1.0), (2, 1.00)) v(id, v);
WITH c AS (SELECT a.id, a.k, b.s FROM (SELECT id, k, v::text AS s FROM (SELECT id, v, count(*) OVER (PARTITION BY v) AS k FROM n) w) a, LATERAL (SELECT a.s) b)
SELECT x.k FROM c x JOIN c y USING (id) WHERE x.s = '1.0' AND y.s = '1.0';

-- case barrier_drops_a_condition_unrecorded: PostgreSQL pushes it, as its leaky part reads no column; the shared view computes group 0
SET LOCAL app.team = '1';
SELECT (SELECT sum(q) FROM guarded_ratios WHERE g >= current_setting('app.team')::int), (SELECT max(q) FROM guarded_ratios WHERE g >= current_setting('app.team')::int);

-- case shared_past_a_reduced_outer_join: PostgreSQL makes the join an inner one, and derives g = 1
-- fires: not share_repeated_subquery
SELECT (SELECT sum(q) FROM ratios r LEFT JOIN teams t ON t.id = r.g WHERE t.id = 1), (SELECT max(q) FROM ratios r LEFT JOIN teams t ON t.id = r.g WHERE t.id = 2);

-- case shared_past_a_nullable_side: rejects_nulls knows less than PostgreSQL
-- fires: not share_repeated_subquery
SELECT (SELECT sum(q) FROM teams t LEFT JOIN ratios r ON t.id = r.g WHERE r.g <> ALL ('{0}')), (SELECT max(q) FROM teams t LEFT JOIN ratios r ON t.id = r.g WHERE r.g <> ALL ('{0}'));

-- case shared_past_a_full_join: PostgreSQL passes a constant on a USING column to both sides
-- fires: not share_repeated_subquery
SELECT (SELECT sum(q) FROM ratios r FULL JOIN teams t(g) USING (g) WHERE g = 1), (SELECT max(q) FROM ratios r FULL JOIN teams t(g) USING (g) WHERE g = 2);

-- case shared_past_a_semi_join: a constant reaches the view through IN
-- fires: not share_repeated_subquery
SELECT (SELECT count(*) FROM teams t WHERE t.id = 1 AND t.id IN (SELECT g FROM ratios WHERE q > 0)), (SELECT count(*) FROM teams t WHERE t.id = 2 AND t.id IN (SELECT g FROM ratios WHERE q > 0));

-- case shared_past_a_dependent_column: HAVING on a column that depends on the primary key moves to WHERE
-- fires: not share_repeated_subquery
CREATE TABLE k (id int PRIMARY KEY, g int);
INSERT INTO k SELECT i, i FROM generate_series(0, 99) i;
ANALYZE k;
SELECT (SELECT max(q) FROM k JOIN ratios USING (g) GROUP BY k.id HAVING k.g = 1), (SELECT min(q) FROM k JOIN ratios USING (g) GROUP BY k.id HAVING k.g = 2);

-- case shared_column_is_folded_away: PostgreSQL drops the only use of q, and then q
-- fires: not share_repeated_subquery
SELECT (SELECT sum(CASE WHEN false THEN q ELSE g END) FROM ratios), (SELECT max(CASE WHEN false THEN q ELSE g END) FROM ratios);

-- case shared_exists_keeps_its_order: PostgreSQL drops the ORDER BY or DISTINCT of an EXISTS
SELECT EXISTS (SELECT a.id FROM big a JOIN big b USING (id) ORDER BY a.amount / a.g), EXISTS (SELECT a.id FROM big a JOIN big b USING (id) ORDER BY a.amount / a.g);

-- case cut_pads_a_second_join: the raising condition reads only the table that is joined to the cut one
SELECT count(*) FROM (SELECT r.place, t.x FROM small s LEFT JOIN (SELECT id, row_number() OVER (PARTITION BY g ORDER BY x) AS place FROM small) r USING (id)
                      LEFT JOIN small t ON t.id = r.id ORDER BY s.id) z
JOIN prizes p USING (place) WHERE p.place <= 2 AND 100 / coalesce(z.x, 0) >= 0;

-- case wrong_lag_finds_a_partner: a surplus row joins a row that PostgreSQL never returns, and no exact cut is asked for
-- fires: filter_through_window
CREATE TABLE steps AS SELECT i % 3000 AS g, i / 3000 AS n FROM generate_series(0, 59999) i ORDER BY hashint4(i);
CREATE TABLE pairs AS SELECT a.n AS prev, b.n, (b.n = a.n + 1)::int AS d FROM generate_series(0, 19) a(n), generate_series(0, 19) b(n);
ANALYZE steps, pairs;
SET LOCAL work_mem = '64kB';
SELECT count(*) FROM (SELECT r.place, v.d FROM (SELECT g, n, lag(n) OVER w AS prev, row_number() OVER w AS place FROM steps WINDOW w AS (PARTITION BY g ORDER BY n)) r
                      LEFT JOIN pairs v USING (prev, n) ORDER BY g) z
JOIN prizes p USING (place) WHERE p.place <= 2 AND 1 / coalesce(d, 1) = 1;

-- case whole_row_holds_a_virtual_column: a filter on the whole row moves ahead of the join that drops its bad rows
-- needs: 18
CREATE TABLE reading (sensor int, at int, total int, n int, mean int GENERATED ALWAYS AS (total / n) VIRTUAL);
INSERT INTO reading SELECT i % 5, i, 100, i % 5 FROM generate_series(1, 500) i;
ANALYZE reading;
WITH c AS (SELECT r.at, r FROM reading r JOIN prizes p ON p.place = r.sensor) SELECT count(*) FROM c a JOIN c b USING (at) WHERE a.r IS NOT NULL AND b.r IS NOT NULL;

-- case limit_reads_into_the_next_partition: the node looks one kept row ahead, which lies far past where PostgreSQL stops
-- fires: limit_through_project_and_window
-- needs: 18
CREATE TABLE t AS SELECT i / 10000 AS g, i AS v, (i < 10000)::int AS d FROM generate_series(0, 49999) i;
CREATE INDEX ON t (g, v);
ANALYZE t;
SELECT v + 1, row_number() OVER (PARTITION BY g ORDER BY v) FROM t WHERE 1 / d > 0 LIMIT 2;

-- case cursor_finds_two_scans: WHERE CURRENT OF needs the table to be scanned once
DECLARE c CURSOR FOR WITH v AS (SELECT * FROM big WHERE id < 10) SELECT id FROM big UNION ALL SELECT id FROM v WHERE g = 1 UNION ALL SELECT id FROM v WHERE g = 2;
FETCH c;
UPDATE big SET amount = 0 WHERE CURRENT OF c;

-- case range_frame_can_raise: in_range overflows in a partition that no reader wants
CREATE TABLE f AS SELECT i % 100 AS g, CASE WHEN i = 100 THEN timestamp '294276-12-31' ELSE timestamp '2000-01-01' END AS at FROM generate_series(1, 20000) i;
ANALYZE f;
CREATE VIEW v AS SELECT g, count(*) OVER (PARTITION BY g ORDER BY at RANGE BETWEEN CURRENT ROW AND '7 days' FOLLOWING) AS q FROM f;
SELECT (SELECT sum(q) FROM v WHERE g + 0 > 0), (SELECT max(q) FROM v WHERE g + 0 > 0);

-- case variance_can_raise: it squares an unconstrained numeric
CREATE TABLE f AS SELECT i % 100 AS g, CASE WHEN i = 100 THEN 1e70000 ELSE i END AS x FROM generate_series(1, 500) i;
ANALYZE f;
CREATE VIEW v AS SELECT g, variance(x) AS q FROM f GROUP BY g;
SELECT (SELECT count(q) FROM v WHERE g = 1), (SELECT max(q) FROM v WHERE g + 0 > 0);

-- case count_distinct_can_raise: it compares records
CREATE TABLE f AS SELECT i % 100 AS g, '1'::json AS j FROM generate_series(1, 20000) i;
ANALYZE f;
CREATE VIEW v AS SELECT g, count(DISTINCT (g, j)) FILTER (WHERE g = 0) AS q FROM f GROUP BY g;
SELECT (SELECT sum(q) FROM v WHERE g + 0 > 0), (SELECT max(q) FROM v WHERE g + 0 > 0);

-- case shared_past_a_merged_subquery: a constant comes from inside another FROM item
-- fires: not share_repeated_subquery
SELECT (SELECT sum(q) FROM ratios r JOIN (SELECT id FROM teams WHERE id = 1) t ON t.id = r.g), (SELECT max(q) FROM ratios r JOIN (SELECT id FROM teams WHERE id = 2) t ON t.id = r.g);

-- case cut_below_a_join_changes_the_row_past_the_bound: PostgreSQL computes the second row of a partition, and we would another
-- plan: uses PartitionTopN
-- fires: filter_through_window, topn_below_join
CREATE TABLE reading AS SELECT i % 10 AS sensor, i / 10 + i % 10 * 100000 AS at, (i % 10 = 0)::int AS d FROM generate_series(0, 49999) i;
CREATE INDEX ON reading (sensor, at);
ANALYZE reading;
SELECT q FROM (SELECT 1 / r.d AS q, row_number() OVER (ORDER BY r.at) AS rn FROM teams t JOIN reading r ON r.sensor = t.id) x WHERE rn <= 1;

-- case cut_below_a_join_beside_counted_rows: only the cut above that join is compulsory, and one that counts rows cannot be
-- plan: uses PartitionTopN
-- fires: filter_through_window, topn_below_join
CREATE TABLE reading AS SELECT i % 10 AS sensor, i / 10 + i % 10 * 100000 AS at, 1 AS d FROM generate_series(0, 49999) i;
CREATE INDEX ON reading (sensor, at);
ANALYZE reading;
SELECT q, rn FROM (SELECT 1 / r.d AS q, row_number() OVER (ORDER BY r.at) AS rn FROM teams t JOIN reading r ON r.sensor = t.id) x WHERE rn <= 1
UNION ALL
SELECT q, n FROM (SELECT 12 / x AS q, count(*) OVER (PARTITION BY g) AS n, row_number() OVER (PARTITION BY g ORDER BY id) AS rn FROM small) y WHERE rn <= 2 AND rn::int > 0;

-- case strict_call_folds_a_column_away: beside a NULL, PostgreSQL never computes the column
SELECT (SELECT count(q * NULL::int) FROM ratios), (SELECT max(q * NULL::int) FROM ratios);

-- case null_parameter_folds_a_column_away: the same in a custom plan
PREPARE scaled(int) AS SELECT (SELECT count(q * $1) FROM ratios), (SELECT max(q * $1) FROM ratios);
EXECUTE scaled(NULL);

-- case aggregate_is_folded_away: and its argument with it
SELECT (SELECT CASE WHEN false THEN sum(q) ELSE sum(g) END FROM ratios), (SELECT CASE WHEN false THEN max(q) ELSE max(g) END FROM ratios);

-- case optional_filter_is_folded_away: a custom plan drops the other arm of the OR
PREPARE optional(int) AS SELECT (SELECT count(*) FROM ratios WHERE $1 IS NULL OR q > $1), (SELECT max(g) FROM ratios WHERE $1 IS NULL OR q > $1);
EXECUTE optional(NULL);

-- case only_reader_of_a_column_is_folded_away: the others guard it too
SELECT CASE WHEN false THEN (SELECT sum(q) FROM ratios) END, (SELECT sum(CASE WHEN false THEN q ELSE g END) FROM ratios), (SELECT max(CASE WHEN false THEN q ELSE g END) FROM ratios);

-- case shared_past_an_inlined_cte: a constant comes from inside a CTE
-- fires: not share_repeated_subquery
WITH first_team AS NOT MATERIALIZED (SELECT id FROM teams WHERE id = 1)
SELECT (SELECT sum(q) FROM ratios r JOIN first_team t ON t.id = r.g), (SELECT max(q) FROM ratios r JOIN first_team t ON t.id = r.g);

-- case condition_reads_both_sides_of_an_outer_join: it rejects a row of NULLs, but not a null-extended one
CREATE TABLE signed AS SELECT i AS id, i % 5 AS g, CASE WHEN i < 2500 THEN 1 ELSE -1 END AS y FROM generate_series(0, 4999) i;
CREATE TABLE divisors AS SELECT id, 0 AS zero, (id < 2500)::int AS d FROM signed;
ANALYZE signed, divisors;
SELECT count(*), sum(q) FROM (SELECT r.place, 1 / s.d AS q FROM divisors s LEFT JOIN (SELECT id, y, row_number() OVER (PARTITION BY g ORDER BY id) AS place FROM signed) r USING (id)
WHERE coalesce(r.y, 1) >= s.zero ORDER BY s.id) z JOIN prizes p USING (place) WHERE p.place <= 2;

-- case trial_folds_a_call_that_raises_class_55: only a lock that cannot be had concerns the session
CREATE FUNCTION checked(k int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN IF k = 0 THEN RAISE object_not_in_prerequisite_state; END IF; RETURN k; END';
WITH c AS (SELECT 0 AS k, id, g FROM big) SELECT (SELECT count(CASE WHEN id < 0 THEN checked(k) END) FROM c WHERE g = 1), (SELECT count(*) FROM c WHERE g = 2);

-- case filter_reaches_windows_that_merge: PostgreSQL 16 would lose it, if the CTE were inlined or filtered
WITH c AS (SELECT g, sum(x) OVER (PARTITION BY g ORDER BY id ROWS UNBOUNDED PRECEDING) AS total, rank() OVER (PARTITION BY g ORDER BY id) AS place FROM small)
SELECT (SELECT sum(total) FROM c WHERE place <= 1), (SELECT sum(total) FROM c WHERE place <= 2);
