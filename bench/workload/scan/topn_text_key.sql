SELECT count(path), count(duration_ms), count(id)
FROM events;
