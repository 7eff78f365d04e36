-- ILIKE costs more than the planner thinks, and inlining the CTE would match the pattern three times.
WITH c AS (SELECT * FROM ev WHERE pad ILIKE '%xx%') SELECT (SELECT sum(id) FROM c), (SELECT max(v) FROM c), (SELECT count(*) FROM c);
