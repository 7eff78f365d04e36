//! One statement that a user has passed as text.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

use pgrx::PgSqlErrorCode::{
    ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_INVALID_PARAMETER_VALUE, ERRCODE_SYNTAX_ERROR, ERRCODE_UNDEFINED_PARAMETER,
};
use pgrx::pg_sys::{self, CmdType, DeclareCursorStmt, DestReceiver, ParamListInfo, PlannedStmt, Query, RawStmt};

use super::refuse;
use crate::optimizer::Settings;
use crate::pg::ffi::compat::server::run_to_end;
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::node::{Node, c_string, members};
use crate::pg::ffi::subtransaction;
use crate::pg::planning::cursor::noting_hold;
use crate::pg::planning::incumbent::{Incumbent, is_overruled};
use crate::pg::planning::next_planner::{PlannerCall, THROUGH_ALL_HOOKS};
use crate::pg::planning::pipeline::{Optimized, optimize};
use crate::pg::report::counters;
use crate::pg::report::setback::{Setback, record_fallback};
use crate::pg::rewrite::blocks::QueryBlocks;
use crate::pg::rewrite::lower::Purpose;

use crate::pg::ffi::raw::{
    ExecutorEnd, ExecutorFinish, ExecutorStart, OidInputFunctionCall, QueryRewrite, errposition, geterrposition,
    internalerrposition, internalerrquery, parse_analyze_varparams, pg_parse_query, pg_plan_query,
};

#[derive(Clone, Copy)]
pub struct Statement {
    text: *const c_char,
    /// As the parser left it. It may be a CREATE TABLE AS or a DECLARE around the query.
    pub analyzed: Node<Query>,
    /// With views, rules and row policies applied.
    pub query: Node<Query>,
    /// The cursor options with which the server would plan it.
    options: c_int,
    /// The value of each `$n`, or a NULL that the planner does not see.
    parameters: ParamListInfo,
    has_values: bool,
}

/// The values for `$1` and so on, as their types' input functions read them.
pub type Values = [Option<String>];

/// Makes an error's position point into the statement, and not into the call that passed it.
unsafe extern "C-unwind" fn point_into_statement(text: *mut c_void) {
    // SAFETY: the server calls this while it builds an error, with the text that `pointing_into` registered.
    unsafe {
        let position = geterrposition();
        if position > 0 {
            errposition(0);
            internalerrposition(position);
            internalerrquery(text.cast());
        }
    }
}

/// # Safety
/// As for [`protect`], and `text` is a live C string.
unsafe fn pointing_into<R>(text: *const c_char, call: impl FnOnce() -> R) -> R {
    // SAFETY: `protect` restores the context stack on every way out, before the callback's frame goes.
    unsafe {
        let previous = pg_sys::error_context_stack;
        let mut callback = pg_sys::ErrorContextCallback {
            previous,
            callback: Some(point_into_statement),
            arg: text.cast_mut().cast(),
        };
        protect(|| {
            pg_sys::error_context_stack = &raw mut callback;
            call()
        })
    }
}

/// Counts and logs an internal failure, as the planner hook does.
pub fn reported<T>(outcome: Result<T, Setback>) -> Result<T, Setback> {
    if let Err(Setback::Broken(cause)) = &outcome {
        record_fallback(cause);
    }
    outcome
}

impl Statement {
    /// Parses the statement, and makes the privilege checks that EXPLAIN makes. Returns its stock plan too.
    pub fn checked(sql: &str, values: Option<&Values>) -> (Self, Result<Incumbent, Setback>) {
        let mut statement = Self::parse(c_string(sql));
        values.into_iter().for_each(|values| statement.bind(values));
        let (plan, stock) = statement.plan_as_written();
        // SAFETY: the plan is finished, and the server's own receiver discards rows.
        unsafe { statement.execute(plan.as_ptr(), pg_sys::None_Receiver, pg_sys::EXEC_FLAG_EXPLAIN_ONLY) };
        (statement, stock)
    }

    pub fn stock_plan(&self) -> Result<Incumbent, Setback> {
        self.plan_as_written().1
    }

    fn plan_as_written(&self) -> (Node<PlannedStmt>, Result<Incumbent, Setback>) {
        let effort_before = counters::planning_effort();
        let plan = self.request().plan(self.anonymous_copy());
        (plan, Incumbent::new(plan, self.request().options, counters::planning_effort() - effort_before))
    }

    /// Without an id, a query is counted in no view, and `winnow.skip_query_ids` does not hold it back.
    fn anonymous_copy(&self) -> Node<Query> {
        let query = self.query.deep_copy();
        query.edit(|query| query.queryId = 0);
        query
    }

    fn bind(&mut self, values: &Values) {
        // SAFETY: `parse` made the list, with that many parameters.
        let parameters = unsafe { (*self.parameters).params.as_mut_slice((*self.parameters).numParams as usize) };
        if values.len() != parameters.len() {
            let code = if values.len() < parameters.len() {
                ERRCODE_UNDEFINED_PARAMETER
            } else {
                ERRCODE_INVALID_PARAMETER_VALUE
            };
            let hint =
                format!("The statement has {} parameters, and params has {} values.", parameters.len(), values.len());
            refuse(code, "wrong number of parameters", &hint);
        }
        // A number that the statement skips has no type.
        for (parameter, value) in parameters.iter_mut().zip(values).filter(|(it, _)| it.ptype != pg_sys::InvalidOid) {
            let (mut function, mut type_parameter) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
            let text = value.as_deref().map_or(null_mut(), c_string);
            // SAFETY: the type exists, and the closure has nothing to drop. A domain checks a NULL too.
            parameter.value = unsafe {
                pg_sys::getTypeInputInfo(parameter.ptype, &raw mut function, &raw mut type_parameter);
                protect(|| OidInputFunctionCall(function, text, type_parameter, -1))
            };
            (parameter.isnull, parameter.pflags) = (value.is_none(), pg_sys::PARAM_FLAG_CONST as _);
        }
        self.has_values = !values.is_empty();
    }

    /// Whether [`Statement::checked`] would succeed.
    pub fn is_valid(sql: &str) -> bool {
        // SAFETY: the closure makes no raw call outside `protect`.
        unsafe { subtransaction::attempt(|| Self::checked(sql, None)) }.is_some()
    }

    fn parse(text: *const c_char) -> Self {
        // SAFETY: the text lives in the current context, and each call gets what the one before returned.
        unsafe {
            let &[raw] =
                members::<RawStmt>(pointing_into(text, || pg_parse_query(text))).collect::<Vec<_>>().as_slice()
            else {
                refuse(ERRCODE_SYNTAX_ERROR, "expected exactly one statement", "Pass one query at a time.");
            };
            let (mut types, mut count) = (null_mut(), 0);
            let analyzed = pointing_into(text, || {
                parse_analyze_varparams(raw.as_ptr(), text, &raw mut types, &raw mut count, null_mut())
            });
            let inner = match (*analyzed).commandType {
                CmdType::CMD_UTILITY if (*(*analyzed).utilityStmt).type_ == pg_sys::NodeTag::T_ExplainStmt => {
                    null_mut()
                }
                CmdType::CMD_UTILITY => pg_sys::UtilityContainsQuery((*analyzed).utilityStmt),
                _ => analyzed,
            };
            let (Some(analyzed), Some(inner)) = (Node::from_ptr(analyzed), Node::from_ptr(inner)) else {
                refuse(
                    ERRCODE_FEATURE_NOT_SUPPORTED,
                    "the statement is not a query",
                    "Pass a SELECT, INSERT, UPDATE, DELETE or MERGE.",
                );
            };
            let copy = inner.deep_copy();
            let rewritten: Vec<_> = members::<Query>(protect(|| QueryRewrite(copy.as_ptr()))).collect();
            let &[query] = rewritten.as_slice() else { Self::refuse_rules() };
            if query.commandType == CmdType::CMD_UTILITY {
                Self::refuse_rules();
            }
            let parameters = pg_sys::makeParamList(count);
            for (index, parameter) in (*parameters).params.as_mut_slice(count as usize).iter_mut().enumerate() {
                *parameter =
                    pg_sys::ParamExternData { value: 0.into(), isnull: true, pflags: 0, ptype: *types.add(index) };
            }
            let declared = Node::from_ptr(analyzed.utilityStmt).and_then(Node::cast::<DeclareCursorStmt>);
            let options =
                declared.map_or(pg_sys::CURSOR_OPT_PARALLEL_OK as c_int, |it| noting_hold(it.options, || true));
            Self { text, analyzed, query, options, parameters, has_values: false }
        }
    }

    fn refuse_rules() -> ! {
        refuse(
            ERRCODE_FEATURE_NOT_SUPPORTED,
            "a rule replaces the statement or adds others to it",
            "Use EXPLAIN to see their plans.",
        )
    }

    pub fn lacks_values(&self) -> bool {
        self.has_parameters() && !self.has_values
    }

    fn has_parameters(&self) -> bool {
        // SAFETY: `parse` made the list.
        unsafe { (*self.parameters).numParams > 0 }
    }

    pub fn request(&self) -> PlannerCall {
        PlannerCall {
            text: self.text,
            options: self.options | THROUGH_ALL_HOOKS,
            values: if self.has_values { self.parameters } else { null_mut() },
            is_traced: true,
            guards_loops: false,
        }
    }

    /// What the rules make of the statement, however cheap it is.
    pub fn optimize<'a>(
        &self,
        settings: &'a Settings,
        purpose: Purpose,
        stock: &'a Incumbent,
    ) -> Result<Optimized<'a>, Setback> {
        let blocks = QueryBlocks::of(self.query).ok_or(Setback::TooLarge)?;
        let incumbent = Some(stock).filter(|_| !is_overruled(&blocks, settings));
        reported(optimize(blocks, settings, self.request(), purpose, incumbent))
    }

    /// Plans the statement through every hook, and runs it under the caller's snapshot.
    ///
    /// # Safety
    /// `receiver` is live until this returns.
    pub unsafe fn run(&self, receiver: *mut DestReceiver) {
        let (query, PlannerCall { text, options, values, .. }) = (self.anonymous_copy(), self.request());
        // SAFETY: the planner gets its own copy of the query.
        unsafe {
            self.execute(
                protect(|| pg_plan_query(query.as_ptr(), text, options & !THROUGH_ALL_HOOKS, values)),
                receiver,
                0,
            )
        }
    }

    /// # Safety
    /// `plan` is this statement's, and `receiver` is live until this returns.
    unsafe fn execute(&self, plan: *mut PlannedStmt, receiver: *mut DestReceiver, flags: u32) {
        // SAFETY: the executor's calls come in their order. After an error the transaction's abort cleans up.
        unsafe {
            let snapshot = pg_sys::GetActiveSnapshot();
            let run = pg_sys::CreateQueryDesc(
                plan,
                self.text,
                snapshot,
                null_mut(),
                receiver,
                // Citus takes an empty list for a full one.
                if self.has_parameters() { self.parameters } else { null_mut() },
                null_mut(),
                0,
            );
            protect(|| {
                ExecutorStart(run, flags as c_int);
                if flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY == 0 {
                    run_to_end(run);
                    ExecutorFinish(run);
                }
                ExecutorEnd(run);
            });
            pg_sys::FreeQueryDesc(run);
        }
    }
}
