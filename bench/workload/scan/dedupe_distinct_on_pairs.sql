SELECT count(customer_id), count(product_id), count(placed_at), count(id)
FROM orders;
