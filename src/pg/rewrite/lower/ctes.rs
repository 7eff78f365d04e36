//! Lowers a WITH clause.
//!
//! It never lowers `cterefcount`. PostgreSQL would inline a CTE that is left with one reader, without our legality
//! checks.

use pgrx::pg_sys::{CommonTableExpr, Query};

use super::block::Revision;
use super::spelling::empty_out;
use super::{Lowerer, Purpose, build};
use crate::optimizer::plan::{CteId, CteKind, CteProducer, Logical, Plan};
use crate::pg::ffi::node::{Node, c_string, list_of};
use crate::pg::rewrite::blocks::is_live;

pub(super) fn definition_of(producer: &Plan) -> Option<&CteProducer> {
    if let Logical::CteProducer(definition) = producer.logical()? { Some(definition) } else { None }
}

impl Lowerer<'_> {
    pub(super) fn with_clause(&mut self, revision: &Revision) -> Option<()> {
        for producer in &revision.new.ctes {
            let definition = definition_of(producer)?;
            let cte = self.cte(definition.cte, producer.input()?, revision)?;
            if definition.kind == CteKind::Stored {
                cte.edit(|cte| cte.cterefcount = cte.cterefcount.max(2));
            }
            self.scope()?.ctes.push((definition.cte, cte));
        }
        let query = self.query()?;
        let (was_live, dead): (Vec<_>, Vec<_>) = query.ctes().into_iter().partition(is_live);
        let live: Vec<_> = self.scope()?.ctes.iter().map(|&(_, cte)| cte).collect();
        if live == was_live {
            return Some(());
        }
        let mut ctes = [live, dead].concat();
        if ctes.is_empty() && self.scopes.len() > 1 && self.purpose == Purpose::Planning {
            // Without a WITH clause PostgreSQL would pull the block up into its parent, whose joins could then evaluate
            // its columns too early. So a CTE that nothing reads stays behind.
            ctes.extend(was_live.last().inspect(|&&cte| empty_out(cte)));
        }
        query.edit(|query| query.cteList = list_of(ctes.iter().copied()));
        query.edit(|query| query.hasRecursive |= ctes.iter().any(|cte| cte.cterecursive));
        Some(())
    }

    fn cte(&mut self, id: CteId, body: &Plan, Revision { old, copy, .. }: &Revision) -> Option<Node<CommonTableExpr>> {
        let is_this = |producer: &Plan| definition_of(producer).is_some_and(|lifted| lifted.cte == id);
        match id {
            CteId::Written(lifted) if old.ctes.iter().any(is_this) => {
                self.block_in_place_of(lifted, body, (*copy)?)?;
                (*copy)?.cte(lifted)
            }
            CteId::Written(lifted) => {
                let (cte, query) = (self.lifted.blocks.block(lifted).cte?.deep_copy(), self.block(body)?);
                cte.edit(|cte| cte.ctequery = query.as_ptr());
                Some(cte)
            }
            CteId::Repeated(_) | CteId::Made(_) => {
                let query = self.block(body)?;
                self.new_cte(query)
            }
        }
    }

    fn new_cte(&mut self, body: Node<Query>) -> Option<Node<CommonTableExpr>> {
        let lifted = self.lifted.blocks.all.iter().flat_map(|block| block.query.ctes());
        let taken: Vec<_> = lifted.chain(self.new_ctes.iter().copied()).map(|cte| cte.name()).collect();
        let name = (1..).map(|number| format!("shared_{number}")).find(|name| !taken.contains(name))?;
        let cte = Node::make(|cte: &mut CommonTableExpr| {
            (cte.ctename, cte.ctequery, cte.location) = (c_string(&name), body.as_ptr(), -1);
            cte.ctecolnames = build::column_names(body);
            [cte.ctecoltypes, cte.ctecoltypmods, cte.ctecolcollations] = build::type_lists(body);
        });
        self.new_ctes.push(cte);
        Some(cte)
    }

    /// The CTE that a reader in the innermost scope means, and its `ctelevelsup`.
    pub(super) fn cte_in_scope(&self, id: CteId) -> Option<(Node<CommonTableExpr>, u32)> {
        let in_scope = |(levels, scope): (u32, &super::Scope)| {
            scope.ctes.iter().find(|&&(known, _)| known == id).map(|&(_, cte)| (cte, levels))
        };
        (0..).zip(self.scopes.iter().rev()).find_map(in_scope)
    }
}
