//! Runs the files in `tests/cases`, whose README gives the format.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::cluster::Cluster;
use crate::mode::Mode;
use crate::session::{Answer, Failure, Outcome, describe, describe_difference};
use crate::sql_files;

#[derive(Debug, PartialEq)]
struct Case {
    name: String,
    statements: Vec<String>,
    ordered: bool,
    /// The oldest major version that can run it.
    needs: u32,
    /// Each node, and whether the plan must use it or must avoid it.
    marks: Vec<(String, bool)>,
}

impl Case {
    fn parse(block: &str) -> Self {
        static STATEMENT_END: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m);[ \t]*$").expect("valid"));
        let (title, rest) = block.split_once('\n').unwrap_or((block, ""));
        let (comments, body): (Vec<_>, Vec<_>) = rest.lines().partition(|line| line.starts_with("--"));
        let mark = |comment: &&str| match comment.strip_prefix("-- plan: ")?.split_whitespace().collect::<Vec<_>>()[..]
        {
            [verb @ ("uses" | "avoids"), node, ..] => Some((node.to_owned(), verb == "uses")),
            _ => panic!("not a plan mark: {comment}"),
        };
        let body = body.join("\n");
        Self {
            name: title.split(':').next().unwrap_or(title).to_owned(),
            statements: STATEMENT_END.split(&body).map(str::trim).filter(|s| !s.is_empty()).map(Into::into).collect(),
            ordered: comments.iter().any(|comment| comment.starts_with("-- compare: ordered")),
            needs: comments.iter().find_map(|comment| comment.strip_prefix("-- needs: ")?.parse().ok()).unwrap_or(0),
            marks: comments.iter().filter_map(mark).collect(),
        }
    }

    /// A new connection for each run, since a rollback does not undo all that a case may do.
    fn run(&self, cluster: &Cluster, database: &str, mode: Mode, statements: &[String]) -> Vec<Outcome> {
        let mut session = cluster.connect(database);
        session.run(&format!("{} SET LOCAL statement_timeout = '60s'", mode.begin()));
        let arrange = |answer: Answer| if self.ordered { answer } else { answer.sorted() };
        let outcomes = statements.iter().map(|statement| session.try_run(statement).map(arrange)).collect();
        let _ = session.try_run("ROLLBACK");
        outcomes
    }

    fn check(&self, cluster: &Cluster, database: &str) -> Result<(), String> {
        let expected = self.run(cluster, database, Mode::Stock, &self.statements);
        if let Some(Err(failure)) = expected.iter().find(|outcome| outcome.is_err())
            && (!self.name.ends_with("_fails") || *failure == Failure::Lost)
        {
            return Err(format!("fails with the extension off: {failure}"));
        }
        for mode in Mode::COMPARED {
            let got = self.run(cluster, database, mode, &self.statements);
            for (number, (expected, got)) in (1..).zip(expected.iter().zip(&got)) {
                if expected.as_ref().map_err(Failure::sqlstate) != got.as_ref().map_err(Failure::sqlstate) {
                    return Err(format!("[{mode:?}] statement {number}: {}", describe_difference(expected, got)));
                }
            }
        }
        self.check_marks(cluster, database)
    }

    fn check_marks(&self, cluster: &Cluster, database: &str) -> Result<(), String> {
        if self.marks.is_empty() {
            return Ok(());
        }
        let mut statements = self.statements.clone();
        statements.last_mut().ok_or("no statement")?.insert_str(0, "EXPLAIN (COSTS OFF) ");
        let plan = match self.run(cluster, database, Mode::Forced, &statements).pop().ok_or("no statement")? {
            Ok(answer) => format!("{:?}", answer.rows),
            failed => return Err(format!("EXPLAIN: {}", describe(&failed))),
        };
        match self.marks.iter().find(|(node, uses)| plan.contains(&format!("({node})")) != *uses) {
            Some((node, uses)) => Err(format!("expected a plan that {} {node}", if *uses { "uses" } else { "avoids" })),
            None => Ok(()),
        }
    }
}

fn parse(text: &str) -> (&str, Vec<Case>) {
    let mut parts = text.split("\n-- case ");
    (parts.next().unwrap_or_default(), parts.map(Case::parse).collect())
}

/// Runs the cases whose `FILE/NAME` matches, prints the failures, and tells whether some ran and all passed.
pub fn run(filter: &Regex) -> bool {
    let cluster = Cluster::start(&[]);
    let (mut passed, mut failed) = (0, 0);
    let icu = Regex::new(r"\(provider = icu[^)]*\)").expect("a valid pattern");
    let has_icu =
        cluster.connect("postgres").try_run("CREATE COLLATION probe (provider = icu, locale = 'und')").is_ok();
    let major = cluster.connect("postgres").text("SELECT current_setting('server_version_num')::int / 10000");
    let major: u32 = major.parse().expect("a number");
    if !has_icu {
        println!("this server lacks ICU, so the cases' ICU collations are copies of \"C\"");
    }
    for (file, text) in sql_files("tests/cases") {
        let text = if has_icu { text } else { icu.replace_all(&text, "FROM \"C\"").into_owned() };
        let (setup, mut cases) = parse(&text);
        cases.retain(|case| case.needs <= major && filter.is_match(&format!("{file}/{}", case.name)));
        if !cases.is_empty() {
            cluster.create_database(&file, setup);
        }
        for case in cases {
            match case.check(&cluster, &file) {
                Ok(()) => passed += 1,
                Err(fault) => {
                    failed += 1;
                    println!("{file}/{}: {fault}", case.name);
                }
            }
        }
    }
    let sound = cluster.report_crashes();
    println!("{passed} passed, {failed} failed");
    passed > 0 && failed == 0 && sound
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_splits_into_setup_and_marked_cases() {
        let (setup, cases) = parse(
            "SETUP;\n-- case one: why\n-- plan: avoids Node\n-- compare: ordered\n-- needs: 17\nSELECT ';', 1;\nSELECT\n2; \n",
        );
        assert_eq!(setup, "SETUP;");
        let statements = vec!["SELECT ';', 1".to_owned(), "SELECT\n2".to_owned()];
        assert_eq!(
            cases,
            [Case { name: "one".into(), statements, ordered: true, needs: 17, marks: vec![("Node".into(), false)] }]
        );
    }
}
