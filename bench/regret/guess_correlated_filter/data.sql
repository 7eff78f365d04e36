CREATE TABLE li_a AS
SELECT i AS id, i % 20000 AS k, i % 100 AS city, i % 100 AS zip, i % 100 AS region, i % 2 AS f, (hashint4(i) & 2147483647) % 1000 AS v FROM generate_series(1, 200000) i;
VACUUM ANALYZE li_a;
CREATE TABLE li_b AS
SELECT i AS k, i % 7 AS w, i % 100 AS city FROM generate_series(0, 19999) i;
VACUUM ANALYZE li_b;
