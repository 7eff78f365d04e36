-- Wide rows, little memory and a dropped column: a cut pays only if it really holds just keys and addresses.
SET LOCAL work_mem = '64kB';
SET LOCAL max_parallel_workers_per_gather = 0;
SELECT count(*), sum(hashtext(pad)) FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v, id) rn FROM sw) s WHERE rn <= 2;
