//! Queries that bring their own data. In `bench/regret` a rewrite is tempting, and loses.

use crate::cluster::Cluster;
use crate::session::Session;
use crate::{project_path, read};

pub struct Scenario {
    pub name: String,
    folder: String,
    /// The script that makes the tables.
    pub data: String,
    /// `SET LOCAL` statements, which must precede the query in its transaction. Often empty.
    pub settings: String,
    /// One statement, so that EXPLAIN can go before it.
    pub query: String,
}

impl Scenario {
    /// One of `bench/regret`.
    pub fn named(name: &str) -> Self {
        Self::read("regret", name)
    }

    fn read(collection: &str, name: &str) -> Self {
        let folder = format!("bench/{collection}/{name}");
        let [data, script] = ["data", "query"].map(|file| read(project_path(&format!("{folder}/{file}.sql"))));
        let lines = script.lines().filter(|line| !line.starts_with("--"));
        let (settings, query): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("SET LOCAL "));
        Self { name: name.to_owned(), folder, data, settings: settings.join("\n"), query: query.join("\n") }
    }

    /// A new database, named after the scenario, with the extension and the data.
    pub fn load(&self, cluster: &Cluster) -> Session {
        super::load(cluster, &self.name, &format!("{}/data.sql", self.folder))
    }
}

/// Every scenario in that folder of `bench`, in order of name.
pub fn scenarios(collection: &str) -> Vec<Scenario> {
    let path = project_path(&format!("bench/{collection}"));
    let entries = std::fs::read_dir(path).unwrap_or_else(|error| panic!("{collection}: {error}"));
    let folders = entries.map(|entry| entry.expect("a readable folder")).filter(|entry| entry.path().is_dir());
    let mut scenarios: Vec<_> =
        folders.map(|folder| Scenario::read(collection, &folder.file_name().to_string_lossy())).collect();
    scenarios.sort_by(|left, right| left.name.cmp(&right.name));
    scenarios
}
