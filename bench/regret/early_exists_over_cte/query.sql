-- EXISTS over a ranked CTE that is read twice needs only the CTE's first few rows.
WITH r AS (SELECT *, row_number() OVER (PARTITION BY g ORDER BY v DESC, id) rn FROM kd_r) SELECT EXISTS (SELECT FROM r WHERE rn = 1), EXISTS (SELECT FROM r WHERE rn = 2);
