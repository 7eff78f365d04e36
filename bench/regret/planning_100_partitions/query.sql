-- The executor prunes 98 of 100 partitions, so trial plans for four readers cost more than they can save.
SET LOCAL jit = off;
WITH c AS (SELECT dev, v FROM pt100 WHERE day >= to_date('2020-01-01', 'YYYY-MM-DD') + 98) SELECT (SELECT sum(v) FROM c WHERE dev=1), (SELECT sum(v) FROM c WHERE dev=2), (SELECT count(*) FROM c), (SELECT max(v) FROM c);
