-- The tables of the query generator, which reads their columns, values and indexes back from the catalog.
-- To replay a failure, load this file into an empty database and run the script that was printed.
BEGIN;
CREATE EXTENSION citext;
CREATE EXTENSION postgres_fdw;

CREATE FUNCTION pick(i int, salt int, n int) RETURNS int LANGUAGE sql IMMUTABLE
  AS 'SELECT ((hashint4extended(i, salt) & 65535) % n)::int';
CREATE FUNCTION pick(i int, salt int, choices text[]) RETURNS text LANGUAGE sql IMMUTABLE
  AS 'SELECT choices[1 + pick(i, salt, cardinality(choices) + 1)]';

-- id is unique. id and p are never NULL or zero in a row that the query may see, so it can divide by them.
-- Every other column has ties and NULLs. Several have values that are equal and yet print differently.
CREATE VIEW generated AS
SELECT i AS id,
       1 + pick(i, 16, 5) AS p,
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

CREATE TABLE tiny AS SELECT id, p, g, h, v, s, n, b FROM generated WHERE id <= 7;
CREATE TABLE plain AS SELECT * FROM generated WHERE id <= 40;
CREATE TABLE indexed AS SELECT * FROM generated WHERE id <= 90;
-- Large enough to outgrow work_mem = 64kB.
CREATE TABLE padded AS
SELECT id, p, g, id / 2 AS h, v, n, repeat(md5(pick(id, 15, 300)::text), 8) AS s FROM generated WHERE id <= 400;
CREATE TABLE parted (id int, g int, h smallint, v bigint, s text, ts timestamptz) PARTITION BY RANGE (v);
CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (3);
CREATE TABLE parted_rest (ts timestamptz, s text, v bigint, h smallint, g int, id int);
ALTER TABLE parted ATTACH PARTITION parted_rest DEFAULT;
INSERT INTO parted SELECT id, g, h, v, s, ts FROM generated WHERE id <= 60;

-- Its constraints let rules prove more: g, v and ts are NOT NULL, and u is unique but can be NULL.
DO $$ BEGIN CREATE COLLATION lexical (provider = icu, locale = 'und');
      EXCEPTION WHEN feature_not_supported THEN CREATE COLLATION lexical FROM "C"; END $$;
CREATE TABLE constrained AS
SELECT id, p, coalesce(g, 2) AS g, h, coalesce(v, 4) AS v, CASE WHEN p > 1 THEN id * 7 % 53 END AS u, n, f,
       s COLLATE lexical AS s, coalesce(ts, '2000-01-01 00:00+00') AS ts
FROM generated WHERE id <= 48;

-- Holds the true results of some window functions, so that a query can raise an error if it computes another.
CREATE TABLE tallied AS
SELECT id, p, g, h, v, s,
       count(*) OVER (PARTITION BY g) AS true_count, sum(id) OVER (PARTITION BY g) AS true_sum,
       lag(id, 1, 0) OVER w AS true_lag, lead(id, 1, 0) OVER w AS true_lead, sum(id) OVER w AS true_running_sum
FROM generated WHERE id <= 64 WINDOW w AS (PARTITION BY g ORDER BY v, id) ORDER BY id;

-- Row policies hide the rows whose p is zero. One policy is an index condition, and the other a subquery.
CREATE TABLE policed AS SELECT id, CASE WHEN v >= 5 THEN p ELSE 0 END AS p, g, h, v, s FROM generated WHERE id <= 100;
CREATE POLICY high_values ON policed USING (v >= 5);
ALTER TABLE policed ENABLE ROW LEVEL SECURITY;
CREATE TABLE listed AS SELECT id, CASE WHEN id <= 40 THEN p ELSE 0 END AS p, g, h, v, s FROM generated WHERE id <= 70;
CREATE POLICY in_plain ON listed USING (id IN (SELECT id FROM plain));
ALTER TABLE listed ENABLE ROW LEVEL SECURITY;

-- postgres_fdw reads these from this same database. The shard has citext, but has not been declared to.
CREATE SCHEMA shard;
CREATE TABLE shard.whole AS SELECT id, p, g, h, v, n, f, s, ci, ts FROM generated WHERE id <= 36;
CREATE TABLE shard.low AS SELECT id, p, g, h, v, s FROM generated WHERE id <= 44 AND v < 3;
CREATE TABLE shard.high AS SELECT id, p, g, h, v, s FROM generated WHERE id <= 44 AND v >= 7;
DO $$ BEGIN
  EXECUTE format('CREATE SERVER shard FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host %L, port %L, dbname %L, async_capable %L)',
                 current_setting('unix_socket_directories'), current_setting('port'), current_database(), 'on');
END $$;
CREATE USER MAPPING FOR PUBLIC SERVER shard OPTIONS (user 'postgres', password_required 'false');
CREATE FOREIGN TABLE remote (id int, p int, g int, h smallint, v bigint, n numeric, f float8, s text, ci citext, ts timestamptz)
  SERVER shard OPTIONS (schema_name 'shard', table_name 'whole');
CREATE TABLE sharded (LIKE shard.low) PARTITION BY RANGE (v);
CREATE FOREIGN TABLE shard.remote_low PARTITION OF sharded FOR VALUES FROM (MINVALUE) TO (3) SERVER shard OPTIONS (table_name 'low');
CREATE FOREIGN TABLE shard.remote_high PARTITION OF sharded FOR VALUES FROM (7) TO (MAXVALUE) SERVER shard OPTIONS (table_name 'high');
CREATE TABLE sharded_here PARTITION OF sharded DEFAULT;
INSERT INTO sharded SELECT id, p, g, h, v, s FROM generated WHERE id <= 44 AND (v >= 3 AND v < 7) IS NOT FALSE;

-- The only table that statements change or lock.
CREATE UNLOGGED TABLE target AS SELECT id::bigint - 3 AS id, g::bigint, v FROM generated WHERE id <= 45;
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
ALTER TABLE constrained ADD PRIMARY KEY (id), ADD UNIQUE (u), ALTER g SET NOT NULL, ALTER v SET NOT NULL, ALTER ts SET NOT NULL;
CREATE INDEX ON constrained (g, v DESC, ts);
CREATE INDEX ON constrained (s, h, f);
-- An index in another order than its column's.
CREATE INDEX ON constrained (h, s COLLATE "C");
ALTER TABLE parted ALTER id SET NOT NULL;
ALTER TABLE policed ADD PRIMARY KEY (id);
CREATE INDEX ON padded (g, v DESC, id);
CREATE INDEX ON parted (g, ts, id);
CREATE INDEX ON sharded (g, v DESC, id);
CREATE INDEX ON tallied (g, v, id);
CREATE INDEX ON policed (g, v, id);
CREATE INDEX ON policed (h, v, s);
CREATE INDEX ON listed (g, v DESC, id);
CREATE INDEX ON target (id);

-- A guard that the planner runs after any cheaper test beside it.
CREATE FUNCTION is_nonzero(x bigint) RETURNS boolean LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 50
  AS 'BEGIN RETURN x <> 0; END';

-- Both return x and count the call. In the second, only the default argument is volatile.
CREATE UNLOGGED SEQUENCE calls;
CREATE FUNCTION counted(x bigint) RETURNS bigint LANGUAGE plpgsql VOLATILE
  AS $$ DECLARE call bigint := nextval('calls'); BEGIN RETURN x; END $$;
CREATE FUNCTION counted_by_default(x bigint, call bigint DEFAULT nextval('calls')) RETURNS bigint
  LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN x; END';

-- Row policies do not bind a superuser.
DO 'BEGIN CREATE ROLE fuzz_user; EXCEPTION WHEN duplicate_object THEN END';
GRANT CREATE ON SCHEMA public TO fuzz_user;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO fuzz_user;
GRANT ALL ON target, calls TO fuzz_user;
COMMIT;

-- Of the foreign tables, this reaches only the partitions. `remote` stays without statistics.
ANALYZE;
-- Dead index entries, and statistics that are a little wrong.
DELETE FROM indexed WHERE id % 11 = 0;
UPDATE indexed SET v = v + 1 WHERE id % 7 = 0;
