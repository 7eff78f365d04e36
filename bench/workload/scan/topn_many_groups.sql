SELECT count(user_id), count(occurred_at), count(id)
FROM events;
