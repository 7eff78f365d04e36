-- The outer reader is underestimated 50 times. Inlining invites an index loop that reads a hot key again and again.
SET LOCAL random_page_cost = 1.1;
WITH c AS (SELECT id, k, ch FROM il)
SELECT count(*), sum(b.id) FROM c a JOIN c b ON b.k = a.k AND b.ch = a.ch
WHERE b.id % 4 = 0 AND a.id + 0 BETWEEN 14111 AND 14135 AND a.id + 1 BETWEEN 14111 AND 14135;
