//! What the rules' factory makes, and what lifting tells them about tables.

#[pgrx::pg_schema]
mod tests {
    use pgrx::pg_test;

    use super::super::{analyzed, run};
    use crate::optimizer::decision::RankFunction;
    use crate::optimizer::factory::{Factory, NewExpression};
    use crate::optimizer::plan::{Block, Comparison, Logical, Relation, Scalar};
    use crate::optimizer::rules::CatalogDetail;
    use crate::pg::rewrite::blocks::QueryBlocks;
    use crate::pg::rewrite::factory::QueryFactory;
    use crate::pg::rewrite::lift::{Lifted, lift};
    use crate::pg::rewrite::templates::Templates;

    const TABLE: &str = "CREATE TABLE t (id int, big bigint, name varchar(9), list int[], doc json, price numeric)";

    fn lifted(sql: &str, templates: &Templates) -> Lifted {
        lift(QueryBlocks::of(analyzed(sql)).unwrap(), templates, CatalogDetail::all()).unwrap()
    }

    /// What `wanted` makes of the columns of `t`, and what lifting makes of `sql`.
    fn both(
        sql: &str,
        wanted: impl FnOnce(&[Scalar], &dyn Fn(NewExpression) -> Option<Scalar>) -> Option<Scalar>,
    ) -> [Option<Scalar>; 2] {
        let templates = Templates::default();
        let lifted = lifted(&format!("SELECT {sql} FROM t"), &templates);
        let (block, factory) = (Block::of(&lifted.plan).unwrap(), QueryFactory::new(&lifted, &templates));
        let columns: Vec<_> = block.from[0].source().unwrap().columns(6).map(Scalar::Column).collect();
        let made = wanted(&columns, &|wanted| factory.expression(wanted, &block.from[0]));
        [made, block.definition_of(block.output.columns[0]).cloned()]
    }

    #[pg_test]
    fn an_expression_equals_the_lifted_sql() {
        use NewExpression::*;
        run(TABLE);
        for [made, lifted] in [
            both("id < big", |t, make| make(Compare(&t[0], Comparison::Less, &t[1]))),
            both("id = big", |t, make| make(Compare(&t[1], Comparison::Equal, &t[0]))),
            both("name >= name", |t, make| make(Compare(&t[2], Comparison::GreaterOrEqual, &t[2]))),
            both("big <= '7'::bigint", |t, make| make(Compare(&t[1], Comparison::LessOrEqual, &make(Bigint(7))?))),
            both("big = ANY (list)", |t, make| make(CompareAny(&t[1], Comparison::Equal, &t[3]))),
            both("doc IS NULL", |t, make| make(IsNull(&t[4]))),
            both("coalesce(big, '0')", |t, make| make(Coalesce(&t[1], &make(Bigint(0))?))),
            both("NULL::int[]", |t, make| make(NullLike(&t[3]))),
            both("count(*) FILTER (WHERE id IS NOT NULL)", |t, make| {
                make(Filtered { aggregate: &make(CountRows)?, condition: &make(IsNotNull(&t[0]))? })
            }),
            both("dense_rank() OVER ()", |_, make| make(Rank(RankFunction::DenseRank, 1))),
        ] {
            assert!(lifted.is_some());
            assert_eq!(made, lifted);
        }
    }

    #[pg_test]
    fn operands_of_unfit_types_give_no_expression() {
        use NewExpression::*;
        run(TABLE);
        for [made, _] in [
            both("1", |t, make| make(Compare(&t[1], Comparison::Less, &t[5]))),
            both("1", |t, make| make(Compare(&t[4], Comparison::Equal, &t[4]))),
            both("1", |t, make| make(CompareAny(&t[0], Comparison::Equal, &t[1]))),
            both("1", |t, make| make(Coalesce(&t[0], &t[1]))),
            both("1", |t, make| make(Filtered { aggregate: &t[0], condition: &make(IsNull(&t[0]))? })),
        ] {
            assert_eq!(made, None);
        }
    }

    #[pg_test]
    fn a_key_equals_that_of_order_by() {
        run(TABLE);
        let templates = Templates::default();
        let lifted = lifted("SELECT doc FROM t ORDER BY name DESC, price", &templates);
        let (block, factory) = (Block::of(&lifted.plan).unwrap(), QueryFactory::new(&lifted, &templates));
        for key in &block.order {
            assert_eq!(factory.key(&key.value, key.descending, &block.from[0]).as_ref(), Some(key));
        }
        assert_eq!(factory.key(&Scalar::Column(block.output.columns[0]), false, &block.from[0]), None);
    }

    #[pg_test]
    fn a_relation_lists_only_the_constraints_that_bind_every_row() {
        run(
            "CREATE TABLE t (a int PRIMARY KEY, b int, c int NOT NULL, d text, e int UNIQUE DEFERRABLE, UNIQUE (b, c));
             CREATE UNIQUE INDEX ON t (c) WHERE b > 0;
             CREATE UNIQUE INDEX ON t (lower(d));
             CREATE UNIQUE INDEX ON t (d text_pattern_ops)",
        );
        let scans = |sql: &str| {
            let plan = lifted(sql, &Templates::default()).plan;
            Vec::from_iter(
                plan.operators().filter_map(|it| if let Logical::Scan(scan) = it { Some(scan.clone()) } else { None }),
            )
        };
        let constraints = |sql| {
            let Relation { not_null, unique_keys, .. } = (*scans(sql)[0].relation).clone();
            (not_null, unique_keys)
        };
        assert_eq!(constraints("TABLE t"), (vec![1, 3], vec![vec![1], vec![2, 3]]));
        let [first, second] = &scans("SELECT x.a, y.b FROM t x, t y")[..] else { panic!("not two scans") };
        assert!(first.relation == second.relation && first.rights != second.rights);

        run("CREATE TABLE child () INHERITS (t)");
        assert_eq!(constraints("TABLE t"), (vec![], vec![]));
        assert_eq!(constraints("TABLE ONLY t").0, [1, 3]);
    }
}
