-- A bound of 50,000 on input that is nearly in the worst order: each row lands in the middle of those kept.
SELECT count(*), sum(id) FROM (SELECT id, row_number() OVER (ORDER BY id + v*50 DESC, id) rn FROM ev) s WHERE rn <= 50000;
