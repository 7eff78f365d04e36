SELECT count(tenant_id), count(event_type), count(occurred_at), count(id)
FROM events;
