//! The edit that passes join keys into a window.

use pgrx::pg_sys::{
    self, BoolExprType, FromExpr, JoinExpr, JoinType, Param, ParamKind, Query, RangeTblRef, SubLink, Var,
};

use super::build::shift_outer_references;
use super::{Editor, ranking_keys};
use crate::optimizer::edit::{KeyPass, KeyPassKind};
use crate::optimizer::plan::Origin;
use crate::pg::ffi::compat::parse::{aliased_expressions, without_join_aliases};
use crate::pg::ffi::node::{Node, list_of, or_null};
use crate::pg::ffi::walk::{children, conjuncts, copy_replacing, descendants, expressions_of};
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::carrier::{self, KeyCache};
use crate::pg::rewrite::templates::boolean;

impl Editor<'_> {
    pub(super) fn pass_keys(&self, pass: &KeyPass) -> Option<()> {
        let (outer, ranked) = (self.query(pass.clause.block), self.query(*pass.path.last()?));
        let clause = clause_at(outer, pass.clause.item)?;
        // The planner takes LATERAL references in any order, but SQL does not.
        if !pass.reads_earlier_items && !move_last(outer, clause, pass.subquery) {
            return Some(());
        }
        let partition = ranking_keys(ranked, pass.ranking)?.0;
        let key_for = |column: i16| {
            let &(_, index) = pass.keys.iter().find(|&&(position, _)| position == column as usize)?;
            let reference = partition.get(index)?.tleSortGroupRef;
            table_column(
                ranked,
                ranked.targets().into_iter().find(|target| target.ressortgroupref == reference)?.value()?,
            )
        };

        let (mut written, mut passed) = (conjuncts(condition_of(clause)), Vec::new());
        let levels = pass.path.len() as u32;
        for &index in &pass.conditions {
            let place = written.get_mut(index)?;
            if pass.kind == KeyPassKind::IntoSublink {
                let test = without_join_aliases(outer, place.cast::<SubLink>()?.test()?)?;
                shift_outer_references(test, levels as i32, 0);
                let key = key_for(1)?.deep_copy().erase();
                let is_result =
                    |node: Node| node.cast::<Param>().is_some_and(|p| p.paramkind == ParamKind::PARAM_SUBLINK);
                passed.push(copy_replacing(test, &mut |node| is_result(node).then_some(key)));
                continue;
            }
            let condition = if pass.kind == KeyPassKind::SemiJoin {
                // Later edits know the sublink's nodes, so it is moved and not copied.
                std::mem::replace(place, super::build::truth()?)
            } else {
                without_join_aliases(outer, *place)?
            };
            shift_outer_references(condition, levels as i32, 0);
            for (var, depth) in vars_of(condition)? {
                if var.varlevelsup == depth + levels
                    && (pass.kind == KeyPassKind::SemiJoin || var.varno as usize == pass.subquery)
                {
                    let key = *key_for(resolved(outer, var, pass.subquery)?)?;
                    var.edit(|var| *var = Var { varlevelsup: depth, ..key });
                }
            }
            passed.push(condition);
        }
        set_condition(clause, written);
        let join_tree = ranked.join_tree()?.erase();
        set_condition(join_tree, [conjuncts(condition_of(join_tree)), passed].concat());
        ranked.edit(|ranked| ranked.hasSubLinks |= pass.kind == KeyPassKind::SemiJoin);
        let is_joined_whole =
            pass.kind == KeyPassKind::Lateral && ranked.distinctClause.is_null() && ranked.groupClause.is_null();
        if pass.kind != KeyPassKind::SemiJoin {
            let cache = if is_joined_whole { KeyCache::AsRead } else { KeyCache::Drained };
            carrier::attach_key_cache(ranked, cache);
        }
        if pass.kind == KeyPassKind::Lateral {
            self.entry(Origin { item: pass.subquery, ..pass.clause })?.edit(|entry| entry.lateral = true);
        }
        Some(())
    }
}

/// A column as the query's WHERE clause would read it. From 18, one that is grouped by is an alias above there.
fn table_column(query: Node<Query>, value: Node) -> Option<Node<Var>> {
    let column = value.cast::<Var>()?;
    let entry = *query.range_table().get(column.varno as usize - 1)?;
    match aliased_expressions(entry).filter(|_| entry.rtekind != pg_sys::RTEKind::RTE_JOIN) {
        Some(keys) => keys.get(column.varattno as usize - 1).copied()??.cast(),
        None => Some(column),
    }
}

/// The column of the subquery at `item` that a Var of `query` reads, perhaps through join aliases.
fn resolved(query: Node<Query>, var: Node<Var>, item: usize) -> Option<i16> {
    let local = var.deep_copy();
    local.edit(|local| local.varlevelsup = 0);
    let column = without_join_aliases(query, local.erase())?.cast::<Var>()?;
    (column.varno as usize == item).then_some(column.varattno)
}

/// Each Var of an expression, with the number of sublinks and subqueries that it is inside.
pub(super) fn vars_of(expression: Node) -> Option<Vec<(Node<Var>, u32)>> {
    let mut vars = Vec::new();
    for (node, _) in descendants([expression]) {
        vars.extend(node.cast().map(|var| (var, 0)));
        for block in node.cast::<Query>().map_or(Some(Vec::new()), |query| Some(QueryBlocks::of(query)?.all))? {
            let inner = descendants(expressions_of(block.query)).filter_map(|(node, _)| node.cast());
            vars.extend(inner.map(|var| (var, block.depth as u32 + 1)));
        }
    }
    Some(vars)
}

/// The join tree's top for item 0, otherwise the JOIN with that place in the range table.
pub(super) fn clause_at(query: Node<Query>, item: usize) -> Option<Node> {
    let top = query.join_tree()?.erase();
    let is_wanted =
        |node: &Node| item == 0 || node.cast::<JoinExpr>().is_some_and(|join| join.rtindex as usize == item);
    descendants([top]).map(|(node, _)| node).find(is_wanted)
}

pub(super) fn condition_of(clause: Node) -> Option<Node> {
    clause.cast::<JoinExpr>().map_or_else(|| clause.cast::<FromExpr>()?.condition(), Node::<JoinExpr>::condition)
}

pub(super) fn set_condition(clause: Node, conditions: Vec<Node>) {
    let condition = or_null(boolean(BoolExprType::AND_EXPR, conditions));
    clause.cast::<JoinExpr>().into_iter().for_each(|join| join.edit(|join| join.quals = condition));
    clause.cast::<FromExpr>().into_iter().for_each(|from| from.edit(|from| from.quals = condition));
}

/// Reorders the inner joins below `clause` so that the FROM item is written last. Returns false if one of them is inside
/// a join with USING, which finds its columns by their order.
fn move_last(query: Node<Query>, clause: Node, item: usize) -> bool {
    let holds_item = |node: &Node| {
        descendants([*node]).any(|(node, _)| node.cast::<RangeTblRef>().is_some_and(|r| r.rtindex as usize == item))
    };
    let around_item =
        |top: Option<Node>| std::iter::successors(top, |&node| children(node).into_iter().find(holds_item));
    let must_swap = |node: Node| {
        node.cast::<JoinExpr>()
            .is_some_and(|join| join.jointype == JoinType::JOIN_INNER && join.left().as_ref().is_some_and(holds_item))
    };
    let has_using = |node: &Node| node.cast::<JoinExpr>().is_some_and(|join| !join.usingClause.is_null());
    if around_item(query.join_tree().map(Node::erase)).skip_while(|node| !has_using(node)).skip(1).any(must_swap) {
        return false;
    }
    for node in around_item(Some(clause)) {
        if let Some(from) = node.cast::<FromExpr>() {
            let (last, others): (Vec<_>, Vec<_>) = from.items().into_iter().partition(holds_item);
            from.edit(|from| from.fromlist = list_of([others, last].concat()));
        } else if let Some(join) = node.cast::<JoinExpr>().filter(|_| must_swap(node)) {
            join.edit(|join| std::mem::swap(&mut join.larg, &mut join.rarg));
            if let Some(entry) = query.range_table().get(join.rtindex as usize - 1) {
                entry.edit(|entry| std::mem::swap(&mut entry.joinleftcols, &mut entry.joinrightcols));
            }
        }
    }
    true
}
