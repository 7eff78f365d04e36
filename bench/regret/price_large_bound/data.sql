CREATE TABLE ev AS
SELECT i AS id, (hashint4(i) & 2147483647) % 100 AS dev, i AS ts, (hashint4(i + 1000003) & 2147483647) % 1000 AS v, CASE WHEN i > 490000 THEN 'pending' ELSE 'done' END AS state, CASE WHEN (hashint4(i) & 2147483647) % 100 < 2 THEN 'alarm' ELSE 'ok' END AS kind, 1 AS prio, repeat('x', 60) AS pad FROM generate_series(1, 500000) i;
VACUUM ANALYZE ev;
