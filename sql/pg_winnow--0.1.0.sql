CREATE SCHEMA winnow;
GRANT USAGE ON SCHEMA winnow TO PUBLIC;

CREATE FUNCTION winnow.explain(query text, format text DEFAULT 'text')
RETURNS SETOF text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'winnow_explain';
COMMENT ON FUNCTION winnow.explain IS 'shows how pg_winnow rewrites a statement, and why it leaves the rest alone';

CREATE FUNCTION winnow.rewrite(query text)
RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'winnow_rewrite';
COMMENT ON FUNCTION winnow.rewrite IS 'gives the rewritten statement as SQL for a server without pg_winnow';

CREATE FUNCTION winnow.verify(query text)
RETURNS TABLE (
    same_result boolean,
    rows_off bigint,
    rows_on bigint,
    ms_off double precision,
    ms_on double precision,
    speed_up double precision,
    note text)
LANGUAGE c STRICT ROWS 1 AS 'MODULE_PATHNAME', 'winnow_verify';
COMMENT ON FUNCTION winnow.verify IS 'runs a read-only query with pg_winnow off and on, and compares the answers';

CREATE FUNCTION winnow.status()
RETURNS TABLE (name text, value text)
LANGUAGE c STRICT ROWS 30 AS 'MODULE_PATHNAME', 'winnow_status';
COMMENT ON FUNCTION winnow.status IS 'shows how pg_winnow is loaded, and how often each rule fired in this connection';

-- CREATE EXTENSION hides notices, and puts this setting back when the script ends.
SET LOCAL client_min_messages = notice;
DO $$
DECLARE
    command text := (SELECT value FROM winnow.status() WHERE name = 'load_command');
BEGIN
    IF command IS NOT NULL THEN
        RAISE NOTICE 'pg_winnow is on in this connection, but new connections will not load it'
            USING HINT = 'To load it in each, run: ' || command;
    END IF;
END
$$;
