//! The documented settings and rules are the real ones.

use std::collections::BTreeSet;

use winnow_tests::mode::Mode;
use winnow_tests::{project_path, read};

use crate::fixture::Database;

/// The names in backticks that follow `opening` at the start of a page's lines.
fn names(page: &str, opening: &str) -> BTreeSet<String> {
    let name = |line: &str| Some(line.strip_prefix(opening)?.strip_prefix('`')?.split_once('`')?.0.to_owned());
    read(project_path(page)).lines().filter_map(name).collect()
}

#[test]
fn settings_are_documented() {
    let real =
        Database::new("").connect(Mode::Default).column("SELECT name FROM pg_settings WHERE name LIKE 'winnow.%'");
    assert_eq!(names("docs/settings.md", "| "), real.into_iter().collect());
}

#[test]
fn rules_are_documented() {
    let real = Database::new("").connect(Mode::Default).rule_counts().unwrap();
    assert_eq!(names("docs/rules.md", "### "), real.into_keys().collect());
}

#[test]
fn every_file_names_the_same_version() {
    let version =
        Database::new("").connect(Mode::Default).text("SELECT value FROM winnow.status() WHERE name = 'version'");
    let meta: serde_json::Value = serde_json::from_str(&read(project_path("META.json"))).unwrap();
    assert!(meta["version"] == version && meta["provides"]["pg_winnow"]["version"] == version);
    assert!(read(project_path("CHANGELOG.md")).contains(&format!("## {version}\n")));
}
