-- rank() = 1 keeps a whole day of ties. An estimate of one row would join two such subqueries in a nested loop.
SELECT count(*) FROM (SELECT *, rank() OVER (ORDER BY at::date) rn FROM sn_r) a JOIN (SELECT *, rank() OVER (ORDER BY at::date DESC) rn FROM sn_r) b USING (k) WHERE a.rn = 1 AND b.rn = 1;
