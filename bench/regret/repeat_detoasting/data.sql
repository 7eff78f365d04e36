CREATE TABLE doc AS
SELECT i AS id, i % 50 AS g, (SELECT jsonb_object_agg('k' || j, md5((i*j % 50)::text)) FROM generate_series(1, 150) j) || jsonb_build_object('status', 's' || i % 3, 'kind', 'k' || i % 5) AS body FROM generate_series(1, 20000) i;
VACUUM ANALYZE doc;
