CREATE TABLE po AS
SELECT i AS id, i AS created, i / 100 AS day, (hashint4(i) & 2147483647) % 1000 AS author, (hashint4(i + 1000003) & 2147483647) % 1000 AS v, repeat('x', 60) AS pad FROM generate_series(1, 500000) i;
CREATE INDEX ON po (created);
CREATE INDEX ON po (day);
VACUUM ANALYZE po;
