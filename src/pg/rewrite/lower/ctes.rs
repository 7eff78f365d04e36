//! The edits that inline, create and rewrite CTEs.
//!
//! None lowers `cterefcount`. PostgreSQL would inline a CTE that is left with one reader, without our legality checks.

use std::collections::HashSet;
use std::ptr::null_mut;

use pgrx::pg_sys::{BoolExprType, CTEMaterialize, CommonTableExpr, Query, RTEKind};

use super::build::{self, shift_outer_references};
use super::spelling::empty_out;
use super::{Editor, Purpose};
use crate::optimizer::plan::{BlockId, Column, Origin, Scalar};
use crate::pg::ffi::compat::parse::{copy_privilege_check, own_entry_of_view, privilege_check};
use crate::pg::ffi::node::{Node, c_string, list_of};
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::templates::boolean;

impl Editor<'_> {
    fn cte(&self, body: BlockId) -> Option<Node<CommonTableExpr>> {
        self.blocks.block(body).cte
    }

    /// `SELECT columns FROM (body) WHERE filter`.
    fn wrap(&self, name: &str, body: Node<Query>, filter: &[Scalar], pruned: &[Column]) -> Option<Node<Query>> {
        let types = body.result_types();
        let build = |condition| self.templates.build(condition, &|column| build::column_reference(&types, column));
        let condition = boolean(BoolExprType::AND_EXPR, filter.iter().map(build).collect::<Option<_>>()?);
        build::select(build::subquery_item(name, body), body, pruned, condition)
    }

    pub(super) fn inline(&self, reader: Origin, cte: BlockId, fence: Option<&[Scalar]>) -> Option<()> {
        let (entry, cte) = (self.entry(reader)?, self.cte(cte)?);
        let mut copy = cte.query()?.deep_copy();
        shift_outer_references(copy, entry.ctelevelsup as i32, 1);
        if let Some(filter) = fence {
            copy = self.wrap(&cte.name(), copy, filter, &[])?;
            build::fence(copy);
        }
        // The body need not name its columns as the CTE did.
        let alias = entry.names()?.deep_copy();
        entry.edit(|entry| {
            (entry.rtekind, entry.subquery, entry.alias) = (RTEKind::RTE_SUBQUERY, copy.as_ptr(), alias.as_ptr());
            (entry.ctename, entry.ctelevelsup) = (null_mut(), 0);
            (entry.coltypes, entry.coltypmods, entry.colcollations) = (null_mut(), null_mut(), null_mut());
        });
        Some(())
    }

    pub(super) fn remove_if_unread(&self, body: BlockId) -> Option<()> {
        let (cte, owner) = (self.cte(body)?, self.query(self.blocks.block(body).parent?));
        if self.blocks.block(body).references > 1 {
            let now = QueryBlocks::of(owner)?;
            if now.block(now.id_of(cte.query()?)?).references > 0 {
                return Some(());
            }
        }
        if cte.cterefcount > 1
            && cte.ctematerialized != CTEMaterialize::CTEMaterializeNever
            && self.purpose == Purpose::Planning
        {
            keep_privilege_checks(cte.query()?, owner)?;
        }
        let others = list_of(owner.ctes().into_iter().filter(|&other| other != cte));
        if others.is_null() && owner != self.root && self.purpose == Purpose::Planning {
            // Without a WITH clause PostgreSQL would merge the block into its parent, whose joins could then evaluate
            // its columns too early. So a CTE that nothing reads stays behind.
            empty_out(cte);
        } else {
            owner.edit(|owner| owner.cteList = others);
        }
        Some(())
    }

    pub(super) fn store(&self, body: BlockId) -> Option<()> {
        self.cte(body)?.edit(|cte| cte.cterefcount = 2);
        Some(())
    }

    pub(super) fn rewrite_producer(&self, body: BlockId, filter: &[Scalar], pruned: &[Column]) -> Option<()> {
        let cte = self.cte(body)?;
        let wrapper = self.wrap(&cte.name(), cte.query()?, filter, pruned)?;
        cte.edit(|cte| cte.ctequery = wrapper.as_ptr());
        Some(())
    }

    /// The first block becomes the body of a new CTE of the whole statement, and each is overwritten with a reader.
    pub(super) fn share(&mut self, blocks: &[BlockId]) -> Option<()> {
        let now = QueryBlocks::of(self.root)?;
        let depth_of = |query| Some(now.block(now.id_of(query)?).depth);
        let copies: Vec<_> = blocks.iter().map(|&block| self.query(block)).collect();
        let first = *copies.first()?;
        let body = first.shallow_copy();
        shift_outer_references(body, 1 - depth_of(first)? as i32, 1);
        self.blocks.all[blocks.first()?.0 as usize].query = body;

        let taken: HashSet<_> = now.all.iter().flat_map(|block| block.query.ctes()).map(|cte| cte.name()).collect();
        let name = (1..).map(|number| format!("shared_{number}")).find(|name| !taken.contains(name))?;
        for copy in copies {
            let levels = depth_of(copy)? as u32;
            let item = build::from_item(&name, copy, |entry| {
                (entry.rtekind, entry.ctename, entry.ctelevelsup) = (RTEKind::RTE_CTE, c_string(&name), levels);
                [entry.coltypes, entry.coltypmods, entry.colcollations] = build::type_lists(copy);
            });
            let reader = build::select(item, copy, &[], None)?;
            if let Some(view) = own_entry_of_view(copy).filter(|_| self.purpose == Purpose::Planning) {
                copy_privilege_check(copy, view, reader);
            }
            copy.edit(|copy| *copy = *reader);
        }
        let cte = Node::make(|cte: &mut CommonTableExpr| {
            (cte.ctename, cte.ctequery, cte.cterefcount, cte.location) =
                (c_string(&name), body.as_ptr(), blocks.len() as i32, -1);
            cte.ctecolnames = build::column_names(body);
            [cte.ctecoltypes, cte.ctecoltypmods, cte.ctecolcollations] = build::type_lists(body);
        });
        let ctes = list_of(self.root.ctes().into_iter().chain([cte]));
        self.root.edit(|root| root.cteList = ctes);
        sort_ctes(self.root)
    }
}

/// PostgreSQL checks a stored CTE's tables even if it never plans a reader, as in `CASE WHEN false`. Copies inside such
/// readers would go unchecked, so the checks move to the block that owned the CTE.
fn keep_privilege_checks(body: Node<Query>, owner: Node<Query>) -> Option<()> {
    let mut kept: HashSet<_> =
        owner.range_table().into_iter().filter_map(|entry| privilege_check(owner, entry)).collect();
    for block in QueryBlocks::of(body)?.all {
        for entry in block.query.range_table() {
            if privilege_check(block.query, entry).is_some_and(|check| kept.insert(check)) {
                copy_privilege_check(block.query, entry, owner);
            }
        }
    }
    Some(())
}

/// The planner needs each CTE after those that it reads. Apart from that they keep their order.
fn sort_ctes(root: Node<Query>) -> Option<()> {
    let blocks = QueryBlocks::of(root)?;
    let outermost = |mut block: BlockId| {
        while let Some(parent) = blocks.block(block).parent.filter(|parent| parent.0 > 0) {
            block = parent;
        }
        blocks.block(block).cte
    };
    let mut reads = HashSet::new();
    for (index, block) in blocks.all.iter().enumerate() {
        let id = BlockId(index as u32);
        let read =
            block.query.range_table().into_iter().filter_map(|entry| blocks.block(blocks.cte_read_by(id, entry)?).cte);
        reads.extend(read.filter_map(|read| Some((outermost(id)?, read))));
    }
    let (mut waiting, mut sorted) = (root.ctes(), Vec::new());
    while !waiting.is_empty() {
        let is_ready =
            |&cte: &Node<CommonTableExpr>| !waiting.iter().any(|&other| other != cte && reads.contains(&(cte, other)));
        sorted.push(waiting.remove(waiting.iter().position(is_ready)?));
    }
    root.edit(|root| root.cteList = list_of(sorted));
    Some(())
}
