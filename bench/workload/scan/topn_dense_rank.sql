SELECT count(store_id), count(placed_on)
FROM orders;
