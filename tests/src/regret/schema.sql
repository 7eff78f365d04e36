-- The tables of `make fuzz ARGS=--regret`. To replay a report, load this file with psql and run the printed script.

CREATE FUNCTION pick(i int, salt int, n int) RETURNS int LANGUAGE sql IMMUTABLE
  AS 'SELECT ((hashint4extended(i, salt) & 2147483647) % n)::int';

-- Every table but the accounts has these columns, with the same ranges whatever its size, and no NULLs.
--   id, ts             Unique. They follow the physical order, as do day and state.
--   k                  One of 2,000 keys, except that `hot` rows in a hundred have key 0.
--   g, v               20 groups and 1,000 values, at random.
--   city, zip, region  Always equal, so each further condition on them lowers the estimate and removes nothing.
CREATE FUNCTION generated(size int, hot int)
  RETURNS TABLE (id int, ts int, day int, state text, k int, g int, v int, city int, zip int, region int, note text)
  LANGUAGE sql IMMUTABLE AS $$
  SELECT i, (i * 1000000::bigint / size)::int, (i - 1) * 100 / size,
         CASE WHEN i > size * 0.97 THEN 'open' ELSE 'done' END,
         CASE WHEN pick(i, size, 100) < hot THEN 0 ELSE pick(i, size + 1, 2000) END,
         pick(i, size + 2, 20), pick(i, size + 3, 1000), i % 50, i % 50, i % 50, md5(i::text)
  FROM generate_series(1, size) i $$;

CREATE TABLE small AS SELECT * FROM generated(2000, 40);
ALTER TABLE small ADD PRIMARY KEY (id);

CREATE TABLE unindexed AS SELECT * FROM generated(20000, 0);

CREATE TABLE skewed AS SELECT * FROM generated(30000, 20);
ALTER TABLE skewed ADD PRIMARY KEY (id);
CREATE INDEX ON skewed (k);
CREATE INDEX ON skewed (g);

CREATE TABLE ordered AS SELECT * FROM generated(60000, 2);
CREATE INDEX ON ordered (k, ts);
CREATE INDEX ON ordered (g, ts);
CREATE INDEX ON ordered (ts);
-- This makes ANALYZE read every row, as it does in the smaller tables, so that a seed always gets the same plans.
ALTER TABLE ordered ALTER id SET STATISTICS 200;

-- Here the physical order is that of the key.
CREATE TABLE clustered AS SELECT * FROM generated(16000, 0) ORDER BY k, id;
CREATE INDEX ON clustered (k);
CREATE INDEX ON clustered (day);

CREATE TABLE parted (LIKE small) PARTITION BY RANGE (day);
DO $$ BEGIN
  FOR n IN 0..9 LOOP
    EXECUTE format('CREATE TABLE parted_%s PARTITION OF parted FOR VALUES FROM (%s) TO (%s)', n, n * 10, n * 10 + 10);
  END LOOP;
END $$;
INSERT INTO parted SELECT * FROM generated(24000, 5);
CREATE INDEX ON parted (k, ts);

CREATE TABLE stale WITH (autovacuum_enabled = off) AS SELECT * FROM generated(22000, 0) WHERE day < 90;
CREATE INDEX ON stale (k);

-- A row for each key, with and without an index.
CREATE TABLE account AS SELECT k, k % 7 AS tier FROM generate_series(0, 1999) k;
ALTER TABLE account ADD PRIMARY KEY (k);
CREATE TABLE unindexed_account AS TABLE account;

DO $$ DECLARE name text; BEGIN
  FOREACH name IN ARRAY '{unindexed, skewed, ordered, clustered, parted, stale}'::text[] LOOP
    EXECUTE format('CREATE VIEW latest_%s AS SELECT * FROM (
      SELECT *, row_number() OVER (PARTITION BY k ORDER BY ts DESC) AS rn FROM %1$s) s WHERE rn = 1', name);
  END LOOP;
END $$;

VACUUM ANALYZE;

-- The statistics know neither these days, nor this state, nor this hot key.
INSERT INTO stale SELECT * FROM generated(22000, 50) WHERE day >= 90;
