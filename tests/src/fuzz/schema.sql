-- The tables of the query generator, which reads their columns, values and indexes back from the catalog.
-- To replay a failure, load this file into an empty database and run the script that was printed.
CREATE EXTENSION citext;

CREATE FUNCTION pick(i int, salt int, n int) RETURNS int LANGUAGE sql IMMUTABLE
  AS 'SELECT ((hashint4extended(i, salt) & 65535) % n)::int';
CREATE FUNCTION pick(i int, salt int, choices text[]) RETURNS text LANGUAGE sql IMMUTABLE
  AS 'SELECT choices[1 + pick(i, salt, cardinality(choices) + 1)]';

-- Every column but id has ties and NULLs. Several have values that are equal and yet print differently.
CREATE VIEW generated AS
SELECT i AS id,
       nullif(pick(i, 1, 7), 6) AS g,
       nullif(pick(i, 2, 4), 3)::smallint AS h,
       nullif(pick(i, 3, 14), 13)::bigint - 2 AS v,
       pick(i, 4, '{1,1.0,1.00,-2.5,0,2,7.25,NaN,100000000000000000000.5}'::text[])::numeric AS n,
       pick(i, 5, '{0,-0,1.5,-3,NaN,Infinity}'::text[])::float8 AS f,
       pick(i, 6, '{"",a,A,ab,é,"a long common prefix 1","a long common prefix 2"}'::text[]) AS s,
       pick(i, 7, '{x,X,yy,Yy,z}'::text[])::citext AS ci,
       date '2024-02-27' + nullif(pick(i, 8, 6), 5) AS d,
       timestamptz '1999-12-31 20:00+00' + nullif(i / 3 + pick(i, 9, 3), 9) * interval '1 hour' AS ts,
       md5(nullif(pick(i, 10, 9), 8)::text)::uuid AS uu,
       pick(i, 11, '{t,f}'::text[])::boolean AS b,
       pick(i, 12, '{1 day,24 hours,1 mon,30 days,5 min}'::text[])::interval AS iv,
       pick(i, 13, '{"{}","{1}","{1,2}","{1,NULL}"}'::text[])::int[] AS ar,
       pick(i, 14, '{0,1,01,110}'::text[])::varbit AS bits
FROM generate_series(1, 1000) i;

CREATE TABLE tiny AS SELECT id, g, h, v, s, n, b FROM generated WHERE id <= 7;
CREATE TABLE plain AS SELECT * FROM generated WHERE id <= 40;
CREATE TABLE indexed AS SELECT * FROM generated WHERE id <= 90;
-- Large enough to outgrow work_mem = 64kB.
CREATE TABLE padded AS
SELECT id, g, id / 2 AS h, v, n, repeat(md5(pick(id, 15, 300)::text), 8) AS s FROM generated WHERE id <= 400;
CREATE TABLE parted (id int, g int, h smallint, v bigint, s text, ts timestamptz) PARTITION BY RANGE (v);
CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (3);
CREATE TABLE parted_rest (ts timestamptz, s text, v bigint, h smallint, g int, id int);
ALTER TABLE parted ATTACH PARTITION parted_rest DEFAULT;
INSERT INTO parted SELECT id, g, h, v, s, ts FROM generated WHERE id <= 60;
DROP VIEW generated;

ALTER TABLE tiny ADD PRIMARY KEY (id);
ALTER TABLE indexed ADD PRIMARY KEY (id);
CREATE INDEX ON indexed (g, v, id);
CREATE INDEX ON indexed (g, h, ts DESC, id);
CREATE INDEX ON indexed (h DESC NULLS LAST, s NULLS FIRST, v);
CREATE INDEX ON indexed (s, d DESC) INCLUDE (id);
CREATE INDEX ON indexed (n, f, id DESC);
CREATE INDEX ON indexed (ci, iv, ar);
CREATE INDEX ON indexed (bits, uu, id) WHERE b;
CREATE INDEX ON indexed ((v % 3), lower(s), id);
CREATE INDEX ON padded (g, v DESC, id);
CREATE INDEX ON parted (g, ts, id);

-- A guard that the planner runs after any cheaper test beside it.
CREATE FUNCTION is_nonzero(x bigint) RETURNS boolean LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 50
  AS 'BEGIN RETURN x <> 0; END';

ANALYZE;
-- Dead index entries, and statistics that are a little wrong.
DELETE FROM indexed WHERE id % 11 = 0;
UPDATE indexed SET v = v + 1 WHERE id % 7 = 0;
