//! Gives the columns of a stored CTE, or of a subquery that a rule has put in a table's place, the statistics of the table
//! columns that they come from. PostgreSQL follows a column through no CTE, DISTINCT or UNION.

use pgrx::pg_sys::{
    self, AppendRelInfo, Const, Datum, FormData_pg_statistic, HeapTuple, PlannerInfo, Query, RTEKind, RangeTblEntry,
    RangeTblRef, RelOptInfo, RelabelType, SetOperation, SetOperationStmt, TargetEntry, Var, VariableStatData,
};

use super::shared_cte::{cte_title, producer_of, selectivity, stored_rows};
use crate::optimizer::report::Decline;
use crate::optimizer::rules::path_rules::{CTE_COLUMN_STATISTICS, CUT_ROW_ESTIMATE};
use crate::pg::ffi::errors::{boundary, check_recursion, protect};
use crate::pg::ffi::node::{Node, members};
use crate::pg::ffi::walk::variables_in;
use crate::pg::report::trace::path_rule;
use crate::pg::rewrite::carrier;

/// The most expressions to visit for one column. Without a limit, a chain of CTEs that each read the previous one twice
/// would take exponential time.
const TRACE_STEPS: u32 = 100;

/// What is known of a column's values.
#[derive(Clone)]
struct Summary {
    /// The number of distinct values, not counting `constants`.
    distinct: f64,
    /// The distinct literals that the column is known to take, as in the branches of a UNION.
    constants: Vec<Node<Const>>,
    null_fraction: f64,
    /// A copy of a `pg_statistic` row whose common values and histogram still apply.
    distribution: Option<HeapTuple>,
    /// `acl_ok`: whether the user may see every value in `distribution`.
    readable: bool,
}

impl Summary {
    fn of_distinct(distinct: f64) -> Self {
        Self { distinct, constants: Vec::new(), null_fraction: 0.0, distribution: None, readable: true }
    }

    fn among_rows(self, rows: f64) -> Self {
        Self { distinct: self.distinct.min(rows.max(1.0)), ..self }
    }

    /// The column of a union, from each branch's column and row count. The branches are assumed to overlap fully.
    fn union(branches: Vec<(Self, f64)>) -> Option<Self> {
        let branches = match <[_; 1]>::try_from(branches) {
            Ok([(only, _)]) => return Some(only),
            Err(branches) => branches,
        };
        let total_rows: f64 = branches.iter().map(|(_, rows)| rows).sum();
        let mut union = Self::of_distinct(0.0);
        for (branch, rows) in branches {
            union.distinct = union.distinct.max(branch.distinct);
            union.null_fraction += branch.null_fraction * rows / total_rows;
            for constant in branch.constants {
                if !union.constants.iter().any(|known| known.equals(constant)) {
                    union.constants.push(constant);
                }
            }
        }
        (total_rows > 0.0).then_some(union)
    }
}

/// The `get_relation_stats_hook`, for a column of a marked entry. Returns false to leave the column to PostgreSQL.
pub fn supply_statistics(
    root: Node<PlannerInfo>,
    entry: Node<RangeTblEntry>,
    column: i16,
    output: Node<VariableStatData>,
) -> bool {
    unsafe extern "C-unwind" fn release(row: HeapTuple) {
        // SAFETY: the planner calls this once, with the row that `statistics_row` allocated.
        boundary(|| unsafe { pg_sys::heap_freetuple(row) });
    }
    let mut tracer = Tracer { steps_left: TRACE_STEPS };
    let summary = if carrier::find_shared_read(entry).is_some() {
        let traced = || tracer.stored_column(root, entry, column).ok_or(Decline::NoStatistics);
        path_rule(&CTE_COLUMN_STATISTICS, || cte_title(entry), traced)
    } else if carrier::is_cut_table(entry) {
        let traced = || tracer.cut_column(root, entry, column).ok_or(Decline::NotApplicable);
        path_rule(&CUT_ROW_ESTIMATE, || "a table that is cut".to_owned(), traced)
    } else {
        None
    };
    let Some(summary) = summary else { return false };
    let row = statistics_row(&summary);
    output.edit(|output| {
        output.statsTuple = row;
        output.freefunc = Some(release);
        output.acl_ok = summary.readable;
    });
    true
}

/// Follows a column down through planned queries, as `examine_simple_variable` does, and through set operations too.
struct Tracer {
    steps_left: u32,
}

impl Tracer {
    fn stored_column(&mut self, root: Node<PlannerInfo>, entry: Node<RangeTblEntry>, column: i16) -> Option<Summary> {
        let (producer, plan) = producer_of(root, entry).filter(|_| !entry.self_reference)?;
        self.output(producer, column, stored_rows(entry, producer, plan))
    }

    /// The first rows of each group are no fair sample of the table, so its common values and histogram do not apply.
    fn cut_column(&mut self, root: Node<PlannerInfo>, entry: Node<RangeTblEntry>, column: i16) -> Option<Summary> {
        let index = root.query()?.entries().position(|known| known == entry)? + 1;
        Some(Summary {
            distribution: None,
            ..self.column(root, index as pg_sys::Index, Some(column).filter(|&it| it > 0)?)?
        })
    }

    /// An output column of a query that returns `rows` rows.
    fn output(&mut self, root: Node<PlannerInfo>, column: i16, rows: f64) -> Option<Summary> {
        let query = root.query()?;
        if query.commandType != pg_sys::CmdType::CMD_SELECT || root.hasRecursion || !query.groupingSets.is_null() {
            return None;
        }
        let target = query.targets().into_iter().find(|target| target.resno == column)?;
        let summary = match query.set_operation() {
            Some(operation) => self.set_operation(root, operation.erase(), column)?.0,
            None if is_only_key(query, target) => Summary::of_distinct(rows),
            None => self.expression(root, target.value()?)?,
        };
        Some(summary.among_rows(rows))
    }

    /// A column of a tree of set operations, and the number of rows that go into it.
    fn set_operation(&mut self, root: Node<PlannerInfo>, tree: Node, column: i16) -> Option<(Summary, f64)> {
        self.step()?;
        let Some(operation) = tree.cast::<SetOperationStmt>() else {
            let branch = tree.cast::<RangeTblRef>()?.rtindex as pg_sys::Index;
            // A branch's values may be of another type than the result's.
            let summary = Summary { distribution: None, ..self.column(root, branch, column)? };
            return Some((summary, root.rel(branch)?.tuples));
        };
        let left = self.set_operation(root, operation.left()?, column)?;
        if operation.op != SetOperation::SETOP_UNION {
            return Some(left);
        }
        let right = self.set_operation(root, operation.right()?, column)?;
        let rows = left.1 + right.1;
        Some((Summary::union(vec![left, right])?, rows))
    }

    fn expression(&mut self, root: Node<PlannerInfo>, expression: Node) -> Option<Summary> {
        self.step()?;
        if let Some(relabeled) = expression.cast::<RelabelType>() {
            return Some(Summary { distribution: None, ..self.expression(root, relabeled.argument()?)? });
        }
        if let Some(constant) = expression.cast::<Const>() {
            let nothing = Summary::of_distinct(0.0);
            return Some(if constant.constisnull {
                Summary { null_fraction: 1.0, ..nothing }
            } else {
                Summary { constants: vec![constant], ..nothing }
            });
        }
        let variable = expression.cast::<Var>().filter(|it| it.varlevelsup == 0 && it.varattno > 0)?;
        let index = variable.varno as pg_sys::Index;
        let rel = root.rel(index)?;
        let summary = if rel.rtekind == RTEKind::RTE_RELATION {
            table_column(root, variable)?
        } else {
            self.column(root, index, variable.varattno)?
        };
        Some(restricted(root, rel, variable, summary).among_rows(rel.rows))
    }

    /// A column of a subquery or a CTE in `root`'s range table.
    fn column(&mut self, root: Node<PlannerInfo>, index: pg_sys::Index, column: i16) -> Option<Summary> {
        let (entry, rel) = (root.entry(index)?, root.rel(index)?);
        match entry.rtekind {
            RTEKind::RTE_CTE => self.stored_column(root, entry, column),
            RTEKind::RTE_SUBQUERY if entry.security_barrier => None,
            RTEKind::RTE_SUBQUERY if entry.inh => self.appended_column(root, index, column),
            RTEKind::RTE_SUBQUERY => self.output(rel.subquery_root()?, column, rel.tuples),
            _ => None,
        }
    }

    /// A column of a UNION ALL that the planner has flattened.
    fn appended_column(&mut self, root: Node<PlannerInfo>, parent: pg_sys::Index, column: i16) -> Option<Summary> {
        let mut branches = Vec::new();
        // SAFETY: the list describes the children of all appended relations.
        for branch in unsafe { members::<AppendRelInfo>(root.append_rel_list) } {
            if branch.parent_relid == parent
                && let Some(rel) = root.rel(branch.child_relid).filter(|rel| rel.rows > 0.0)
            {
                // SAFETY: the list has an expression for each column of a subquery.
                let value = unsafe { members(branch.translated_vars) }.nth(column as usize - 1)?;
                branches.push((self.expression(root, value)?, rel.rows));
            }
        }
        Summary::union(branches)
    }

    fn step(&mut self) -> Option<()> {
        check_recursion();
        self.steps_left = self.steps_left.checked_sub(1)?;
        Some(())
    }
}

/// Whether the query returns each value of `target` once.
fn is_only_key(query: Node<Query>, target: Node<TargetEntry>) -> bool {
    let is_target = |keys: Vec<Node<pg_sys::SortGroupClause>>| matches!(keys[..], [key] if key.tleSortGroupRef == target.ressortgroupref);
    !query.hasTargetSRFs && (is_target(query.group_keys()) || is_target(query.distinct_keys()))
}

/// Applies the conditions that read only `column`. They remove whole values, so the table's common values and histogram
/// no longer apply.
fn restricted(root: Node<PlannerInfo>, rel: Node<RelOptInfo>, column: Node<Var>, summary: Summary) -> Summary {
    let mut conditions = rel.restrictions();
    conditions.retain(|condition| {
        let columns = variables_in(condition.condition());
        !columns.is_empty() && columns.iter().all(|other| other.varattno == column.varattno)
    });
    if conditions.is_empty() || summary.null_fraction >= 1.0 {
        return summary;
    }
    let kept = (selectivity(root, rel, conditions) / (1.0 - summary.null_fraction)).min(1.0);
    Summary::of_distinct((summary.distinct + summary.constants.len() as f64) * kept)
}

/// The statistics of a table's column, from `examine_variable`, which also checks privileges and row security.
fn table_column(root: Node<PlannerInfo>, column: Node<Var>) -> Option<Summary> {
    let mut found = VariableStatData::default();
    let mut is_guess = false;
    // SAFETY: the column is of a relation of `root`. The row is copied before it is released.
    unsafe {
        pg_sys::examine_variable(root.as_ptr(), column.as_ptr(), 0, &raw mut found);
        let distinct = pg_sys::get_variable_numdistinct(&raw mut found, &raw mut is_guess);
        let mut summary = Summary { readable: found.acl_ok, ..Summary::of_distinct(distinct) };
        if let Some(release) = found.freefunc.filter(|_| !found.statsTuple.is_null()) {
            summary.null_fraction = (*fixed_fields(found.statsTuple)).stanullfrac.into();
            summary.distribution = Some(pg_sys::heap_copytuple(found.statsTuple));
            protect(|| release(found.statsTuple));
        }
        (!is_guess).then_some(summary)
    }
}

/// A `pg_statistic` row. Its `stadistinct` is positive, since a negative one is a fraction of the original table's
/// rows.
fn statistics_row(summary: &Summary) -> HeapTuple {
    let row = summary.distribution.unwrap_or_else(blank_row);
    // SAFETY: the row is our own copy.
    let fields = unsafe { &mut *fixed_fields(row) };
    fields.stadistinct = (summary.distinct + summary.constants.len() as f64).round().max(1.0) as f32;
    fields.stanullfrac = summary.null_fraction.clamp(0.0, 1.0) as f32;
    row
}

/// A `pg_statistic` row with zero in each fixed field, and no arrays.
fn blank_row() -> HeapTuple {
    const COLUMNS: usize = pg_sys::Natts_pg_statistic as usize;
    let mut values = [Datum::from(0); COLUMNS];
    let mut nulls: [bool; COLUMNS] =
        std::array::from_fn(|index| index + 1 >= pg_sys::Anum_pg_statistic_stanumbers1 as usize);
    let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
    // SAFETY: there is a value for each column, and the fixed ones are passed by value.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::StatisticRelationId, lock);
        let row = pg_sys::heap_form_tuple((*catalog).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
        pg_sys::table_close(catalog, lock);
        row
    }
}

/// # Safety
/// `row` is a row of `pg_statistic`.
unsafe fn fixed_fields(row: HeapTuple) -> *mut FormData_pg_statistic {
    // SAFETY: a row of `pg_statistic` starts with these fields.
    unsafe { pg_sys::heap_tuple_get_struct(row) }
}
