//! Lowering, on plans that no rule makes yet. Each is lifted again, planned, run, and printed as SQL.

use crate::optimizer::factory::Factory;
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, Column, Definition, Join, Logical, Plan, Scalar, Source};

/// Whether lowering can build all of the block, as it must for a block that a rule makes.
fn can_be_built(plan: &Plan) -> bool {
    let is_buildable = |operator: &Logical| match operator {
        Logical::Opaque(opaque) => ["OneRow", "Function", "Values"].contains(&opaque.label),
        Logical::Scan(scan) => scan.policies.is_empty(),
        Logical::Subquery(subquery) => subquery.view.is_none(),
        _ => !matches!(operator, Logical::Union(_)),
    };
    !plan.facts().any(Facts::IMMOVABLE) && plan.operators().all(is_buildable)
}

/// The same plan, in which every block that can be is a new one. So lowering keeps none of their nodes.
pub fn in_new_blocks(plan: &Plan, factory: &dyn Factory) -> Option<Plan> {
    plan.transformed(&mut |plan| {
        let Some(block) = Block::of(&plan).filter(|_| can_be_built(&plan)) else { return Some(plan) };
        let (old, id) = (block.id, factory.new_block());
        let renamed = |block, column| Scalar::Outer { block: if block == old { id } else { block }, column };
        Some(Block { id, ..block }.into_plan()?.with_outer_columns(&renamed))
    })
}

/// The same plan in the same blocks, with each JOIN commuted and with a projection that nothing reads. So lowering
/// makes the joins and the targets anew, around the FROM items and conditions that it keeps.
pub fn with_new_clauses(plan: &Plan) -> Option<Plan> {
    plan.transformed(&mut |plan| match (plan.logical()?, plan.children()) {
        (Logical::Join(join), [left, right]) if plan.origin().item > 0 && !plan.facts().any(Facts::OUTER_REFERENCE) => {
            let commuted = Logical::Join(Join { kind: join.kind.commuted(), ..join.clone() });
            let reads_left = |item: &&Plan| item.children().is_empty() && !item.logical().unwrap().scalars().is_empty();
            let is_lateral = right.items().iter().any(reads_left);
            Some(if is_lateral { plan } else { Plan::new(commuted, vec![right.clone(), left.clone()], plan.origin()) })
        }
        (Logical::Output(_), _) if can_be_built(&plan) => {
            let mut block = Block::of(&plan)?;
            let unused = Column { source: Source::COMPUTED, position: 9999 };
            block.projections.push(Definition { column: unused, value: Scalar::And(vec![]) });
            block.into_plan()
        }
        _ => Some(plan),
    })
}

#[pgrx::pg_schema]
mod tests {
    use std::ptr::{null, null_mut};

    use pgrx::{Spi, pg_sys, pg_test};

    use super::super::{analyzed, count_rows, run};
    use super::{in_new_blocks, with_new_clauses};
    use crate::optimizer::factory::{Factory, NewExpression};
    use crate::optimizer::invariants::check_round_trip;
    use crate::optimizer::plan::{Block, Comparison, Join, JoinKind, Logical, Plan, Scalar, Subquery};
    use crate::pg::ffi::node::{Node, rust_string};
    use crate::pg::ffi::subtransaction;
    use crate::pg::rewrite::blocks::QueryBlocks;
    use crate::pg::rewrite::factory::QueryFactory;
    use crate::pg::rewrite::lift::lift;
    use crate::pg::rewrite::lower::{Purpose, lower, spell_out_ctes};
    use crate::pg::rewrite::templates::Templates;

    const TABLES: &str = "
        CREATE TABLE t (id int, gone int, g int, v varchar);
        ALTER TABLE t DROP gone;
        INSERT INTO t SELECT i, nullif(i % 4, 3), 'v' || i % 3 FROM generate_series(1, 12) i;
        CREATE TABLE u AS SELECT i AS g, i * 2 AS k FROM generate_series(1, 5) i;
        CREATE TABLE answers (line text);
        SET LOCAL winnow.enabled = off";

    const QUERIES: &[&str] = &[
        "SELECT g + 1, count(*) FILTER (WHERE id > 2), max(v) FROM t GROUP BY g + 1 HAVING min(id) < 9 ORDER BY 2 DESC",
        "SELECT DISTINCT ON (g) id FROM t ORDER BY g NULLS FIRST, v DESC, id",
        "SELECT id, sum(id) OVER (PARTITION BY v ORDER BY id RANGE BETWEEN 3 PRECEDING AND 6 FOLLOWING),
                lag(v) OVER (ORDER BY id DESC) FROM t",
        "SELECT g FROM t ORDER BY g OFFSET 1 FETCH FIRST 3 ROWS WITH TIES",
        "SELECT g, t.id, k FROM t FULL JOIN u USING (g)",
        "SELECT a.id, b.k, c.k AS far FROM t a LEFT JOIN (u b LEFT JOIN u c ON c.g = b.k) ON a.g = b.g AND c.k IS NULL",
        "SELECT a.id, x.n FROM t a LEFT JOIN u ON u.g = a.g LEFT JOIN LATERAL (SELECT u.k + a.id AS n) x ON x.n > 5",
        "SELECT u.g, (SELECT max(id) FROM t WHERE t.g = u.g) FROM t RIGHT JOIN u ON t.id = u.k GROUP BY u.g",
        "SELECT id FROM t WHERE id + 1 IN (SELECT k::bigint FROM u) OR (id, g) < (SELECT 3, 1) OR g > ALL (SELECT k FROM u)",
        "SELECT id, ARRAY(SELECT k FROM u WHERE k < id ORDER BY 1) FROM t WHERE NOT EXISTS (SELECT FROM u WHERE k = id)",
        "WITH c AS (SELECT * FROM u) SELECT a.k, (SELECT min(k) FROM c WHERE c.k > a.k) FROM c a",
        "SELECT id, n, w, generate_series(1, g) FROM t, generate_series(1, t.g) n, (VALUES (1), (2)) list (w)",
    ];

    /// Lowers what `rewrite` makes of the statement, and checks the round trip.
    fn lowered(sql: &str, rewrite: impl FnOnce(&Plan, &dyn Factory) -> Option<Plan>) -> Node<pg_sys::Query> {
        let templates = Templates::default();
        let lift = |query| lift(QueryBlocks::of(query).unwrap(), &templates, Default::default()).expect(sql);
        let lifted = lift(analyzed(sql));
        let plan = rewrite(&lifted.plan, &QueryFactory::new(&lifted, &templates)).expect(sql);
        assert!(!plan.is(&lifted.plan), "{sql}");
        let query = lower(&lifted, &plan, None, &templates, Purpose::Planning).expect(sql);
        assert_eq!(check_round_trip(&plan, &lift(query).plan), Ok(()), "{sql}");
        spell_out_ctes(query, Purpose::Planning).expect(sql);
        query
    }

    fn execute(query: Node<pg_sys::Query>) -> u64 {
        // SAFETY: the planner gets its own copy of a well-formed query, and the next command sees what this one wrote.
        unsafe {
            let count = count_rows(pg_sys::pg_plan_query(query.deep_copy().as_ptr(), null(), 0, null_mut()));
            pg_sys::CommandCounterIncrement();
            count
        }
    }

    fn as_sql(query: Node<pg_sys::Query>) -> String {
        // SAFETY: the deparser gets its own copy of a well-formed query, and returns a C string.
        unsafe { rust_string(pg_sys::pg_get_querydef(query.deep_copy().as_ptr(), false)) }.unwrap()
    }

    fn take_answers() -> Option<String> {
        let sql = "WITH all_of_them AS (DELETE FROM answers RETURNING line)
                   SELECT string_agg(line, ' ' ORDER BY line) FROM all_of_them";
        Spi::connect_mut(|client| client.update(sql, None, &[])?.first().get_one()).unwrap()
    }

    fn gives_the_same_rows(rewrite: impl Fn(&Plan, &dyn Factory) -> Option<Plan>) {
        run(TABLES);
        for sql in QUERIES {
            let insert = format!("INSERT INTO answers SELECT each_row::text FROM ({sql}) each_row");
            run(&insert);
            let (expected, query) = (take_answers().expect(sql), lowered(&insert, &rewrite));
            execute(query);
            assert_eq!(take_answers().as_ref(), Some(&expected), "{sql}");
            run(&as_sql(query));
            assert_eq!(take_answers(), Some(expected), "{}", as_sql(query));
        }
    }

    #[pg_test]
    fn new_blocks_give_the_same_rows() {
        gives_the_same_rows(in_new_blocks);
    }

    #[pg_test]
    fn new_joins_and_targets_give_the_same_rows() {
        gives_the_same_rows(|plan, _| with_new_clauses(plan));
    }

    #[pg_test]
    fn a_block_around_the_statement_takes_over_its_result_names() {
        run(TABLES);
        let sql = "WITH c AS (TABLE u) SELECT a.k AS first, b.k AS second FROM c a, c b";
        let query = lowered(sql, |plan, factory| {
            let mut inner = Block::of(plan)?;
            let ctes = std::mem::take(&mut inner.ctes);
            Block { ctes, ..Block::around(factory.new_block(), &inner.into_plan()?, None) }.into_plan()
        });
        assert_eq!(execute(query), 25);
        run(&format!("SELECT first, second FROM ({}) named", as_sql(query)));
    }

    #[pg_test]
    fn an_assigned_subquery_becomes_an_outer_join() {
        run(TABLES);
        let sql = "UPDATE t SET id = (SELECT k FROM u WHERE g = 9) FROM (SELECT 1 AS one) x";
        let query = lowered(sql, |plan, factory| {
            let mut block = Block::of(plan)?;
            let (source, body) = (block.unused_source(), block.sublinks.pop()?.plan);
            let item =
                Plan::new(Logical::Subquery(Subquery { source, ..Subquery::default() }), vec![body], block.id.into());
            let (value, one) = (Scalar::Column(source.column(1)), block.from.pop()?);
            let test = NewExpression::Compare(&value, Comparison::Greater, &Scalar::Column(one.source()?.column(1)));
            let both = Plan::new(Logical::Join(Join::CROSS), vec![one, item], block.id.into());
            let conditions = vec![factory.expression(test, &both)?];
            block.from.push(both.replaced(Logical::Join(Join { kind: JoinKind::Left, conditions })));
            block.side_effects.as_mut()?.arguments = vec![value];
            block.into_plan()
        });
        assert_eq!(execute(query), 12);
        assert_eq!(Spi::get_one::<i64>("SELECT count(id) FROM t"), Ok(Some(0)));
        run(&as_sql(query));
    }

    #[pg_test]
    fn what_a_rewrite_removes_keeps_its_privilege_check() {
        run(&format!("{TABLES}; CREATE VIEW hidden AS TABLE t; CREATE ROLE lowering_reader"));
        run("GRANT SELECT ON t TO lowering_reader");
        for (rest, is_allowed) in [
            (", t other", true),
            (", u", false),
            (", hidden", false),
            (", (SELECT (SELECT max(k) FROM u)) x", false),
            ("WHERE EXISTS (SELECT FROM u)", false),
        ] {
            let query = lowered(&format!("SELECT t.id FROM t {rest}"), |plan, _| {
                let block = Block::of(plan)?;
                Block { from: block.from[..1].to_vec(), filter: Vec::new(), sublinks: Vec::new(), ..block }.into_plan()
            });
            run("SET LOCAL ROLE lowering_reader");
            // SAFETY: the closure makes no raw call outside `protect`.
            let outcome = unsafe { subtransaction::run(&[], || execute(query)) }.map_err(|error| error.sqlstate());
            run("RESET ROLE");
            assert_eq!(outcome, if is_allowed { Ok(12) } else { Err("42501".to_owned()) }, "{rest}");
        }
    }
}
