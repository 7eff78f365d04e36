//! Applies the optimizer's edits to a Query.

pub mod build;
mod ctes;
mod early_cut;
mod keys;
mod ranks;

use pgrx::pg_sys::{Query, RangeTblEntry, SortGroupClause};

use super::carrier::{self, CarriedTopN};
use super::guard::check_interrupts;
use super::node::Node;
use super::survey::Survey;
use super::templates::Templates;
use crate::optimizer::decision::{TopNClause, TopNDecision};
use crate::optimizer::edit::Edit;
use crate::optimizer::plan::{BlockId, Origin, Scalar};

/// What the edited query is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Planning,
    /// It must be valid SQL on a server without the extension.
    Printing,
}

/// A copy of `query` with the edits applied, or `None` if one could not be.
pub fn edited(query: Node<Query>, edits: &[Edit], templates: &Templates, purpose: Purpose) -> Option<Node<Query>> {
    let root = query.deep_copy();
    let mut editor = Editor { root, survey: Survey::of(root)?, templates, purpose };
    for (index, edit) in edits.iter().enumerate() {
        check_interrupts();
        match edit {
            Edit::Inline { reader, cte, fence } => {
                editor.inline(*reader, *cte, fence.as_deref())?;
                if !matches!(edits.get(index + 1), Some(Edit::Inline { cte: next, .. }) if next == cte) {
                    editor.remove_if_unread(*cte)?;
                }
            }
            Edit::Store(cte) => editor.store(*cte)?,
            Edit::Share(blocks) => editor.share(blocks)?,
            Edit::PassKeys(pass) => editor.pass_keys(pass)?,
            Edit::CutEarly(cut) => editor.cut_early(cut)?,
            Edit::RewriteProducer { cte, filter, pruned } => editor.rewrite_producer(*cte, filter, pruned)?,
            _ if purpose == Purpose::Printing && edit.is_for_our_nodes() => {}
            Edit::Shield(shield) => editor.shield(shield)?,
            Edit::TopN { decision, values } => editor.attach_topn(decision, values)?,
            Edit::SharedRead { reader, decision } => carrier::attach_shared_read(editor.entry(*reader)?, decision),
        }
    }
    Some(root)
}

struct Editor<'a> {
    root: Node<Query>,
    /// Of the query before any edit. Only its nodes stay true, not its depths and counts.
    survey: Survey,
    templates: &'a Templates,
    purpose: Purpose,
}

impl Editor<'_> {
    fn query(&self, block: BlockId) -> Node<Query> {
        self.survey.block(block).query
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
