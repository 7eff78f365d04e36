-- The filter follows the order key, so an index walk reads 90% of each partition before its first match.
SELECT count(*), sum(id) FROM (SELECT DISTINCT ON (dev) id FROM ev WHERE id > 450000 ORDER BY dev, ts) s;
