//! The `winnow.*` settings.

use winnow_tests::mode::Mode;
use winnow_tests::plan::Feature;

use crate::fixture::*;

#[test]
fn any_user_may_set_every_setting_and_each_has_a_description() {
    let mut session = Database::new("").connect(Mode::Default);
    let odd = "SELECT name FROM pg_settings WHERE name LIKE 'winnow.%' AND (context <> 'user' OR short_desc = '')";
    assert_eq!(session.text(odd), "");
    for (name, default) in [
        ("enabled", "on"),
        ("enable_partition_topn", "on"),
        ("enable_cte_reuse", "on"),
        ("inline_cte_referenced_threshold", "1"),
        ("disabled_rules", ""),
        ("force", "off"),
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
