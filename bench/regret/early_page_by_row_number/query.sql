-- Without PARTITION BY, the run condition ends the scan after 20 rows.
SELECT rn, id FROM (SELECT id, row_number() OVER (ORDER BY created DESC, id DESC) rn FROM po) s WHERE rn <= 20;
