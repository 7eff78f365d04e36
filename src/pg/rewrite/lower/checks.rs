//! Keeps the privilege checks of what a rewrite has removed. A query that stock would refuse must still be refused.
//!
//! PostgreSQL checks each entry of a range table, whether the query reads it or not. So a check is kept as an entry
//! that nothing reads, in the block that has taken over from the removed part.

use std::collections::HashSet;

use pgrx::pg_sys::{Query, RTEKind, RangeTblEntry};

use super::block::Revision;
use super::ctes::definition_of;
use super::{Lowerer, Purpose};
use crate::optimizer::plan::{BlockId, CteId, CteKind, Logical, Origin, Plan};
use crate::pg::ffi::compat::privileges::{copy_privilege_check, privilege_check};
use crate::pg::ffi::node::Node;
use crate::pg::rewrite::blocks::QueryBlocks;

/// An entry that may ask for a check, and the Query that it belongs to.
type Check = (Node<Query>, Node<RangeTblEntry>);

/// The parts of the lifted statement that the plan still has somewhere, and which so bring their own checks.
#[derive(Default)]
pub(super) struct Survivors {
    blocks: HashSet<BlockId>,
    /// Tables and views.
    items: HashSet<Origin>,
    ctes: HashSet<CteId>,
}

impl Survivors {
    pub fn of(plan: &Plan) -> Self {
        let mut survivors = Self::default();
        for part in plan.distinct_descendants() {
            match part.logical() {
                Some(Logical::Output(_)) => survivors.blocks.insert(part.origin().block),
                Some(Logical::CteProducer(producer)) => survivors.ctes.insert(producer.cte),
                Some(Logical::Scan(_)) => survivors.items.insert(part.origin()),
                Some(Logical::Subquery(subquery)) if subquery.view.is_some() => survivors.items.insert(part.origin()),
                _ => false,
            };
        }
        survivors
    }
}

fn checks_in(query: Node<Query>) -> impl Iterator<Item = Check> {
    query.range_table().into_iter().map(move |entry| (query, entry))
}

impl Lowerer<'_> {
    /// The checks of a lifted block and of the blocks inside it, as far as they are gone from the plan.
    pub(super) fn checks_of_dropped_block(&self, id: BlockId) -> Vec<Check> {
        if self.survivors.blocks.contains(&id) {
            return Vec::new();
        }
        let blocks = &self.lifted.blocks;
        let inner = blocks.children_of(id).flat_map(|child| self.checks_of_dropped_block(child));
        checks_in(blocks.block(id).query).chain(inner).collect()
    }

    /// The checks of the FROM items, subqueries and CTEs that a block has lost.
    pub(super) fn checks_of_dropped_parts(&self, Revision { old, new, copy }: &Revision) -> Vec<Check> {
        let (blocks, mut checks) = (&self.lifted.blocks, Vec::new());
        let Some(query) = copy.map(|_| blocks.block(new.id).query) else { return checks };
        let items = old.items().filter(|item| !self.survivors.items.contains(&item.origin()));
        checks.extend(items.filter_map(|item| Some((query, query.entry_at(item.origin().item)?))));
        let children = blocks.children_of(new.id).filter(|child| !self.replaced_blocks.contains(child));
        checks.extend(children.flat_map(|child| self.checks_of_dropped_block(child)));
        // PostgreSQL checks a stored CTE's tables even if it never plans a reader, as in `CASE WHEN false`. The copies
        // inside such readers would go unchecked.
        for producer in old.ctes.iter().filter_map(definition_of) {
            if let (CteId::Written(body), false) = (producer.cte, self.survivors.ctes.contains(&producer.cte))
                && !matches!(producer.kind, CteKind::Inlined { .. })
            {
                checks.extend(blocks.subtree(body).iter().flat_map(|block| checks_in(block.query)));
            }
        }
        checks
    }

    /// Adds to `query` those of the checks that it does not make already.
    pub(super) fn keep_checks(&self, query: Node<Query>, checks: Vec<Check>) -> Option<()> {
        if checks.is_empty() || self.purpose == Purpose::Printing {
            return Some(());
        }
        let mut made: Vec<_> = checks_in(query).collect();
        // A CTE that a rule has made is always planned, and stands for what its readers have replaced.
        for reader in query.range_table().into_iter().filter(|entry| entry.rtekind == RTEKind::RTE_CTE) {
            if let Some(cte) = self.new_ctes.iter().find(|cte| cte.is_named_by(reader)) {
                made.extend(QueryBlocks::of(cte.query()?)?.all.into_iter().flat_map(|block| checks_in(block.query)));
            }
        }
        let mut made: HashSet<_> =
            made.into_iter().filter_map(|(owner, entry)| privilege_check(owner, entry)).collect();
        for (owner, entry) in checks {
            if privilege_check(owner, entry).is_some_and(|check| made.insert(check)) {
                copy_privilege_check(owner, entry, query);
            }
        }
        Some(())
    }
}
