CREATE TABLE st_o AS
SELECT i AS id, i % 20000 AS k, i / 2000 AS batch, (hashint4(i) & 2147483647) % 1000 AS v FROM generate_series(0, 199999) i;
VACUUM ANALYZE st_o;
INSERT INTO st_o SELECT i, i % 20000, 100 + i % 2, (hashint4(i) & 2147483647) % 1000 FROM generate_series(200000, 203999) i;
CREATE TABLE st_d AS
SELECT i AS k, i % 7 AS w FROM generate_series(0, 19999) i;
VACUUM ANALYZE st_d;
