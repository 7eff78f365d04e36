SELECT count(user_id), count(path), count(id)
FROM events;
