//! Carries decisions from the planner hook to the path hooks inside the Query itself.
//!
//! The planner copies subqueries and can be re-entered, so a decision cannot live in a global. It is stored as JSON, in
//! a field that neither the planner nor a deparser reads, so the Query still prints as ordinary SQL for another server:
//!
//! - for a top N, in `refname` of an unnamed window that no function uses. That window's frame offset holds the
//!   bound's expressions, which the planner then folds and binds like any others;
//! - for a CTE's reader, in `enrname` of its range table entry, which only named tuplestores use. That field also
//!   marks a subquery that holds the first rows of a table.
//!
//! A block whose rows are to be cached is marked by a negative `stmt_location`, which PostgreSQL reads as "unknown".

use pgrx::pg_sys::{self, Query, RangeTblEntry, SortGroupClause, WindowClause};

use crate::optimizer::decision::{SharedReadDecision, TopNClause, TopNDecision};
use crate::optimizer::plan::KeyCache;
use crate::pg::ffi::node::{Node, list_of, members};
use crate::pg::ffi::private_data;

/// No identifier can equal this prefix, which is longer than NAMEDATALEN.
const MARK: &str = "pg_winnow decision; a name that no user can give to a window or a relation: ";

/// A top-N decision with the nodes that it refers to.
pub struct CarriedTopN {
    pub decision: TopNDecision,
    /// The bound's expressions. The decision refers to them by position.
    pub values: Vec<Node>,
    /// The clause's keys as written. The planner may drop redundant ones from the window itself.
    pub partition: Vec<Node<SortGroupClause>>,
    pub order: Vec<Node<SortGroupClause>>,
}

pub fn attach_topn(query: Node<Query>, carried: CarriedTopN) {
    let mut windows = query.windows();
    // The planner pushes a filter below a query's windows only if every WindowClause partitions by the filter's
    // columns, unused ones included. So the carrier has the keys of the clause that it describes, and blocks no
    // push-down that the clause would allow.
    windows.push(Node::make(|window: &mut WindowClause| {
        window.refname = private_data::encode(MARK, &carried.decision);
        window.partitionClause = list_of(carried.partition.iter().map(|key| key.deep_copy()));
        window.orderClause = list_of(carried.order.iter().map(|key| key.deep_copy()));
        window.startOffset = list_of(carried.values).cast();
        // No real window has these options, so the planner never merges one into the carrier.
        window.frameOptions = 0;
        window.winref = windows.len() as pg_sys::Index + 1;
    }));
    query.edit(|query| query.windowClause = list_of(windows));
}

fn decision_in(window: Node<WindowClause>) -> Option<TopNDecision> {
    // SAFETY: the field is null or a C string.
    unsafe { private_data::decode(MARK, window.refname) }
}

pub fn has_topn(query: Node<Query>) -> bool {
    query.windows().into_iter().any(|window| decision_in(window).is_some())
}

/// The decision for the query's windows, or for its DISTINCT ON.
pub fn find_topn(query: Node<Query>, distinct_on: bool) -> Option<CarriedTopN> {
    query.windows().into_iter().find_map(|window| {
        let decision = decision_in(window)?;
        ((decision.clause == TopNClause::DistinctOn) == distinct_on).then(|| CarriedTopN {
            decision,
            // SAFETY: `attach_topn` put a list of expressions here, and preprocessing keeps it one.
            values: unsafe { members(window.startOffset.cast()) }.collect(),
            partition: window.partition_keys(),
            order: window.order_keys(),
        })
    })
}

/// The `stmt_location` that asks for this cache. PostgreSQL itself uses -1 for "unknown".
fn location_for(cache: KeyCache) -> i32 {
    match cache {
        KeyCache::AsRead => -2,
        KeyCache::Drained => -3,
        KeyCache::OneRow => -4,
    }
}

pub fn attach_key_cache(query: Node<Query>, cache: KeyCache) {
    query.edit(|query| query.stmt_location = location_for(cache));
}

pub fn find_key_cache(query: Node<Query>) -> Option<KeyCache> {
    [KeyCache::AsRead, KeyCache::Drained, KeyCache::OneRow]
        .into_iter()
        .find(|&cache| query.stmt_location == location_for(cache))
}

pub fn attach_shared_read(reader: Node<RangeTblEntry>, decision: &SharedReadDecision) {
    reader.edit(|reader| reader.enrname = private_data::encode(MARK, decision));
}

pub fn find_shared_read(reader: Node<RangeTblEntry>) -> Option<SharedReadDecision> {
    // SAFETY: the field is null or a C string.
    (reader.rtekind == pg_sys::RTEKind::RTE_CTE)
        .then(|| unsafe { private_data::decode(MARK, reader.enrname) })
        .flatten()
}

pub fn mark_cut_table(subquery: Node<RangeTblEntry>) {
    subquery.edit(|subquery| subquery.enrname = private_data::encode(MARK, &true));
}

pub fn is_cut_table(entry: Node<RangeTblEntry>) -> bool {
    // SAFETY: the field is null or a C string.
    entry.rtekind == pg_sys::RTEKind::RTE_SUBQUERY && unsafe { private_data::decode(MARK, entry.enrname) } == Some(true)
}
