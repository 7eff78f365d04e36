-- The rules for other spellings of "the first rows of each group" remove, copy and move references to a table. Each
-- reference must keep its privilege check and its row policy. Roles are cluster-wide, so each case creates its own.
CREATE TABLE staff (id int PRIMARY KEY, dept int NOT NULL, team int NOT NULL, pay int NOT NULL, owner text, secret text);
INSERT INTO staff SELECT i, i % 4, i % 7, i * 37 % 601, CASE WHEN i % 3 = 0 THEN 'case_ann' ELSE 'case_bob' END, CASE WHEN i % 3 = 0 THEN i::text ELSE 'hidden ' || i END FROM generate_series(1, 600) i;
CREATE INDEX ON staff (dept, pay);
CREATE POLICY own ON staff USING (owner = current_user);
CREATE TABLE dept AS SELECT generate_series(0, 8) AS id;
CREATE VIEW everyone AS SELECT * FROM staff;
CREATE VIEW barred WITH (security_barrier) AS SELECT * FROM staff WHERE owner = 'case_ann';
-- Cheap and not leakproof: raises if it is ever shown a row that case_ann may not see.
CREATE FUNCTION peek(text) RETURNS boolean LANGUAGE plpgsql STABLE COST 0.0001 AS 'BEGIN IF $1 LIKE ''hidden%'' THEN RAISE EXCEPTION ''saw a hidden row''; END IF; RETURN true; END';
CREATE FUNCTION best_paid() RETURNS SETOF int LANGUAGE sql STABLE AS 'SELECT DISTINCT ON (dept) id FROM staff ORDER BY dept, pay DESC';
ANALYZE;

-- case granted_columns_suffice: a rewrite asks for columns that the query never named
-- fires: lateral_limit
CREATE ROLE case_ann;
GRANT SELECT (id, dept, team, pay) ON staff TO case_ann;
SET LOCAL ROLE case_ann;
SELECT dept, min(pay), max(pay) FROM staff GROUP BY dept;
SELECT DISTINCT dept FROM staff;
SELECT id FROM staff s WHERE pay = (SELECT max(pay) FROM staff WHERE dept = s.dept);
SELECT s.id FROM staff s LEFT JOIN staff n ON n.dept = s.dept AND n.pay > s.pay WHERE n.id IS NULL;
SELECT dept, (array_agg(id ORDER BY pay))[1] FROM staff GROUP BY dept;
SELECT (SELECT id FROM staff WHERE team = t ORDER BY pay LIMIT 1) FROM generate_series(0, 8) t;

-- case replaced_table_keeps_its_check_fails: the subquery that replaces the table reads a forbidden column
CREATE ROLE case_ann;
GRANT SELECT (id, dept, team) ON staff TO case_ann;
SET LOCAL ROLE case_ann;
SAVEPOINT a;
SELECT dept, max(pay) FROM staff GROUP BY dept;
ROLLBACK TO a;
SELECT DISTINCT dept FROM staff WHERE pay > 5;
ROLLBACK TO a;
SELECT dept, (array_agg(id ORDER BY pay))[1] FROM staff GROUP BY dept;
ROLLBACK TO a;
SELECT DISTINCT dept FROM (SELECT dept, secret FROM staff) s;
ROLLBACK TO a;
SELECT (SELECT id FROM staff WHERE team = t ORDER BY pay LIMIT 1) FROM generate_series(1, 0) t;

-- case removed_reference_keeps_its_check_fails: only the reference that a rewrite removes names the forbidden column
CREATE ROLE case_ann;
GRANT SELECT (dept, pay) ON staff TO case_ann;
SET LOCAL ROLE case_ann;
SAVEPOINT a;
SELECT s.pay FROM staff s LEFT JOIN staff n ON n.dept = s.dept AND n.pay > s.pay WHERE n.id IS NULL;
ROLLBACK TO a;
SELECT pay FROM staff s WHERE NOT EXISTS (SELECT n.secret FROM staff n WHERE n.dept = s.dept AND n.pay > s.pay);
ROLLBACK TO a;
SELECT pay FROM staff s WHERE NOT EXISTS (SELECT * FROM staff n WHERE n.dept = s.dept AND n.pay > s.pay);
ROLLBACK TO a;
SELECT s.pay FROM staff s JOIN (SELECT dept, max(pay) AS pay FROM staff GROUP BY dept ORDER BY min(secret)) m USING (dept, pay);

-- case removed_view_keeps_its_check_fails: only the reference that a rewrite removes names the forbidden view or table
CREATE VIEW top_pay AS SELECT dept, max(pay) AS pay FROM staff GROUP BY dept;
CREATE ROLE case_ann;
GRANT SELECT ON staff TO case_ann;
SET LOCAL ROLE case_ann;
SAVEPOINT a;
SELECT id FROM staff JOIN top_pay USING (dept, pay);
ROLLBACK TO a;
SELECT id FROM staff s WHERE pay = (SELECT max(pay) FROM everyone WHERE dept = s.dept);
ROLLBACK TO a;
SELECT id FROM staff s WHERE NOT EXISTS (SELECT FROM everyone n WHERE n.dept = s.dept AND n.pay > s.pay);
ROLLBACK TO a;
SELECT s.id FROM staff s LEFT JOIN staff n ON n.dept = s.dept AND n.pay > s.pay AND n.dept IN (SELECT id FROM dept) WHERE n.id IS NULL;
ROLLBACK TO a;
SELECT dept, max(pay) FROM everyone GROUP BY dept;

-- case view_lends_its_rights: the moved reference is still checked as the view's owner
-- fires: min_max_by_index
CREATE ROLE case_ann;
GRANT SELECT ON everyone, dept TO case_ann;
SET LOCAL ROLE case_ann;
SELECT d.id, (SELECT id FROM everyone WHERE team = d.id ORDER BY pay LIMIT 1) FROM dept d;
SELECT dept, (array_agg(id ORDER BY pay))[1] FROM everyone GROUP BY dept;
SELECT dept, min(pay), max(pay) FROM everyone GROUP BY dept;

-- case policy_before_extremes: a hidden row is the maximum, or the only one with its key
-- fires: min_max_by_index
CREATE ROLE case_ann;
GRANT SELECT ON staff, dept TO case_ann;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
SET LOCAL ROLE case_ann;
SELECT DISTINCT dept, pay FROM staff WHERE peek(secret);
SELECT dept, max(pay) FILTER (WHERE peek(secret)), min(pay) FROM staff WHERE peek(secret) GROUP BY dept;
SELECT dept, min(pay), max(pay) FROM staff GROUP BY dept;

-- case policy_before_the_maximum: both references see the same rows
-- fires: max_joined_back
CREATE ROLE case_ann;
GRANT SELECT ON staff, dept TO case_ann;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
SET LOCAL ROLE case_ann;
SELECT id FROM staff s WHERE peek(secret) AND pay = (SELECT max(pay) FROM staff WHERE dept = s.dept);

-- case policy_before_newer_rows: a hidden row is newer than every visible one
-- fires: no_newer_row
CREATE ROLE case_ann;
GRANT SELECT ON staff, dept TO case_ann;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
SET LOCAL ROLE case_ann;
SELECT id FROM staff s WHERE peek(secret) AND NOT EXISTS (SELECT FROM staff n WHERE n.dept = s.dept AND n.pay > s.pay AND peek(n.secret));
SELECT id FROM staff s WHERE peek(secret) AND NOT EXISTS (SELECT FROM staff n WHERE n.dept = s.dept AND n.pay > s.pay);

-- case policy_before_first_rows: hidden rows must not use up the limit
-- fires: lateral_limit
CREATE ROLE case_ann;
GRANT SELECT ON staff, dept TO case_ann;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
SET LOCAL ROLE case_ann;
SELECT dept, (array_agg(id ORDER BY pay))[2] FROM staff WHERE peek(secret) GROUP BY dept;
SELECT d.id, ARRAY(SELECT id FROM staff WHERE team = d.id AND peek(secret) ORDER BY pay LIMIT 2) FROM dept d;
SELECT d.id, ARRAY(SELECT id FROM staff WHERE team = d.id ORDER BY pay LIMIT 2) FROM dept d;

-- case policy_on_one_side_only: the view's owner sees rows that the caller does not
-- fires: not max_joined_back, not no_newer_row
CREATE VIEW top_pay AS SELECT dept, max(pay) AS pay FROM staff GROUP BY dept;
GRANT SELECT ON top_pay, everyone TO PUBLIC;
CREATE ROLE case_ann;
GRANT SELECT ON staff, dept TO case_ann;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
SET LOCAL ROLE case_ann;
SELECT id FROM staff s WHERE NOT EXISTS (SELECT FROM everyone n WHERE n.dept = s.dept AND n.pay > s.pay);
SELECT id FROM everyone s WHERE pay = (SELECT max(pay) FROM staff WHERE dept = s.dept);
SELECT id FROM staff JOIN top_pay USING (dept, pay);

-- case policy_with_a_subquery: each copy of the table needs the policy's own subquery
CREATE POLICY listed ON staff AS RESTRICTIVE USING (team + 4 IN (SELECT id FROM dept));
CREATE ROLE case_ann;
GRANT SELECT ON staff, dept TO case_ann;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
SET LOCAL ROLE case_ann;
SELECT dept, min(pay), max(pay) FROM staff GROUP BY dept;
SELECT id FROM staff s WHERE pay = (SELECT max(pay) FROM staff WHERE dept = s.dept);
SELECT d.id, (SELECT id FROM staff WHERE team = d.id ORDER BY pay LIMIT 1) FROM dept d;

-- case policy_that_is_volatile: it runs once for each row
CREATE SEQUENCE calls;
GRANT USAGE ON calls TO PUBLIC;
ALTER POLICY own ON staff USING (nextval('calls') > 0);
CREATE ROLE case_ann;
GRANT SELECT ON staff, dept TO case_ann;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
SET LOCAL ROLE case_ann;
SELECT dept, min(pay), max(pay) FROM staff GROUP BY dept;
SELECT currval('calls');

-- case barrier_holds: a condition that is not leakproof stays above the view
SELECT dept, max(pay) FROM barred WHERE peek(secret) GROUP BY dept;
SELECT dept, max(pay) FILTER (WHERE peek(secret)) FROM barred GROUP BY dept;
SELECT DISTINCT dept FROM barred WHERE peek(secret);
SELECT dept, (array_agg(id ORDER BY peek(secret), pay))[1] FROM barred WHERE peek(secret) GROUP BY dept;
SELECT d.id, (SELECT id FROM barred WHERE team = d.id AND peek(secret) ORDER BY pay LIMIT 1) FROM dept d;

-- case function_follows_the_role: a cached plan holds the policy of the role that made it
CREATE ROLE case_ann;
GRANT SELECT ON staff TO case_ann;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
PREPARE q AS SELECT * FROM best_paid();
EXECUTE q;
SET LOCAL ROLE case_ann;
EXECUTE q;
RESET ROLE;
EXECUTE q;

-- case function_under_a_policy: the body sees only the caller's rows
-- fires: inline_sql_function
CREATE ROLE case_ann;
GRANT SELECT ON staff, dept TO case_ann;
ALTER TABLE staff ENABLE ROW LEVEL SECURITY;
SET LOCAL ROLE case_ann;
SELECT * FROM best_paid();

-- case function_of_a_definer: the body has its owner's rights
-- fires: not inline_sql_function
ALTER FUNCTION best_paid SECURITY DEFINER;
CREATE ROLE case_ann;
SET LOCAL ROLE case_ann;
SELECT * FROM best_paid();

-- case function_in_a_view_fails: the view's owner lends no rights to the body
CREATE VIEW best AS SELECT * FROM best_paid();
CREATE ROLE case_ann;
GRANT SELECT ON best TO case_ann;
SET LOCAL ROLE case_ann;
SELECT * FROM best;

-- case function_revoked_after_prepare_fails: the cached plan holds the body, and no call
CREATE ROLE case_ann;
GRANT SELECT ON staff TO case_ann;
SET LOCAL ROLE case_ann;
PREPARE q AS SELECT * FROM best_paid();
EXECUTE q;
RESET ROLE;
REVOKE EXECUTE ON FUNCTION best_paid FROM PUBLIC;
SET LOCAL ROLE case_ann;
EXECUTE q;
