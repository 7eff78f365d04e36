-- Work that one statement does more than once: sibling aggregates, correlated subqueries, groups that nothing joins.
CREATE TABLE sale (id int PRIMARY KEY, store int, buyer int, state text NOT NULL, qty int NOT NULL, amount int, note text);
INSERT INTO sale SELECT i, CASE WHEN i % 53 > 0 THEN i % 12 END, i % 400, (ARRAY['new', 'paid', 'paid', 'void'])[1 + i / 12 % 4],
  CASE WHEN i % 12 = 11 THEN 0 ELSE 1 + i % 7 END, CASE WHEN i % 19 > 0 THEN i * 37 % 1000 END,
  CASE WHEN i / 12 % 4 = 0 THEN (i % 90)::text ELSE 'n/a' END FROM generate_series(1, 6000) i;
DELETE FROM sale WHERE store = 5 AND state = 'void';
CREATE INDEX ON sale (buyer);
CREATE TABLE shop AS SELECT i AS id, nullif(i % 15, 14) AS store, i % 4 AS n, (ARRAY[1.0, 1.00, 2, 2.0])[1 + i % 4] AS rate FROM generate_series(1, 45) i;
ANALYZE;

-- case siblings_with_no_rows: over nothing a count is 0 and the others are NULL
-- fires: merge_sibling_aggregates
SELECT (SELECT count(*) FROM sale WHERE state = 'lost'), (SELECT sum(amount) FROM sale WHERE state = 'gone'),
       (SELECT count(amount) FROM sale WHERE state = 'new'), (SELECT count(DISTINCT buyer) FILTER (WHERE qty > 3) FROM sale WHERE state = 'void'), (SELECT avg(amount) FROM sale);

-- case sibling_argument_raises_elsewhere: each argument and each later condition is safe only on its own rows
-- fires: merge_sibling_aggregates
SELECT (SELECT sum(note::int) FROM sale WHERE state = 'new'), (SELECT sum(amount / qty) FROM sale WHERE qty > 0),
       (SELECT count(*) FROM sale WHERE state = 'new' AND note::int > 40), (SELECT count(*) FROM sale);

-- case siblings_in_a_union: HAVING removes one branch's row
-- fires: merge_sibling_aggregates
SELECT 'new', count(*) FROM sale WHERE state = 'new' UNION ALL SELECT 'lost', count(*) FROM sale WHERE state = 'lost'
UNION ALL SELECT 'few', count(*) FROM sale WHERE state = 'void' HAVING count(*) < 5 UNION ALL SELECT 'all', sum(qty) FROM sale;

-- case siblings_over_joins: a condition in ON is not one in WHERE
SELECT (SELECT count(*) FROM shop s LEFT JOIN sale x ON x.store = s.store AND x.state = 'void'),
       (SELECT count(*) FROM shop s LEFT JOIN sale x ON x.store = s.store WHERE x.state = 'void'),
       (SELECT count(*) FROM shop s JOIN sale x ON x.store = s.store WHERE x.state = 'new'), (SELECT count(*) FROM shop s JOIN sale x ON x.store = s.n);

-- case siblings_with_a_volatile_filter: the OR of the filters would call it again
CREATE SEQUENCE calls;
SELECT (SELECT count(*) FROM sale WHERE nextval('calls') > 0), (SELECT count(*) FROM sale WHERE state = 'new');
SELECT currval('calls');

-- case grouped_siblings_lack_a_group: store 5 has no void sale, so its count is NULL or its row is gone
-- fires: merge_sibling_aggregates
WITH a AS (SELECT store, sum(amount) AS total FROM sale GROUP BY store), b AS (SELECT store, count(*) AS voids FROM sale WHERE state = 'void' GROUP BY store)
SELECT * FROM a JOIN b USING (store);
WITH a AS (SELECT store, sum(amount) AS total FROM sale GROUP BY store), b AS (SELECT store, count(*) AS voids FROM sale WHERE state = 'void' GROUP BY store)
SELECT * FROM a LEFT JOIN b USING (store);

-- case breakdowns_of_one_cte: a NULL key is not the NULL of a grouping set, and an empty input has no groups
WITH c AS (SELECT * FROM sale WHERE qty > 1)
SELECT 'store', store::text, count(*) FROM c GROUP BY store UNION ALL SELECT 'state', state, count(*) FROM c GROUP BY state UNION ALL SELECT 'all', NULL, count(*) FROM c;
WITH c AS (SELECT * FROM sale WHERE qty > 99)
SELECT 'store', store::text, count(*) FROM c GROUP BY store UNION ALL SELECT 'all', NULL, count(*) FROM c;

-- case correlated_count_of_nothing: a key with no rows counts 0, and an expression over NULL need not be NULL
-- fires: group_subquery_once
SELECT id, (SELECT count(*) FROM sale WHERE store = s.store), (SELECT coalesce(sum(amount), -1) + count(*) FROM sale WHERE store = s.store) FROM shop s;
SELECT id FROM shop s WHERE (SELECT count(*) FROM sale WHERE store = s.store AND state = 'void') = 0;

-- case correlated_beyond_equality: the other condition, or the argument, also reads the outer row
-- fires: store_subquery_rows, cache_subquery
SELECT id, (SELECT count(*) FROM sale WHERE store = s.store AND qty > s.n), (SELECT sum(qty * s.n) FROM sale WHERE store = s.store),
       (SELECT count(*) FROM sale WHERE store IS NOT DISTINCT FROM s.store), (SELECT count(*) FROM sale WHERE store = s.store OR buyer = s.id) FROM shop s;

-- case correlated_raises_for_other_keys: nobody asks about store 11, whose quantities are 0
-- fires: group_subquery_once
SELECT id, (SELECT sum(amount / qty) FROM sale WHERE store = s.store) FROM shop s WHERE store < 11;
SELECT id, CASE WHEN store < 11 THEN (SELECT 1000 / sum(qty) FROM sale WHERE store = s.store) END FROM shop s;

-- case correlated_with_two_rows_fails: the error must survive
SELECT id, (SELECT qty FROM sale WHERE store = s.store AND amount < 30) FROM shop s;

-- case cached_volatile_subquery: each outer row draws again
-- fires: not cache_subquery, not group_subquery_once
CREATE SEQUENCE calls;
SELECT count(DISTINCT (SELECT count(*) * 0 + nextval('calls') FROM sale WHERE store = s.store)) FROM shop s;

-- case correlated_two_levels_up: the cache must follow the outermost row too
-- fires: group_subquery_once
SELECT o.id, (SELECT sum((SELECT count(*) FROM sale WHERE store = s.n AND qty = o.n)) FROM shop s WHERE s.id < 9) FROM shop o WHERE o.id < 9;

-- case correlated_in_update: every row sees the table as it was
UPDATE sale s SET amount = (SELECT max(amount) + count(*) FROM sale WHERE store = s.store) WHERE id <= 60;
SELECT sum(amount) FROM sale;

-- case one_row_for_three_columns: a key with no rows gives three NULLs
-- fires: merge_twin_subqueries
SELECT id, (SELECT id FROM sale WHERE buyer = s.id * 10 ORDER BY id DESC LIMIT 1), (SELECT amount FROM sale WHERE buyer = s.id * 10 ORDER BY id DESC LIMIT 1),
       (SELECT coalesce(state, '-') FROM sale WHERE buyer = s.id * 10 ORDER BY id DESC LIMIT 1) FROM shop s;

-- case lookups_that_differ: in order, offset or filter
-- fires: not merge_twin_subqueries
SELECT id, (SELECT id FROM sale WHERE buyer = s.id ORDER BY id DESC LIMIT 1), (SELECT id FROM sale WHERE buyer = s.id ORDER BY id LIMIT 1),
       (SELECT id FROM sale WHERE buyer = s.id ORDER BY id DESC OFFSET 1 LIMIT 1), (SELECT id FROM sale WHERE buyer = s.id AND state = 'new' ORDER BY id DESC LIMIT 1) FROM shop s;

-- case keys_into_a_grouped_subquery: repeated keys must not multiply the sums, and an absent group has no count
-- fires: join_keys_into_grouping
SELECT s.id, b.n, b.total FROM shop s LEFT JOIN (SELECT buyer, count(*) AS n, sum(amount) AS total FROM sale GROUP BY buyer) b ON b.buyer = s.n * 150;

-- case keys_into_a_cte_read_twice: each reader joins other keys, and a third may join none
WITH r AS (SELECT buyer, id, row_number() OVER (PARTITION BY buyer ORDER BY id DESC) AS rn FROM sale)
SELECT s.id, a.id, b.id FROM shop s JOIN r a ON a.buyer = s.id AND a.rn = 1 LEFT JOIN r b ON b.buyer = s.id + 380 AND b.rn = 2;
WITH r AS (SELECT buyer, sum(qty) AS n FROM sale GROUP BY buyer)
SELECT s.id, a.n, (SELECT max(n) FROM r) FROM shop s JOIN r a ON a.buyer = s.id;

-- case siblings_that_are_buckets: the ends of their ranges stand for the OR, also for values between two integers
-- fires: merge_sibling_aggregates
SELECT (SELECT count(*) FROM sale WHERE amount <= 100), (SELECT sum(qty) FROM sale WHERE amount > 100 AND amount < 300), (SELECT count(*) FROM sale WHERE amount BETWEEN 50 AND 300);
SELECT (SELECT count(*) FROM shop WHERE rate / 3 > 0 AND rate / 3 < 1), (SELECT count(*) FROM shop WHERE rate >= 1 AND rate < 2), (SELECT count(*) FROM shop WHERE rate > 1 AND rate <= 2);

-- case correlated_in_update_is_grouped
-- fires: group_subquery_once
UPDATE shop s SET n = (SELECT count(*) FROM sale WHERE store = s.store) WHERE id <= 20 RETURNING id, n;

-- case correlated_in_order_by
-- fires: group_subquery_once
-- compare: ordered
SELECT id FROM shop s WHERE n = 1 ORDER BY (SELECT sum(amount) FROM sale WHERE store = s.store) DESC NULLS LAST, id LIMIT 5;

-- case correlated_with_its_own_groups_fails: a second group is a second row
SELECT id, (SELECT count(*) FROM sale WHERE store = s.store GROUP BY state) FROM shop s;

-- case correlated_rows_are_stored: an aggregate that can raise meets only the keys that are asked for
-- fires: store_subquery_rows
SELECT id, (SELECT array_agg(100 / qty ORDER BY id) FROM sale WHERE store = s.store AND id < 100) FROM shop s WHERE store < 11;

-- case cache_tells_equal_values_apart: 1.0 and 1.00 print differently
-- fires: cache_subquery
SELECT id, (SELECT s.rate::text || count(*) FROM sale WHERE buyer < s.rate) FROM shop s;

-- case cache_above_its_own_sublink
-- fires: cache_subquery
SELECT id, ARRAY(SELECT id FROM sale WHERE buyer = s.n AND amount > (SELECT avg(amount) FROM sale WHERE buyer = s.n) ORDER BY id) FROM shop s;

-- case twins_grouped_by_their_key: as Django writes them, so a key without rows gives NULL and not 0
-- fires: merge_twin_subqueries
SELECT id, (SELECT count(*) FROM sale WHERE store = s.store AND state = 'void' GROUP BY store),
       (SELECT sum(amount) FROM sale WHERE store = s.store GROUP BY store HAVING count(*) > 400) FROM shop s;

-- case twins_after_the_limit
-- fires: merge_twin_subqueries
-- compare: ordered
SELECT id, (SELECT 100 / qty FROM sale WHERE id = s.id), (SELECT note FROM sale WHERE id = s.id) FROM shop s WHERE id < 11 ORDER BY n DESC, id LIMIT 4 OFFSET 2;

-- case twins_as_group_keys
-- fires: merge_twin_subqueries
SELECT (SELECT state FROM sale WHERE id = s.id), (SELECT qty FROM sale WHERE id = s.id), count(*) FROM shop s GROUP BY 1, 2;

-- case page_before_its_groups
-- fires: join_keys_into_grouping
-- compare: ordered
SELECT s.id, b.n, c.top FROM shop s LEFT JOIN (SELECT buyer, count(*) AS n FROM sale WHERE state = 'void' GROUP BY buyer) b ON b.buyer = s.id
LEFT JOIN (SELECT buyer, max(amount) AS top FROM sale GROUP BY buyer) c ON c.buyer = s.store WHERE s.n > 0 ORDER BY s.store DESC, s.id LIMIT 7 OFFSET 1;

-- case key_set_without_an_index
-- fires: join_keys_into_grouping
SELECT s.id, b.total FROM shop s LEFT JOIN (SELECT store, sum(amount) AS total FROM sale GROUP BY store) b ON b.store = s.store WHERE s.id IN (3, 14, 18);

-- case left_join_that_where_makes_inner
-- fires: join_keys_into_grouping
SELECT s.id, b.total FROM (SELECT buyer, sum(amount) AS total FROM sale GROUP BY buyer) b LEFT JOIN shop s ON b.buyer = s.id WHERE s.n = 2;

-- case key_sets_of_two_readers
-- fires: join_keys_into_cte
WITH r AS (SELECT buyer, id, row_number() OVER (PARTITION BY buyer ORDER BY id DESC) AS rn FROM sale)
SELECT s.id, a.id, b.id FROM shop s JOIN r a ON a.buyer = s.id AND a.rn = 1 LEFT JOIN r b ON b.buyer = s.store AND b.rn = 2 WHERE s.n = 3;

-- case cte_that_is_guessed_at_one_row
-- fires: cte_guessed_at_one_row
WITH few AS MATERIALIZED (SELECT id FROM sale WHERE id % 7 = 0 AND id % 2 = 0 AND qty + 0 = 1)
SELECT count(*) FROM few JOIN shop s ON s.id = few.id;
