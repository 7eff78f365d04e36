-- GROUP BY with only min and max, and DISTINCT, through an index.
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
CREATE INDEX ON ev (g, seq DESC);
CREATE INDEX ON ev (tag, ok, g, id);
CREATE INDEX ON ev (n, f);
CREATE INDEX ON ev (tag, s COLLATE "C");
CREATE INDEX ON ev (v, at) WHERE ok;
CREATE INDEX ON parted (g, at);
ANALYZE;

-- case extremes_of_several_columns: each column has its own ends, in other rows
-- fires: min_max_by_index
SELECT g, min(at), max(seq), min(seq), max(g) FROM ev GROUP BY g;

-- case extremes_with_different_filters: the end of one aggregate's rows is not that of another's
-- fires: min_max_by_index
SELECT g, max(at) FILTER (WHERE false) FROM ev GROUP BY g;
SELECT g, max(seq) FILTER (WHERE ok), max(seq) FILTER (WHERE NOT ok), min(seq) FROM ev GROUP BY g;

-- case extremes_only_in_having_and_order: an aggregate outside the select list needs its rows too
-- fires: min_max_by_index
SELECT g FROM ev GROUP BY g ORDER BY max(seq) DESC LIMIT 3;
SELECT g, max(seq) FROM ev GROUP BY g HAVING min(seq) < 12;

-- case extremes_under_a_window: the window sees the groups, not the rows that were kept
-- fires: min_max_by_index
SELECT g, sum(max(seq)) OVER (ORDER BY min(at), g), count(*) OVER () FROM ev GROUP BY g;

-- case extremes_with_a_pinned_column_between: the keys come in another order than in the index
-- fires: min_max_by_index
SELECT g, tag, min(id), max(id) FROM ev WHERE ok = true GROUP BY g, tag;

-- case extremes_of_numbers_that_print_differently: 1.0 and 1.00 are one group, and NaN is the largest float
-- fires: min_max_by_index
SELECT trim_scale(n), min(f) + 0, max(f) + 0 FROM ev GROUP BY n;

-- case extremes_in_another_collation: the index's last entry is not the maximum
SELECT tag, min(s COLLATE lexical), max(s COLLATE lexical), min(s COLLATE "C"), max(s COLLATE "C") FROM ev WHERE s < 'c' COLLATE "C" GROUP BY tag;

-- case extremes_through_a_partial_index: it serves only a query that implies its predicate
-- fires: min_max_by_index
SELECT v, max(at) FROM ev GROUP BY v;
SELECT v, max(at) FROM ev WHERE ok GROUP BY v;

-- case extremes_without_an_index: nothing leads to a group's ends
-- fires: not min_max_by_index
SELECT s, max(v) FROM ev GROUP BY s;

-- case extremes_in_grouping_sets: a coarser set must keep its rows
-- fires: not min_max_by_index, not loose_index_scan
SELECT g, max(seq) FROM ev GROUP BY GROUPING SETS ((g), (tag), ());

-- case extremes_beside_a_dependent_column: grouping by the primary key lets the block read any column
SELECT id, tag, v, max(at) FROM ev WHERE id < 30 GROUP BY id;
SELECT p.id, p.k, max(e.seq) FROM parent p JOIN ev e ON e.g = p.g GROUP BY p.id;

-- case extremes_on_the_nullable_side: a parent without children keeps its group
-- fires: min_max_by_index
SELECT p.k, max(e.seq) FROM parent p FULL JOIN ev e ON e.g = p.g GROUP BY p.k;
SELECT p.id, max(e.seq) FROM parent p LEFT JOIN ev e ON e.g = p.g WHERE e.ok IS NOT TRUE GROUP BY p.id;
SELECT p.id, min(e.at), max(e.at) FROM parent p LEFT JOIN ev e ON e.g = p.g GROUP BY p.id;

-- case extremes_on_the_preserved_side: a condition in ON removes no row of it
SELECT e.g, max(e.seq), max(p.id) FROM ev e LEFT JOIN parent p ON p.g = e.g AND e.ok AND e.v = 3 GROUP BY e.g;

-- case extremes_joined_by_the_value: the join may reject a group's last row and accept an earlier one
SELECT e.g, max(e.seq) FROM ev e JOIN parent p ON p.g = e.g AND e.seq < p.id * 40 GROUP BY e.g;
SELECT e.g, max(e.seq) FROM ev e JOIN parent p ON p.id = e.v GROUP BY e.g;
SELECT g, max(seq) FROM ev e WHERE EXISTS (SELECT FROM parent p WHERE p.id = e.at + 10) GROUP BY g;

-- case extremes_behind_join_aliases: USING and an alias of the join name the table's columns indirectly
-- fires: min_max_by_index
SELECT g, max(seq) FROM ev FULL JOIN parent USING (g) GROUP BY g;
SELECT j.g, max(j.seq) FROM (ev JOIN parent USING (g)) j GROUP BY j.g;
SELECT b, max(e) FROM ev x (a, b, c, d, e) GROUP BY b;

-- case extremes_behind_a_view: the view's filter comes before the ends are taken
-- fires: min_max_by_index
CREATE VIEW good AS SELECT g AS key, seq, v + 1 AS w FROM ev WHERE ok;
SELECT key, max(w) FROM good GROUP BY key;
SELECT key, max(seq) FROM good GROUP BY key;

-- case extremes_of_a_partitioned_table: a group spans partitions whose columns are in different orders
-- fires: min_max_by_index
SELECT g, max(at) FROM ONLY parted GROUP BY g;
SELECT g, min(at), max(at) FROM parted GROUP BY g;

-- case extremes_in_a_generic_plan: the parameters are unknown when the rows are chosen
-- fires: min_max_by_index
SET LOCAL plan_cache_mode = force_generic_plan;
PREPARE listed (int[], int) AS SELECT g, max(seq) FROM ev WHERE g = ANY ($1) AND seq < $2 GROUP BY g;
EXECUTE listed ('{1,1,20,NULL}', 2000);
EXECUTE listed ('{2,3}', 100);
EXECUTE listed (NULL, NULL);
PREPARE filtered (int) AS SELECT g, min(at) FILTER (WHERE at > $1), max(at) FROM ev GROUP BY g;
EXECUTE filtered (4);

-- case extremes_for_each_outer_row: the moved condition must still reach the outer query
SELECT p.id, (SELECT sum(m) FROM (SELECT max(seq) AS m FROM ev WHERE seq < p.id * 50 GROUP BY g) x) FROM parent p;
SELECT p.id, x.* FROM parent p, LATERAL (SELECT g, max(seq) FILTER (WHERE v = p.k) FROM ev GROUP BY g) x;

-- case extremes_of_an_outer_aggregate: an aggregate in a sublink belongs to the block outside
SELECT g, max(seq), (SELECT count(e.id) FROM parent LIMIT 1) FROM ev e GROUP BY g;
SELECT g, (SELECT max(e.seq) + min(p.id) FROM parent p), (SELECT min(e.at)) FROM ev e GROUP BY g;

-- case extremes_with_a_volatile_filter: it runs once for each row
-- fires: not min_max_by_index
CREATE SEQUENCE calls;
SELECT g, min(seq), max(seq) FROM ev WHERE nextval('calls') > 0 GROUP BY g;
SELECT currval('calls'), g, max(seq) FROM ev WHERE random() < 2 GROUP BY g;

-- case extremes_with_system_columns: a subquery has no ctid, and another row type
-- fires: not min_max_by_index
SELECT g, max(seq) FROM ev e WHERE e IS NOT NULL GROUP BY g;
SELECT g, max(seq), max(ctid) FROM ev GROUP BY g;

-- case extremes_of_a_sample: two scans of the table would be two samples
SELECT g, min(seq), max(seq) FROM ev TABLESAMPLE BERNOULLI (30) REPEATABLE (1) GROUP BY g;

-- case extremes_feed_a_write: the statement must not see its own rows
-- fires: min_max_by_index
UPDATE ev SET seq = -m.seq FROM (SELECT g, max(seq) AS seq FROM ev GROUP BY g) m WHERE ev.id = m.g;
SELECT sum(seq) FROM ev;
INSERT INTO ev (id, g, tag, seq, ok) SELECT 1000 + coalesce(g, -1), g, 'z', max(seq) + 1, true FROM ev GROUP BY g RETURNING id, seq;

-- case distinct_under_a_filter: a group's first index entry may fail the filter, and a later one pass
-- fires: loose_index_scan
SELECT DISTINCT g FROM ev WHERE v = 3 AND at > 15;

-- case distinct_in_another_order: the keys are an index's first columns, permuted
-- fires: loose_index_scan
SELECT DISTINCT ok, tag FROM ev ORDER BY ok DESC, tag LIMIT 4;

-- case grouping_without_aggregates: HAVING reads only the key
-- fires: loose_index_scan
SELECT g + 1 FROM ev GROUP BY g HAVING g IS DISTINCT FROM 3;

-- case distinct_aggregates_beside_extremes: the maximum needs another row than the count
SELECT count(DISTINCT g), max(seq), min(at) FROM ev;
SELECT g, count(DISTINCT at), count(DISTINCT seq), max(v) FROM ev GROUP BY g;
SELECT count(DISTINCT g) FILTER (WHERE v = 3 AND at = 1), count(DISTINCT g) FROM ev;

-- case distinct_aggregate_beside_its_own_extreme: both ignore duplicates
-- fires: loose_index_scan
SELECT g, count(DISTINCT at), sum(DISTINCT at), max(at) FROM ev GROUP BY g;

-- case distinct_beside_a_count: count needs the duplicates
-- fires: not loose_index_scan
SELECT DISTINCT g, count(*) FROM ev GROUP BY g;
SELECT count(DISTINCT g), count(g) FROM ev;

-- case distinct_over_a_window: the window runs before DISTINCT, over every row
-- fires: not loose_index_scan
SELECT DISTINCT g, count(*) OVER (PARTITION BY g) FROM ev;

-- case distinct_tells_equal_values_apart: 1.0 and 1.00 are one index key, but two texts
SELECT DISTINCT n::text FROM ev;
SELECT count(DISTINCT scale(n)), count(DISTINCT n) FROM ev;
SELECT DISTINCT trim_scale(e.n) FROM ev e JOIN parent p ON scale(e.n) = p.id;
SELECT scale(n), max(f) + 0 FROM ev GROUP BY scale(n);

-- case distinct_without_an_index: nothing leads from one value to the next
-- fires: not loose_index_scan
SELECT DISTINCT at FROM ev;

-- case distinct_in_a_join: the join's column must stay apart too
-- fires: loose_index_scan
SELECT DISTINCT p.k, e.g FROM parent p LEFT JOIN ev e ON e.at = p.id;
SELECT DISTINCT p.k, e.g FROM parent p LEFT JOIN ev e USING (g);

-- case distinct_of_a_partitioned_table: a value occurs in several partitions
-- fires: loose_index_scan
SELECT count(DISTINCT g) FROM parted;
SELECT DISTINCT g FROM parted;
