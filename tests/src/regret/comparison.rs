//! Runs one query with pg_winnow off and on, and compares the work and the answers.

use postgres::error::SqlState;

use super::generator::Query;
use super::work::work;
use crate::mode::Mode;
use crate::plan::Plan;
use crate::session::{Answer, Failure, Outcome, Session, describe_difference};

/// More than this many times the other side's work is a regret, or a gain.
pub const FACTOR: f64 = 2.0;
/// So much work takes a fraction of a millisecond, and is no regret or gain whatever the ratio.
const ALLOWANCE: f64 = 2000.0;
/// Stock gets far less time, so that a slow query is skipped and only a runaway plan of ours runs out.
const STOCK_TIMEOUT: &str = "1s";
const TIMEOUT: &str = "10s";

#[derive(Debug)]
pub enum Verdict {
    /// Stock ran out of time.
    Skipped,
    SamePlan,
    /// The plans differ, and the answers agree. The figures are their work.
    Measured {
        stock: f64,
        ours: f64,
    },
    /// Our plan ran out of time.
    TimedOut {
        stock: f64,
    },
    /// A wrong answer, an error, a fallback or a crash.
    Failed(String),
}

impl Verdict {
    pub fn is_regret(&self) -> bool {
        match *self {
            Self::Measured { stock, ours } => far_exceeds(ours, stock),
            Self::TimedOut { .. } => true,
            _ => false,
        }
    }

    pub fn is_gain(&self) -> bool {
        matches!(*self, Self::Measured { stock, ours } if far_exceeds(stock, ours))
    }

    /// What is wrong, for a regret or a failure.
    pub fn complaint(&self) -> Option<String> {
        match self {
            Self::Measured { stock, ours } if self.is_regret() => {
                Some(format!("{:.1}x the work, {ours:.0} against stock's {stock:.0}", ours / stock))
            }
            Self::TimedOut { stock } => Some(format!("unfinished after {TIMEOUT}, and stock's work is {stock:.0}")),
            Self::Failed(fault) => Some(fault.clone()),
            _ => None,
        }
    }
}

fn far_exceeds(work: f64, other: f64) -> bool {
    work > FACTOR * other + ALLOWANCE
}

pub fn compare(session: &mut Session, query: &Query) -> Verdict {
    try_compare(session, query).unwrap_or_else(|failure| Verdict::Failed(failure.to_string()))
}

fn try_compare(session: &mut Session, query: &Query) -> Result<Verdict, Failure> {
    // Equal plans do equal work, so the time goes to the others.
    let outline = query.script("EXPLAIN (VERBOSE, COSTS OFF) ");
    if run(session, Mode::Stock, TIMEOUT, &outline)? == run(session, Mode::Default, TIMEOUT, &outline)? {
        return Ok(Verdict::SamePlan);
    }

    let analysis = query.script("EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) ");
    let mut measure = |mode, timeout| match run(session, mode, timeout, &analysis) {
        Err(failure) if failure.sqlstate() == SqlState::QUERY_CANCELED.code() => Ok(None),
        outcome => outcome.map(|answer| Some(work(&Plan::parse(&answer)))),
    };
    let Some(stock) = measure(Mode::Stock, STOCK_TIMEOUT)? else { return Ok(Verdict::Skipped) };
    let Some(ours) = measure(Mode::Default, TIMEOUT)? else { return Ok(Verdict::TimedOut { stock }) };

    let mut answer = |mode| run(session, mode, TIMEOUT, &query.script("")).map(Answer::sorted);
    Ok(match (answer(Mode::Stock)?, answer(Mode::Default)) {
        (_, Err(failure)) if failure.sqlstate() == SqlState::QUERY_CANCELED.code() => Verdict::TimedOut { stock },
        (expected, Ok(got)) if got == expected => Verdict::Measured { stock, ours },
        (expected, got) => Verdict::Failed(describe_difference(&Ok(expected), &got)),
    })
}

fn run(session: &mut Session, mode: Mode, timeout: &str, script: &str) -> Outcome {
    let outcome = session.try_run(&format!("{} SET LOCAL statement_timeout = '{timeout}'; {script}", mode.begin()));
    // A timeout that fires as the statement ends can cancel the next one instead.
    let rollback = session.try_run("ROLLBACK").or_else(|_| session.try_run("ROLLBACK"));
    outcome.and_then(|answer| rollback.map(|_| answer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regret_or_a_gain_is_large_both_as_a_ratio_and_as_a_difference() {
        let judge = |stock, ours| {
            let verdict = Verdict::Measured { stock, ours };
            (verdict.is_regret(), verdict.is_gain())
        };
        assert_eq!(judge(1e5, 3e5), (true, false));
        assert_eq!(judge(3e5, 1e5), (false, true));
        assert_eq!(judge(1e5, 2e5), (false, false));
        assert_eq!(judge(10.0, 1000.0), (false, false));
    }
}
