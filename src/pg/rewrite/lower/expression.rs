//! Builds the expressions that a rule has made or moved.

use pgrx::pg_sys::{BoolExprType, SubLink, SubLinkType, WindowFunc};

use super::Lowerer;
use crate::optimizer::plan::{Block, BlockId, Column, Meaning, Scalar, Source, SublinkKind};
use crate::pg::ffi::compat::columns::column_reference;
use crate::pg::ffi::node::{Node, or_null};
use crate::pg::ffi::walk::conjuncts;
use crate::pg::rewrite::templates::boolean;

impl Lowerer<'_> {
    /// The AND of the `new` conditions, if there are any. `clause` is the AND of the `old` ones, and gives up their
    /// nodes.
    pub(super) fn conditions(
        &mut self,
        new: &[Scalar],
        old: &[Scalar],
        clause: Option<Node>,
        block: &Block,
    ) -> Option<Option<Node>> {
        if new == old {
            return Some(clause);
        }
        let nodes = conjuncts(clause);
        (nodes.len() == old.len()).then_some(())?;
        let mut unused: Vec<_> = old.iter().zip(nodes).collect();
        let lower = |condition: &Scalar| match unused.iter().position(|&(known, _)| known == condition) {
            Some(index) => Some(unused.remove(index).1),
            None => self.expression(condition, block),
        };
        Some(boolean(BoolExprType::AND_EXPR, new.iter().map(lower).collect::<Option<_>>()?))
    }

    pub(super) fn expressions(&mut self, values: &[Scalar], block: &Block) -> Option<Vec<Node>> {
        values.iter().map(|value| self.expression(value, block)).collect()
    }

    /// New nodes for an expression of `block`, which is that of the innermost scope.
    pub(super) fn expression(&mut self, value: &Scalar, block: &Block) -> Option<Node> {
        self.templates.build(value, &mut |leaf| match (leaf, leaf.meaning()) {
            (&Scalar::Column(column), _) if column.source == Source::COMPUTED => self.computed(column, block),
            (&Scalar::Column(column), _) => self.var(block.id, column),
            (&Scalar::Outer { block, column }, _) => self.var(block, column),
            (_, Meaning::Sublink(kind, number)) => self.sublink(kind, number, leaf.arguments(), block),
            _ => None,
        })
    }

    /// A Query has no name for a computed column, and repeats its expression instead. So a rule must not read a
    /// volatile one twice.
    fn computed(&mut self, column: Column, block: &Block) -> Option<Node> {
        let node = self.expression(block.definition_of(column)?, block)?;
        if let Some((index, ..)) = block.window_function(column) {
            node.cast::<WindowFunc>()?.edit(|call| call.winref = index as u32 + 1);
        }
        Some(node)
    }

    fn var(&mut self, block: BlockId, column: Column) -> Option<Node> {
        let levels = self.levels_to(|scope| scope.id == block)?;
        let scope = self.scopes.iter_mut().rev().nth(levels)?;
        let index = *scope.items.get(&column.source)?;
        scope.has_new_vars = true;
        Some(column_reference(scope.query.entry_at(index)?, index, column.position, levels as u32)?.erase())
    }

    fn sublink(&mut self, kind: SublinkKind, number: usize, arguments: &[Scalar], block: &Block) -> Option<Node> {
        let test = if kind.has_test() { Some(self.expression(arguments.first()?, block)?) } else { None };
        let subquery = self.block(&block.sublink(number)?.plan)?;
        // It may have come from the other side of an outer join.
        self.scope()?.has_new_vars = true;
        let sublink = Node::make(|sublink: &mut SubLink| {
            (sublink.testexpr, sublink.subselect, sublink.location) = (or_null(test), subquery.as_ptr(), -1);
            sublink.subLinkType = match kind {
                SublinkKind::Exists => SubLinkType::EXISTS_SUBLINK,
                SublinkKind::Any => SubLinkType::ANY_SUBLINK,
                SublinkKind::All => SubLinkType::ALL_SUBLINK,
                SublinkKind::RowCompare => SubLinkType::ROWCOMPARE_SUBLINK,
                SublinkKind::Scalar => SubLinkType::EXPR_SUBLINK,
                SublinkKind::Array => SubLinkType::ARRAY_SUBLINK,
            };
        });
        Some(sublink.erase())
    }
}
