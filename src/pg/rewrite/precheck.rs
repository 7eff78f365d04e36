//! Tests the rules' triggers, to turn away the statements that no rule could improve. Lifting one takes about as long
//! as planning it.

use std::cell::OnceCell;

use pgrx::pg_sys::{self, Aggref, CTEMaterialize, Const, JoinType, Query, RTEKind, RangeTblEntry, Var, WindowFunc};

use super::blocks::{QueryBlock, QueryBlocks, mix};
use super::carrier;
use super::sql_functions::sql_function_of;
use super::templates::constant_hash;
use crate::optimizer::Settings;
use crate::optimizer::rules::path_rules::INLINE_SQL_FUNCTION;
use crate::optimizer::rules::{CatalogDetail, Feature, LEADING_FEATURES, Phase, RULES, Rule};
use crate::pg::catalog::aggregates::{is_array_agg, sort_operator};
use crate::pg::catalog::rank_functions::rank_function;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::walk::{descendants, expressions_of};

/// Turns most short statements away at a glance, without allocating: those of one block, whose flags trigger no rule.
pub fn may_gain(query: Node<Query>) -> bool {
    !is_one_block(query)
        || LEADING_FEATURES.iter().any(|feature| feature.is_some_and(|feature| flags_suggest(query, feature)))
            && RULES.iter().any(|rule| rule.trigger.holds(&|feature| flags_suggest(query, feature)))
}

/// Whether the statement is certain to have no other Query in it, even after a function is inlined.
pub fn is_one_block(query: Node<Query>) -> bool {
    !query.hasSubLinks
        && query.cteList.is_null()
        && !query.entries().any(|entry| matches!(entry.rtekind, RTEKind::RTE_SUBQUERY | RTEKind::RTE_FUNCTION))
}

/// Whether a Query's own flags allow that it has the feature.
#[inline]
fn flags_suggest(query: Node<Query>, feature: Feature) -> bool {
    match feature {
        Feature::Rank => query.hasWindowFuncs || query.hasDistinctOn,
        Feature::Aggregate => query.hasAggs || !query.groupClause.is_null(),
        Feature::DuplicateBlindGrouping => flags_suggest(query, Feature::Aggregate) && !returns_count_or_sum(query),
        Feature::OrderedArray => query.hasAggs && !returns_count_or_sum(query),
        Feature::Distinct => !query.distinctClause.is_null(),
        Feature::SelfJoin => query.entries().nth(2).is_some() && has_outer_self_join(query),
        Feature::Sublink => query.hasSubLinks,
        Feature::SeveralItems => query.entries().nth(1).is_some(),
        // These take more than one block.
        Feature::Extreme
        | Feature::WindowExtreme
        | Feature::CorrelatedLimit
        | Feature::TableReadTwice
        | Feature::FixedCte
        | Feature::RereadCte
        | Feature::GroupedSubquery
        | Feature::CorrelatedSubquery
        | Feature::SiblingAggregates
        | Feature::LookalikeSubqueries => false,
    }
}

/// Whether a target is an aggregate that needs every row. Most grouped queries have one, and finding it takes no walk.
fn returns_count_or_sum(query: Node<Query>) -> bool {
    let mut calls = (1..).map_while(|number| query.target_at(number)).filter_map(|it| it.value()?.cast::<Aggref>());
    calls.any(|call| call.aggdistinct.is_null() && sort_operator(call.aggfnoid).is_none())
}

fn tables_of(query: Node<Query>) -> impl Iterator<Item = pg_sys::Oid> {
    let is_table = |entry: &Node<RangeTblEntry>| entry.rtekind == RTEKind::RTE_RELATION && entry.inFromCl;
    query.entries().filter(is_table).map(|entry| entry.relid)
}

fn has_outer_self_join(query: Node<Query>) -> bool {
    let is_outer = |entry: Node<RangeTblEntry>| matches!(entry.jointype, JoinType::JOIN_LEFT | JoinType::JOIN_RIGHT);
    query.entries().any(is_outer) && has_duplicate(tables_of(query).map(|table| table.to_u32().into()).collect())
}

/// The features of a statement. Those that take a walk are found when a trigger first asks.
pub struct Features<'a> {
    blocks: &'a QueryBlocks,
    settings: &'a Settings,
    /// Those of the aggregates and window functions.
    of_calls: OnceCell<Vec<Feature>>,
    has_lookalikes: OnceCell<bool>,
    has_correlation: OnceCell<bool>,
}

impl<'a> Features<'a> {
    pub fn of(blocks: &'a QueryBlocks, settings: &'a Settings) -> Self {
        Self {
            blocks,
            settings,
            of_calls: OnceCell::new(),
            has_lookalikes: OnceCell::new(),
            has_correlation: OnceCell::new(),
        }
    }

    pub fn is_worth_lifting(&self) -> bool {
        // A later hook may plan parts of our query through us again. New rewrites would not respect the old decisions.
        (self.trigger(|rule| rule.allowed(self.settings).is_ok()) || self.may_inline_function())
            && !self.blocks.all.iter().any(|block| carrier::has_topn(block.query))
    }

    /// Whether a rule may do more than run a part of the query as one of our nodes.
    pub fn may_rewrite(&self) -> bool {
        self.trigger(|rule| rule.phase() != Phase::Implement && rule.allowed(self.settings).is_ok())
            || self.may_inline_function()
    }

    /// Whether a function's body may hold features that do not show yet.
    fn may_inline_function(&self) -> bool {
        let mut entries = self.blocks.all.iter().flat_map(|block| block.query.entries());
        entries.any(|entry| sql_function_of(entry).is_some_and(|function| !function.is_volatile()))
            && INLINE_SQL_FUNCTION.family.allows(INLINE_SQL_FUNCTION.name, self.settings).is_ok()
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
            Feature::Rank
            | Feature::DuplicateBlindGrouping
            | Feature::Extreme
            | Feature::WindowExtreme
            | Feature::OrderedArray => self
                .of_calls
                .get_or_init(|| blocks.flat_map(|block| features_of_calls(block.query)).collect())
                .contains(&feature),
            Feature::CorrelatedLimit => {
                let passes_rows =
                    |block: &QueryBlock| block.query.hasSubLinks || block.query.entries().any(|it| it.lateral);
                blocks
                    .clone()
                    .skip(1)
                    .any(|block| !block.query.limitCount.is_null() && !block.query.sortClause.is_null())
                    && blocks.any(passes_rows)
            }
            Feature::TableReadTwice => has_duplicate(
                blocks.flat_map(|block| tables_of(block.query)).map(|table| table.to_u32().into()).collect(),
            ),
            Feature::SeveralItems if blocks.len() > 1 => true,
            Feature::FixedCte => blocks.any(|block| is_no_plain_select(block) || is_materialized(block)),
            Feature::RereadCte => blocks
                .any(|block| block.references > self.settings.inline_threshold.min(1) && !is_no_plain_select(block)),
            Feature::GroupedSubquery => {
                blocks.skip(1).any(|block| !block.query.groupClause.is_null() || !block.query.distinctClause.is_null())
            }
            Feature::CorrelatedSubquery => *self.has_correlation.get_or_init(|| blocks.skip(1).any(runs_for_each_row)),
            Feature::SiblingAggregates => has_duplicate(
                blocks.filter(|block| block.query.hasAggs).map(|block| inputs_hash(self.blocks, block)).collect(),
            ),
            Feature::LookalikeSubqueries => *self.has_lookalikes.get_or_init(|| has_lookalikes(self.blocks)),
            _ => blocks.any(|block| flags_suggest(block.query, feature)),
        }
    }
}

/// Whether the block is a CTE that no rule changes, and whose columns get no statistics.
fn is_no_plain_select(block: &QueryBlock) -> bool {
    block.cte.is_some_and(|cte| cte.cterecursive || block.query.commandType != pg_sys::CmdType::CMD_SELECT)
}

fn runs_for_each_row(block: &QueryBlock) -> bool {
    let is_outer = |(node, _): (Node, usize)| node.cast::<Var>().is_some_and(|column| column.varlevelsup > 0);
    (!block.is_test || block.query.hasAggs) && descendants(block.query.join_tree().map(Node::erase)).any(is_outer)
}

/// Equal for blocks whose FROM items could be the same.
fn inputs_hash(blocks: &QueryBlocks, block: &QueryBlock) -> u64 {
    let hash = |entry: Node<RangeTblEntry>| match entry.rtekind {
        RTEKind::RTE_RELATION if entry.inFromCl => mix(entry.relid.to_u32().into(), 1),
        RTEKind::RTE_SUBQUERY => {
            entry.query().and_then(|it| blocks.id_of(it)).map_or(0, |id| blocks.block(id).signature)
        }
        _ => 0,
    };
    block.query.entries().map(hash).fold(0, u64::wrapping_add)
}

/// The features that take a walk over the aggregates and window functions of a block.
fn features_of_calls(query: Node<Query>) -> Vec<Feature> {
    let mut found = Vec::from_iter(query.hasDistinctOn.then_some(Feature::Rank));
    let (mut has_groups, mut counts_duplicates) = (!query.groupClause.is_null(), false);
    let values = (query.hasAggs || query.hasWindowFuncs).then(|| query.targets().into_iter().map(Node::erase));
    for (node, _) in descendants(values.into_iter().flatten().chain(query.having())) {
        if let Some(call) = node.cast::<WindowFunc>() {
            found.extend(rank_function(call.winfnoid).map(|_| Feature::Rank));
            found.extend(call.winagg.then(|| sort_operator(call.winfnoid)).flatten().map(|_| Feature::WindowExtreme));
        } else if let Some(call) = node.cast::<Aggref>() {
            let (is_extreme, is_distinct) = (sort_operator(call.aggfnoid).is_some(), !call.aggdistinct.is_null());
            found.extend(is_extreme.then_some(Feature::Extreme));
            found.extend((is_array_agg(call.aggfnoid) && !call.aggorder.is_null()).then_some(Feature::OrderedArray));
            (has_groups, counts_duplicates) =
                (has_groups || is_distinct, counts_duplicates || !is_extreme && !is_distinct);
        }
    }
    found.extend((has_groups && !counts_duplicates).then_some(Feature::DuplicateBlindGrouping));
    found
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
