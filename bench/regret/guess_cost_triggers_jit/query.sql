-- A short query whose cost passes the JIT thresholds if the CTE gets its table's statistics, which 15 does not use.
SET LOCAL jit = on;
WITH c AS MATERIALIZED (SELECT * FROM li_a WHERE id <= 20000) SELECT count(*), sum(a.v - b.v), avg(a.v * b.v), max(a.k + b.k) FROM c a JOIN c b ON a.f = b.f WHERE a.v + 0 > 998 AND b.v + 0 > 998;
