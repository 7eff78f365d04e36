//! What a run of the optimizer did, and why it left the rest alone.

use thiserror::Error;

use super::decision::TopNClause;
use super::plan::{BlockId, Origin, Plan};
use super::rules::Rule;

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
    #[error("the statement has nothing that triggers {0} or any other rule")]
    NotTriggered(&'static str),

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
    #[error("{0}() is no rank in the same order, so the rows must be sorted anyway")]
    NotOnlyRanks(String),
    #[error("without PARTITION BY there is nothing to hash")]
    NoPartitions,
    #[error("a LIMIT, an aggregate, an ORDER BY or a volatile function relies on the order of the rows")]
    OrderDecides,

    #[error("its wrapper is not postgres_fdw")]
    OtherWrapper,
    #[error("the statement locks or changes rows of a foreign table")]
    ChangesForeignRows,
    #[error("postgres_fdw does not send the join whole, or the scan reads an outer row")]
    JoinIsLocal,
    #[error("the ranked rows are groups or the results of a window, and not those of a table or a join")]
    RanksGroups,
    #[error("a condition below the cut is not sent to the foreign server")]
    LocalCondition,
    #[error(
        "postgres_fdw does not send this ORDER BY: the server may lack a key's collation, operator, function or type"
    )]
    KeysAreNotShippable,
    #[error("the bound is too large, can raise an error, or comes from a subquery, an outer row or an array parameter")]
    BoundIsNotShippable,
    #[error("too few rows are estimated to stay on the foreign server")]
    FewRowsSaved,

    #[error("no index has one of the keys")]
    NoIndex,
    #[error("no condition is on a column that partitions every window of the subquery")]
    NoPartitionKey,
    #[error("an outer join keeps the subquery's rows whatever the condition says")]
    PreservedSide,
    #[error("the subquery cannot become LATERAL beside a LATERAL item, a JOIN with an alias or a row lock")]
    CannotBeLateral,
    #[error("it is a security barrier")]
    SecurityBarrier,
    #[error("an expression that can raise an error could meet other rows")]
    CouldRaise,
    #[error("the condition holds a whole row, grouping sets or an outer query's aggregate, which cannot move")]
    Immovable,
    #[error("a window function needs the rows that the cut drops")]
    NeedsDroppedRows,
    #[error("no order key is a column that ranks the rows of one joined table")]
    NoOrderKeyOfTable,
    #[error(
        "the order keys are not those of a plain table, or it has row policies, virtual columns or a LATERAL reader"
    )]
    NoPlainTable,
    #[error("a key or a join condition does more than compare a column of the table")]
    KeyIsNoColumn,
    #[error("the query reads a whole row or a system column of the table")]
    WholeRowReference,
    #[error("the bound is a LIMIT, a subquery or no integer")]
    BoundIsNoInteger,

    #[error("{0}() needs every row")]
    NeedsEveryRow(String),
    #[error("no index starts with the keys of the groups, and then has the order")]
    NoIndexFor(IndexAdvice),
    #[error("the indexes of a foreign table are not known")]
    UnknownIndexes,
    #[error("a foreign server might sort text otherwise than this one")]
    RemoteTextOrder,
    #[error("a foreign server would read rows that the query's conditions now spare it")]
    WidensRemoteScan,
    #[error("an index finds the rows of each key already")]
    IndexServesIt,
    #[error("the rows come from no local or postgres_fdw table without a sample, nor from a plain join or view of one")]
    NoTable,
    #[error("a LATERAL item reads the table")]
    HasLateralReader,
    #[error("the keys are unique, so each group has one row")]
    GroupsAreRows,
    #[error("the aggregates have too many different orders")]
    TooManyOrders,
    #[error("the block has grouping sets, a whole row, a set-returning function or an outer query's aggregate")]
    PartsNotModelled,
    #[error("the subquery reads more than the same table")]
    NotTheSameTable,
    #[error("the subquery has a HAVING, LIMIT, DISTINCT, window or grouping that changes which rows it returns")]
    SubqueryDoesMore,
    #[error("the second reading of the table, or a row policy on it, holds a subquery or a whole row")]
    ConditionsNotComparable,
    #[error("the second reading of the table has a filter or a row policy that the first lacks")]
    OtherFilters,
    #[error("the table is not compared with the subquery on the same columns, or on all of its keys or a unique one")]
    NotJoinedOnKeys,
    #[error("the query reads a column of the subquery that no column of the table can stand for")]
    SubqueryIsRead,
    #[error("the compared column may be NULL in the first row")]
    NullsComeFirst,
    #[error("the conditions do not say that the other row comes strictly first in some order")]
    NoOrder,
    #[error("a column that breaks ties may be NULL")]
    NullableTieBreak,
    #[error("the column that IS NULL tests may also be NULL in a row that joins")]
    TestedColumnIsNullable,
    #[error("a result differs among the rows of a partition")]
    DiffersWithinPartition,
    #[error("a key or a condition reads more than the partition keys, so a group could vanish")]
    GroupCouldVanish,
    #[error("PostgreSQL does not inline it, and plans its statements on their own")]
    NotInlined,

    #[error("no condition is on a GROUP BY or DISTINCT key of the subquery")]
    NoGroupingKey,
    #[error("the keys come from no table that a condition narrows")]
    NoKeySource,
    #[error("a reader is not joined on the key to a table that a condition narrows")]
    ReaderWithoutKeys,
    #[error("it could evaluate an expression that raises an error where PostgreSQL does not")]
    EvaluatesMore,
    #[error("they may return more than one row, which must stay an error")]
    MayReturnSeveralRows,
    #[error("equal keys can be spelled differently, so a group could show the spelling of another's row")]
    KeysHaveSpellings,
    #[error("it reads a column that it does not group by")]
    ReadsUngroupedColumn,
    #[error("the value of {0}() over no rows is not known")]
    UnknownOverNoRows(String),
    #[error("the outer values are unique, so none is asked for twice")]
    OuterValuesAreUnique,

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
    #[error("the query would become too large")]
    TooLarge,
    #[error("sharing could compute a value that raises an error where PostgreSQL skips it")]
    SharingCouldRaise,
    #[error("a reader has no filter that can move into it")]
    UnfilteredReader,
    #[error("sharing is estimated to cost less than inlining")]
    SharingIsCheaper,
    #[error("separate copies are estimated to cost less than sharing")]
    CopiesAreCheaper,
    #[error("it is not estimated to save enough")]
    NotCheaper,
    #[error("the plan is too cheap, or the trials too many, to try an alternative")]
    NotTried,

    #[error("the subquery holds a sublink, which could hide a volatile function")]
    HoldsSublink,
    #[error("the CTE may be computed again, with other rows")]
    CteRunsAgain,
    #[error("the subquery reads an outer value that is no lookup key")]
    OuterValueIsNoKey,
    #[error("each key is estimated to have too few rows to be worth caching")]
    FewRowsForEachKey,
    #[error("no column that the planner asked about comes from a table column with statistics")]
    NoStatistics,
}

/// The indexes on one table that would let a rule fire.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexAdvice {
    pub table: Origin,
    /// The attribute numbers in each, and whether they are descending.
    pub indexes: Vec<Vec<(i32, bool)>>,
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
    /// What the rule of this name offers for the block.
    Rewrite(&'static str, BlockId),
}

impl Subject {
    pub fn of_cut(clause: TopNClause, block: BlockId) -> Self {
        if clause == TopNClause::DistinctOn { Self::DistinctOn(block) } else { Self::Window(block) }
    }
}

/// One application of a rule.
#[derive(Clone)]
pub struct Change {
    pub rule: &'static Rule,
    pub subject: Subject,
    pub before: Plan,
    /// Its leaves are still those of `before`, without the changes inside them.
    pub after: Plan,
    /// See [`Proposal::handicap`](super::rules::Proposal::handicap).
    pub handicap: f64,
}

/// The plan of a whole statement, and the changes that led to it.
#[derive(Clone)]
pub struct Rewritten {
    pub plan: Plan,
    pub changes: Vec<Change>,
}

impl Rewritten {
    pub fn unchanged(plan: &Plan) -> Self {
        Self { plan: plan.clone(), changes: Vec::new() }
    }
}

/// One plan that the search has priced.
#[derive(Clone)]
pub struct Trial {
    pub changes: Vec<Change>,
    /// `None` if planning it raised an error.
    pub cost: Option<f64>,
    pub chosen: bool,
}

#[derive(Clone, Default)]
pub struct Report {
    /// A rule's name for each time that it fired.
    pub fired: Vec<&'static str>,
    pub declined: Vec<(Subject, Decline)>,
    pub trials: Vec<Trial>,
    /// The first invariant that a rule's result violated. It is a bug, and the step's plan must not be used.
    pub broken: Option<String>,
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
