//! sqlsmith's random statements under `winnow.force`. It seldom bounds a rank by itself, so it is given views that do.

use std::collections::BTreeMap;
use std::process::Stdio;

use crate::cluster::Cluster;
use crate::fuzz::create_database_with_views;

const DATABASE: &str = "smith";
const INTERNAL_ERROR: &str = "XX000";

/// Each internal error's message and statement, from a log whose lines open with their SQLSTATE.
fn internal_errors(log: &str) -> Vec<(String, String)> {
    let log = log.replace("\n\t", "\r");
    let mut message = None;
    let mut errors = Vec::new();
    for entry in log.split('\n').filter_map(|entry| entry.strip_prefix(INTERNAL_ERROR)) {
        match entry.split_once(":  ") {
            Some((" ERROR" | " FATAL", text)) => message = Some(text.to_owned()),
            Some((" STATEMENT", text)) => errors.extend(message.take().map(|found| (found, text.replace('\r', "\n")))),
            _ => {}
        }
    }
    errors
}

/// Prints the internal errors that stock does not raise too, and tells whether there were none, and no crash.
pub fn run(statements: u64, seed: u32) -> bool {
    let cluster = Cluster::start(&["log_line_prefix=%e ", "winnow.force=on", "temp_file_limit=1GB"]);
    // sqlsmith calls any function that it finds, so it must not be a superuser.
    create_database_with_views(&cluster, DATABASE, 60)
        .run("CREATE ROLE smith LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO smith; DROP EXTENSION pg_winnow");
    let mut command = cluster.client("/usr/bin/sqlsmith", DATABASE);
    command.arg(format!("--target=host={} user=smith dbname={DATABASE}", cluster.host));
    command.args(["--exclude-catalog", &format!("--max-queries={statements}"), &format!("--seed={seed}")]);
    let finished = command.stdout(Stdio::null()).status().expect("sqlsmith runs").success();

    let log = cluster.log();
    let mut ours = BTreeMap::new();
    let errors = internal_errors(&log);
    for (message, statement) in &errors {
        let mut stock = cluster.connect(DATABASE);
        stock.run("SET ROLE smith; SET winnow.enabled = off; SET statement_timeout = '10s'; BEGIN");
        if !stock.try_run(statement).is_err_and(|failure| failure.sqlstate() == INTERNAL_ERROR) {
            ours.entry(message).or_insert(statement);
        }
    }
    ours.iter().for_each(|(message, statement)| println!("-- {message}\n{statement};\n"));
    let mut raised = BTreeMap::new();
    for (sqlstate, _) in log.lines().filter_map(|line| line.split_once(" ERROR:  ")).filter(|(code, _)| code.len() == 5)
    {
        *raised.entry(sqlstate).or_insert(0) += 1;
    }
    println!("{statements} statements, of which {} failed: {raised:?}", raised.values().sum::<u64>());
    println!("{} different internal errors that stock does not raise", ours.len());
    cluster.report_crashes() && finished && ours.is_empty()
}

#[cfg(test)]
mod tests {
    #[test]
    fn internal_errors_are_read_with_their_statements() {
        let log = "22012 ERROR:  by zero\n22012 STATEMENT:  one\nXX000 ERROR:  bad\nXX000 STATEMENT:  two\n\tlines\n";
        assert_eq!(super::internal_errors(log), [("bad".to_owned(), "two\nlines".to_owned())]);
    }
}
