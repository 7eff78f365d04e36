//! PostgreSQL's own regression suite. The yardstick is a run on the same server without the library, so the suite may
//! come from another minor version.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cluster::{Cluster, compile_module, output_of, pg_config};

/// Runs the suite and leaves each test's output, made comparable, in `folder`. Tells whether it ran soundly.
fn run_suite(source: &Path, settings: &[&str], folder: &Path) -> bool {
    // Preloading the library turns query ids on, which EXPLAIN VERBOSE would show.
    let cluster = Cluster::start(&[settings, &["compute_query_id=regress"]].concat());
    // The server reads the suite's files and writes beside its results, so they go in the cluster's private folder.
    let suite = PathBuf::from(&cluster.host).join("suite");
    output_of(Command::new("cp").arg("-R").arg(source.join("src/test/regress")).arg(&suite));
    fs::create_dir_all(suite.join("results")).expect("a results folder");
    fs::set_permissions(suite.join("results"), fs::Permissions::from_mode(0o777)).expect("a folder of ours");
    compile_module(&suite.join("regress.c"), &suite.join("regress.so"));
    for module in ["refint.so", "autoinc.so"] {
        symlink(Path::new(&pg_config("--pkglibdir")).join(module), suite.join(module)).expect("a link");
    }

    let driver = Path::new(&pg_config("--pgxs")).with_file_name("../test/regress/pg_regress");
    let mut command = cluster.client(&driver.to_string_lossy(), "postgres");
    command.args(["--schedule=parallel_schedule", "--dlpath=.", "--max-connections=4"]);
    let output = command.arg(format!("--bindir={}", pg_config("--bindir"))).current_dir(&suite).output();
    let output = output.expect("pg_regress runs");
    // 1 means that some outputs differ from the expected files, which is judged here instead.
    assert!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));

    fs::create_dir_all(folder).expect("a folder for the outputs");
    let results = fs::read_dir(suite.join("results")).expect("results").flatten().map(|entry| entry.path());
    let (mut tests, mut as_expected) = (0, 0);
    for path in results.filter(|path| path.extension().is_some_and(|extension| extension == "out")) {
        let (name, output) = (path.file_name().expect("a file"), fs::read(&path).expect("a result"));
        tests += 1;
        as_expected += usize::from(fs::read(suite.join("expected").join(name)).is_ok_and(|file| file == output));
        let output = String::from_utf8_lossy(&output).replace(&cluster.host, "CLUSTER");
        fs::write(folder.join(name), comparable(&output)).expect("a writable folder");
    }
    eprintln!("{as_expected} of {tests} outputs equal the suite's expected files to the byte");
    // Runs that all broke down in the same way would agree with each other.
    cluster.report_crashes() && as_expected * 2 > tests
}

/// psql's output with plans left out, and with rows sorted where the statement asks for no order. A DISTINCT ON without
/// an order may pick any row of each group, so only its row count is kept.
fn comparable(output: &str) -> String {
    let is_rule = |line: &str| line.len() > 2 && line.bytes().all(|byte| matches!(byte, b'-' | b'+'));
    let is_footer = |line: &str| line.starts_with('(') && (line.ends_with(" rows)") || line.ends_with(" row)"));
    let lines: Vec<_> = output.lines().collect();
    let mut kept: Vec<&str> = Vec::new();
    let (mut next, mut statement_start) = (0, 0);
    while next < lines.len() {
        let has_header = lines[next].starts_with(' ') && lines.get(next + 1).is_some_and(|line| is_rule(line));
        let body = lines.get(next + 2..).filter(|_| has_header).unwrap_or_default();
        let Some(length) = body.iter().position(|line| is_footer(line) || line.is_empty()) else {
            kept.push(lines[next]);
            next += 1;
            continue;
        };
        let mut rows = body[..length].to_vec();
        if lines[next].trim() == "QUERY PLAN" || rows.iter().any(|row| row.trim_start().starts_with("->  ")) {
            kept.push("(a plan)");
        } else {
            let statement = outermost_clauses(&lines[statement_start..next].join(" "));
            match statement.contains("order by") {
                false if statement.contains("distinct on") => rows.fill("(any row of its group)"),
                false => rows.sort_unstable(),
                true => {}
            }
            kept.push(lines[next]);
            kept.extend(rows);
        }
        next += length + 3;
        statement_start = next.min(lines.len());
    }
    kept.join("\n") + "\n"
}

/// The last statement in `text`, in lower case and without what stands in parentheses.
fn outermost_clauses(text: &str) -> String {
    let statement = text.trim_end().trim_end_matches(';').rsplit(';').next().unwrap_or_default();
    let mut depth = 0;
    let outermost = statement.chars().filter(|character| {
        depth += i32::from(*character == '(') - i32::from(*character == ')');
        depth <= 0
    });
    outermost.collect::<String>().to_lowercase()
}

/// Prints the differences other than plans and unspecified row order, and tells whether there were none.
pub fn run(source: &Path, results: &Path) -> bool {
    let runs = [("stock", &["shared_preload_libraries="][..]), ("default", &[]), ("forced", &["winnow.force=on"])];
    let mut passed = true;
    for (name, settings) in runs {
        eprintln!("running the suite: {name}");
        let _ = fs::remove_dir_all(results.join(name));
        passed &= run_suite(source, settings, &results.join(name));
        if name != "stock" {
            let diff = Command::new("diff").args(["-r", "-U8", "stock", name]).current_dir(results).output();
            let diff = diff.expect("diff runs");
            let text = String::from_utf8_lossy(&diff.stdout);
            let tests = fs::read_dir(results.join("stock")).expect("results").count();
            let differing =
                text.lines().filter(|line| line.starts_with("diff ") || line.starts_with("Only in")).count();
            println!("{text}{name}: {} passed, {differing} failed", tests - differing);
            passed &= diff.status.success();
        }
    }
    passed
}

#[cfg(test)]
mod tests {
    use super::comparable;

    fn table(statement: &str, header: &str, rows: [&str; 2]) -> String {
        comparable(&format!("{statement}\n {header} \n-----\n {}\n {}\n(2 rows)\n\n", rows[0], rows[1]))
    }

    #[test]
    fn only_plans_and_unspecified_order_are_ignored() {
        let unordered = "SELECT rank() OVER (ORDER BY a) FROM t;";
        assert_eq!(table(unordered, "a", ["1", "2"]), table(unordered, "a", ["2", "1"]));
        assert_ne!(table(unordered, "a", ["1", "2"]), table(unordered, "a", ["1", "3"]));
        let ordered = "SELECT a FROM t ORDER BY a;";
        assert_ne!(table(ordered, "a", ["1", "2"]), table(ordered, "a", ["2", "1"]));
        assert_eq!(table("EXPLAIN;", "QUERY PLAN", ["A", "B"]), table("EXPLAIN;", " QUERY PLAN", ["C", "D"]));
    }
}
