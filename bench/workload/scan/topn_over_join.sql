SELECT count(c.country), count(p.category), count(o.amount), count(o.id)
FROM orders o JOIN customers c ON c.id = o.customer_id JOIN products p ON p.id = o.product_id
WHERE o.status <> 'cancelled';
