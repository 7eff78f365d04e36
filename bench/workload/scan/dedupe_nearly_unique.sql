SELECT count(user_id), count(path), count(occurred_at), count(id)
FROM events;
