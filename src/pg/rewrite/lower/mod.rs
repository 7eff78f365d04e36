//! Applies the optimizer's edits to a Query.

pub mod build;
mod ctes;
mod early_cut;
mod keys;
mod ranks;
mod spelling;

use pgrx::pg_sys::{Query, RangeTblEntry, SortGroupClause};

pub use self::spelling::spell_out_ctes;
use super::blocks::QueryBlocks;
use super::carrier::{self, CarriedTopN};
use super::templates::Templates;
use crate::optimizer::decision::{TopNClause, TopNDecision};
use crate::optimizer::edit::Edit;
use crate::optimizer::plan::{BlockId, Origin, Scalar};
use crate::pg::ffi::errors::check_interrupts;
use crate::pg::ffi::node::Node;
use crate::pg::report::setback::Setback;

/// What the edited query is for. Either way it prints as valid SQL, since another planner hook may deparse it.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Planning,
    /// For a server without the extension. It leaves out what only our nodes and this server's checks need.
    Printing,
}

/// A copy of `query` with the edits applied.
pub fn edited(
    query: Node<Query>,
    edits: &[Edit],
    templates: &Templates,
    purpose: Purpose,
) -> Result<Node<Query>, Setback> {
    let root = query.deep_copy();
    let mut editor = Editor { root, blocks: QueryBlocks::of(root).ok_or(Setback::TooLarge)?, templates, purpose };
    for (index, edit) in edits.iter().enumerate() {
        check_interrupts();
        // The rules have proved each edit possible, unless the edits before it have made the query too large.
        editor.apply(edit, edits.get(index + 1)).ok_or_else(|| match QueryBlocks::of(root) {
            Some(_) => Setback::Broken(format!("could not {}", edit.action())),
            None => Setback::TooLarge,
        })?;
    }
    Ok(root)
}

struct Editor<'a> {
    root: Node<Query>,
    /// Of the query before any edit. Only its nodes stay true, not its depths and counts.
    blocks: QueryBlocks,
    templates: &'a Templates,
    purpose: Purpose,
}

impl Editor<'_> {
    /// Here and in every edit, `None` means that the query is not as the edit expects.
    fn apply(&mut self, edit: &Edit, next: Option<&Edit>) -> Option<()> {
        match edit {
            Edit::Inline { reader, cte, fence } => {
                self.inline(*reader, *cte, fence.as_deref())?;
                let has_more_copies = matches!(next, Some(Edit::Inline { cte: other, .. }) if other == cte);
                if has_more_copies { Some(()) } else { self.remove_if_unread(*cte) }
            }
            Edit::Store(cte) => self.store(*cte),
            Edit::Share(blocks) => self.share(blocks),
            Edit::PassKeys(pass) => self.pass_keys(pass),
            Edit::CutEarly(cut) => self.cut_early(cut),
            Edit::RewriteProducer { cte, filter, pruned } => self.rewrite_producer(*cte, filter, pruned),
            Edit::TopN { .. } | Edit::SharedRead { .. } if self.purpose == Purpose::Printing => Some(()),
            Edit::TopN { decision, values } => self.attach_topn(decision, values),
            Edit::SharedRead { reader, decision } => {
                self.entry(*reader).map(|reader| carrier::attach_shared_read(reader, decision))
            }
        }
    }

    fn query(&self, block: BlockId) -> Node<Query> {
        self.blocks.block(block).query
    }

    fn entry(&self, origin: Origin) -> Option<Node<RangeTblEntry>> {
        self.query(origin.block).range_table().get(origin.item.checked_sub(1)?).copied()
    }

    fn attach_topn(&self, decision: &TopNDecision, values: &[Scalar]) -> Option<()> {
        let query = self.query(BlockId(decision.block));
        let (partition, order) = ranking_keys(query, decision.clause)?;
        let values = values.iter().map(|value| self.templates.build(value, &|_| None)).collect::<Option<_>>()?;
        carrier::attach_topn(query, CarriedTopN { decision: decision.clone(), values, partition, order });
        Some(())
    }
}

type Keys = Vec<Node<SortGroupClause>>;

/// The keys that a window or DISTINCT ON partitions by, and those that it orders each partition by.
fn ranking_keys(query: Node<Query>, clause: TopNClause) -> Option<(Keys, Keys)> {
    if let TopNClause::Window(number) = clause {
        let window = query.windows().into_iter().find(|window| window.winref == number)?;
        return Some((window.partition_keys(), window.order_keys()));
    }
    let (partition, mut order) = (query.distinct_keys(), query.sort_keys());
    order.retain(|key| {
        !partition.iter().any(|same| (same.tleSortGroupRef, same.eqop) == (key.tleSortGroupRef, key.eqop))
    });
    Some((partition, order))
}
