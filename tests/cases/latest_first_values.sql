-- Aggregates and window functions that read only the first rows of each group.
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
CREATE INDEX ON ev (g, seq DESC);
CREATE VIEW ranked AS SELECT *, row_number() OVER (PARTITION BY g ORDER BY seq DESC) AS rn FROM ev;
ANALYZE;

-- case array_slices: the largest subscript bounds the rows, also from HAVING
-- fires: first_of_array_agg
SELECT g, (array_agg(id ORDER BY seq))[:2], (array_agg(s ORDER BY seq))[2:3] FROM ev GROUP BY g HAVING (array_agg(v ORDER BY seq))[5] > 2;

-- case array_subscripts_below_one: no element is wanted, but each group is
SELECT g, (array_agg(id ORDER BY seq))[0], (array_agg(id ORDER BY seq))[-2:0], (array_agg(id ORDER BY seq))[NULL] FROM ev GROUP BY g;
SELECT g, (array_agg(id ORDER BY seq))[2147483647] FROM ev GROUP BY g;

-- case array_open_slice: it reads to the end
-- fires: not first_of_array_agg
SELECT g, (array_agg(id ORDER BY seq))[1], cardinality(array_agg(id ORDER BY seq)) FROM ev GROUP BY g;
SELECT g, (array_agg(id ORDER BY seq))[2:] FROM ev GROUP BY g;

-- case array_in_two_orders: each aggregate wants other rows, and a row that both want must not fill two places
SELECT g, (array_agg(id ORDER BY at, id))[1], (array_agg(id ORDER BY at NULLS FIRST, id))[1] FROM ev GROUP BY g;
SELECT g, (array_agg(id ORDER BY seq))[1], (array_agg(id ORDER BY seq DESC))[1] FROM ev GROUP BY g;
SELECT g, (array_agg(id ORDER BY seq))[2], (array_agg(id ORDER BY seq DESC))[1], max(at) FROM ev GROUP BY g;

-- case array_beside_a_count: the count needs every row
-- fires: not first_of_array_agg
SELECT g, (array_agg(id ORDER BY seq))[1], count(*) FROM ev GROUP BY g;

-- case array_of_some_rows: FILTER and DISTINCT skip rows, so the kth element is not the kth row
SELECT g, (array_agg(id ORDER BY seq) FILTER (WHERE v = 3))[1], (array_agg(id ORDER BY seq))[1] FROM ev GROUP BY g;
SELECT g, (array_agg(DISTINCT at ORDER BY at))[2] FROM ev GROUP BY g;

-- case array_of_arrays: the first subscript picks a row, and the second an element
SELECT g, (array_agg(ARRAY[id, v] ORDER BY seq))[2][1], (array_agg(ARRAY[id, v] ORDER BY seq))[1:3][2:2] FROM ev GROUP BY g;

-- case array_without_groups: one row comes even from no input
SELECT (array_agg(id ORDER BY seq))[1] FROM ev WHERE v < 0;
SELECT (array_agg(id ORDER BY seq))[2] FROM ev;
SELECT g, (array_agg(id ORDER BY seq))[1] FROM ev GROUP BY ROLLUP (g);

-- case array_over_a_join: the join repeats rows, and null-extends a parent
-- fires: first_of_array_agg
SELECT e.tag, (array_agg(e.id ORDER BY e.seq))[1:3] FROM ev e JOIN parent p ON p.k = e.v GROUP BY e.tag;
SELECT e.g, (array_agg(e.id ORDER BY e.seq))[1] FROM ev e JOIN parent p ON p.g = e.g AND e.seq > p.id * 30 GROUP BY e.g;
SELECT p.id, (array_agg(e.id ORDER BY e.seq DESC))[1:2] FROM parent p LEFT JOIN ev e USING (g) GROUP BY p.id;

-- case array_behind_a_view: the view's filter comes before the first rows are taken
-- fires: first_of_array_agg
CREATE VIEW late AS SELECT g, id, seq FROM parted WHERE at > 4;
SELECT g, (array_agg(id ORDER BY seq DESC))[2] FROM late GROUP BY g;

-- case array_in_a_generic_plan: a subscript that is a parameter can grow
-- fires: first_of_array_agg
SET LOCAL plan_cache_mode = force_generic_plan;
PREPARE nth (int) AS SELECT g, (array_agg(id ORDER BY seq))[$1] FROM ev GROUP BY g;
EXECUTE nth (1);
EXECUTE nth (9);
PREPARE first (int) AS SELECT g, (array_agg(id ORDER BY seq))[1] FROM ev WHERE v > $1 GROUP BY g;
EXECUTE first (7);

-- case array_of_volatile_values: the input is computed for each row
-- fires: not first_of_array_agg
SELECT g, (array_agg(id + (random() * 0)::int ORDER BY seq))[1] FROM ev GROUP BY g;

-- case first_values_of_one_window: the first value may be NULL
-- fires: distinct_first_value
SELECT DISTINCT g, first_value(at) OVER w, first_value(u) OVER w + 1 FROM ev WINDOW w AS (PARTITION BY g ORDER BY seq);

-- case first_value_without_its_key: partitions with equal first values merge
-- fires: distinct_first_value
SELECT DISTINCT first_value(tag) OVER (PARTITION BY g ORDER BY seq) FROM parted JOIN (SELECT id, tag FROM ev) t USING (id);

-- case first_values_of_two_windows: each has its own first row
SELECT DISTINCT g, first_value(id) OVER (PARTITION BY g ORDER BY seq), first_value(id) OVER (PARTITION BY g ORDER BY seq DESC) FROM ev;
SELECT DISTINCT g, first_value(id) OVER (PARTITION BY g ORDER BY seq), first_value(id) OVER (PARTITION BY tag ORDER BY seq) FROM ev;
SELECT DISTINCT g, first_value(id) OVER (PARTITION BY g ORDER BY seq), count(*) OVER (PARTITION BY g) FROM ev;

-- case first_value_in_a_frame_that_differs: the first row's frame is not that of the others
-- fires: not distinct_first_value
SELECT DISTINCT g, first_value(id) OVER (PARTITION BY g ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) FROM ev;
SELECT DISTINCT g, first_value(id) OVER (PARTITION BY g ORDER BY seq ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) FROM ev;

-- case first_value_beside_a_keys_text: 1.0 and 1.00 are one partition, but two texts
SELECT DISTINCT n::text, first_value(id) OVER (PARTITION BY n ORDER BY seq) FROM ev;

-- case first_value_without_distinct: every row is wanted
-- fires: not distinct_first_value
SELECT g, first_value(id) OVER (PARTITION BY g ORDER BY seq) FROM ev;

-- case first_value_over_groups: the window ranks the groups, not the rows
SELECT DISTINCT tag, first_value(g) OVER (PARTITION BY tag ORDER BY count(*) DESC, g) FROM ev GROUP BY tag, g;

-- case pivot_in_each_spelling: the largest rank bounds the rows, also from HAVING
-- fires: pivot_of_ranks
SELECT g, min(CASE rn WHEN 1 THEN s END), count(*) FILTER (WHERE rn <= 2), array_agg(id ORDER BY rn) FILTER (WHERE rn = 3)
FROM ranked GROUP BY g HAVING max(CASE WHEN rn = 5 THEN v END) > 1;

-- case pivot_with_several_branches: the last branch need not have the largest rank
-- fires: pivot_of_ranks
SELECT g, min(CASE WHEN rn = 1 THEN id WHEN v = 3 THEN -id END) FROM ranked GROUP BY g;
SELECT g, sum(CASE rn WHEN 3 THEN id WHEN 1 THEN -id END) FROM ranked GROUP BY g;

-- case pivot_below_a_parent: a parent without children keeps its group
-- fires: pivot_of_ranks
SELECT p.id, max(CASE WHEN rn = 1 THEN r.id END), max(CASE WHEN rn = 2 THEN r.id END) FROM parent p LEFT JOIN ranked r USING (g) GROUP BY p.id;

-- case pivot_with_ties: all rows of a rank count
-- fires: pivot_of_ranks
SELECT g, count(*) FILTER (WHERE r <= 2) FROM (SELECT g, dense_rank() OVER (PARTITION BY g ORDER BY at) AS r FROM parted) x GROUP BY g;

-- case pivot_with_an_else: the other rows contribute a value
-- fires: not pivot_of_ranks
SELECT g, min(CASE WHEN rn = 1 THEN id ELSE 0 END), sum(CASE WHEN rn = 2 THEN at ELSE 0 END) FROM ranked GROUP BY g;
SELECT g, min(CASE WHEN r <= 2 THEN id ELSE 0 END) FROM (SELECT g, id, rank() OVER (PARTITION BY g ORDER BY at) AS r FROM ev) x GROUP BY g;
SELECT g, sum(CASE WHEN rn = 1 THEN v ELSE 1 END) FROM ranked GROUP BY g;

-- case pivot_by_name_only: an aggregate does not ignore zeros because it is called sum
CREATE SCHEMA other;
CREATE FUNCTION one_more(total int, x int) RETURNS int LANGUAGE sql IMMUTABLE STRICT RETURN total + x + 1;
CREATE AGGREGATE other.sum(int) (sfunc = one_more, stype = int, initcond = 0);
SELECT g, other.sum(CASE WHEN rn = 1 THEN v ELSE 0 END) FROM ranked GROUP BY g;

-- case pivot_by_ordered_set_aggregates: a hypothetical rank counts NULLs, and a percentile does not
SELECT g, rank(NULL::int) WITHIN GROUP (ORDER BY CASE WHEN rn <= 2 THEN id END), cume_dist(5) WITHIN GROUP (ORDER BY CASE WHEN rn <= 2 THEN id END) FROM ranked GROUP BY g;
SELECT g, percentile_disc(0.5) WITHIN GROUP (ORDER BY CASE WHEN rn <= 3 THEN id END) FROM ranked GROUP BY g;

-- case pivot_with_a_bound_that_varies: it comes from a joined row, an outer row or a subquery
SELECT p.id, count(*) FILTER (WHERE rn <= p.k) FROM parent p JOIN ranked r USING (g) GROUP BY p.id;
SELECT p.id, (SELECT sum(n) FROM (SELECT count(*) FILTER (WHERE rn <= p.k) + 1 AS n FROM ranked GROUP BY g) x) FROM parent p;
SELECT g, count(*) FILTER (WHERE rn <= (SELECT max(k) FROM parent)) FROM ranked GROUP BY g;
SELECT g, count(*) FILTER (WHERE v > 99 AND rn <= (SELECT k FROM parent)) FROM ranked GROUP BY g;

-- case pivot_by_an_aggregate_that_keeps_nulls: the array has an element for each row
-- fires: not pivot_of_ranks
SELECT g, cardinality(array_agg(CASE WHEN rn = 1 THEN id END)) FROM ranked GROUP BY g;

-- case pivot_beside_a_count: the count needs every row
-- fires: not pivot_of_ranks
SELECT g, max(CASE WHEN rn = 1 THEN id END), count(*) FROM ranked GROUP BY g;

-- case pivot_whose_groups_could_vanish: a group may have none of the first ranks
SELECT g, tag, max(CASE WHEN rn = 1 THEN id END) FROM ranked GROUP BY g, tag;
SELECT g, max(CASE WHEN rn = 1 THEN id END) FROM ranked WHERE v = 3 GROUP BY g;
SELECT g, max(CASE WHEN rn = 0 THEN id END) FROM ranked GROUP BY g;
SELECT p.id, max(CASE WHEN rn = 1 THEN r.id END) FROM parent p JOIN ranked r ON r.v = p.id GROUP BY p.id;

-- case pivot_counts_null_extended_rows: a cut would leave more parents without a partner
SELECT p.id, count(*) FILTER (WHERE rn = 1 OR rn IS NULL) FROM parent p LEFT JOIN ranked r ON r.g = p.g AND r.v = 3 GROUP BY p.id;

-- case first_values_feed_a_write: the statement's row marks reach into its subqueries
UPDATE parent p SET k = f.id FROM (SELECT g, (array_agg(id ORDER BY seq))[1] AS id FROM ev GROUP BY g) f WHERE f.g = p.g RETURNING p.*;
UPDATE parent p SET k = f.id FROM (SELECT DISTINCT g, first_value(id) OVER (PARTITION BY g ORDER BY seq DESC) AS id FROM ev) f WHERE f.g = p.g RETURNING p.*;
DELETE FROM ev USING (SELECT max(CASE WHEN rn = 2 THEN id END) AS id FROM ranked GROUP BY g) f WHERE f.id = ev.id RETURNING ev.id;
