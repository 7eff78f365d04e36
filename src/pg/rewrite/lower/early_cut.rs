//! The edit that puts a table's best rows in place of the table.

use pgrx::pg_sys::{
    self, BoolExprType, Query, RTEKind, RangeTblEntry, SortGroupClause, TargetEntry, WindowClause, WindowFunc,
};

use super::keys::{clause_at, condition_of, set_condition, vars_of};
use super::ranks::function_oid;
use super::{Editor, build, ranking_keys};
use crate::optimizer::decision::RankFunction;
use crate::optimizer::edit::EarlyCut;
use crate::optimizer::plan::{Column, Source};
use crate::pg::catalog::types::ValueType;
use crate::pg::ffi::compat::parse::{move_privilege_check, without_join_aliases};
use crate::pg::ffi::node::{Node, c_string, list_of, rust_string};
use crate::pg::ffi::walk::conjuncts;
use crate::pg::rewrite::templates::boolean;

/// `RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW`, left unsaid.
const DEFAULT_FRAME: u32 =
    pg_sys::FRAMEOPTION_RANGE | pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING | pg_sys::FRAMEOPTION_END_CURRENT_ROW;

impl Editor<'_> {
    /// Leaves the query as it is if a subquery cannot stand for the table.
    pub(super) fn cut_early(&self, cut: &EarlyCut) -> Option<()> {
        let (owner, table) = (self.query(cut.table.block), self.entry(cut.table)?);
        let Some(best_rows) = self.best_rows(cut, owner, table) else { return Some(()) };
        for &(clause, index) in &cut.moved {
            let clause = clause_at(owner, clause.item)?;
            let mut conditions = conjuncts(condition_of(clause));
            *conditions.get_mut(index)? = build::truth()?;
            set_condition(clause, conditions);
        }
        let item = build::subquery_item(&table.names()?.name(), best_rows);
        table.edit(|table| *table = *item);
        Some(())
    }

    /// `SELECT columns FROM (SELECT columns, rank FROM table WHERE filter) WHERE rank <= bound`
    fn best_rows(&self, cut: &EarlyCut, owner: Node<Query>, table: Node<RangeTblEntry>) -> Option<Node<Query>> {
        // As SQL, a join's whole row would show the placeholders of dropped columns.
        let entries = owner.range_table();
        let may_hold_table = |item: usize| {
            item == cut.table.item || entries.get(item - 1).is_some_and(|entry| entry.rtekind == RTEKind::RTE_JOIN)
        };
        let is_whole_row_or_system = |&(var, depth): &(Node<pg_sys::Var>, u32)| {
            var.varlevelsup + 1 == depth && var.varattno <= 0 && may_hold_table(var.varno as usize)
        };
        if table.rtekind != RTEKind::RTE_RELATION || vars_of(owner.erase())?.iter().any(is_whole_row_or_system) {
            return None;
        }
        let mut targets = table_columns(table)?;
        let read = |column: Column| Some(targets.get(column.index()?)?.value()?.deep_copy());
        let filter = cut.filter.iter().map(|test| self.templates.build(test, &read)).collect::<Option<_>>()?;
        let window = window(cut, owner, &targets)?;
        targets.push(rank_column(cut.function, targets.len() + 1));

        let (scanned, width) = (table.deep_copy(), targets.len());
        let ranked = build::query(scanned, targets, boolean(BoolExprType::AND_EXPR, filter));
        ranked.edit(|ranked| (ranked.hasWindowFuncs, ranked.windowClause) = (true, list_of([window])));
        move_privilege_check(owner, scanned, ranked);

        let rank = build::column_reference(&ranked.result_types(), Source::OUTPUT.column(width))?;
        let within_bound = self.rank_test(rank, &cut.bound)?;
        let best = build::select(build::subquery_item("ranked", ranked), ranked, &[], Some(within_bound))?;
        let columns = list_of(best.targets().into_iter().take(width - 1));
        best.edit(|best| best.targetList = columns);
        Some(best)
    }
}

/// A target for each column, so that each keeps its number. A dropped one is NULL.
fn table_columns(table: Node<RangeTblEntry>) -> Option<Vec<Node<TargetEntry>>> {
    let column = |(index, name): (usize, Node)| {
        let number = index as i16 + 1;
        let (mut oid, mut modifier, mut collation) = (pg_sys::INT4OID, -1, pg_sys::InvalidOid);
        // SAFETY: the entry names that many columns of a locked table, each with a String node.
        let (value, name) = unsafe {
            if pg_sys::get_rte_attribute_is_dropped(table.as_ptr(), number) {
                (pg_sys::makeNullConst(oid, modifier, collation).cast(), None)
            } else {
                pg_sys::get_atttypetypmodcoll(table.relid, number, &raw mut oid, &raw mut modifier, &raw mut collation);
                let name = rust_string((*name.as_ptr::<pg_sys::String>()).sval);
                (pg_sys::makeVar(1, number, oid, modifier, collation, 0).cast(), name)
            }
        };
        let name = c_string(name.as_deref().unwrap_or("dropped"));
        Node::make(|target: &mut TargetEntry| (target.expr, target.resno, target.resname) = (value, number, name))
    };
    Some(table.names()?.columns().into_iter().enumerate().map(column).collect())
}

fn window(cut: &EarlyCut, owner: Node<Query>, targets: &[Node<TargetEntry>]) -> Option<Node<WindowClause>> {
    let on_column = |key: Node<SortGroupClause>, column: Column| {
        let reference = column.position as pg_sys::Index;
        targets.get(column.index()?)?.edit(|target| target.ressortgroupref = reference);
        key.edit(|key| key.tleSortGroupRef = reference);
        Some(key)
    };
    let grouping = |&column: &Column| on_column(default_key(targets.get(column.index()?)?.value()?)?, column);
    let outer_order = ranking_keys(owner, cut.ranking)?.1;
    let sorting = |&(column, index): &(Column, usize)| {
        let key = *outer_order.get(index)?;
        let target = owner.targets().into_iter().find(|target| target.ressortgroupref == key.tleSortGroupRef)?;
        let read = without_join_aliases(owner, target.value()?)?.cast::<pg_sys::Var>()?;
        let is_that_column = (read.varno as usize, i32::from(read.varattno)) == (cut.table.item, column.position);
        on_column(is_that_column.then(|| key.deep_copy())?, column)
    };
    let partition: Vec<_> = cut.partition.iter().map(grouping).collect::<Option<_>>()?;
    let order: Vec<_> = cut.order.iter().map(sorting).collect::<Option<_>>()?;
    Some(Node::make(|window: &mut WindowClause| {
        (window.partitionClause, window.orderClause) = (list_of(partition), list_of(order));
        (window.frameOptions, window.winref) = (DEFAULT_FRAME as i32, 1);
    }))
}

/// `None` if the value cannot be sorted.
fn default_key(value: Node) -> Option<Node<SortGroupClause>> {
    let of_type = ValueType::of(value);
    let key = Node::make(|key: &mut SortGroupClause| {
        let (sort, equal, hashable) = (&raw mut key.sortop, &raw mut key.eqop, &raw mut key.hashable);
        // SAFETY: a catalog lookup that requires nothing, into live fields.
        unsafe {
            pg_sys::get_sort_group_operators(
                of_type.oid,
                false,
                false,
                false,
                sort,
                equal,
                std::ptr::null_mut(),
                hashable,
            )
        };
    });
    (key.sortop != pg_sys::InvalidOid && key.eqop != pg_sys::InvalidOid).then_some(key)
}

fn rank_column(function: RankFunction, number: usize) -> Node<TargetEntry> {
    let oid = function_oid(function);
    let call = Node::make(|call: &mut WindowFunc| {
        (call.winfnoid, call.wintype, call.winref, call.location) = (oid, pg_sys::INT8OID, 1, -1);
    });
    Node::make(|target: &mut TargetEntry| {
        (target.expr, target.resno, target.resname) = (call.as_ptr(), number as i16, c_string(function.name()));
    })
}
