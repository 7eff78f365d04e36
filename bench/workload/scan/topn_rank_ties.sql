SELECT count(store_id), count(quantity)
FROM orders;
