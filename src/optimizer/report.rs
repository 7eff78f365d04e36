//! What a run of the optimizer did, and why it left the rest alone.

use thiserror::Error;

use super::edit::Edit;
use super::plan::{BlockId, Origin};

/// Why a rule did not apply. `winnow.explain` shows the text.
#[derive(Clone, Debug, PartialEq, Error)]
pub enum Decline {
    /// Not worth telling: the rule is simply about something else.
    #[error("the rule does not apply")]
    NotApplicable,
    #[error("{0} is off")]
    SettingOff(&'static str),
    #[error("the rule {0} is in winnow.disabled_rules")]
    RuleDisabled(&'static str),

    #[error("it has no row_number, rank or dense_rank")]
    NoRankFunction,
    #[error("no filter or LIMIT puts an upper bound on the rank")]
    NoBound,
    #[error("the LIMIT depends on a subquery or an outer row")]
    LimitNotKnown,
    #[error("{0}() needs rows past the bound")]
    NeedsLaterRows(String),
    #[error("{0}() has another PARTITION BY or ORDER BY, so it needs rows past the bound")]
    OtherWindow(String),
    #[error("a volatile function must run for every row")]
    Volatile,
    #[error("without ORDER BY every row has rank 1")]
    AllRowsTie,
    #[error("without PARTITION BY or ORDER BY there is no sort to save")]
    NothingToSort,
    #[error("a partition key's type cannot be hashed")]
    Unhashable,

    #[error("it is declared MATERIALIZED")]
    Materialized,
    #[error("it is recursive")]
    Recursive,
    #[error("it is volatile, locks rows or changes data")]
    SideEffects,
    #[error("two copies could give different rows (LIMIT, a tie-break, a float sum, a sample or a foreign table)")]
    Unrepeatable,
    #[error("a column holds a subquery, whose privilege checks must stay")]
    SublinkColumn,
    #[error("inlining would make the query too large")]
    TooLarge,
    #[error("sharing could compute a value that raises an error where PostgreSQL skips it")]
    SharingCouldRaise,
    #[error("a reader has no filter that can move into it")]
    UnfilteredReader,
    #[error("sharing is estimated to cost less than inlining")]
    SharingIsCheaper,
    #[error("separate copies are estimated to cost less than sharing")]
    CopiesAreCheaper,
    #[error("the plan is too cheap, or the trials too many, to try an alternative")]
    NotTried,
}

/// Something that a user may expect us to improve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Window(BlockId),
    DistinctOn(BlockId),
    /// Named by its body.
    Cte(BlockId),
    /// Named by its first occurrence.
    Repeated(BlockId),
}

/// One plan that the search had costed.
#[derive(Clone, Debug)]
pub struct Trial {
    pub edits: Vec<Edit>,
    /// `None` if planning it raised an error.
    pub cost: Option<f64>,
    pub chosen: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub fired: Vec<(&'static str, Origin)>,
    pub declined: Vec<(Subject, Decline)>,
    pub trials: Vec<Trial>,
}

impl Report {
    pub fn decline(&mut self, subject: Option<Subject>, reason: Decline) {
        if let Some(subject) = subject.filter(|_| reason != Decline::NotApplicable) {
            self.declined.push((subject, reason));
        }
    }

    /// The first reason given, which comes from the rule that got furthest.
    pub fn reason(&self, subject: Subject) -> Option<&Decline> {
        self.declined.iter().find(|(about, _)| *about == subject).map(|(_, reason)| reason)
    }
}
