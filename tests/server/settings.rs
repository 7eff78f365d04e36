//! The `winnow.*` settings.

use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;

use crate::fixture::*;

#[test]
fn any_user_may_set_all_but_the_size_of_the_view_and_each_has_a_description() {
    let mut session = Database::new("").connect(Mode::Default);
    let odd = "SELECT name FROM pg_settings WHERE name LIKE 'winnow.%' AND (context <> 'user' OR short_desc = '')";
    assert_eq!(session.text(odd), "winnow.max_statements");
    for (name, default) in [
        ("enabled", "on"),
        ("enable_partition_topn", "on"),
        ("enable_cte_reuse", "on"),
        ("inline_cte_referenced_threshold", "1"),
        ("disabled_rules", ""),
        ("force", "off"),
        ("rollout", "1"),
        ("skip_query_ids", ""),
    ] {
        assert_eq!(session.text(&format!("SHOW winnow.{name}")), default);
    }
}

#[test]
fn the_prefix_is_reserved() {
    let error = Database::new("").connect(Mode::Default).error("SET winnow.enabeld = off");
    assert!(error.detail().is_some_and(|detail| detail.contains("reserved")), "{error}");
}

#[test]
fn an_unknown_rule_is_refused_with_the_valid_names() {
    let mut session = Database::new("").connect(Mode::Default);
    let rules: Vec<_> = session.rule_counts().unwrap().into_keys().collect();
    let error = session.error(&format!("SET winnow.disabled_rules = '{}, no_such_rule'", rules[0]));
    let explanation = [error.detail(), error.hint()].map(Option::unwrap_or_default).join(" ");
    assert_eq!(error.code().code(), "22023");
    assert!(rules.iter().all(|rule| explanation.contains(rule)), "{error}");
    assert_eq!(session.text("SHOW winnow.disabled_rules"), "");
}

#[test]
fn a_change_reaches_cached_plans() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    let every_rule = session.rule_counts().unwrap().into_keys().collect::<Vec<_>>().join(", ");
    for (node, change) in [
        (Feature::HashTopN, "enabled = off".to_owned()),
        (Feature::KeyedScan, "enabled = off".into()),
        (Feature::HashTopN, "rollout = 0".into()),
        (Feature::HashTopN, "enable_partition_topn = off".into()),
        (Feature::KeyedScan, "enable_cte_reuse = off".into()),
        (Feature::HashTopN, "partition_topn_max_rank = 1".into()),
        (Feature::HashTopN, format!("disabled_rules = '{every_rule}'")),
    ] {
        session.run(&format!("DEALLOCATE ALL; PREPARE cached AS {}", query_using(node, "true")));
        assert_shows(&mut session, "EXECUTE cached", node);
        session.run(&format!("BEGIN; SET LOCAL winnow.{change}"));
        assert_stock_plan(&mut session, "EXECUTE cached");
        session.run("ROLLBACK");
        assert_shows(&mut session, "EXECUTE cached", node);
    }
}

#[test]
fn a_change_replans_only_what_it_could_affect() {
    let mut session = Database::with_tables(
        "CREATE FUNCTION planned(text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RAISE NOTICE '%', $1; RETURN true; END$$",
    )
    .connect(Mode::Default);
    let statements = [
        ("plain", "SELECT count(*) FROM heap WHERE planned('plain')".to_owned()),
        ("nested", "SELECT FROM heap WHERE planned('nested') AND id IN (SELECT v FROM sorted)".into()),
        ("cheap", top_two("sorted WHERE planned('cheap') AND g = 1 AND v = 1")),
        ("changed", top_two("heap WHERE planned('changed')")),
    ];
    let mut replanned = |change: &str| {
        session.run(change);
        statements.iter().for_each(|(name, _)| drop(session.run(&format!("EXECUTE {name}"))));
        let mut names = Vec::from_iter(session.notices().iter().map(|notice| notice.message().to_owned()));
        names.dedup();
        names.join(" ")
    };
    let prepare: String = statements.iter().map(|(name, sql)| format!("PREPARE {name} AS {sql};")).collect();
    for (change, expected) in [
        (&*prepare, "plain nested cheap changed"),
        ("BEGIN; SET LOCAL winnow.enabled = off", "changed"),
        ("COMMIT", "changed"),
        ("SET winnow.enabled = on; SET winnow.force = off; SET winnow.disabled_rules = ''", ""),
        ("SET winnow.skip_query_ids = 123", ""),
        ("SET winnow.rollout = 0", "changed"),
        ("SET winnow.min_plan_cost = 0", "cheap changed"),
        ("SET winnow.disabled_rules = index_topn", "cheap changed"),
    ] {
        assert_eq!(replanned(change), expected, "{change}");
    }
}

#[test]
fn a_plan_that_was_only_observed_under_force_is_made_again() {
    let mut session = Database::with_tables("").connect(Mode::Forced);
    session.run(&format!("SET winnow.rollout = 0; PREPARE cheap AS {}", top_two("sorted WHERE g = 1 AND v < 9")));
    assert_stock_plan(&mut session, "EXECUTE cheap");
    session.run("RESET winnow.rollout");
    assert_shows(&mut session, "EXECUTE cheap", Feature::IndexTopN);
}
