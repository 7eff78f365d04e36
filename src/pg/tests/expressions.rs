//! What the rules are told about real functions, operators and types.

#[pgrx::pg_schema]
mod tests {
    use pgrx::pg_sys::OpExpr;
    use pgrx::pg_test;

    use super::super::{first_result, run};
    use crate::optimizer::plan::Comparison;
    use crate::optimizer::plan::facts::Facts;
    use crate::pg::catalog::expr_facts::facts_of;
    use crate::pg::catalog::types::ValueType;
    use crate::pg::ffi::node::Node;

    const SAMPLE: &str = "
        CREATE TYPE mood AS ENUM ('low', 'high');
        CREATE DOMAIN price AS numeric(8, 2);
        CREATE TABLE sample (i int, n numeric, p price, f float8, t text, c char(3), b bpchar, d date, m mood, s interval);
        CREATE FUNCTION public.lower(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1; END';
        CREATE FUNCTION salted(n int, salt float8 DEFAULT random()) RETURNS int IMMUTABLE RETURN n;
        CREATE FUNCTION sealed(int) RETURNS int LANGUAGE plpgsql IMMUTABLE LEAKPROOF AS 'BEGIN RETURN $1; END'";

    fn expression(sql: &str) -> Node {
        first_result(&format!("SELECT {sql} FROM sample"))
    }

    #[track_caller]
    fn assert_fact(fact: Facts, with: &[&str], without: &[&str]) {
        run(SAMPLE);
        for (expected, sql) in [(true, with), (false, without)]
            .into_iter()
            .flat_map(|(holds, list)| list.iter().map(move |sql| (holds, sql)))
        {
            assert_eq!(facts_of(expression(sql)).any(fact), expected, "{sql}");
        }
    }

    #[pg_test]
    fn only_what_always_succeeds_cannot_raise() {
        assert_fact(
            Facts::CAN_RAISE,
            &[
                "i + 1",
                "10 / i",
                "i / -1",
                "t::int",
                "n * n",
                "t LIKE t",
                "substr(t, 1, i)",
                "public.lower(i)",
                "(SELECT 1)",
                "sealed(i)",
                "md5(t)",
                "date_trunc('year', d::timestamp)",
                "100 / (date '2100-01-01' - current_date)",
                "now() + interval '290000 years'",
            ],
            &[
                "i < 5",
                "n = 1.5",
                "i % 7",
                "lower(t) LIKE 'a%'",
                "starts_with(t, 'a')",
                "m > 'low'",
                "coalesce(i, 0) IN (1, 2)",
                "extract(year FROM d) = 2000 + 1",
                "d > date_trunc('month', current_date - 7) - interval '1 year'",
            ],
        );
    }

    #[pg_test]
    fn what_cannot_raise_may_still_leak() {
        assert_fact(Facts::LEAKS, &["n = 1.5", "lower(t)", "i::text"], &["i < 5", "t IN ('a', 'b')", "sealed(i)"]);
    }

    #[pg_test]
    fn volatility_is_found_at_any_depth() {
        assert_fact(
            Facts::VOLATILE,
            &[
                "random()",
                "CASE WHEN i > 0 THEN clock_timestamp() END",
                "(SELECT random())",
                "random()::text",
                "salted(i)",
                "salted(n => i)",
            ],
            &["now()", "current_date", "d::text", "(SELECT 1)", "salted(i, f)"],
        );
    }

    #[pg_test]
    fn an_aggregate_that_depends_on_row_order_is_unrepeatable() {
        assert_fact(
            Facts::UNREPEATABLE,
            &["sum(f)", "array_agg(i)", "max(n)", "row_number() OVER ()"],
            &["sum(i)", "avg(n)", "max(d)", "count(DISTINCT t)", "rank() OVER (ORDER BY i)"],
        );
    }

    #[pg_test]
    fn a_type_is_equalimage_if_equal_values_print_alike() {
        run(SAMPLE);
        let spelled_once = |column: &&str| ValueType::of(expression(column)).is_equalimage();
        let columns = ["i", "n", "p", "f", "t", "c", "b", "d", "m", "s"];
        assert_eq!(columns.into_iter().filter(spelled_once).collect::<Vec<_>>(), ["i", "p", "t", "c", "d", "m"]);
    }

    #[pg_test]
    fn a_comparison_is_known_by_its_family_and_not_by_its_name() {
        run(SAMPLE);
        run("CREATE OPERATOR public.< (LEFTARG = int, RIGHTARG = int, FUNCTION = int4gt)");
        let comparison = |sql| {
            let call = expression(sql).cast::<OpExpr>().unwrap();
            ValueType::of(call.arguments()[0]).comparison(call.opno)
        };
        assert_eq!(comparison("i < 5"), Some(Comparison::Less));
        assert_eq!(comparison("i >= 5000000000"), Some(Comparison::GreaterOrEqual));
        assert_eq!(comparison("t <> 'a'"), Some(Comparison::NotEqual));
        assert_eq!(comparison("i OPERATOR(public.<) 5"), None);
        assert_eq!(comparison("t ~<~ 'a'"), None);
    }
}
