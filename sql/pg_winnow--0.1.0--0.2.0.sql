-- Users' views may depend on the functions of 0.1.0, so those stay, and the forms with parameters are overloads.
CREATE FUNCTION winnow.explain(query text, params text[], format text DEFAULT 'text')
RETURNS SETOF text
LANGUAGE c AS 'MODULE_PATHNAME', 'winnow_explain_with_params';
COMMENT ON FUNCTION winnow.explain(text, text[], text) IS 'explains a statement with these values for its parameters';

-- For a call that gives the format second. With a name for that argument, a call that names it would be ambiguous.
CREATE FUNCTION winnow.explain(query text, text, params text[])
RETURNS SETOF text
LANGUAGE sql AS 'SELECT * FROM winnow.explain($1, $3, $2)';
COMMENT ON FUNCTION winnow.explain(text, text, text[]) IS 'explains a statement in this format, with these parameters';

CREATE FUNCTION winnow.verify(query text, params text[])
RETURNS TABLE (
    same_result boolean,
    rows_off bigint,
    rows_on bigint,
    ms_off double precision,
    ms_on double precision,
    speed_up double precision,
    note text)
LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'winnow_verify_with_params';
COMMENT ON FUNCTION winnow.verify(text, text[]) IS 'verifies a query with these values for its parameters';

CREATE FUNCTION winnow.statements()
RETURNS TABLE (
    userid oid,
    dbid oid,
    queryid bigint,
    rules text[],
    stock_cost double precision,
    winnow_cost double precision,
    stock_calls bigint,
    stock_exec_time double precision,
    winnow_calls bigint,
    winnow_exec_time double precision,
    fallbacks bigint,
    last_seen timestamptz)
LANGUAGE c AS 'MODULE_PATHNAME', 'winnow_statements';
COMMENT ON FUNCTION winnow.statements() IS 'gives the rows of the view winnow.statements';

CREATE VIEW winnow.statements AS
SELECT *, stock_exec_time * winnow_calls / nullif(winnow_exec_time * stock_calls, 0) AS speed_up
FROM winnow.statements();
COMMENT ON VIEW winnow.statements IS 'shows the statements whose plans pg_winnow could change, and their times either way';
GRANT SELECT ON winnow.statements TO PUBLIC;

CREATE FUNCTION winnow.statements_reset(userid oid DEFAULT 0, dbid oid DEFAULT 0, queryid bigint DEFAULT 0)
RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'winnow_statements_reset';
COMMENT ON FUNCTION winnow.statements_reset IS 'removes the rows of winnow.statements that match, where 0 matches all';
REVOKE ALL ON FUNCTION winnow.statements_reset FROM PUBLIC;
