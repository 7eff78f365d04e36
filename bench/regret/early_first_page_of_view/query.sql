-- The first page of a "latest per key" view needs only the start of the index on the key.
SELECT * FROM latest_order ORDER BY customer_id LIMIT 100;
