SELECT count(store_id), count(product_id), count(amount)
FROM orders;
