-- `make demo`: each query's plan and time with pg_winnow off and on. Every other setting is at its default.
CREATE FUNCTION pg_temp.before_and_after(title text, query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
  enabled text;
  started timestamptz;
  ms numeric[];
  answer text;
  answers text[];
BEGIN
  RETURN NEXT format(E'\n=== %s ===\n%s', title, query);
  FOREACH enabled IN ARRAY '{off,on}'::text[] LOOP
    PERFORM set_config('winnow.enabled', enabled, true);
    RETURN NEXT format(E'\n--- winnow.enabled = %s', enabled);
    RETURN QUERY EXECUTE 'EXPLAIN (COSTS OFF) ' || query;
    started := clock_timestamp();
    EXECUTE format('SELECT string_agg(q::text, '' '' ORDER BY q::text) FROM (%s) q', query) INTO answer;
    ms := ms || round(1000 * extract(epoch FROM clock_timestamp() - started), 1);
    answers := answers || answer;
    RETURN NEXT format('Time: %s ms', ms[cardinality(ms)]);
  END LOOP;
  ASSERT answers[1] = answers[2], 'the answers differ';
  RETURN NEXT format(E'\nSame answer, at %s times the speed.', round(ms[1] / ms[2], 1));
END $$;

\pset tuples_only on
\pset format unaligned
\pset pager off

SELECT pg_temp.before_and_after('The three largest orders of each store', $$
SELECT *
FROM (SELECT *, row_number() OVER (PARTITION BY store_id ORDER BY amount DESC, id) AS place FROM orders) ranked
WHERE place <= 3$$);

SELECT pg_temp.before_and_after('The latest order of each store, written without a rank', $$
SELECT *
FROM orders o
WHERE NOT EXISTS (SELECT FROM orders newer WHERE newer.store_id = o.store_id AND newer.placed_at > o.placed_at)$$);

SELECT pg_temp.before_and_after('Products that sell well above their store''s average', $$
WITH sales AS (SELECT store_id, product_id, sum(amount) AS total FROM orders GROUP BY store_id, product_id)
SELECT * FROM sales s
WHERE total > (SELECT 1.2 * avg(total) FROM sales peers WHERE peers.store_id = s.store_id)$$);

\echo
\echo 'To try your own queries on this data: make psql'
