//! The scenarios in `bench/regret`: queries on which a rewrite is tempting, and loses.

use crate::cluster::Cluster;
use crate::session::Session;
use crate::{project_path, read};

const FOLDER: &str = "bench/regret";

pub struct Scenario {
    pub name: String,
    /// The script that makes the tables.
    pub data: String,
    /// `SET LOCAL` statements, which must precede the query in its transaction. Often empty.
    pub settings: String,
    /// One statement, so that EXPLAIN can go before it.
    pub query: String,
}

impl Scenario {
    pub fn named(name: &str) -> Self {
        let [data, script] = ["data", "query"].map(|file| read(project_path(&format!("{FOLDER}/{name}/{file}.sql"))));
        let lines = script.lines().filter(|line| !line.starts_with("--"));
        let (settings, query): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("SET LOCAL "));
        Self { name: name.to_owned(), data, settings: settings.join("\n"), query: query.join("\n") }
    }

    /// A new database, named after the scenario, with the extension and the data.
    pub fn load(&self, cluster: &Cluster) -> Session {
        super::load(cluster, &self.name, &format!("{FOLDER}/{}/data.sql", self.name))
    }
}

/// Every scenario, in order of name.
pub fn scenarios() -> Vec<Scenario> {
    let entries = std::fs::read_dir(project_path(FOLDER)).unwrap_or_else(|error| panic!("{FOLDER}: {error}"));
    let folders = entries.map(|entry| entry.expect("a readable folder")).filter(|entry| entry.path().is_dir());
    let mut scenarios: Vec<_> = folders.map(|folder| Scenario::named(&folder.file_name().to_string_lossy())).collect();
    scenarios.sort_by(|left, right| left.name.cmp(&right.name));
    scenarios
}
