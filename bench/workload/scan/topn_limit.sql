SELECT count(tenant_id), count(duration_ms), count(id)
FROM events;
