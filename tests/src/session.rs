//! A connection that gives results as the server prints them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::mpsc::{Receiver, channel};

use postgres::error::{DbError, Severity};
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::mode::Mode;

pub type Row = Vec<Option<String>>;

/// The result of the last statement of a script that returns rows, or else the last statement's row count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub columns: Vec<String>,
    pub count: u64,
    pub rows: Vec<Row>,
}

impl Answer {
    pub fn sorted(mut self) -> Self {
        self.rows.sort();
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Error(Box<DbError>),
    /// The connection broke without a word, as it does in a crash.
    Lost,
    /// The answer may be right, but only because pg_winnow broke and left the statement to PostgreSQL.
    Fallback(String),
}

impl Failure {
    pub fn sqlstate(&self) -> &str {
        match self {
            Self::Error(error) => error.code().code(),
            Self::Lost => "lost",
            Self::Fallback(_) => "fallback",
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Error(error) => write!(out, "{} {error}", self.sqlstate()),
            Self::Lost => write!(out, "the connection was lost"),
            Self::Fallback(report) => write!(out, "{report}"),
        }
    }
}

pub type Outcome = Result<Answer, Failure>;

/// How pg_winnow's report of an internal failure starts.
pub const FALLBACK: &str = "pg_winnow fell back";

pub struct Session {
    client: Client,
    notices: Receiver<DbError>,
    fallbacks: Receiver<DbError>,
}

impl Session {
    pub(crate) fn connect(host: &str, database: &str) -> Result<Self, postgres::Error> {
        let ((notice_sender, notices), (fallback_sender, fallbacks)) = (channel(), channel());
        let sort_message = move |message: DbError| match message.parsed_severity() {
            _ if message.message().starts_with(FALLBACK) => drop(fallback_sender.send(message)),
            Some(Severity::Log | Severity::Debug) => {}
            _ => drop(notice_sender.send(message)),
        };
        let client = Config::new()
            .host_path(host)
            .user("postgres")
            .dbname(database)
            // A connection logs its first fallback, and reports the others at this level.
            .options("-c client_min_messages=debug1")
            .notice_callback(sort_message)
            .connect(NoTls)?;
        Ok(Self { client, notices, fallbacks })
    }

    pub fn try_run(&mut self, sql: &str) -> Outcome {
        let messages = self.client.simple_query(sql);
        if let Some(report) = self.fallbacks.try_iter().last() {
            return Err(Failure::Fallback(report.to_string()));
        }
        let messages = messages.map_err(|error| match error.as_db_error() {
            Some(error) => Failure::Error(Box::new(error.clone())),
            None => Failure::Lost,
        })?;
        let mut answer = Answer::default();
        let mut described = false;
        for message in messages {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    described = true;
                    answer.columns = columns.iter().map(|column| column.name().to_owned()).collect();
                    answer.rows.clear();
                }
                SimpleQueryMessage::Row(row) => {
                    answer.rows.push((0..row.len()).map(|column| row.get(column).map(str::to_owned)).collect());
                }
                SimpleQueryMessage::CommandComplete(count) if described || answer.columns.is_empty() => {
                    described = false;
                    answer.count = count;
                }
                _ => {}
            }
        }
        Ok(answer)
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Answer {
        match self.try_run(sql) {
            Ok(answer) => answer,
            Err(failure) => panic!("{failure}\nin: {}", shorten(sql, 2000)),
        }
    }

    /// The error of a statement that must raise one.
    #[track_caller]
    pub fn error(&mut self, sql: &str) -> DbError {
        match self.try_run(sql) {
            Err(Failure::Error(error)) => *error,
            other => panic!("expected an error, got {}\nin: {}", describe(&other), shorten(sql, 2000)),
        }
    }

    /// The first column, with NULL as the empty string.
    #[track_caller]
    pub fn column(&mut self, sql: &str) -> Vec<String> {
        self.run(sql).rows.into_iter().map(|mut row| row.swap_remove(0).unwrap_or_default()).collect()
    }

    /// The first column, a row to a line.
    #[track_caller]
    pub fn text(&mut self, sql: &str) -> String {
        self.column(sql).join("\n")
    }

    #[track_caller]
    pub fn plan(&mut self, query: &str) -> String {
        self.text(&format!("EXPLAIN (COSTS OFF) {query}"))
    }

    /// Adds a mode's settings to the session's.
    pub fn enter(&mut self, mode: Mode) {
        for setting in mode.settings() {
            self.run(&format!("SET {setting}"));
        }
    }

    /// How often each rule has fired in this connection.
    pub fn rule_counts(&mut self) -> Result<BTreeMap<String, u64>, Failure> {
        let rows = self.try_run("SELECT substr(name, 6), value FROM winnow.status() WHERE name LIKE 'rule.%'")?.rows;
        let count = |row: &Row| Some((row[0].clone()?, row[1].as_ref()?.parse().ok()?));
        Ok(rows.iter().map(|row| count(row).unwrap_or_else(|| panic!("not a rule's count: {row:?}"))).collect())
    }

    /// The notices and warnings since the last call.
    pub fn notices(&mut self) -> Vec<DbError> {
        self.notices.try_iter().collect()
    }
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn describe(outcome: &Outcome) -> String {
    match outcome {
        Ok(answer) => shorten(&format!("{} rows of {:?}: {}", answer.count, answer.columns, list(&answer.rows)), 400),
        Err(failure) => failure.to_string(),
    }
}

/// Says where two outcomes part.
pub fn describe_difference(expected: &Outcome, got: &Outcome) -> String {
    match (expected, got) {
        (Ok(expected), Ok(got)) if expected.columns == got.columns && expected.rows != got.rows => {
            let same = expected.rows.iter().zip(&got.rows).take_while(|(left, right)| left == right).count();
            let [left, right] = [expected, got].map(|answer| shorten(&list(&answer.rows[same..]), 200));
            format!(
                "expected {} rows, got {}; from row {} on, [{left}] and [{right}]",
                expected.count,
                got.count,
                same + 1
            )
        }
        _ => format!("expected {}, got {}", describe(expected), describe(got)),
    }
}

fn list(rows: &[Row]) -> String {
    let row = |row: &Row| row.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(",");
    rows.iter().take(50).map(row).collect::<Vec<_>>().join(" | ")
}

fn shorten(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
