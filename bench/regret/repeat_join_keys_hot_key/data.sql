CREATE TABLE ord AS
SELECT i AS id, CASE WHEN i % 5 = 0 THEN 0 ELSE 1 + (hashint4(i) & 2147483647) % 20000 END AS cust, (hashint4(i + 1000003) & 2147483647) % 100000 AS amt, i/1000 AS day, (hashint4(i + 2000006) & 2147483647) % 50 AS shop, repeat('x', 40) AS pad FROM generate_series(1, 500000) i;
ALTER TABLE ord ADD PRIMARY KEY (id);
CREATE INDEX ON ord (cust);
CREATE INDEX ON ord (shop);
VACUUM ANALYZE ord;
CREATE TABLE tick AS
SELECT i AS id, CASE WHEN i % 2 = 0 THEN 0 ELSE 1 + (hashint4(i + 3000009) & 2147483647) % 20000 END AS cust, (hashint4(i + 4000012) & 2147483647) % 50 AS shop, i % 100 AS city, i % 100 AS zip, i % 100 AS region FROM generate_series(1, 30000) i;
ALTER TABLE tick ADD PRIMARY KEY (id);
VACUUM ANALYZE tick;
