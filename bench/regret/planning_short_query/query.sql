-- 2,000 short ranked queries are each planned anew, as under pgbench -M simple, so planning dominates.
SELECT dynamic(2000);
