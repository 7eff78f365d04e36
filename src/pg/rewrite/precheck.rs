//! Turns away the statements that no rule could improve, since lifting one takes about as long as planning it.

use pgrx::pg_sys::{self, Aggref, CTEMaterialize, Const, Query, RTEKind, RangeTblEntry, Var, WindowFunc};

use super::blocks::{Block, QueryBlocks, mix};
use super::carrier;
use super::templates::constant_hash;
use crate::optimizer::Settings;
use crate::pg::ffi::node::{Node, members};
use crate::pg::ffi::walk::{descendants, expressions_of};

/// Turns most short statements away at a glance.
pub fn may_gain(query: Node<Query>) -> bool {
    query.hasWindowFuncs
        || query.hasDistinctOn
        || query.hasSubLinks
        || !query.cteList.is_null()
        // SAFETY: the field lists range table entries.
        || unsafe { members::<RangeTblEntry>(query.rtable) }.any(|entry| entry.rtekind == RTEKind::RTE_SUBQUERY)
}

pub fn is_worth_lifting(blocks: &QueryBlocks, settings: &Settings) -> bool {
    let is_stored = |block: &Block| {
        is_fixed_cte(block) || block.cte.is_some_and(|cte| cte.ctematerialized == CTEMaterialize::CTEMaterializeAlways)
    };
    let has_candidate = settings.cte_reuse && blocks.all.iter().any(is_stored) || may_rewrite(blocks, settings);
    // A later hook may plan parts of our query through us again. New edits would not respect the old decisions.
    has_candidate && !blocks.all.iter().any(|block| carrier::has_topn(block.query))
}

/// Whether a rule may do more than let a reader of a CTE look rows up.
pub fn may_rewrite(blocks: &QueryBlocks, settings: &Settings) -> bool {
    let is_rewritable = |block: &Block| block.references > settings.inline_threshold.min(1) && !is_fixed_cte(block);
    settings.partition_topn && blocks.all.iter().any(ranks)
        || settings.cte_reuse && (blocks.all.iter().any(is_rewritable) || may_have_repeats(blocks))
}

/// Whether the block is a CTE that no rule changes, and whose columns get no statistics.
fn is_fixed_cte(block: &Block) -> bool {
    block.cte.is_some_and(|cte| cte.cterecursive || block.query.commandType != pg_sys::CmdType::CMD_SELECT)
}

fn ranks(block: &Block) -> bool {
    let is_rank = |call: Node<WindowFunc>| {
        matches!(call.winfnoid.to_u32(), pg_sys::F_ROW_NUMBER | pg_sys::F_RANK_ | pg_sys::F_DENSE_RANK_)
    };
    let mut targets = std::iter::once(block.query)
        .filter(|query| query.hasWindowFuncs)
        .flat_map(|query| descendants(query.targets().into_iter().map(Node::erase)));
    block.query.hasDistinctOn || targets.any(|(node, _)| node.cast().is_some_and(is_rank))
}

/// Whether two subqueries read the same tables, and then whether they also look alike on a closer look.
fn may_have_repeats(blocks: &QueryBlocks) -> bool {
    let subqueries = || blocks.all.iter().skip(1).filter(|block| !block.query.rtable.is_null());
    has_duplicate(subqueries().map(|block| block.signature).collect())
        && has_duplicate(subqueries().filter_map(likeness).collect())
}

fn has_duplicate(mut hashes: Vec<u64>) -> bool {
    hashes.sort_unstable();
    hashes.windows(2).any(|pair| pair[0] == pair[1])
}

/// Adds a block's constants, parameters and aggregates to its signature, in any order. `None` if it is correlated.
fn likeness(block: &Block) -> Option<u64> {
    descendants(expressions_of(block.query)).try_fold(block.signature, |sum, (node, _)| {
        let constant = node.cast::<Const>().map(constant_hash);
        let parameter = || node.cast::<pg_sys::Param>().map(|parameter| parameter.paramid as u32);
        let part = constant.or_else(parameter).or(node.cast::<Aggref>().map(|call| call.aggfnoid.to_u32()));
        let is_outer = node.cast::<Var>().is_some_and(|column| column.varlevelsup > 0);
        (!is_outer).then(|| sum.wrapping_add(part.map_or(0, |part| mix(part.into(), 3))))
    })
}
