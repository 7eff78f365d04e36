SELECT count(contact_id), count(updated_at), count(load_id)
FROM raw_contacts;
