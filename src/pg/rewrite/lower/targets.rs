//! Lowers the target list, and the clauses that point into it: GROUP BY, WINDOW, DISTINCT and ORDER BY.

use pgrx::pg_sys::{self, CmdType, List, Query, SortGroupClause, TargetEntry, Var, WindowClause};

use super::Lowerer;
use super::block::Revision;
use crate::optimizer::plan::{Block, Column, Key, Scalar, Window};
use crate::pg::ffi::compat::parse::note_sort_direction;
use crate::pg::ffi::node::{Node, c_string, list_of, or_null};

impl Lowerer<'_> {
    /// These clauses are kept or made anew together. Returns whether they have been made anew.
    pub(super) fn targets(&mut self, revision: &Revision) -> Option<bool> {
        let (Revision { old, new, .. }, query) = (revision, self.query()?);
        if query.commandType != CmdType::CMD_SELECT {
            return self.assignments(revision).map(|()| false);
        }
        (new.side_effects == old.side_effects).then_some(())?;
        let is_as_lifted = (&new.aggregate, &new.windows, &new.projections, &new.distinct, &new.order)
            == (&old.aggregate, &old.windows, &old.projections, &old.distinct, &old.order);
        // The plan does not show an unused window, whose keys may read an item that is gone.
        let may_read_lost_item = query.windows().len() > old.windows.len()
            && old.items().any(|item| !new.items().any(|kept| kept.source() == item.source()));
        if is_as_lifted && new.output.columns == old.output.columns && !may_read_lost_item {
            return Some(false);
        }
        new.aggregate.iter().all(|aggregate| aggregate.grouping_sets.is_none()).then_some(())?;
        let old_results = query.results();
        let mut list = TargetList { lowerer: self, block: new, targets: Vec::new() };
        for (index, &column) in new.output.columns.iter().enumerate() {
            list.add_result(column, old_results.get(index).filter(|_| old_results.len() == new.output.columns.len()))?;
        }
        list.fill(query).map(|()| true)
    }

    /// Of a statement that changes data, a rule may change the values that it assigns. They are its first arguments.
    fn assignments(&mut self, Revision { old, new, .. }: &Revision) -> Option<()> {
        let (old_values, new_values) = (&old.side_effects.as_ref()?.arguments, &new.side_effects.as_ref()?.arguments);
        (old_values.len() == new_values.len()).then_some(())?;
        let targets = self.query()?.targets();
        for (index, (value, _)) in new_values.iter().zip(old_values).enumerate().filter(|(_, (new, old))| new != old) {
            let node = self.expression(value, new)?;
            targets.get(index)?.edit(|target| target.expr = node.as_ptr());
        }
        Some(())
    }
}

struct TargetList<'a, 'b> {
    lowerer: &'a mut Lowerer<'b>,
    block: &'a Block,
    /// Each with the column that it is for, or else with its expression.
    targets: Vec<(Scalar, Node<TargetEntry>)>,
}

impl TargetList<'_, '_> {
    fn add(&mut self, value: Scalar, is_junk: bool) -> Option<Node<TargetEntry>> {
        let (node, number) = (self.lowerer.expression(&value, self.block)?, self.targets.len() as i16 + 1);
        let target = Node::make(|target: &mut TargetEntry| {
            (target.expr, target.resno, target.resjunk) = (node.as_ptr(), number, is_junk)
        });
        self.targets.push((value, target));
        Some(target)
    }

    /// `old` is the result that the block had in this place.
    fn add_result(&mut self, column: Column, old: Option<&Node<TargetEntry>>) -> Option<()> {
        let target = self.add(Scalar::Column(column), false)?;
        let name = match (old, target.value()?.cast::<Var>()) {
            (Some(old), _) => {
                target.edit(|target| (target.resorigtbl, target.resorigcol) = (old.resorigtbl, old.resorigcol));
                old.resname
            }
            (None, Some(var)) if var.varlevelsup == 0 => {
                let entry = self.lowerer.query()?.entry_at(var.varno as usize)?;
                // SAFETY: the Var has just been made for a column of this entry.
                unsafe { pg_sys::get_rte_attribute_name(entry.as_ptr(), var.varattno) }
            }
            _ => {
                let mut aggregates = self.block.aggregate.iter().flat_map(|aggregate| &aggregate.calls);
                let aggregate = aggregates.find(|call| call.definition.column == column).map(|call| &call.name);
                let function = self.block.window_function(column).map(|(.., function)| &function.name);
                c_string(aggregate.or(function).map_or("?column?", String::as_str))
            }
        };
        target.edit(|target| target.resname = name);
        Some(())
    }

    /// The target that a key is to point to. A key of GROUP BY or of a window spells out what a projection computes.
    fn target_for(&mut self, value: &Scalar) -> Option<Node<TargetEntry>> {
        let computes = |known: &Scalar| known.as_column().and_then(|it| self.block.definition_of(it)) == Some(value);
        let known = self.targets.iter().find(|(known, _)| known == value || computes(known));
        if let Some(&(_, target)) = known {
            return Some(target);
        }
        let projection = self.block.projections.iter().find(|projection| projection.value == *value);
        self.add(projection.map_or(value.clone(), |projection| Scalar::Column(projection.column)), true)
    }

    fn keys<'k>(&mut self, keys: impl IntoIterator<Item = &'k Key>) -> Option<*mut List> {
        let lower = |key: &Key| {
            let target = self.target_for(&key.value)?;
            target.edit(|target| target.ressortgroupref = target.resno as pg_sys::Index);
            Some(Node::make(|clause: &mut SortGroupClause| {
                (clause.eqop, clause.sortop) = (key.equality.0.into(), key.order.0.into());
                (clause.nulls_first, clause.hashable) = (key.nulls_first, key.hashable);
                clause.tleSortGroupRef = target.ressortgroupref;
                note_sort_direction(clause);
            }))
        };
        Some(list_of(keys.into_iter().map(lower).collect::<Option<Vec<_>>>()?))
    }

    /// The planner needs a query's windows numbered from 1 without a gap, and the plan lacks those that are unused.
    fn window(&mut self, window: &Window, winref: u32) -> Option<Node<WindowClause>> {
        let (partition, order) = (self.keys(&window.partition)?, self.keys(&window.order)?);
        let mut offsets = self.lowerer.expressions(&window.offsets, self.block)?.into_iter();
        let frame = self.lowerer.templates.frame(window.frame)?;
        let mut offset =
            |option: u32| or_null(if frame.frameOptions as u32 & option != 0 { offsets.next() } else { None });
        let (start, end) = (offset(pg_sys::FRAMEOPTION_START_OFFSET), offset(pg_sys::FRAMEOPTION_END_OFFSET));
        Some(Node::make(|clause: &mut WindowClause| {
            (clause.partitionClause, clause.orderClause, clause.winref) = (partition, order, winref);
            (clause.frameOptions, clause.startOffset, clause.endOffset) = (frame.frameOptions, start, end);
            (clause.startInRangeFunc, clause.endInRangeFunc) = (frame.startInRangeFunc, frame.endInRangeFunc);
            (clause.inRangeColl, clause.inRangeAsc) = (frame.inRangeColl, frame.inRangeAsc);
            clause.inRangeNullsFirst = frame.inRangeNullsFirst;
        }))
    }

    /// Makes the clauses, and puts them into the query along with the targets.
    fn fill(mut self, query: Node<Query>) -> Option<()> {
        let block = self.block;
        let order = self.keys(&block.order)?;
        let distinct = self.keys(block.distinct.iter().flat_map(|distinct| &distinct.keys))?;
        let group = self.keys(block.aggregate.iter().flat_map(|aggregate| &aggregate.keys))?;
        let windows = block.windows.iter().zip(1..).map(|(window, winref)| self.window(window, winref));
        let windows: Vec<_> = windows.collect::<Option<_>>()?;
        // The plan does not list an aggregate of this block that is written inside a sublink.
        let has_aggregates =
            block.aggregate.as_ref().is_some_and(|it| !it.calls.is_empty() || it.keys.is_empty() || query.hasAggs);
        query.edit(|query| {
            query.targetList = list_of(self.targets.iter().map(|&(_, target)| target));
            (query.sortClause, query.distinctClause, query.groupClause) = (order, distinct, group);
            (query.hasWindowFuncs, query.hasAggs) = (!windows.is_empty(), has_aggregates);
            (query.windowClause, query.groupingSets) = (list_of(windows), std::ptr::null_mut());
            query.hasDistinctOn = block.distinct.as_ref().is_some_and(|distinct| distinct.first_by.is_some());
            query.hasTargetSRFs = block.returns_sets();
        });
        Some(())
    }
}
