//! Sets the fields of a Var that depend on the JOINs between it and its table.

use std::collections::{BTreeSet, HashMap};

use pgrx::pg_sys::{self, JoinExpr, JoinType, Query, Var};

use super::joins::index_of;
use crate::pg::ffi::compat::columns::{set_nulling_joins, vars_of_level};
use crate::pg::ffi::compat::parse::aliased_expressions;
use crate::pg::ffi::node::Node;

/// Does for each Var that reads `query` what the parser would have done in that Var's place.
///
/// - `varnullingrels` lists each outer join that can null-extend the relation, as in `markNullableIfNeeded`.
/// - `varnosyn`, by which a deparser names the Var, is the outermost JOIN whose alias hides the relation's name.
///
/// Neither counts a JOIN that the Var itself stands inside.
pub(super) fn mark_vars(query: Node<Query>) -> Option<()> {
    let (mut joins, trees) = (JoinsAbove::default(), query.join_tree()?.items());
    trees.iter().try_for_each(|&tree| joins.add(query, tree, &BTreeSet::new()))?;
    joins.mark(query.erase(), 0, &[]);
    trees.iter().try_for_each(|&tree| joins.mark_inside(query, tree, &mut Vec::new()))
}

/// A range table index and an attribute number.
type EntryColumn = (usize, i16);

#[derive(Default)]
struct JoinsAbove {
    /// By range table index, the outer joins that have a FROM item or a JOIN on their nullable side.
    nulling: HashMap<usize, BTreeSet<usize>>,
    /// The names that a column has in JOINs with an alias, outermost first.
    aliases: HashMap<EntryColumn, Vec<EntryColumn>>,
}

fn column_of(var: Node<Var>) -> EntryColumn {
    (var.varno as usize, var.varattno)
}

impl JoinsAbove {
    fn add(&mut self, query: Node<Query>, tree: Node, above: &BTreeSet<usize>) -> Option<()> {
        let index = index_of(tree)?;
        self.nulling.insert(index, above.clone());
        let Some(join) = tree.cast::<JoinExpr>() else { return Some(()) };
        if !join.alias.is_null() {
            for (number, value) in (1..).zip(aliased_expressions(query.entry_at(index)?)?) {
                if let Some(var) = value.and_then(Node::cast) {
                    self.aliases.entry(column_of(var)).or_default().push((index, number));
                }
            }
        }
        for (side, kind) in [(join.left()?, JoinType::JOIN_RIGHT), (join.right()?, JoinType::JOIN_LEFT)] {
            let own = [kind, JoinType::JOIN_FULL].contains(&join.jointype).then_some(index);
            self.add(query, side, &above.iter().copied().chain(own).collect())?;
        }
        Some(())
    }

    /// Marks the Vars in `node` that reach `levels` out, given the JOINs that `node` stands inside.
    fn mark(&self, node: Node, levels: i32, inside: &[usize]) {
        for var in vars_of_level(node, levels) {
            if let Some(joins) = self.nulling.get(&(var.varno as usize)) {
                set_nulling_joins(var, joins.iter().copied().filter(|join| !inside.contains(join)));
            }
            if let Some(names) = self.aliases.get(&column_of(var)) {
                let visible = names.iter().copied().find(|(join, _)| !inside.contains(join));
                let (index, number) = visible.unwrap_or(column_of(var));
                var.edit(|var| (var.varnosyn, var.varattnosyn) = (index as pg_sys::Index, number));
            }
        }
    }

    /// Marks the Vars in the ON clauses, the column lists and the LATERAL items of a join tree.
    fn mark_inside(&self, query: Node<Query>, tree: Node, inside: &mut Vec<usize>) -> Option<()> {
        let entry = query.entry_at(index_of(tree)?)?;
        let Some(join) = tree.cast::<JoinExpr>() else {
            entry.query().into_iter().for_each(|body| self.mark(body.erase(), 1, inside));
            let arguments = [entry.function_calls(), entry.rows(), entry.policies()].concat();
            let arguments = arguments.into_iter().chain(entry.table_function()).chain(entry.sample());
            arguments.for_each(|argument| self.mark(argument, 0, inside));
            return Some(());
        };
        entry.join_columns().into_iter().for_each(|column| self.mark(column, 0, inside));
        inside.push(join.rtindex as usize);
        join.condition().into_iter().for_each(|condition| self.mark(condition, 0, inside));
        self.mark_inside(query, join.left()?, inside)?;
        self.mark_inside(query, join.right()?, inside)?;
        inside.pop().map(drop)
    }
}
