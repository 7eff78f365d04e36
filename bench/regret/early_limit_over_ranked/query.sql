-- ORDER BY the partition key with a LIMIT needs the path that starts fast: an index and an incremental sort.
SELECT g, id FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v DESC, id) rn FROM kd_r) r WHERE rn = 1 ORDER BY g LIMIT 20;
