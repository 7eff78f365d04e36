SELECT count(product_id), count(placed_at), count(id)
FROM orders;
