//! Runs trials in a database of its own, and leaves that as it was.

use super::trial::Trial;
use crate::cluster::Cluster;
use crate::mode::Mode;
use crate::session::{Answer, Failure, Outcome, Session};

/// The catalogs in which a CREATE VIEW or CREATE FUNCTION that is rolled back leaves dead rows.
const CATALOGS: &str = "pg_class, pg_attribute, pg_type, pg_rewrite, pg_proc, pg_depend, pg_shdepend";
const DEFINITIONS_BETWEEN_VACUUMS: usize = 500;
const WRITES_BETWEEN_VACUUMS: usize = 20;

/// What a statement returned, and what its effects query showed afterwards.
#[derive(Debug, PartialEq)]
pub struct Observation {
    pub answer: Answer,
    pub effects: Option<Answer>,
}

pub struct Runner<'a> {
    cluster: &'a Cluster,
    database: String,
    pub session: Session,
    definitions_since_vacuum: usize,
    writes_since_vacuum: usize,
}

impl<'a> Runner<'a> {
    pub fn new(cluster: &'a Cluster, database: String) -> Self {
        let session = cluster.connect(&database);
        Self { cluster, database, session, definitions_since_vacuum: 0, writes_since_vacuum: 0 }
    }

    pub fn observe(&mut self, trial: &Trial, mode: Mode, timeout: &str) -> Result<Observation, Failure> {
        self.writes_since_vacuum += usize::from(trial.writes());
        self.rolled_back(trial, timeout, &trial.script(mode.settings(), ""), |session, answer| {
            let effects = trial.effects_query().map(|query| session.try_run(query)).transpose()?;
            Ok(Observation { answer: if trial.ordered { answer } else { answer.sorted() }, effects })
        })
    }

    /// The result of `script`, which looks at the trial's statement without running it.
    pub fn inspect(&mut self, trial: &Trial, timeout: &str, script: &str) -> Outcome {
        self.rolled_back(trial, timeout, script, |_, answer| Ok(answer))
    }

    fn rolled_back<T>(
        &mut self,
        trial: &Trial,
        timeout: &str,
        script: &str,
        then: impl FnOnce(&mut Session, Answer) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.definitions_since_vacuum += trial.definitions.len();
        let outcome = self.session.try_run(&format!("BEGIN; SET LOCAL statement_timeout = '{timeout}'; {script}"));
        let outcome = outcome.and_then(|answer| then(&mut self.session, answer));
        if self.clean_up().is_err() {
            // Another worker's crash ends this connection too, so this alone is no failure of the trial.
            self.session = self.cluster.connect(&self.database);
        }
        outcome
    }

    /// Autovacuum is off, and dead rows would slow a long run down.
    fn clean_up(&mut self) -> Result<(), Failure> {
        self.session.try_run("ROLLBACK")?;
        if self.writes_since_vacuum >= WRITES_BETWEEN_VACUUMS {
            self.writes_since_vacuum = 0;
            self.session.try_run("VACUUM target")?;
        }
        if self.definitions_since_vacuum >= DEFINITIONS_BETWEEN_VACUUMS {
            self.definitions_since_vacuum = 0;
            self.session.try_run(&format!("VACUUM (SKIP_LOCKED) {CATALOGS}"))?;
            self.session.notices();
        }
        Ok(())
    }
}
