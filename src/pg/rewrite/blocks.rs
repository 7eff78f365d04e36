//! Lists the query blocks of a statement, parents first, in an order that is the same for every copy of it.

use std::collections::HashMap;

use pgrx::pg_sys::SubLinkType::{ALL_SUBLINK, ANY_SUBLINK, EXISTS_SUBLINK};
use pgrx::pg_sys::{CmdType, CommonTableExpr, Query, RTEKind, RangeTblEntry, SubLink};

use crate::optimizer::plan::BlockId;
use crate::pg::ffi::errors::{check_interrupts, depth_limit};
use crate::pg::ffi::node::Node;
use crate::pg::ffi::walk::{descendants, expressions_of};

/// A statement with more blocks, or deeper ones, is left to PostgreSQL.
const MOST_BLOCKS: usize = 1000;
const DEEPEST_BLOCK: usize = 100;

#[derive(Clone, Copy)]
pub struct QueryBlock {
    pub query: Node<Query>,
    pub parent: Option<BlockId>,
    pub depth: usize,
    /// The CTE whose body this is.
    pub cte: Option<Node<CommonTableExpr>>,
    /// For a CTE's body, how many readers it has.
    pub references: usize,
    /// Whether it is the subquery of an EXISTS, IN, ANY or ALL.
    pub is_test: bool,
    /// Equal for blocks that could be equal, whatever the order of their FROM items.
    pub signature: u64,
}

pub struct QueryBlocks {
    pub all: Vec<QueryBlock>,
    ids: HashMap<Node<Query>, BlockId>,
}

/// PostgreSQL neither plans nor checks a SELECT in WITH that nothing names.
pub fn is_live(cte: &Node<CommonTableExpr>) -> bool {
    cte.cterefcount > 0 || cte.query().is_some_and(|body| body.commandType != CmdType::CMD_SELECT)
}

/// Combines two hashes.
pub fn mix(first: u64, second: u64) -> u64 {
    let mixed = (first.rotate_left(29) ^ second).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    mixed ^ (mixed >> 32)
}

impl QueryBlocks {
    /// `None` if the statement is too large.
    pub fn of(root: Node<Query>) -> Option<Self> {
        let mut blocks = Self { all: Vec::new(), ids: HashMap::new() };
        blocks.add(root, None, None)?;
        for index in 0..blocks.all.len() {
            for reader in blocks.all[index].query.range_table() {
                let cte = blocks.cte_read_by(BlockId(index as u32), reader).filter(|_| !reader.self_reference);
                cte.into_iter().for_each(|cte| blocks.all[cte.0 as usize].references += 1);
            }
        }
        Some(blocks)
    }

    fn add(&mut self, query: Node<Query>, parent: Option<BlockId>, cte: Option<Node<CommonTableExpr>>) -> Option<u64> {
        check_interrupts();
        let id = BlockId(self.all.len() as u32);
        let depth = parent.map_or(0, |parent| self.block(parent).depth + 1);
        // A Query node that stands in two places could not be changed for one of them.
        if self.all.len() >= MOST_BLOCKS || depth > depth_limit(DEEPEST_BLOCK) || self.ids.insert(query, id).is_some() {
            return None;
        }
        self.all.push(QueryBlock { query, parent, depth, cte, references: 0, is_test: false, signature: 0 });
        for cte in query.ctes().into_iter().filter(is_live) {
            self.add(cte.query()?, Some(id), Some(cte))?;
        }
        let mut signature = mix(query.targets().len() as u64, u64::from(query.hasAggs));
        for entry in query.range_table() {
            signature = signature.wrapping_add(match entry.rtekind {
                RTEKind::RTE_SUBQUERY => mix(self.add(entry.query()?, Some(id), None)?, 1),
                RTEKind::RTE_RELATION => mix(entry.relid.to_u32().into(), 2),
                RTEKind::RTE_CTE => mix(entry.self_reference.into(), 4),
                _ => 0,
            });
        }
        if query.hasSubLinks {
            for (node, _) in descendants(expressions_of(query)) {
                if let Some(sublink) = node.cast::<SubLink>() {
                    let index = self.all.len();
                    self.add(sublink.query()?, Some(id), None)?;
                    self.all[index].is_test = matches!(sublink.subLinkType, EXISTS_SUBLINK | ANY_SUBLINK | ALL_SUBLINK);
                }
            }
        }
        self.all[id.0 as usize].signature = signature;
        Some(signature)
    }

    pub fn block(&self, id: BlockId) -> QueryBlock {
        self.all[id.0 as usize]
    }

    pub fn id_of(&self, query: Node<Query>) -> Option<BlockId> {
        self.ids.get(&query).copied()
    }

    pub fn ancestor(&self, block: BlockId, levels: u32) -> Option<BlockId> {
        (0..levels).try_fold(block, |block, _| self.block(block).parent)
    }

    /// The body of the CTE that a range table entry of `block` reads.
    pub fn cte_read_by(&self, block: BlockId, reader: Node<RangeTblEntry>) -> Option<BlockId> {
        let owner = self.ancestor(block, reader.ctelevelsup).filter(|_| reader.rtekind == RTEKind::RTE_CTE)?;
        self.id_of(self.block(owner).query.ctes().into_iter().find(|cte| cte.is_named_by(reader))?.query()?)
    }

    /// The block and all blocks inside it.
    pub fn subtree(&self, id: BlockId) -> &[QueryBlock] {
        let (start, depth) = (id.0 as usize, self.block(id).depth);
        let inner = self.all[start + 1..].iter().take_while(|block| block.depth > depth).count();
        &self.all[start..=start + inner]
    }

    pub fn children_of(&self, id: BlockId) -> impl Iterator<Item = BlockId> {
        let blocks = self.subtree(id).iter().zip(id.0..);
        blocks.filter(move |(block, _)| block.parent == Some(id)).map(|(_, child)| BlockId(child))
    }
}
