CREATE TABLE kd_r AS
SELECT i AS id, (hashint4(i) & 2147483647) % 2000 AS g, (hashint4(i + 1000003) & 2147483647) % 100000 AS v, repeat('x', 40) AS pad FROM generate_series(1, 400000) i;
CREATE INDEX ON kd_r (g);
VACUUM ANALYZE kd_r;
