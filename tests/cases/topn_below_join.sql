-- A table is cut below its joins.
CREATE TABLE device (id int, site int, label text);
INSERT INTO device SELECT i % 12, i % 3, 'd' || i FROM generate_series(1, 16) i;
INSERT INTO device VALUES (NULL, 1, 'none'), (99, NULL, 'silent');
CREATE TABLE reading (id int, gone int, device int, at int, flag int, amount numeric, doc json);
ALTER TABLE reading DROP gone;
INSERT INTO reading SELECT i, nullif(i % 14, 13), nullif(i * 37 % 101, 100), nullif(i % 5, 4), round(i % 3, i % 2), '{}' FROM generate_series(1, 3000) i;
CREATE INDEX ON reading (device, at DESC, id);
CREATE INDEX ON reading (amount, id);
CREATE TABLE split (LIKE reading) PARTITION BY HASH (id);
CREATE TABLE split_0 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE split_1 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 1);
INSERT INTO split TABLE reading;
CREATE INDEX ON split (device, at DESC, id);
ANALYZE;

-- case below_join_kinds: unmatched rows or repeated partners are lost
-- plan: uses PartitionTopN
-- fires: topn_below_join
SELECT DISTINCT ON (d.id) d.label, r.id FROM device d JOIN reading r ON r.device = d.id ORDER BY d.id, r.at DESC, r.id, d.label;
SELECT DISTINCT ON (d.id) d.label, r.id FROM device d LEFT JOIN reading r ON r.device = d.id ORDER BY d.id, r.at DESC, r.id, d.label;
SELECT DISTINCT ON (d.id) d.label, r.id FROM device d RIGHT JOIN reading r ON r.device = d.id ORDER BY d.id, r.at DESC, r.id, d.label;
SELECT DISTINCT ON (d.id) d.label, r.id FROM device d FULL JOIN reading r ON r.device = d.id AND r.flag = 1 ORDER BY d.id, r.at DESC, r.id, d.label;
SELECT DISTINCT ON (device) device, r.id FROM device d (device) FULL JOIN reading r USING (device) ORDER BY device, r.at DESC, r.id;
SELECT DISTINCT ON (device) device, r.id FROM device d (device) JOIN split r USING (device) ORDER BY device, r.at DESC, r.id;

-- case below_join_ranks: ranks above the join count each partner's copy of a row
SELECT * FROM (SELECT d.label, r.id, rank() OVER (PARTITION BY d.site ORDER BY r.at DESC) AS n FROM device d JOIN reading r ON r.device = d.id) x WHERE n <= 40;
SELECT * FROM (SELECT d.label, r.id, dense_rank() OVER (PARTITION BY d.id ORDER BY d.label, r.at DESC) AS n FROM device d, reading r WHERE r.device <= d.id) x WHERE n IN (1, 3);
SELECT * FROM (SELECT r.id, lag(r.id) OVER w, row_number() OVER w AS n FROM device d JOIN reading r ON r.device = d.id WINDOW w AS (PARTITION BY d.site, r.flag ORDER BY r.at DESC, r.id)) x WHERE n < 5 OR n = 7;
SELECT * FROM (SELECT r.id, count(*) OVER (PARTITION BY d.id), rank() OVER (PARTITION BY d.id ORDER BY r.at DESC) AS n FROM device d JOIN reading r ON r.device = d.id) x WHERE n = 1;
SELECT * FROM (SELECT r.id, rank() OVER (PARTITION BY d.id ORDER BY r.at DESC) AS n FROM device d LEFT JOIN reading r ON r.device = d.id) x WHERE n <= 0;
SELECT * FROM (SELECT r.id, rank() OVER (PARTITION BY d.id ORDER BY r.at DESC) AS n FROM device d JOIN reading r ON r.device = d.id) x WHERE n <= 5.5;

-- case below_join_filters: the cut keeps rows that a condition then drops
-- fires: topn_below_join
SELECT DISTINCT ON (d.id) d.id, r.id FROM device d JOIN reading r ON r.device = d.id AND r.flag = 1 WHERE r.at < 50 AND d.site = 1 ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (d.id) d.id, r.id FROM device d LEFT JOIN reading r ON r.device = d.id AND r.flag = 1 ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (d.id) d.id, r.id FROM device d LEFT JOIN reading r ON r.device = d.id WHERE r.flag IS NULL ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (d.id) d.id, r.id FROM reading r LEFT JOIN device d ON r.device = d.id AND r.flag = 1 ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (d.id) d.id, r.id FROM device d JOIN reading r ON r.device = d.id AND r.flag > d.site ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (d.id) d.id, r.id FROM device d JOIN reading r ON r.device = d.id WHERE r.flag IN (SELECT site FROM device) AND NOT EXISTS (SELECT FROM device o WHERE o.id = r.at) ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (d.id) d.id, r.id FROM device d JOIN reading r ON r.device = d.id, LATERAL (SELECT WHERE r.flag = 2) l ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (d.site) d.site, r.id FROM device d JOIN reading r ON r.amount = d.site AND scale(r.amount) = 0 + d.site % 2 ORDER BY d.site, r.id;
SELECT DISTINCT ON (d.id) d.id, r.id FROM device d JOIN reading r ON r.device = d.id AND (r.doc IS NULL OR d.site = 1) ORDER BY d.id, r.at DESC, r.id;
SELECT o.label, (SELECT sum(id) FROM (SELECT DISTINCT ON (d.id) r.id FROM device d JOIN reading r ON r.device = d.id AND r.flag = o.site ORDER BY d.id, r.at DESC, r.id) x) FROM device o;

-- case below_join_columns: a subquery lacks the table's whole row and system columns, or numbers its columns otherwise
SELECT DISTINCT ON (d.id) r::text FROM device d JOIN reading r ON r.device = d.id ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (d.id) (SELECT r.tableoid::regclass::text) FROM device d JOIN split r ON r.device = d.id ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (device) j::text FROM (device d (device) JOIN reading r USING (device)) j ORDER BY device, at DESC, id, label;
SELECT DISTINCT ON (1) d.id, d.id, r.at, r.id, r.amount, r.doc::text FROM device d JOIN reading r ON r.device = d.id ORDER BY 1, 2, 3 DESC, 4;

-- case below_join_parameters: the bound of a generic plan is fixed at its first value
SET LOCAL plan_cache_mode = force_generic_plan;
DEALLOCATE ALL;
PREPARE best(int, int) AS SELECT * FROM (SELECT r.id, rank() OVER (PARTITION BY d.id ORDER BY r.at DESC, r.id) AS n FROM device d JOIN reading r ON r.device = d.id WHERE r.flag = $2) x WHERE n <= $1;
EXECUTE best(1, 1);
EXECUTE best(6, 2);
EXECUTE best(NULL, 2);

-- case below_join_privileges_fails: the table's check stays behind when the table moves
-- fires: topn_below_join
CREATE ROLE below_join_reader;
GRANT SELECT ON device TO below_join_reader;
GRANT SELECT (id, device, at) ON reading TO below_join_reader;
SET LOCAL ROLE below_join_reader;
SELECT DISTINCT ON (d.id) r.id FROM device d JOIN reading r ON r.device = d.id ORDER BY d.id, r.at DESC, r.id;
SELECT DISTINCT ON (d.id) r.flag FROM device d JOIN reading r ON r.device = d.id ORDER BY d.id, r.at DESC, r.id;
