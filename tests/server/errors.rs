//! Errors reach the client with every field as stock sends it.

use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;

use crate::fixture::*;

const FAILING: &str = "
    CREATE FUNCTION fail(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
      RAISE EXCEPTION 'no 100%% sure thing' USING ERRCODE = 'WN001', DETAIL = 'a detail', HINT = 'a hint',
        CONSTRAINT = 'a_constraint', SCHEMA = 'a_schema', TABLE = 'a_table', COLUMN = 'a_column', DATATYPE = 'a_type';
    END $$;
    CREATE FUNCTION fail_to_compare(int, int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN fail($1); END';
    -- A node would compare by itself if this were a built-in function.
    CREATE FUNCTION less(int, int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1 < $2; END';
    CREATE OPERATOR <<< (FUNCTION = less, LEFTARG = int, RIGHTARG = int);
    CREATE OPERATOR === (FUNCTION = int4eq, LEFTARG = int, RIGHTARG = int);
    CREATE OPERATOR CLASS failing FOR TYPE int USING btree AS
      OPERATOR 1 <<<, OPERATOR 3 ===, FUNCTION 1 fail_to_compare(int, int);";

#[track_caller]
fn assert_error_unchanged(database: &Database, query: &str) {
    let expected = database.connect(Mode::Stock).error(query);
    assert_eq!((expected.code().code(), expected.constraint()), ("WN001", Some("a_constraint")));
    assert!(expected.detail().is_some() && expected.where_().is_some_and(|context| context.contains("fail(integer)")));
    for mode in [Mode::Default, Mode::Forced] {
        let mut session = database.connect(mode);
        assert_eq!(session.error(query), expected, "{mode:?}: {query}");
        assert_nodes_work(&mut session);
    }
}

#[test]
fn an_error_in_planning_is_unchanged() {
    let database = Database::with_tables(FAILING);
    assert_error_unchanged(&database, "SELECT fail(1)");
    assert_error_unchanged(&database, &format!("{} AND rn <= fail(1)", top_two("heap")));
    for node in NODES {
        assert_error_unchanged(&database, &query_using(node, "id > fail(1)"));
    }
    let costly = "WITH c AS (SELECT * FROM heap WHERE id > fail(1)) SELECT * FROM c x, c y, heap z WHERE x.id = 1";
    assert_error_unchanged(&database, costly);
}

#[test]
fn an_error_below_a_node_is_unchanged() {
    let database = Database::with_tables(FAILING);
    for node in NODES {
        let query = query_using(node, "fail(id) > 0");
        assert_shows(&mut database.connect(Mode::Forced), &query, node);
        assert_error_unchanged(&database, &query);
    }
}

#[test]
fn an_error_in_a_function_that_a_node_calls_is_unchanged() {
    let database = Database::with_tables(FAILING);
    let lookup = query_using(Feature::KeyedScan, "true");
    for (node, query) in [
        (Feature::HashTopN, top_two("heap").replace("ORDER BY v", "ORDER BY v USING <<<")),
        (Feature::HashTopN, top_two("heap").replace("rn <= 2", "rn <= (SELECT fail(max(id)) FROM heap)")),
        (Feature::IndexTopN, top_two("sorted").replace("rn <= 2", "rn <= (SELECT fail(max(id)) FROM heap)")),
        (Feature::IndexTopN, top_two("sorted WHERE g = ANY (ARRAY(SELECT fail(id) FROM heap))")),
        (Feature::SharedScan, lookup.replace("b.v = a.id", "b.v = fail(a.id)")),
        (Feature::SharedScan, lookup.replace("b.v = a.id", "b.v = a.id AND fail(b.g) > 0")),
    ] {
        assert_shows(&mut database.connect(Mode::Forced), &query, node);
        assert_error_unchanged(&database, &query);
    }
}

#[test]
fn an_error_in_a_worker_is_unchanged() {
    let database = Database::with_tables(&format!("{FAILING}; ALTER FUNCTION fail PARALLEL SAFE"));
    let query = top_two("heap WHERE fail(id) > 0");
    let mut session = database.connect(Mode::Parallel);
    session.run("SET parallel_leader_participation = off");
    assert_shows(&mut session, &query, Feature::PartialTopN);
    let error = session.error(&query);
    session.enter(Mode::Stock);
    assert_eq!(error, session.error(&query));
}
