CREATE TABLE pt100 (id int, day date, dev int, ts int, v int) PARTITION BY RANGE (day);
DO $$ BEGIN FOR i IN 0..99 LOOP EXECUTE format('CREATE TABLE pt100_%s PARTITION OF pt100 FOR VALUES FROM (%L) TO (%L)', i, date '2020-01-01' + i, date '2020-01-01' + i + 1); END LOOP; END $$;
INSERT INTO pt100 SELECT i, date '2020-01-01' + i / 500, (hashint4(i) & 2147483647) % 50, i, (hashint4(i + 1000003) & 2147483647) % 1000 FROM generate_series(0, 49999) i;
CREATE INDEX ON pt100 (dev, ts);
VACUUM ANALYZE pt100;
CREATE TABLE pt100_dev AS SELECT i AS id, 'd' || i AS name FROM generate_series(0, 49) i;
ALTER TABLE pt100_dev ADD PRIMARY KEY (id);
ANALYZE pt100_dev;
