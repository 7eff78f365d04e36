-- A query that stops at once has a high total cost, which must not pay for trial plans.
WITH c AS (SELECT * FROM ev WHERE v<900) SELECT EXISTS (SELECT FROM c WHERE dev=3), EXISTS (SELECT FROM c WHERE dev % 7=4 AND v%10=1);
