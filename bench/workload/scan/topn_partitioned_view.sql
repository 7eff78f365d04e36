SELECT count(merchant_no), count(amount), count(id)
FROM payments;
