-- The table's statistics lack this batch. Passed on to the CTE, as 18 does by itself, they invite a nested loop.
WITH c AS MATERIALIZED (SELECT * FROM st_o) SELECT count(*) FROM c WHERE batch = 100 AND NOT EXISTS (SELECT FROM st_d d WHERE d.k = c.k AND d.w = 3);
