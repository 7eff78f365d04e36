//! Tests the rules' triggers, to turn away the statements that no rule could improve. Lifting one takes about as long
//! as planning it.

use std::cell::OnceCell;

use pgrx::pg_sys::{self, Aggref, CTEMaterialize, Const, Query, RTEKind, Var, WindowFunc};

use super::blocks::{QueryBlock, QueryBlocks, mix};
use super::carrier;
use super::templates::constant_hash;
use crate::optimizer::Settings;
use crate::optimizer::rules::{CatalogDetail, Feature, LEADING_FEATURES, Phase, RULES, Rule};
use crate::pg::catalog::rank_functions::rank_function;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::walk::{descendants, expressions_of};

/// Turns most short statements away at a glance, without allocating: those of one block, whose flags trigger no rule.
pub fn may_gain(query: Node<Query>) -> bool {
    query.hasSubLinks
        || !query.cteList.is_null()
        || query.entries().any(|entry| entry.rtekind == RTEKind::RTE_SUBQUERY)
        || LEADING_FEATURES.iter().any(|feature| feature.is_some_and(|feature| flags_suggest(query, feature)))
            && RULES.iter().any(|rule| rule.trigger.holds(&|feature| flags_suggest(query, feature)))
}

/// Whether a Query's own flags allow that it has the feature.
#[inline]
fn flags_suggest(query: Node<Query>, feature: Feature) -> bool {
    match feature {
        Feature::Rank => query.hasWindowFuncs || query.hasDistinctOn,
        Feature::Aggregate => query.hasAggs || !query.groupClause.is_null(),
        Feature::Distinct => !query.distinctClause.is_null(),
        Feature::Limit => !query.limitCount.is_null(),
        Feature::Sublink => query.hasSubLinks,
        Feature::SeveralItems => query.entries().nth(1).is_some(),
        Feature::FixedCte | Feature::RereadCte | Feature::LookalikeSubqueries => false,
    }
}

/// The features of a statement. Those that take a walk are found when a trigger first asks.
pub struct Features<'a> {
    blocks: &'a QueryBlocks,
    settings: &'a Settings,
    has_rank: OnceCell<bool>,
    has_lookalikes: OnceCell<bool>,
}

impl<'a> Features<'a> {
    pub fn of(blocks: &'a QueryBlocks, settings: &'a Settings) -> Self {
        Self { blocks, settings, has_rank: OnceCell::new(), has_lookalikes: OnceCell::new() }
    }

    pub fn is_worth_lifting(&self) -> bool {
        // A later hook may plan parts of our query through us again. New rewrites would not respect the old decisions.
        self.trigger(|rule| rule.allowed(self.settings).is_ok())
            && !self.blocks.all.iter().any(|block| carrier::has_topn(block.query))
    }

    /// Whether a rule may do more than run a part of the query as one of our nodes.
    pub fn may_rewrite(&self) -> bool {
        self.trigger(|rule| rule.phase() != Phase::Implement && rule.allowed(self.settings).is_ok())
    }

    /// Whether the trigger of any of these rules holds.
    pub fn trigger(&self, is_included: impl Fn(&Rule) -> bool) -> bool {
        // Comparing subqueries takes longest, so the rules that need it are asked last.
        let holds = |has: &dyn Fn(Feature) -> bool| RULES.iter().any(|it| is_included(it) && it.trigger.holds(&has));
        holds(&|feature| feature != Feature::LookalikeSubqueries && self.has(feature)) || holds(&|it| self.has(it))
    }

    /// What lifting must look up about the statement's tables.
    pub fn catalog_detail(&self) -> CatalogDetail {
        RULES.iter().map(|rule| rule.trigger.catalog_detail(&|feature| self.has(feature))).collect()
    }

    fn has(&self, feature: Feature) -> bool {
        let mut blocks = self.blocks.all.iter();
        let is_materialized = |block: &QueryBlock| {
            block.cte.is_some_and(|cte| cte.ctematerialized == CTEMaterialize::CTEMaterializeAlways)
        };
        match feature {
            Feature::Rank => *self.has_rank.get_or_init(|| blocks.any(ranks)),
            Feature::SeveralItems if blocks.len() > 1 => true,
            Feature::FixedCte => blocks.any(|block| is_no_plain_select(block) || is_materialized(block)),
            Feature::RereadCte => blocks
                .any(|block| block.references > self.settings.inline_threshold.min(1) && !is_no_plain_select(block)),
            Feature::LookalikeSubqueries => *self.has_lookalikes.get_or_init(|| has_lookalikes(self.blocks)),
            _ => blocks.any(|block| flags_suggest(block.query, feature)),
        }
    }
}

/// Whether the block is a CTE that no rule changes, and whose columns get no statistics.
fn is_no_plain_select(block: &QueryBlock) -> bool {
    block.cte.is_some_and(|cte| cte.cterecursive || block.query.commandType != pg_sys::CmdType::CMD_SELECT)
}

fn ranks(block: &QueryBlock) -> bool {
    let is_rank = |call: Node<WindowFunc>| rank_function(call.winfnoid).is_some();
    let targets = || descendants(block.query.targets().into_iter().map(Node::erase));
    block.query.hasDistinctOn
        || block.query.hasWindowFuncs && targets().any(|(node, _)| node.cast().is_some_and(is_rank))
}

/// Whether two subqueries read the same tables, and then whether they also look alike on a closer look.
fn has_lookalikes(blocks: &QueryBlocks) -> bool {
    let subqueries = || blocks.all.iter().skip(1).filter(|block| !block.query.rtable.is_null());
    has_duplicate(subqueries().map(|block| block.signature).collect())
        && has_duplicate(subqueries().filter_map(likeness).collect())
}

fn has_duplicate(mut hashes: Vec<u64>) -> bool {
    hashes.sort_unstable();
    hashes.windows(2).any(|pair| pair[0] == pair[1])
}

/// Adds a block's constants, parameters and aggregates to its signature, in any order. `None` if it is correlated.
fn likeness(block: &QueryBlock) -> Option<u64> {
    descendants(expressions_of(block.query)).try_fold(block.signature, |sum, (node, _)| {
        let constant = node.cast::<Const>().map(constant_hash);
        let parameter = || node.cast::<pg_sys::Param>().map(|parameter| parameter.paramid as u32);
        let part = constant.or_else(parameter).or(node.cast::<Aggref>().map(|call| call.aggfnoid.to_u32()));
        let is_outer = node.cast::<Var>().is_some_and(|column| column.varlevelsup > 0);
        (!is_outer).then(|| sum.wrapping_add(part.map_or(0, |part| mix(part.into(), 3))))
    })
}
