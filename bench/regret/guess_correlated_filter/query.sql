-- Filters on correlated columns are estimated at one row. Inside the CTE, they invite a nested loop anti join.
WITH c AS (SELECT * FROM li_a a WHERE NOT EXISTS (SELECT FROM li_b d WHERE d.k = a.k AND d.w = 3)) SELECT (SELECT sum(v) FROM c WHERE city = 7 AND zip = 7 AND region = 7), (SELECT sum(v) FROM c WHERE city = 8 AND zip = 8 AND region = 8);
