SELECT count(visit_id), count(occurred_at), count(id)
FROM events;
