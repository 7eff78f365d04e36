//! Version differences in parse trees and finished plans.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Query, RangeTblEntry, Var};

use crate::pg::ffi::errors::{boundary, protect};
use crate::pg::ffi::node::{Node, list_of, members};

pub type Walker = unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut c_void) -> bool;
pub type Mutator = unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut c_void) -> *mut pg_sys::Node;

unsafe extern "C-unwind" {
    #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_walker_impl")]
    pub fn expression_tree_walker(node: *mut pg_sys::Node, walker: Walker, context: *mut c_void) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_walker_impl")]
    pub fn query_tree_walker(query: *mut Query, walker: Walker, context: *mut c_void, flags: c_int) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_mutator_impl")]
    fn query_tree_mutator(query: *mut Query, mutator: Mutator, context: *mut c_void, flags: c_int) -> *mut Query;
    #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_mutator_impl")]
    pub fn expression_tree_mutator(
        node: *mut pg_sys::Node,
        mutator: Mutator,
        context: *mut c_void,
    ) -> *mut pg_sys::Node;
}

/// Replaces each Var of `query` that reads a JOIN, or for any other `kind` the RTE_GROUP of 18, by what it stands for.
/// That includes the Vars inside its subqueries, which are all copied.
pub fn expand_aliases(query: Node<Query>, kind: pg_sys::RTEKind::Type) {
    type Context = (*mut Query, pg_sys::RTEKind::Type);

    unsafe extern "C-unwind" fn expand(part: *mut pg_sys::Node, context: *mut c_void) -> *mut pg_sys::Node {
        // SAFETY: the context is the pair below, and the part is one of that query. The parser's own calls pass no
        // planner state either.
        boundary(|| unsafe {
            match *context.cast::<Context>() {
                #[cfg(feature = "pg15")]
                (query, pg_sys::RTEKind::RTE_JOIN) => pg_sys::flatten_join_alias_vars(query, part),
                #[cfg(not(feature = "pg15"))]
                (query, pg_sys::RTEKind::RTE_JOIN) => pg_sys::flatten_join_alias_vars(null_mut(), query, part),
                #[cfg(feature = "pg18")]
                (query, pg_sys::RTEKind::RTE_GROUP) => pg_sys::flatten_group_exprs(null_mut(), query, part),
                _ => part,
            }
        })
    }
    let mut context: Context = (query.as_ptr(), kind);
    let flags = (pg_sys::QTW_DONT_COPY_QUERY | pg_sys::QTW_IGNORE_JOINALIASES) as c_int;
    // SAFETY: the query is well formed, and the closure holds nothing.
    unsafe { protect(|| query_tree_mutator(query.as_ptr(), expand, (&raw mut context).cast(), flags)) };
}

/// From 18, the range table index of the entry through which a grouped query reads its keys.
pub fn group_entry(_query: Node<Query>) -> Option<usize> {
    #[cfg(feature = "pg18")]
    return _query.entries().position(|entry| entry.rtekind == pg_sys::RTEKind::RTE_GROUP).map(|index| index + 1);
    #[cfg(not(feature = "pg18"))]
    return None;
}

/// Records that the query no longer has an RTE_GROUP.
pub fn forget_group_entry(_query: Node<Query>) {
    #[cfg(feature = "pg18")]
    _query.edit(|query| query.hasGroupRTE = false);
}

/// The Vars in `node` that reach `levels` out of it, those inside subqueries too. They are not copies.
pub fn vars_of_level(node: Node, levels: i32) -> Vec<Node<Var>> {
    // SAFETY: the node is a query or an expression. Before planning, the result lists only Vars.
    unsafe { members(pg_sys::pull_vars_of_level(node.as_ptr(), levels)) }.collect()
}

/// From 16, a Var lists the outer joins that can have made it NULL.
pub fn set_nulling_joins(_var: Node<Var>, _joins: impl Iterator<Item = usize>) {
    #[cfg(not(feature = "pg15"))]
    {
        // SAFETY: the set is empty or bms_add_member's own result, and no index is negative.
        let set = _joins.fold(null_mut(), |set, join| unsafe { pg_sys::bms_add_member(set, join as c_int) });
        _var.edit(|var| var.varnullingrels = set);
    }
}

/// From 18, a sort key also says whether its operator is a "greater than".
pub fn note_sort_direction(_key: &mut pg_sys::SortGroupClause) {
    #[cfg(feature = "pg18")]
    // SAFETY: a catalog lookup, which sets a live field if the operator orders anything.
    unsafe {
        pg_sys::get_equality_op_for_ordering_op(_key.sortop, &raw mut _key.reverse_sort)
    };
}

/// A column of a range table entry.
pub struct EntryColumn {
    pub number: i32,
    /// A String node.
    pub name: Node,
    /// A Var that reads it. For a JOIN, the Var may read the table behind the column.
    pub value: Node,
}

/// The columns of the entry with this range table index, without the dropped ones.
pub fn table_columns(entry: Node<RangeTblEntry>, index: usize) -> Vec<EntryColumn> {
    let (mut names, mut values) = (null_mut(), null_mut());
    // SAFETY: the entry is well formed. With dropped columns included, both lists have a node for each column.
    let columns = unsafe {
        pg_sys::expandRTE(
            entry.as_ptr(),
            index as c_int,
            0,
            #[cfg(feature = "pg18")]
            pg_sys::VarReturningType::VAR_RETURNING_DEFAULT,
            -1,
            true,
            &raw mut names,
            &raw mut values,
        );
        members(names).zip(members(values))
    };
    let columns = (1..).zip(columns).map(|(number, (name, value))| EntryColumn { number, name, value });
    columns.filter(|column| column.value.is::<Var>()).collect()
}

/// A Var for a column of the entry with this range table index, `levels` out. Only a table has system columns here, and a
/// whole row as column 0.
pub fn column_reference(entry: Node<RangeTblEntry>, index: usize, column: i32, levels: u32) -> Option<Node<Var>> {
    let (mut oid, mut modifier, mut collation) = (pg_sys::InvalidOid, -1, pg_sys::InvalidOid);
    // SAFETY: the statement has locked a table, and the look-up raises an error for a column that it lacks.
    unsafe {
        match entry.rtekind {
            pg_sys::RTEKind::RTE_RELATION if column == 0 => {
                return Node::from_ptr(pg_sys::makeWholeRowVar(entry.as_ptr(), index as c_int, levels, false));
            }
            pg_sys::RTEKind::RTE_RELATION => {
                pg_sys::get_atttypetypmodcoll(
                    entry.relid,
                    column as i16,
                    &raw mut oid,
                    &raw mut modifier,
                    &raw mut collation,
                );
            }
            _ => {
                let var =
                    table_columns(entry, index).into_iter().find(|it| it.number == column)?.value.cast::<Var>()?;
                (oid, modifier, collation) = (var.vartype, var.vartypmod, var.varcollid);
            }
        }
        Node::from_ptr(pg_sys::makeVar(index as c_int, column as i16, oid, modifier, collation, levels))
    }
}

/// The expressions that a join's columns, or from 18 a GROUP BY's, stand for. A dropped column has none.
pub fn aliased_expressions(entry: Node<RangeTblEntry>) -> Option<Vec<Option<Node>>> {
    let list = match entry.rtekind {
        pg_sys::RTEKind::RTE_JOIN => entry.joinaliasvars,
        #[cfg(feature = "pg18")]
        pg_sys::RTEKind::RTE_GROUP => entry.groupexprs,
        _ => return None,
    };
    // SAFETY: both fields list expressions, or nulls.
    Some(unsafe {
        crate::pg::ffi::node::cells(list).iter().map(|cell| Node::from_ptr(cell.ptr_value.cast())).collect()
    })
}

/// From 17, the join condition of a MERGE has its own field. Before, it stands where a WHERE clause would.
pub fn take_merge_condition(query: Node<Query>) -> Option<Node> {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return query.join_tree()?.condition().filter(|_| query.commandType == pg_sys::CmdType::CMD_MERGE);
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    // SAFETY: the field is null or an expression.
    return query.edit(|query| unsafe { Node::from_ptr(std::mem::take(&mut query.mergeJoinCondition)) });
}

/// Describes the privilege check that a range table entry asks for. Equal checks give equal texts.
pub fn privilege_check(query: Node<Query>, entry: Node<RangeTblEntry>) -> Option<String> {
    let check = permissions(query, entry).filter(|check| check.requiredPerms != 0)?;
    let members = |set: *mut pg_sys::Bitmapset| {
        // SAFETY: the field is null or a live set.
        let next =
            |&previous: &c_int| Some(unsafe { pg_sys::bms_next_member(set, previous) }).filter(|&next| next >= 0);
        std::iter::successors(next(&-1), next).collect::<Vec<_>>()
    };
    let columns = [check.selectedCols, check.insertedCols, check.updatedCols].map(members);
    Some(format!("{:?} {} {:?} {columns:?}", check.relid, check.requiredPerms, check.checkAsUser))
}

#[cfg(feature = "pg15")]
fn permissions(_query: Node<Query>, entry: Node<RangeTblEntry>) -> Option<Node<RangeTblEntry>> {
    (entry.rtekind == pg_sys::RTEKind::RTE_RELATION).then_some(entry)
}

#[cfg(not(feature = "pg15"))]
fn permissions(query: Node<Query>, entry: Node<RangeTblEntry>) -> Option<Node<pg_sys::RTEPermissionInfo>> {
    // SAFETY: the field lists permission nodes.
    unsafe { members(query.rteperminfos) }.nth((entry.perminfoindex as usize).checked_sub(1)?)
}

/// Adds an entry to `target` that nothing reads, and that asks for the same check as `entry` does in `query`.
pub fn copy_privilege_check(query: Node<Query>, entry: Node<RangeTblEntry>, target: Node<Query>) {
    let Some(_check) = permissions(query, entry) else { return };
    let copy = Node::make(|copy: &mut RangeTblEntry| {
        copy.rtekind = pg_sys::RTEKind::RTE_RELATION;
        (copy.relid, copy.relkind, copy.rellockmode) = (entry.relid, entry.relkind, entry.rellockmode);
        copy.eref = entry.eref;
    });
    #[cfg(feature = "pg15")]
    copy.edit(|copy| {
        (copy.requiredPerms, copy.checkAsUser, copy.selectedCols) =
            (_check.requiredPerms, _check.checkAsUser, _check.selectedCols);
    });
    #[cfg(not(feature = "pg15"))]
    copy.edit(|copy| copy.perminfoindex = entry.perminfoindex);
    move_privilege_check(query, copy, target);
    let entries = list_of(target.range_table().into_iter().chain([copy.deep_copy()]));
    target.edit(|target| target.rtable = entries);
}

/// From 18 a NOT NULL constraint may be NOT VALID.
///
/// # Safety
/// `columns` is an open table's, and has a column at `index`.
pub unsafe fn has_valid_not_null(columns: pg_sys::TupleDesc, index: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(feature = "pg18")]
        return (*(*columns).compact_attrs.as_ptr().add(index)).attnullability as u8 == pg_sys::ATTNULLABLE_VALID;
        #[cfg(not(feature = "pg18"))]
        return (*(*columns).attrs.as_ptr().add(index)).attnotnull;
    }
}

/// From 18 a generated column may be computed each time that it is read.
///
/// # Safety
/// `columns` is an open table's.
pub unsafe fn lists_virtual_column(_columns: pg_sys::TupleDesc) -> bool {
    #[cfg(feature = "pg18")]
    // SAFETY: the caller's promise. A descriptor's constraints are null or live.
    return unsafe { (*_columns).constr.as_ref() }.is_some_and(|constraints| constraints.has_generated_virtual);
    #[cfg(not(feature = "pg18"))]
    return false;
}

/// Whether the node reads the row that the statement is changing in a way that a plain column does not: `merge_action()`
/// from 17, and OLD and NEW from 18.
pub fn reads_changed_row(node: Node) -> bool {
    match node.tag() {
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        pg_sys::NodeTag::T_MergeSupportFunc => true,
        #[cfg(feature = "pg18")]
        pg_sys::NodeTag::T_ReturningExpr => true,
        #[cfg(feature = "pg18")]
        pg_sys::NodeTag::T_Var => {
            let default = pg_sys::VarReturningType::VAR_RETURNING_DEFAULT;
            node.cast::<pg_sys::Var>().is_some_and(|column| column.varreturningtype != default)
        }
        _ => false,
    }
}

/// Keeps the check of `entry`, a copy of one of `query`'s, now that it is to be an entry of `target`.
pub fn move_privilege_check(query: Node<Query>, entry: Node<RangeTblEntry>, target: Node<Query>) {
    #[cfg(feature = "pg15")]
    let _ = (query, entry, target);
    #[cfg(not(feature = "pg15"))]
    if let Some(check) = permissions(query, entry) {
        // SAFETY: the field lists permission nodes.
        let checks: Vec<_> = unsafe { members(target.rteperminfos) }.chain([check.deep_copy()]).collect();
        entry.edit(|entry| entry.perminfoindex = checks.len() as pg_sys::Index);
        target.edit(|target| target.rteperminfos = list_of(checks));
    }
}

/// On 15, the check on a view's own name rides in its body, on the first of two entries for the view.
pub fn own_entry_of_view(body: Node<Query>) -> Option<Node<RangeTblEntry>> {
    let [old, new, ..] = body.range_table()[..] else { return None };
    let is_pair = old.relkind as u8 == pg_sys::RELKIND_VIEW && old.relid == new.relid && !old.inFromCl && !new.inFromCl;
    let is_view = body.commandType == pg_sys::CmdType::CMD_SELECT && privilege_check(body, new).is_none();
    (cfg!(feature = "pg15") && is_pair && is_view).then_some(old)
}

/// The view whose body the rewriter has put into this entry.
pub fn expanded_view(entry: Node<RangeTblEntry>) -> Option<pg_sys::Oid> {
    let body = entry.query()?;
    // On 15 the view's own entry comes first in its body.
    let view =
        if cfg!(feature = "pg15") { *body.range_table().first().filter(|first| !first.inFromCl)? } else { entry };
    (view.relkind as u8 == pg_sys::RELKIND_VIEW && view.relid != pg_sys::InvalidOid).then_some(view.relid)
}

/// A raw `ExecutorRun` for all rows.
///
/// # Safety
/// `run` has been started, and no destructor lies between this call and the nearest error handler.
pub unsafe fn run_to_end(run: *mut pg_sys::QueryDesc) {
    unsafe extern "C-unwind" {
        fn ExecutorRun(
            run: *mut pg_sys::QueryDesc,
            direction: c_int,
            count: u64,
            #[cfg(not(feature = "pg18"))] once: bool,
        );
    }
    // SAFETY: the caller's promise.
    unsafe {
        ExecutorRun(
            run,
            pg_sys::ScanDirection::ForwardScanDirection,
            0,
            #[cfg(not(feature = "pg18"))]
            true,
        );
    }
}

/// Where a built-in setting's value came from.
pub fn setting_source(name: &std::ffi::CStr) -> Option<pg_sys::GucSource::Type> {
    // SAFETY: the server's records of its settings are never freed, and each has a name.
    unsafe {
        #[cfg(feature = "pg15")]
        let (all, count) = (pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions());
        #[cfg(not(feature = "pg15"))]
        let mut count = 0;
        #[cfg(not(feature = "pg15"))]
        let all = pg_sys::get_guc_variables(&raw mut count);
        let mut settings = std::slice::from_raw_parts(all, count as usize).iter().map(|&setting| &*setting);
        settings.find(|setting| std::ffi::CStr::from_ptr(setting.name) == name).map(|setting| setting.source)
    }
}
