CREATE TABLE sw AS
SELECT i AS id, 0 AS gone, (hashint4(i) & 2147483647) % 900 AS g, (hashint4(i + 1000003) & 2147483647) AS v, repeat(md5(i::text), 20) AS pad FROM generate_series(1, 110000) i;
ALTER TABLE sw DROP gone;
VACUUM ANALYZE sw;
