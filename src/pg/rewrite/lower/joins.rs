//! Lowers a join tree.

use std::collections::HashMap;

use pgrx::pg_sys::{self, FromExpr, JoinExpr, JoinType, Query, RTEKind, RangeTblRef};

use super::block::Revision;
use super::items::{is_in_join_tree, retire};
use super::{Lowerer, build};
use crate::optimizer::plan::{Block, Join, JoinKind, Logical, Plan, Source};
use crate::pg::ffi::compat::columns::{table_columns, vars_of_level};
use crate::pg::ffi::compat::parse::{expand_aliases, forget_group_entry, group_entry};
use crate::pg::ffi::errors::check_recursion;
use crate::pg::ffi::node::{Node, list_of, or_null};
use crate::pg::ffi::walk::descendants;

/// A block's JOINs, by their range table indexes.
type Joins<'a> = HashMap<usize, &'a Plan>;

fn joins_of(block: &Block) -> impl Iterator<Item = &Plan> {
    let is_join = |plan: &&Plan| matches!(plan.logical(), Some(Logical::Join(_)));
    let mut pending: Vec<_> = block.from.iter().filter(is_join).collect();
    std::iter::from_fn(move || pending.pop().inspect(|join| pending.extend(join.children().iter().filter(is_join))))
}

fn join_of(plan: &Plan) -> Option<&Join> {
    if let Logical::Join(join) = plan.logical()? { Some(join) } else { None }
}

/// Names a side of a join: a FROM item by its source, and a JOIN by its index.
fn side_name(side: &Plan) -> Result<Source, usize> {
    side.source().ok_or(side.origin().item)
}

impl Lowerer<'_> {
    /// A JOIN's entry lists the columns of its two sides, and Vars may read those. So either all JOINs of the block
    /// keep their nodes, or all are made anew. Returns the indexes of the entries that are then unused.
    pub(super) fn joins(&mut self, revision: &Revision, have_items_same_columns: bool) -> Option<Vec<usize>> {
        let from = self.query()?.join_tree()?;
        let lifted: Joins = joins_of(&revision.old).map(|join| (join.origin().item, join)).collect();
        let nodes = if lifted.is_empty() { HashMap::new() } else { join_nodes(from) };
        let is_as_lifted = |join: &Plan| {
            let (index, names) =
                (join.origin().item, |join: &Plan| Vec::from_iter(join.children().iter().map(side_name)));
            let (old, node) =
                (*lifted.get(&index).filter(|_| join.origin().block == revision.new.id)?, nodes.get(&index)?);
            // A deparser prints a USING list in place of the conditions.
            let can_take_conditions = node.usingClause.is_null() || join_of(join) == join_of(old);
            Some(can_take_conditions && join_of(join)?.kind == join_of(old)?.kind && names(join) == names(old))
        };
        let keeps_joins = have_items_same_columns
            && joins_of(&revision.new).count() == lifted.len()
            && joins_of(&revision.new).all(|join| is_as_lifted(join) == Some(true));
        let mut builder = JoinBuilder { lowerer: self, block: &revision.new, lifted: &lifted, nodes, keeps_joins };
        let members = revision.new.from.iter().filter(|member| is_in_join_tree(member));
        let members: Vec<_> = members.map(|member| builder.tree(member)).collect::<Option<_>>()?;
        from.edit(|from| from.fromlist = list_of(members));
        self.scope()?.has_new_vars |= !keeps_joins;
        Some(if keeps_joins { Vec::new() } else { lifted.into_keys().collect() })
    }

    /// Replaces each Var that reads one of these JOINs by what it stands for, and empties their entries. If the block
    /// has new targets, it does the same for the grouping keys of PostgreSQL 18.
    pub(super) fn retire_aliases(&mut self, unused_joins: &[usize], has_new_targets: bool) -> Option<()> {
        let query = self.query()?;
        if let Some(group) = group_entry(query).filter(|_| has_new_targets) {
            expand_aliases(query, query.entry_at(group)?.rtekind);
            retire(query.entry_at(group)?);
            forget_group_entry(query);
        }
        if !unused_joins.is_empty() {
            expand_aliases(query, RTEKind::RTE_JOIN);
            unused_joins.iter().try_for_each(|&index| query.entry_at(index).map(retire))?;
            // A deparser would name a column after the JOIN through which it was written.
            for var in vars_of_level(query.erase(), 0) {
                var.edit(|var| (var.varnosyn, var.varattnosyn) = (var.varno as pg_sys::Index, var.varattno));
            }
        }
        Some(())
    }
}

fn join_nodes(from: Node<FromExpr>) -> HashMap<usize, Node<JoinExpr>> {
    let joins = descendants(from.items()).filter_map(|(node, _)| node.cast::<JoinExpr>());
    joins.map(|join| (join.rtindex as usize, join)).collect()
}

struct JoinBuilder<'a, 'b> {
    lowerer: &'a mut Lowerer<'b>,
    block: &'a Block,
    lifted: &'a Joins<'a>,
    nodes: HashMap<usize, Node<JoinExpr>>,
    keeps_joins: bool,
}

impl JoinBuilder<'_, '_> {
    fn tree(&mut self, plan: &Plan) -> Option<Node> {
        let (Some(join), [left, right]) = (join_of(plan), plan.children()) else {
            let index = *self.lowerer.scope()?.items.get(&plan.source()?)?;
            return Some(Node::make(|item: &mut RangeTblRef| item.rtindex = index as i32).erase());
        };
        check_recursion();
        let sides = [self.tree(left)?, self.tree(right)?];
        let index = Some(plan.origin().item).filter(|_| plan.origin().block == self.block.id);
        let old = index.and_then(|index| Some((join_of(self.lifted.get(&index)?)?, self.nodes.remove(&index)?)));
        let (old_conditions, old_clause) =
            old.map_or((&[][..], None), |(old, node)| (&old.conditions, node.condition()));
        let clause = or_null(self.lowerer.conditions(&join.conditions, old_conditions, old_clause, self.block)?);
        let node = if self.keeps_joins { old?.1 } else { new_join(self.lowerer.query()?, join.kind, sides)? };
        node.edit(|node| (node.larg, node.rarg, node.quals) = (sides[0].as_ptr(), sides[1].as_ptr(), clause));
        Some(node.erase())
    }
}

pub(super) fn index_of(tree: Node) -> Option<usize> {
    let item = tree.cast::<RangeTblRef>().map(|item| item.rtindex);
    Some(item.or(tree.cast::<JoinExpr>().map(|join| join.rtindex))? as usize)
}

/// A JOIN without USING or an alias, and its entry, as `transformFromClauseItem` in parse_clause.c makes them.
fn new_join(query: Node<Query>, kind: JoinKind, sides: [Node; 2]) -> Option<Node<JoinExpr>> {
    let kind = match kind {
        JoinKind::Inner => JoinType::JOIN_INNER,
        JoinKind::Left => JoinType::JOIN_LEFT,
        JoinKind::Right => JoinType::JOIN_RIGHT,
        JoinKind::Full => JoinType::JOIN_FULL,
    };
    let columns_of = |side| index_of(side).and_then(|index| Some(table_columns(query.entry_at(index)?, index)));
    let sides = [columns_of(sides[0])?, columns_of(sides[1])?];
    let names = list_of(sides.iter().flatten().map(|column| column.name));
    let entry = build::from_item("unnamed_join", names, |entry| {
        (entry.rtekind, entry.jointype, entry.alias) = (RTEKind::RTE_JOIN, kind, std::ptr::null_mut());
        entry.joinaliasvars = list_of(sides.iter().flatten().map(|column| column.value));
        [entry.joinleftcols, entry.joinrightcols] =
            sides.each_ref().map(|side| build::integers(side.iter().map(|column| column.number)));
    });
    let index = build::append_entry(query, entry) as i32;
    Some(Node::make(|join: &mut JoinExpr| (join.jointype, join.rtindex) = (kind, index)))
}
