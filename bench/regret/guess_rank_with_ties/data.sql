CREATE TABLE sn_r AS
SELECT i AS id, i % 1000 AS k, timestamp '2024-01-01' + i * interval '1 min' AS at FROM generate_series(1, 99000) i;
VACUUM ANALYZE sn_r;
