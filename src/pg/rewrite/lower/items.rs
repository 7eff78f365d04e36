//! Lowers FROM items to range table entries.

use pgrx::pg_sys::{self, Alias, RTEKind, RangeTblEntry};

use super::block::Revision;
use super::{Lowerer, build};
use crate::optimizer::plan::facts::Facts;
use crate::optimizer::plan::{Block, CteId, Logical, Opaque, Plan, Source, Union};
use crate::pg::ffi::compat::privileges::move_privilege_check;
use crate::pg::ffi::node::{Node, list_of, or_null};
use crate::pg::rewrite::carrier;

/// Whether the item is in the join tree. A set operation is not, nor is the one row of a SELECT without FROM.
pub(super) fn is_in_join_tree(item: &Plan) -> bool {
    item.source() != Some(Source::OUTPUT) && !matches!(item.input().and_then(Plan::logical), Some(Logical::Union(_)))
}

/// The block itself, or the branches of a set operation.
fn branches(plan: &Plan) -> Vec<&Plan> {
    match plan.logical() {
        Some(Logical::Union(_)) => plan.children().iter().flat_map(branches).collect(),
        _ => vec![plan],
    }
}

/// A rule may change the branches of a set operation, but not how they are combined.
fn set_operations(plan: &Plan) -> Vec<&Union> {
    let Some(Logical::Union(union)) = plan.logical() else { return Vec::new() };
    [union].into_iter().chain(plan.children().iter().flat_map(set_operations)).collect()
}

impl Lowerer<'_> {
    /// Returns whether each item that the block had still has the same number of columns.
    pub(super) fn items(&mut self, revision: &Revision) -> Option<bool> {
        let (query, mut have_same_columns) = (self.query()?, true);
        let lifted_items: Vec<_> = revision.old.items().collect();
        for item in revision.new.items().filter(|item| item.source() != Some(Source::OUTPUT)) {
            let source = item.source()?;
            let lifted = lifted_items.iter().find(|lifted| lifted.source() == Some(source));
            let old_entry = self.scope()?.items.get(&source).and_then(|&index| query.entry_at(index));
            let entry = match lifted.zip(old_entry) {
                Some((lifted, entry)) if self.revise_item(entry, item, lifted, revision)? => entry,
                Some((_, entry)) => {
                    let new = self.new_entry(item, &revision.new)?;
                    have_same_columns &= build::take_over_names(new, entry)?;
                    entry.edit(|entry| *entry = *new);
                    self.policies(entry, item, &revision.new)?;
                    entry
                }
                None => {
                    let entry = self.new_entry(item, &revision.new)?;
                    self.scope()?.items.insert(source, build::append_entry(query, entry));
                    self.policies(entry, item, &revision.new)?;
                    entry
                }
            };
            let reads_neighbour = item.facts().any(Facts::OUTER_REFERENCE)
                && !entry.lateral
                && item.properties().outer.iter().any(|&(block, _)| block == revision.new.id);
            entry.edit(|entry| entry.lateral |= reads_neighbour);
        }
        Some(have_same_columns)
    }

    /// Changes the entry of `lifted` into that of `item`. Returns false if the two read different things.
    fn revise_item(&mut self, entry: Node<RangeTblEntry>, item: &Plan, lifted: &Plan, of: &Revision) -> Option<bool> {
        match (item.logical()?, lifted.logical()?) {
            (Logical::Subquery(new), Logical::Subquery(_)) if item.width() == lifted.width() => {
                entry.edit(|entry| entry.security_barrier |= new.security_barrier);
                set_operations(item.input()?).eq(&set_operations(lifted.input()?)).then_some(())?;
                let (new, old) = (branches(item.input()?), branches(lifted.input()?));
                (new.len() == old.len()).then_some(())?;
                for (new, old) in new.into_iter().zip(old) {
                    self.block_in_place_of(old.origin().block, new, of.copy?)?;
                }
            }
            (Logical::CteConsumer(new), Logical::CteConsumer(old)) if new.cte == old.cte => {
                let (_, levels) = self.cte_in_scope(new.cte)?;
                entry.edit(|entry| entry.ctelevelsup = levels);
            }
            (new, old) => return Some(new == old),
        }
        Some(true)
    }

    fn new_entry(&mut self, item: &Plan, block: &Block) -> Option<Node<RangeTblEntry>> {
        match item.logical()? {
            Logical::Subquery(subquery) => {
                let body = self.block(item.input()?)?;
                let cte = self.lifted.blocks.all.get(item.input()?.origin().block.0 as usize).and_then(|it| it.cte);
                let name = subquery.alias.map(str::to_owned).or(cte.map(|cte| cte.name()));
                let entry =
                    build::from_item(name.as_deref().unwrap_or("subquery"), build::column_names(body), |entry| {
                        (entry.rtekind, entry.subquery) = (RTEKind::RTE_SUBQUERY, body.as_ptr());
                        entry.security_barrier = subquery.security_barrier;
                    });
                if subquery.is_cut_table {
                    carrier::mark_cut_table(entry);
                }
                subquery.view.is_none().then_some(entry)
            }
            Logical::CteConsumer(reader) => self.cte_reader(reader.cte),
            Logical::Scan(_) => {
                let (owner, entry) = (self.lifted.blocks.block(item.origin().block).query, self.lifted_entry(item)?);
                move_privilege_check(owner, entry, self.query()?);
                entry.sample().is_none().then_some(entry)
            }
            Logical::Opaque(opaque) => self.with_arguments(self.lifted_entry(item)?, opaque, block),
            _ => None,
        }
    }

    /// The Vars in the row policies of a table that has moved must follow it to its new index.
    fn policies(&mut self, entry: Node<RangeTblEntry>, item: &Plan, block: &Block) -> Option<()> {
        if let policies @ [_, ..] = item.logical()?.conditions() {
            let policies = list_of(self.expressions(policies, block)?);
            entry.edit(|entry| entry.securityQuals = policies);
            self.query()?.edit(|query| query.hasRowSecurity = true);
        }
        Some(())
    }

    /// A copy of the entry that the item was lifted from.
    fn lifted_entry(&self, item: &Plan) -> Option<Node<RangeTblEntry>> {
        Some(self.lifted.entry(item.origin().block, item.source()?)?.deep_copy())
    }

    fn cte_reader(&self, id: CteId) -> Option<Node<RangeTblEntry>> {
        let (cte, levels) = self.cte_in_scope(id)?;
        let entry = build::from_item(&cte.name(), cte.ctecolnames, |entry| {
            (entry.rtekind, entry.ctename, entry.ctelevelsup) = (RTEKind::RTE_CTE, cte.ctename, levels);
            (entry.coltypes, entry.coltypmods) = (cte.ctecoltypes, cte.ctecoltypmods);
            entry.colcollations = cte.ctecolcollations;
        });
        Some(entry.deep_copy())
    }

    /// For a function, a VALUES list or a table function.
    fn with_arguments(
        &mut self,
        entry: Node<RangeTblEntry>,
        of: &Opaque,
        block: &Block,
    ) -> Option<Node<RangeTblEntry>> {
        let arguments = self.expressions(&of.arguments, block)?;
        entry.edit(|entry| {
            entry.lateral |= !of.arguments.iter().all(|argument| argument.reads_no_column());
            match entry.rtekind {
                RTEKind::RTE_FUNCTION => entry.functions = list_of(arguments),
                RTEKind::RTE_VALUES => entry.values_lists = list_of(arguments),
                RTEKind::RTE_TABLEFUNC => entry.tablefunc = or_null(arguments.first().copied()),
                _ => return None,
            }
            Some(())
        })?;
        Some(entry)
    }

    /// Empties the entries of the items that the block no longer has. Their indexes stay taken.
    pub(super) fn retire_items(&mut self, Revision { old, new, .. }: &Revision) -> Option<()> {
        let kept: Vec<_> = new.items().map(Plan::source).collect();
        for item in old.items().filter(|item| is_in_join_tree(item) && !kept.contains(&item.source())) {
            retire(self.query()?.entry_at(item.origin().item)?);
        }
        Some(())
    }
}

/// Turns an entry into one that has no column, and that neither the planner nor a deparser looks at.
pub(super) fn retire(entry: Node<RangeTblEntry>) {
    let names = Node::make(|names: &mut Alias| names.aliasname = c"unused".as_ptr().cast_mut()).deep_copy();
    let unused = Node::make(|unused: &mut RangeTblEntry| {
        (unused.rtekind, unused.eref) = (pg_sys::RTEKind::RTE_RESULT, names.as_ptr())
    });
    entry.edit(|entry| *entry = *unused);
}
