//! What the path hooks tell `winnow.explain`. Outside that function nothing is recorded.

use std::cell::RefCell;

use serde::Serialize;

use crate::optimizer::decision::TopNClause;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum PathNote {
    /// A path that was offered, with its total cost and that of the cheapest stock path.
    Costed { path: String, cost: f64, stock_cost: f64 },
    /// Why no path was offered, in a plain sentence without a full stop.
    Declined(String),
    /// A `CREATE INDEX` statement that would allow the index strategy.
    IndexAdvice(String),
}

/// A note on one top-N decision, with the query block and the clause that the decision is for.
pub type TopNNote = (u32, TopNClause, PathNote);

thread_local! {
    static NOTES: RefCell<Option<Vec<TopNNote>>> = const { RefCell::new(None) };
}

/// Calls `note` only while recording.
pub fn note_topn(block: u32, clause: TopNClause, note: impl FnOnce() -> Option<PathNote>) {
    if NOTES.with_borrow(Option::is_some)
        && let Some(note) = note()
    {
        NOTES.with_borrow_mut(|notes| notes.iter_mut().for_each(|notes| notes.push((block, clause, note.clone()))));
    }
}

/// Runs `plan`, recording or not as told, and then restores the recording that was under way.
pub fn with_notes<R>(record: bool, plan: impl FnOnce() -> R) -> (R, Vec<TopNNote>) {
    struct Restore(Option<Vec<TopNNote>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            NOTES.set(self.0.take());
        }
    }
    let _restore = Restore(NOTES.replace(record.then(Vec::new)));
    let result = plan();
    (result, NOTES.take().unwrap_or_default())
}
