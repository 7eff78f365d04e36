//! Builds a UNION ALL that a rule has made.

use pgrx::pg_sys::{self, Query, RTEKind, RangeTblRef, SetOperationStmt, TargetEntry};

use super::{Lowerer, Scope, build};
use crate::optimizer::plan::{BlockId, Logical, Plan};
use crate::pg::ffi::compat::columns::column_reference;
use crate::pg::ffi::node::{Node, list_of};

/// The branches of a block that does nothing but append them.
pub(super) fn appended_branches(block: &Plan) -> Option<&[Plan]> {
    let union = block.input()?.input()?;
    matches!(union.logical()?, Logical::Union(union) if union.only_appends()).then(|| union.children())
}

impl Lowerer<'_> {
    /// The Query that `transformSetOperationStmt` in analyze.c makes of branches whose columns have the same types.
    pub(super) fn union_all(&mut self, id: BlockId, branches: &[Plan]) -> Option<Node<Query>> {
        let query = build::empty_select();
        self.scopes.push(Scope { id, query, items: Default::default(), ctes: Vec::new(), has_new_vars: false });
        let bodies: Vec<_> = branches.iter().map(|branch| self.block(branch)).collect::<Option<_>>()?;
        self.scopes.pop();
        let leftmost = *bodies.first()?;
        let leaves = bodies.iter().zip(1..).map(|(&body, number)| {
            let entry = build::from_item(&format!("*SELECT* {number}"), build::column_names(body), |entry| {
                (entry.rtekind, entry.subquery, entry.inFromCl) = (RTEKind::RTE_SUBQUERY, body.as_ptr(), false);
            });
            let index = build::append_entry(query, entry) as i32;
            Node::make(|leaf: &mut RangeTblRef| leaf.rtindex = index).erase()
        });
        let tree = leaves.reduce(|left, right| {
            let union = Node::make(|union: &mut SetOperationStmt| {
                (union.op, union.all) = (pg_sys::SetOperation::SETOP_UNION, true);
                (union.larg, union.rarg) = (left.as_ptr(), right.as_ptr());
                [union.colTypes, union.colTypmods, union.colCollations] = build::type_lists(leftmost);
            });
            union.erase()
        })?;
        let result = |of_branch: Node<TargetEntry>| {
            let value = column_reference(query.entry_at(1)?, 1, of_branch.resno.into(), 0)?;
            Some(Node::make(|target: &mut TargetEntry| {
                (target.expr, target.resno, target.resname) = (value.as_ptr(), of_branch.resno, of_branch.resname);
            }))
        };
        let targets = list_of(leftmost.results().into_iter().map(result).collect::<Option<Vec<_>>>()?);
        query.edit(|query| (query.setOperations, query.targetList) = (tree.as_ptr(), targets));
        Some(query)
    }
}
