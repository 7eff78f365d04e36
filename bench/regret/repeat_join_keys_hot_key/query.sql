-- Half of the 100 outer rows share one hot key, whose partition must not be ranked again for each of them.
SELECT count(*), sum(r.amt) FROM tick t JOIN (SELECT *, row_number() OVER (PARTITION BY cust ORDER BY amt DESC, id) rn FROM ord) r ON r.cust = t.cust AND r.rn = 1 WHERE t.id <= 100;
