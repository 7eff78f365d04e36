//! `inline_sql_function`: puts the body of a set-returning SQL function in its place in FROM, where the rules can see it.
//!
//! PostgreSQL does the same, but only after the planner hook has run. This mirrors `preprocess_function_rtes` in
//! prepjointree.c, and leaves all that decides to PostgreSQL's own `inline_set_returning_function`: the caller's right to
//! execute, the function's attributes, and its arguments.

use pgrx::pg_sys::{
    self, FuncExpr, PlannedStmt, PlannerGlobal, PlannerInfo, Query, RTEKind, RangeTblEntry, RangeTblFunction,
};

use super::blocks::QueryBlocks;
use crate::optimizer::report::Decline;
use crate::optimizer::rules::path_rules::INLINE_SQL_FUNCTION;
use crate::pg::catalog::expr_facts::Function;
use crate::pg::ffi::node::{Node, c_string, list_of, members};
use crate::pg::ffi::raw::{eval_const_expressions, inline_set_returning_function};
use crate::pg::ffi::subtransaction;
use crate::pg::report::setback::Setback;
use crate::pg::report::trace::{Trace, path_rule, traced};

/// How deep functions may call each other. Any below that are left to PostgreSQL.
const DEEPEST_CALL: usize = 8;

/// What inlining has done to a statement.
#[derive(Default)]
pub struct InlinedFunctions {
    pub trace: Trace,
    /// Where the planner's functions have noted what a plan depends on.
    dependencies: Option<Node<PlannerGlobal>>,
}

impl InlinedFunctions {
    pub fn were_tried(&self) -> bool {
        self.dependencies.is_some()
    }

    /// A cached plan must be made again if a function changes, or the role for which its row policies were chosen.
    pub fn add_dependencies(&self, statement: Node<PlannedStmt>) {
        let Some(noted) = self.dependencies else { return };
        // SAFETY: both fields list nodes.
        let items = list_of(unsafe { members::<pg_sys::Node>(statement.invalItems).chain(members(noted.invalItems)) });
        statement.edit(|it| (it.invalItems, it.dependsOnRole) = (items, it.dependsOnRole || noted.dependsOnRole));
    }
}

/// The set-returning SQL function that is all that the entry calls.
pub fn sql_function_of(entry: Node<RangeTblEntry>) -> Option<Function> {
    let [only] = (entry.rtekind == RTEKind::RTE_FUNCTION).then(|| entry.function_calls())?[..] else { return None };
    let call = only.cast::<RangeTblFunction>()?.call()?.cast::<FuncExpr>().filter(|call| call.funcretset)?;
    Some(Function::new(call.funcid)).filter(Function::may_be_inlined)
}

/// The blocks of a copy of the statement in which the functions are inlined, or `blocks` if it has none.
///
/// Reading a body locks its tables. So a function is left alone if the `incumbent` plan does not depend on it, as on one in
/// dead code.
pub fn inline_functions(
    blocks: QueryBlocks,
    incumbent: Option<Node<PlannedStmt>>,
    is_traced: bool,
) -> Result<(QueryBlocks, InlinedFunctions), Setback> {
    let calls = |blocks: &QueryBlocks| {
        let entries = blocks.all.iter().flat_map(|block| block.query.entries());
        let calls = entries.filter_map(|entry| Some((entry, sql_function_of(entry)?)));
        Vec::from_iter(calls.filter(|(_, function)| incumbent.is_none_or(|plan| depends_on(plan, function))))
    };
    let Some(top) = blocks.all.first().filter(|_| !calls(&blocks).is_empty()).map(|top| top.query.deep_copy()) else {
        return Ok((blocks, InlinedFunctions::default()));
    };
    let dependencies = Node::make(|_: &mut PlannerGlobal| {});
    let root = Node::make(|root: &mut PlannerInfo| (root.parse, root.glob) = (top.as_ptr(), dependencies.as_ptr()));
    let (inlined, trace) = traced(is_traced, || {
        let mut tried = Vec::new();
        for _ in 0..DEEPEST_CALL {
            let blocks = QueryBlocks::of(top)?;
            let mut new = calls(&blocks);
            new.retain(|(entry, _)| !tried.contains(entry));
            if new.is_empty() {
                return Some(blocks);
            }
            for (entry, function) in new {
                let body = path_rule(&INLINE_SQL_FUNCTION, || function.name().to_owned(), || body_of(root, entry));
                body.into_iter().for_each(|body| make_subquery(entry, body));
                tried.push(entry);
            }
        }
        QueryBlocks::of(top)
    });
    Ok((inlined.ok_or(Setback::TooLarge)?, InlinedFunctions { trace, dependencies: Some(dependencies) }))
}

/// This mirrors `record_plan_function_dependency` in setrefs.c.
fn depends_on(plan: Node<PlannedStmt>, function: &Function) -> bool {
    let (cache, none) = (pg_sys::SysCacheIdentifier::PROCOID as i32, pg_sys::Datum::null());
    // SAFETY: the cache has one key, and the field lists such items.
    unsafe {
        let hash = pg_sys::GetSysCacheHashValue(cache, function.oid.into(), none, none, none);
        members::<pg_sys::PlanInvalItem>(plan.invalItems).any(|item| (item.cacheId, item.hashValue) == (cache, hash))
    }
}

fn body_of(root: Node<PlannerInfo>, entry: Node<RangeTblEntry>) -> Result<Node<Query>, Decline> {
    let (root, call) = (root.as_ptr(), entry.deep_copy().as_ptr::<RangeTblEntry>());
    // SAFETY: the two calls read only `glob` of the root, and the closure has nothing to drop. Folding the constants
    // also fills in default and named arguments. It can raise an error in a part that stock's plan never reaches.
    let body = unsafe {
        let inline = || {
            (*call).functions = eval_const_expressions(root, (*call).functions.cast()).cast();
            inline_set_returning_function(root, call)
        };
        subtransaction::attempt(inline).and_then(|body| Node::from_ptr(body)).ok_or(Decline::NotInlined)?
    };
    // The planner decides by a function's declared volatility whether to inline a CTE around it.
    // SAFETY: the query is well formed.
    if unsafe { pg_sys::contain_volatile_functions(body.as_ptr()) } { Err(Decline::Volatile) } else { Ok(body) }
}

/// `functions` stays, as it does in the planner, since it tells `makeWholeRowVar` the type of a row.
fn make_subquery(entry: Node<RangeTblEntry>, body: Node<Query>) {
    let Some(names) = entry.names() else { return };
    // A deparser needs the subquery to have the entry's column names, and cannot spell the empty one of a dropped column.
    for (name, result) in names.columns().into_iter().zip(body.results()) {
        let is_dropped = name.is_empty_string();
        // SAFETY: an alias lists String nodes, and this one belongs to our copy of the statement.
        let text = unsafe { &mut (*name.as_ptr::<pg_sys::String>()).sval };
        if is_dropped {
            *text = c_string("dropped");
        }
        result.edit(|result| result.resname = *text);
    }
    entry.edit(|entry| {
        (entry.rtekind, entry.subquery) = (RTEKind::RTE_SUBQUERY, body.as_ptr());
        entry.alias = names.deep_copy().as_ptr();
    });
}
