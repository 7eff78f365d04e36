-- Rows for which no newer one exists, by NOT EXISTS or by LEFT JOIN with IS NULL.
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
CREATE INDEX ON ev (tag, seq);
ANALYZE;

-- case newer_with_null_keys_and_values: nothing is newer than such a row, and it is newer than none
-- fires: no_newer_row
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE e.at > n.at AND e.g = n.g);
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND n.at > e.at);

-- case newer_by_left_join: the partner's columns are NULL in every row that stays
-- fires: no_newer_row
SELECT e.id, n.v, coalesce(n.seq, -1) FROM ev e LEFT JOIN ev n ON n.g = e.g AND n.at > e.at WHERE n.id IS NULL;

-- case newer_behind_a_join_alias: the tested column is reached through the alias
-- fires: no_newer_row
SELECT j.a FROM (ev e (a) LEFT JOIN ev n (b) ON n.tag = e.tag AND n.seq > e.seq) j WHERE j.b IS NULL;

-- case newer_tested_by_a_nullable_column: a partner can have a NULL there
-- fires: not no_newer_row
SELECT e.id FROM ev e LEFT JOIN ev n ON n.g = e.g AND n.seq > e.seq WHERE n.u IS NULL AND e.seq > 1000;

-- case newer_tested_by_a_compared_column: it is nullable, but not in a partner
SELECT e.id FROM ev e LEFT JOIN ev n ON n.g = e.g AND n.at > e.at WHERE n.at IS NULL;
SELECT e.id FROM ev e LEFT JOIN ev n ON n.g = e.g AND (n.at > e.at OR n.at = e.at AND n.u > e.u) WHERE n.u IS NULL AND e.at > 17;

-- case newer_with_a_tie_break_by_or: the two columns run in different directions
-- fires: no_newer_row
SELECT e.id FROM ev e LEFT JOIN ev n ON n.g = e.g AND (n.at > e.at OR (n.at = e.at AND n.id < e.id)) WHERE n.id IS NULL;

-- case newer_by_row_comparison: a NULL in the first column makes the comparison NULL
-- fires: no_newer_row
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND (n.at, n.v, n.id) < (e.at, e.v, e.id));
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND (n.at, n.id) > (e.at, e.id));

-- case newer_with_a_nullable_tie_break: a tied row with a NULL there neither wins nor loses
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND (n.at, n.u) > (e.at, e.u));
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND (n.at > e.at OR n.at = e.at AND n.u > e.u));

-- case newer_by_no_order: the OR does not break ties of its first column
-- fires: not no_newer_row
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND (n.seq > e.seq OR n.id > e.id));
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND (n.at > e.at OR n.v = e.v AND n.id > e.id));

-- case newer_or_equal: each row is its own partner
-- fires: not no_newer_row
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND n.at >= e.at);

-- case newer_among_floats_and_collations: NaN is the largest float, and the operator's collation decides
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.n = e.n AND n.f > e.f);
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND n.s > e.s COLLATE lexical);
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND n.s > e.s COLLATE "C");

-- case newer_with_the_same_filter: a row that fails it is no partner, and the outer side has one more
-- fires: no_newer_row
SELECT id FROM ev e WHERE ok AND v > 2 AND NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND n.seq > e.seq AND n.ok);

-- case newer_with_an_inner_filter_only: rows newer than every partner stay
-- fires: not no_newer_row
SELECT e.id FROM ev e LEFT JOIN ev n ON n.g = e.g AND n.seq > e.seq AND e.ok WHERE n.id IS NULL;
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND n.seq > e.seq AND n.v = 2);

-- case newer_in_an_aggregate: the subquery always has a row, or never
-- fires: not no_newer_row
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq OFFSET 1);
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq LIMIT 0);
SELECT id FROM ev e WHERE NOT EXISTS (SELECT max(n.id) FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq);

-- case newer_through_a_parent: both sides reach the key through a third table
-- fires: no_newer_row
SELECT p.id, e.id FROM parent p JOIN ev e ON e.g = p.id LEFT JOIN ev n ON n.g = p.id AND (n.at > e.at OR n.at = e.at AND n.id > e.id) WHERE n.id IS NULL;

-- case newer_above_an_outer_join: a parent whose latest child fails the ON clause must not come back null-extended
SELECT p.id, e.id FROM parent p LEFT JOIN ev e ON e.g = p.id LEFT JOIN ev n ON n.g = p.id AND n.seq > e.seq WHERE n.id IS NULL;
SELECT p.id, e.id FROM parent p LEFT JOIN ev e ON e.g = p.id AND e.v < 5 LEFT JOIN ev n ON n.g = p.id AND n.seq > e.seq WHERE n.id IS NULL;
SELECT p.id, e.id FROM parent p LEFT JOIN ev e ON e.v = p.k AND e.g = p.g WHERE NOT EXISTS (SELECT FROM ev n WHERE n.g = e.g AND n.seq > e.seq);

-- case newer_over_partitions: the newer row lies in another partition
-- fires: no_newer_row
SELECT id FROM parted e WHERE NOT EXISTS (SELECT FROM parted_low n WHERE n.g = e.g AND n.at > e.at);
SELECT id FROM parted e WHERE NOT EXISTS (SELECT FROM parted n WHERE n.g = e.g AND (n.at, n.id) > (e.at, e.id));

-- case newer_after_not_null_is_dropped: a cached plan relied on the constraint
PREPARE q AS SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq);
EXECUTE q;
ALTER TABLE ev ALTER seq DROP NOT NULL;
UPDATE ev SET seq = NULL WHERE id < 9;
EXECUTE q;

-- case newer_under_an_unchecked_not_null: old rows may break the constraint
-- needs: 18
ALTER TABLE ev ADD NOT NULL u NOT VALID;
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.u > e.u);

-- case newer_with_a_null_in_a_child_table: only the parent has the constraint
-- needs: 18
CREATE TABLE base (id int, g int NOT NULL, at int, NOT NULL at NO INHERIT);
CREATE TABLE heir () INHERITS (base);
INSERT INTO heir SELECT id, v, at FROM ev;
SELECT id FROM base e WHERE NOT EXISTS (SELECT FROM base n WHERE n.g = e.g AND n.at > e.at);

-- case newer_in_a_generic_plan: the parameter filters both sides
-- fires: no_newer_row
SET LOCAL plan_cache_mode = force_generic_plan;
PREPARE q (int) AS SELECT id FROM ev e WHERE seq <= $1 AND NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq AND n.seq <= $1);
EXECUTE q (500);

-- case newer_with_a_volatile_filter: it would run another number of times
-- fires: not no_newer_row
SELECT id FROM ev e WHERE random() < 2 AND NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq AND random() < 2);

-- case newer_in_writes: the target of a write, or a locked table, cannot become a subquery
SELECT id FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq) FOR SHARE;
DELETE FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq) RETURNING id;
DELETE FROM parent p USING ev e LEFT JOIN ev n ON n.tag = e.tag AND n.seq > e.seq WHERE n.id IS NULL AND p.id = e.g RETURNING p.id;
INSERT INTO parent SELECT id + 100, g FROM ev e WHERE NOT EXISTS (SELECT FROM ev n WHERE n.tag = e.tag AND n.seq > e.seq) RETURNING *;
