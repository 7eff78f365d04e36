CREATE TABLE lp AS
SELECT i AS id, (hashint4(i) & 2147483647) % 20000 AS cust, i % 1000 AS amt FROM generate_series(1, 200000) i;
CREATE INDEX ON lp (cust);
VACUUM ANALYZE lp;
CREATE FUNCTION dynamic(n int) RETURNS bigint LANGUAGE plpgsql AS $$ DECLARE x bigint; total bigint := 0; BEGIN FOR i IN 1..n LOOP EXECUTE 'SELECT sum(amt) FROM (SELECT amt, row_number() OVER (PARTITION BY cust ORDER BY id) rn FROM lp WHERE cust = $1) s WHERE rn <= 3' INTO x USING i; total := total + coalesce(x, 0); END LOOP; RETURN total; END $$;
