CREATE TABLE il AS
SELECT i AS id, CASE WHEN (hashint4(i) & 2147483647) % 20 = 0 THEN 0 ELSE i END AS k, (hashint4(i + 1000003) & 2147483647) % 250 AS ch, repeat('x', 300) AS pad FROM generate_series(1, 100000) i;
CREATE INDEX ON il (k);
VACUUM ANALYZE il;
