-- The data of `make demo` and `make psql`: a million orders in 200 stores, with no index but the primary key.
CREATE EXTENSION pg_winnow;

CREATE TABLE orders (
  id integer PRIMARY KEY,
  store_id integer NOT NULL,
  product_id integer NOT NULL,
  amount integer NOT NULL,
  placed_at timestamptz NOT NULL
);

\echo Loading orders
SELECT format($$
  INSERT INTO orders
  SELECT i, 1 + (hashint4extended(i, 1) & 65535) %% 200, 1 + (hashint4extended(i, 2) & 65535) %% 30,
         1 + (hashint4extended(i, 3) & 1048575), timestamptz '2025-01-01' + i * interval '30 seconds'
  FROM generate_series(%s, %s) i$$, done - 249999, done),
  format($$SELECT '  %s of 1000000 rows'$$, done)
FROM generate_series(250000, 1000000, 250000) done
\pset tuples_only on
\pset format unaligned
\gexec
\pset format aligned
\pset tuples_only off

\echo Gathering statistics
VACUUM ANALYZE orders;
