//! Runs the files in `tests/cases`, whose README gives the format.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::cluster::Cluster;
use crate::mode::Mode;
use crate::session::{Answer, Failure, Outcome, Session, describe, describe_difference};
use crate::sql_files;

#[derive(Debug, PartialEq)]
struct Case {
    name: String,
    statements: Vec<String>,
    ordered: bool,
    /// The oldest major version that can run it.
    needs: u32,
    /// Each node, and whether the plan must use it or must avoid it.
    plan_marks: Vec<(String, bool)>,
    /// Each rule, and whether it must fire on the last statement in some mode, or in none.
    rule_marks: Vec<(String, bool)>,
}

/// One run of a case's statements.
struct Run {
    outcomes: Vec<Outcome>,
    /// Each of the server's rules, and whether it fired on the last statement. Empty unless the case has rule marks.
    fired: Result<BTreeMap<String, bool>, Failure>,
}

/// Each of the server's rules, and the modes in which it fired.
type Firings = BTreeMap<String, Vec<Mode>>;

/// Parses what follows `-- fires:`.
fn parse_rule_marks(list: &str) -> impl Iterator<Item = (String, bool)> {
    list.split(',').map(move |mark| match mark.split_whitespace().collect::<Vec<_>>()[..] {
        [rule] if rule != "not" => (rule.to_owned(), true),
        ["not", rule] => (rule.to_owned(), false),
        _ => panic!("not a list of rules: -- fires:{list}"),
    })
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
        let rule_lists = comments.iter().filter_map(|comment| comment.strip_prefix("-- fires:"));
        let body = body.join("\n");
        Self {
            name: title.split(':').next().unwrap_or(title).to_owned(),
            statements: STATEMENT_END.split(&body).map(str::trim).filter(|s| !s.is_empty()).map(Into::into).collect(),
            ordered: comments.iter().any(|comment| comment.starts_with("-- compare: ordered")),
            needs: comments.iter().find_map(|comment| comment.strip_prefix("-- needs: ")?.parse().ok()).unwrap_or(0),
            plan_marks: comments.iter().filter_map(mark).collect(),
            rule_marks: rule_lists.flat_map(parse_rule_marks).collect(),
        }
    }

    /// A new connection for each run, since a rollback does not undo all that a case may do.
    fn run(&self, cluster: &Cluster, database: &str, mode: Mode, statements: &[String]) -> Run {
        let mut session = cluster.connect(database);
        session.run(&format!("{} SET LOCAL statement_timeout = '60s'", mode.begin()));
        let arrange = |answer: Answer| if self.ordered { answer } else { answer.sorted() };
        let run = |session: &mut Session, statement: &String| session.try_run(statement).map(arrange);
        let rule_counts = |session: &mut Session| {
            if self.rule_marks.is_empty() { Ok(BTreeMap::new()) } else { session.rule_counts() }
        };

        let (earlier, last) = statements.split_at(statements.len().saturating_sub(1));
        let mut outcomes: Vec<_> = earlier.iter().map(|statement| run(&mut session, statement)).collect();
        let before = rule_counts(&mut session);
        outcomes.extend(last.iter().map(|statement| run(&mut session, statement)));
        // The counts outlive the transaction, in which nothing can be read once a statement has failed.
        let _ = session.try_run("ROLLBACK");
        let fired = before.and_then(|before| {
            let after = rule_counts(&mut session)?;
            Ok(before.into_iter().map(|(rule, count)| (rule.clone(), after[&rule] > count)).collect())
        });
        Run { outcomes, fired }
    }

    fn check(&self, cluster: &Cluster, database: &str) -> Result<(), String> {
        let expected = self.run(cluster, database, Mode::Stock, &self.statements).outcomes;
        if let Some(Err(failure)) = expected.iter().find(|outcome| outcome.is_err())
            && (!self.name.ends_with("_fails") || *failure == Failure::Lost)
        {
            return Err(format!("fails with the extension off: {failure}"));
        }
        let mut firings = Firings::new();
        for mode in Mode::COMPARED {
            let Run { outcomes: got, fired } = self.run(cluster, database, mode, &self.statements);
            for (number, (expected, got)) in (1..).zip(expected.iter().zip(&got)) {
                if expected.as_ref().map_err(Failure::sqlstate) != got.as_ref().map_err(Failure::sqlstate) {
                    return Err(format!("[{mode:?}] statement {number}: {}", describe_difference(expected, got)));
                }
            }
            for (rule, fired) in fired.map_err(|failure| format!("[{mode:?}] winnow.status(): {failure}"))? {
                firings.entry(rule).or_default().extend(fired.then_some(mode));
            }
        }
        self.check_rule_marks(&firings)?;
        self.check_plan_marks(cluster, database)
    }

    fn check_rule_marks(&self, firings: &Firings) -> Result<(), String> {
        self.rule_marks.iter().try_for_each(|(rule, must_fire)| match (firings.get(rule), must_fire) {
            (None, _) => Err(format!("there is no rule named {rule}")),
            (Some(modes), true) if modes.is_empty() => Err(format!("expected {rule} to fire, but it did in no mode")),
            (Some(modes), false) if !modes.is_empty() => {
                Err(format!("expected {rule} not to fire, but it did in {modes:?}"))
            }
            _ => Ok(()),
        })
    }

    fn check_plan_marks(&self, cluster: &Cluster, database: &str) -> Result<(), String> {
        if self.plan_marks.is_empty() {
            return Ok(());
        }
        let mut statements = self.statements.clone();
        statements.last_mut().ok_or("no statement")?.insert_str(0, "EXPLAIN (COSTS OFF) ");
        let plan = match self.run(cluster, database, Mode::Forced, &statements).outcomes.pop().ok_or("no statement")? {
            Ok(answer) => format!("{:?}", answer.rows),
            failed => return Err(format!("EXPLAIN: {}", describe(&failed))),
        };
        // Ours are named in parentheses. Any other has a line of its own, which `{:?}` has put in quotes.
        let has = |node| {
            [format!("({node})"), format!("->  {node}\""), format!("\"{node}\"")].iter().any(|it| plan.contains(it))
        };
        match self.plan_marks.iter().find(|(node, uses)| has(node) != *uses) {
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
            [Case {
                name: "one".into(),
                statements,
                ordered: true,
                needs: 17,
                plan_marks: vec![("Node".into(), false)],
                rule_marks: vec![]
            }]
        );
    }

    #[test]
    fn rule_marks_are_listed_with_commas_or_on_several_lines() {
        let case = Case::parse("one: why\n-- fires: a, not b,c\n-- fires: not  not_d\nSELECT 1;");
        let expected = [("a", true), ("b", false), ("c", true), ("not_d", false)];
        assert_eq!(case.rule_marks, expected.map(|(rule, fires)| (rule.to_owned(), fires)));
        assert_eq!(case.statements, ["SELECT 1"]);
    }

    #[test]
    fn a_malformed_list_of_rules_is_refused() {
        for list in ["", " a b", " a,", " not", " not a b"] {
            assert!(std::panic::catch_unwind(|| Case::parse(&format!("one\n-- fires:{list}"))).is_err(), "{list}");
        }
    }

    #[test]
    fn a_rule_must_be_known_and_fire_in_some_mode_or_in_none() {
        let firings = Firings::from([("busy".into(), vec![Mode::Stored]), ("idle".into(), vec![])]);
        let check = |list: &str| Case::parse(&format!("one\n-- fires: {list}")).check_rule_marks(&firings);
        assert_eq!(check("busy, not idle"), Ok(()));
        for (list, fault) in [
            ("busy, idle", "expected idle to fire, but it did in no mode"),
            ("not busy", "expected busy not to fire, but it did in [Stored]"),
            ("typo", "there is no rule named typo"),
            ("not typo", "there is no rule named typo"),
        ] {
            assert_eq!(check(list), Err(fault.into()));
        }
    }
}
