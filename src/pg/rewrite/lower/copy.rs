//! Copies a lifted block to the place where the plan has it.

use pgrx::pg_sys::{CommonTableExpr, Query, SortGroupClause};

use super::spelling::empty_out;
use super::{Lowerer, build};
use crate::optimizer::decision::{TopNClause, TopNDecision};
use crate::optimizer::plan::{BlockId, Scalar};
use crate::pg::ffi::node::Node;
use crate::pg::rewrite::blocks::{QueryBlock, QueryBlocks, is_live};
use crate::pg::rewrite::carrier::{self, CarriedTopN};

/// A copy of a lifted block and of all blocks inside it, which lowering may change in place.
pub(super) struct BlockCopy {
    top: BlockId,
    /// Numbered from the top. Blocks are numbered parents first, so these differ from the lifted ids by a constant.
    blocks: QueryBlocks,
    /// Whether the blocks may stand at another depth than they did, or below other WITH clauses.
    pub has_moved: bool,
}

impl BlockCopy {
    fn find(&self, id: BlockId) -> Option<&QueryBlock> {
        self.blocks.all.get(id.0.checked_sub(self.top.0)? as usize)
    }

    pub fn query(&self, id: BlockId) -> Option<Node<Query>> {
        Some(self.find(id)?.query)
    }

    /// The CTE whose body is this block.
    pub fn cte(&self, body: BlockId) -> Option<Node<CommonTableExpr>> {
        self.find(body)?.cte
    }
}

impl Lowerer<'_> {
    /// A copy of the lifted block, for a place right inside the innermost scope.
    pub(super) fn copy_of(&self, id: BlockId) -> Option<BlockCopy> {
        let query = self.lifted.blocks.block(id).query.deep_copy();
        let copy = BlockCopy { top: id, blocks: QueryBlocks::of(query)?, has_moved: !self.scopes.is_empty() };
        // The plan does not show a CTE that nothing reads, so its body may refer to a block or a CTE that is gone.
        let ctes = copy.blocks.all.iter().flat_map(|block| block.query.ctes());
        ctes.filter(|cte| !is_live(cte)).for_each(empty_out);
        self.aim_outer_references(id, query);
        self.attach_decisions(&copy)?;
        Some(copy)
    }

    /// Makes each reference that leaves the block reach the same enclosing block as before, however far out that is
    /// now.
    fn aim_outer_references(&self, id: BlockId, query: Node<Query>) {
        let blocks = &self.lifted.blocks;
        let ancestors = std::iter::successors(blocks.block(id).parent, |&block| blocks.block(block).parent);
        let mut shifted_by = 0;
        for (lifted_level, ancestor) in (1..).zip(ancestors) {
            let Some(levels) = self.levels_to(|scope| scope.id == ancestor) else { continue };
            let (level, wanted) = (lifted_level + shifted_by, levels as i32 + 1);
            if level != wanted {
                build::shift_outer_references(query, wanted - level, level);
                shifted_by += wanted - level;
            }
        }
    }

    fn attach_decisions(&self, copy: &BlockCopy) -> Option<()> {
        let Some(decisions) = self.decisions else { return Some(()) };
        for (decision, values) in &decisions.cuts {
            if let Some(query) = copy.query(BlockId(decision.block)) {
                self.attach_cut(query, decision, values)?;
            }
        }
        for (reader, decision) in &decisions.shared_reads {
            if let Some(query) = copy.query(reader.block) {
                carrier::attach_shared_read(query.entry_at(reader.item)?, decision);
            }
        }
        Some(())
    }

    fn attach_cut(&self, query: Node<Query>, decision: &TopNDecision, values: &[Scalar]) -> Option<()> {
        let (partition, order) = ranking_keys(query, decision.clause)?;
        let values = values.iter().map(|value| self.templates.build(value, &mut |_| None)).collect::<Option<_>>()?;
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
