//! Lifting analyzed queries, and the decisions that ride in them.

#[pgrx::pg_schema]
mod tests {
    use pgrx::pg_sys::{self, Query};
    use pgrx::pg_test;

    use super::super::{analyzed, first_result, run};
    use crate::optimizer::decision::{
        Bound, Hazards, RankFunction, SharedReadDecision, Strategy, TopNClause, TopNDecision,
    };

    use crate::optimizer::plan::Logical;
    use crate::optimizer::plan::print::Tree;
    use crate::pg::ffi::node::Node;
    use crate::pg::report::setback::Setback;
    use crate::pg::rewrite::blocks::QueryBlocks;
    use crate::pg::rewrite::carrier::{self, CarriedTopN};
    use crate::pg::rewrite::lift::{QueryNames, lift};
    use crate::pg::rewrite::lower::{Purpose, lower};
    use crate::pg::rewrite::templates::Templates;

    const TABLE: &str = "CREATE TABLE t (id int, g int, v text)";

    /// The lifted plan, an operator to a line. The query must come through unchanged.
    fn lifted(sql: &str) -> Option<Vec<String>> {
        let (query, templates) = (analyzed(sql), Templates::default());
        let before = query.deep_copy();
        let lifted = lift(QueryBlocks::of(query)?, &templates, Default::default()).ok()?;
        assert!(query.equals(before), "{sql}");
        let lines = Tree::of(&lifted.plan, &QueryNames { lifted: &lifted, templates: &templates }).lines();
        Some(lines.iter().map(|line| line.trim().to_owned()).collect())
    }

    fn count(sql: &str, operator: &str) -> usize {
        lifted(sql).expect(sql).iter().filter(|line| line.split(' ').next() == Some(operator)).count()
    }

    #[pg_test]
    fn clauses_are_lifted_in_their_order_of_evaluation() {
        run(TABLE);
        let lines = lifted(
            "SELECT g, rank() OVER (ORDER BY count(*)) FROM t WHERE id > 1 GROUP BY g HAVING min(id) > 2 LIMIT 3",
        );
        let operators = lines.as_ref().unwrap().iter().filter_map(|line| line.split(' ').next());
        let operators: Vec<_> = operators.filter(|name| !matches!(*name, "Project" | "Output")).collect();
        assert_eq!(operators, ["Limit", "Window", "Filter", "Aggregate", "Filter", "Scan"]);
    }

    #[pg_test]
    fn a_window_is_found_behind_views_sublinks_and_data_changes() {
        run(&format!(
            "{TABLE}; CREATE VIEW ranked AS SELECT id, row_number() OVER (PARTITION BY g ORDER BY v) AS r FROM t"
        ));
        for sql in [
            "SELECT id FROM ranked",
            "SELECT id FROM t WHERE id IN (SELECT id FROM ranked)",
            "INSERT INTO t SELECT id FROM ranked",
            "UPDATE t SET g = 1 RETURNING (SELECT max(r) FROM ranked)",
            "DELETE FROM t USING ranked WHERE ranked.id = t.id",
            "MERGE INTO t USING ranked ON ranked.id = t.id WHEN MATCHED THEN DELETE",
        ] {
            assert_eq!(count(sql, "Window"), 1, "{sql}");
        }
    }

    #[pg_test]
    fn a_cte_has_one_producer_and_a_consumer_for_each_reader() {
        run(TABLE);
        let sql = "WITH c AS (TABLE t), unread AS (TABLE t) SELECT (SELECT max(id) FROM c) FROM c LIMIT (SELECT min(g) FROM c)";
        assert_eq!(["CteAnchor", "CteProducer", "CteConsumer"].map(|operator| count(sql, operator)), [1, 1, 3]);
    }

    #[pg_test]
    fn a_statement_that_is_too_deep_is_not_lifted() {
        let nested = |depth| (0..depth).fold("SELECT 1".to_owned(), |inner, _| format!("SELECT * FROM ({inner}) s"));
        assert!(lifted(&nested(20)).is_some());
        assert!(lifted(&nested(120)).is_none());
    }

    #[pg_test]
    fn a_statement_that_is_not_for_us_is_told_from_a_broken_one() {
        run(TABLE);
        let setback = |query| lift(QueryBlocks::of(query).unwrap(), &Templates::default(), Default::default()).err();
        let deep = (0..300).fold("id".to_owned(), |inner, _| format!("abs({inner})"));
        assert_eq!(setback(analyzed(&format!("SELECT {deep} FROM t"))), Some(Setback::TooLarge));

        let query = analyzed("SELECT id FROM t");
        let templates = Templates::default();
        let lifted = lift(QueryBlocks::of(query).unwrap(), &templates, Default::default()).unwrap();
        let no_block = lifted.plan.under(Logical::Sort(Vec::new()));
        let lowered = lower(&lifted, &no_block, None, &templates, Purpose::Planning);
        assert_eq!(lowered.err(), Some(Setback::Broken("could not lower query block 0".into())));
        query.results()[0].value().unwrap().cast::<pg_sys::Var>().unwrap().edit(|column| column.varno = 7);
        assert_eq!(setback(query), Some(Setback::Broken("could not lift query block 0".into())));
    }

    #[pg_test]
    fn decisions_survive_copying_and_printing() {
        run(TABLE);
        let query = analyzed("WITH c AS (TABLE t) SELECT rank() OVER (PARTITION BY g ORDER BY v DESC) FROM c");
        let decision = TopNDecision {
            block: 0,
            clause: TopNClause::Window(1),
            function: RankFunction::Rank,
            bound: Bound::Least(vec![Bound::RunCondition, Bound::Value { value: 0, strict: true }]),
            counting_windows: vec![2],
            lower_bound: None,
            order_use: Default::default(),
            hazards: Hazards { needs_exact_cut: true, is_input_cut: false, spoiled_functions: Vec::new() },
            has_volatile_input: false,
            strategies: vec![Strategy::Index],
        };
        let read = SharedReadDecision { producer_filters: 2, ..Default::default() };
        let (window, value) = (query.windows()[0], first_result("SELECT 2 + 3"));
        let (partition, order) = (window.partition_keys(), window.order_keys());
        carrier::attach_topn(query, CarriedTopN { decision: decision.clone(), values: vec![value], partition, order });
        carrier::attach_shared_read(query.range_table()[0], &read);

        assert_eq!(carrier::find_shared_read(query.deep_copy().range_table()[0]), Some(read));
        // SAFETY: the text of a query reads back as one.
        let reread =
            unsafe { Node::from_ptr(pg_sys::stringToNode(pg_sys::nodeToString(query.as_ptr())).cast::<Query>()) };
        for copy in [query.deep_copy(), reread.unwrap()] {
            let found = carrier::find_topn(copy, false).unwrap();
            assert_eq!(found.decision, decision);
            assert!(found.values[0].equals(value) && found.order[0].equals(window.order_keys()[0]));
            assert!(carrier::find_topn(copy, true).is_none());
        }
    }
}
