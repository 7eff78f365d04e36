//! The ways to load the library, and the life of the extension in a database.

use std::sync::LazyLock;

use winnow_tests::cluster::{Cluster, output_of};
use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;
use winnow_tests::session::Session;

use crate::fixture::*;

pub static NOT_PRELOADED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(&["shared_preload_libraries="]));

fn unloaded_database(name: &str) -> Session {
    let mut session = NOT_PRELOADED.create_plain_database(name);
    session.run(&tables(10_000));
    assert_stock_plan(&mut session, &top_two("sorted"));
    session
}

#[test]
fn a_preloaded_library_works_in_a_database_without_the_extension() {
    let mut session = CLUSTER.create_plain_database("without_extension");
    session.run(&tables(10_000));
    assert_nodes_work(&mut session);
    session.run("CREATE EXTENSION pg_winnow");
    assert_eq!(session.notices(), []);
}

#[test]
fn load_turns_it_on_for_the_connection_and_its_workers() {
    let mut session = unloaded_database("by_load");
    session.run(&format!("PREPARE earlier AS {}; EXECUTE earlier", top_two("sorted")));
    session.run("LOAD 'pg_winnow'");
    assert_shows(&mut session, "EXECUTE earlier", Feature::IndexTopN);
    assert_nodes_work(&mut session);
    session.enter(Mode::Parallel);
    assert_shows(&mut session, &top_two("heap"), Feature::PartialTopN);
    assert_stock_answer(&mut session, &top_two("heap"));
}

#[test]
fn session_preload_libraries_turns_it_on() {
    unloaded_database("by_session").run("ALTER DATABASE by_session SET session_preload_libraries = 'pg_winnow'");
    let mut session = NOT_PRELOADED.connect("by_session");
    assert_nodes_work(&mut session);
    session.run("CREATE EXTENSION pg_winnow");
    assert_eq!(session.notices(), []);
}

#[test]
fn create_extension_turns_it_on_and_gives_the_command_for_new_connections() {
    // A name that needs quoting, and another library that the command must keep.
    let name = "By Create";
    unloaded_database(name).run(&format!("ALTER DATABASE \"{name}\" SET session_preload_libraries = 'auto_explain'"));
    let mut session = NOT_PRELOADED.connect(name);
    session.run("CREATE EXTENSION pg_winnow");
    let notices = session.notices();
    assert_nodes_work(&mut session);
    assert_stock_plan(&mut NOT_PRELOADED.connect(name), &top_two("sorted"));

    let [notice] = &notices[..] else { panic!("expected one notice: {notices:?}") };
    assert_eq!(notice.severity(), "NOTICE");
    let text = notice.to_string();
    let command = regex_lite::Regex::new("ALTER DATABASE[^;]*;").unwrap().find(&text).expect(&text);
    session.run(command.as_str());
    let mut next = NOT_PRELOADED.connect(name);
    assert_nodes_work(&mut next);
    assert_eq!(next.run("SELECT FROM pg_settings WHERE name = 'auto_explain.log_min_duration'").count, 1);
}

#[test]
fn drop_extension_removes_its_objects_and_breaks_no_query() {
    let database = Database::with_tables("");
    let mut session = database.connect(Mode::Forced);
    session.run(&format!("CREATE VIEW best AS {}; PREPARE cached AS TABLE best", top_two("heap")));
    let before = session.run("EXECUTE cached").sorted();
    session.run("DROP EXTENSION pg_winnow");
    assert_eq!(session.run("SELECT FROM pg_namespace WHERE nspname = 'winnow'").count, 0);
    assert_eq!(session.run("EXECUTE cached").sorted(), before);
    assert_nodes_work(&mut session);
    session.run("CREATE EXTENSION pg_winnow; SELECT * FROM winnow.status()");
}

#[test]
fn a_dump_restores_and_holds_views_as_they_were_written() {
    let lookup = query_using(Feature::KeyedScan, "true");
    let database = Database::with_tables(&format!("CREATE VIEW best AS {}", top_two("heap")));
    let mut session = database.connect(Mode::Forced);
    session.run(&format!("CREATE MATERIALIZED VIEW found AS {lookup}; REFRESH MATERIALIZED VIEW found; TABLE best"));
    let file = format!("{}/{}.dump", CLUSTER.host, database.name);
    output_of(CLUSTER.client("pg_dump", &database.name).args(["--format=custom", "--file", &file]));
    let mut restored = CLUSTER.create_plain_database("restored");
    output_of(CLUSTER.client("pg_restore", "restored").args(["--exit-on-error", "--dbname=restored", &file]));

    restored.run("ANALYZE; SELECT * FROM winnow.status()");
    assert_nodes_work(&mut restored);
    restored.run(&format!("SET winnow.enabled = off; CREATE VIEW as_written AS {lookup}"));
    assert_eq!(restored.text("SELECT pg_get_viewdef('as_written')"), session.text("SELECT pg_get_viewdef('found')"));
    for query in ["TABLE best", "TABLE found"] {
        assert_eq!(restored.run(query).sorted(), session.run(query).sorted());
    }
}

#[test]
fn an_upgrade_keeps_what_depends_on_the_first_release_and_ends_like_a_new_installation() {
    let objects = "SELECT concat_ws(' ', pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::text),
                                    pg_get_functiondef(p.oid), proacl, pg_get_viewdef(c.oid), relacl, nspacl)
                   FROM pg_depend LEFT JOIN pg_proc p ON p.oid = objid LEFT JOIN pg_class c ON c.oid = objid
                     LEFT JOIN pg_namespace n ON n.oid = objid
                   WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_winnow') ORDER BY 1";
    let query = winnow_tests::session::literal(&top_two("heap"));
    let calls = format!(
        "SELECT (SELECT count(*) > 0 FROM winnow.explain({query})) AND winnow.rewrite(query => {query}) <> ''
            AND (SELECT e::json->'rules' IS NOT NULL FROM winnow.explain({query}, 'json') e)
            AND (SELECT count(*) = 1 FROM winnow.explain(format => 'json', query => {query}))
            AND (SELECT same_result FROM winnow.verify({query})) AND EXISTS (SELECT name, value FROM winnow.status())"
    );
    let mut session = CLUSTER.create_plain_database("upgraded");
    session.run(&format!(
        "CREATE EXTENSION pg_winnow VERSION '0.1.0'; {} CREATE VIEW mine (works) AS {calls}",
        tables(10_000)
    ));
    assert_eq!(session.text("TABLE mine"), "t");
    assert_shows(&mut session, &top_two("heap"), Feature::HashTopN);
    session.run("ALTER EXTENSION pg_winnow UPDATE");
    assert_eq!([session.text("TABLE mine"), session.text(&calls)], ["t", "t"]);
    assert!(session.run("TABLE winnow.statements").count > 0);
    assert_eq!(session.column(objects), Database::new("").connect(Mode::Default).column(objects));
}
