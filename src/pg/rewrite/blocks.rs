//! Lists the query blocks of a statement, in an order that is the same for every copy of it.

use std::collections::HashMap;
use std::ffi::CStr;

use pgrx::pg_sys::{CmdType, CommonTableExpr, Query, RTEKind, RangeTblEntry};

use crate::optimizer::plan::BlockId;
use crate::pg::ffi::errors::{check_interrupts, depth_limit};
use crate::pg::ffi::node::Node;
use crate::pg::ffi::walk::{descendants, expressions_of};

/// Beyond these a statement is left to PostgreSQL.
const MOST_BLOCKS: usize = 1000;
const DEEPEST_BLOCK: usize = 100;

#[derive(Clone, Copy)]
pub struct Block {
    pub query: Node<Query>,
    pub parent: Option<BlockId>,
    pub depth: usize,
    /// The CTE whose body this is.
    pub cte: Option<Node<CommonTableExpr>>,
    /// For a CTE's body, how many readers it has.
    pub references: usize,
    /// Equal for blocks that could be equal, whatever the order of their FROM items.
    pub signature: u64,
}

pub struct QueryBlocks {
    pub all: Vec<Block>,
    ids: HashMap<Node<Query>, BlockId>,
}

/// PostgreSQL neither plans nor checks a SELECT in WITH that nothing names.
pub fn is_live(cte: &Node<CommonTableExpr>) -> bool {
    cte.cterefcount > 0 || cte.query().is_some_and(|body| body.commandType != CmdType::CMD_SELECT)
}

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
        // A node that stands in two places could not be edited for one of them.
        if self.all.len() >= MOST_BLOCKS || depth > depth_limit(DEEPEST_BLOCK) || self.ids.insert(query, id).is_some() {
            return None;
        }
        self.all.push(Block { query, parent, depth, cte, references: 0, signature: 0 });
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
                if let Some(sublink) = node.cast::<Query>() {
                    self.add(sublink, Some(id), None)?;
                }
            }
        }
        self.all[id.0 as usize].signature = signature;
        Some(signature)
    }

    pub fn block(&self, id: BlockId) -> Block {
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
        // SAFETY: a CTE and its reader both have a name.
        let is_named =
            |cte: &Node<CommonTableExpr>| unsafe { CStr::from_ptr(cte.ctename) == CStr::from_ptr(reader.ctename) };
        self.id_of(self.block(owner).query.ctes().into_iter().find(is_named)?.query()?)
    }

    pub fn has_ranking(&self) -> bool {
        self.all.iter().any(|block| block.query.hasWindowFuncs || block.query.hasDistinctOn)
    }

    /// Whether the statement reads more than one table or subquery.
    pub fn has_several_items(&self) -> bool {
        self.all.len() > 1 || self.all.iter().any(|block| block.query.range_table().len() > 1)
    }
}
