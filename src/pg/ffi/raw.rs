//! The C functions that pg_winnow declares by hand. Those whose signature depends on the version are in `compat`.
//!
//! A call through `pg_sys` costs a `sigsetjmp`, and keeps only part of an error. A call to one of these declarations
//! is a *raw call*: an error `longjmp`s out of it, whole. See [`super::errors`] for where that is allowed.

use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::{
    self, BufFile, Datum, EState, ErrorData, EstimationInfo, Expr, ExprState, File, FileSet, FmgrInfo, IndexOptInfo,
    IndexPath, IndexScanDesc, JoinType, LOCKMODE, List, MemoryContext, MinimalTuple, Node, Oid, ParamListInfo,
    ParamPathInfo, Plan, PlanState, PlannedStmt, PlannerInfo, Query, QueryDesc, QueryEnvironment, RangeTblEntry,
    RawStmt, RelOptInfo, Relids, ScanDirection, ScanKey, SortSupport, SpecialJoinInfo, TupleTableSlot, off_t, varlena,
};

/// Declares C functions, and fails to compile unless `pg_sys`, which is generated from the server's headers, gives each
/// the same signature.
macro_rules! checked_externs {
    ($($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        unsafe extern "C-unwind" {
            $($(#[$attribute])* pub fn $name($($argument: $type),*) $(-> $result)?;)*
        }
        $(const _: unsafe fn($($type),*) $(-> $result)? = pg_sys::$name;)*
    };
}

// The planner. These can run a user's code: selectivity estimators, and functions that get folded.
checked_externs! {
    fn planner(query: *mut Query, text: *const c_char, options: c_int, values: ParamListInfo) -> *mut PlannedStmt;
    fn standard_planner(
        query: *mut Query,
        text: *const c_char,
        options: c_int,
        values: ParamListInfo,
    ) -> *mut PlannedStmt;
    fn expression_planner(expression: *mut Expr) -> *mut Expr;
    fn eval_const_expressions(root: *mut PlannerInfo, node: *mut Node) -> *mut Node;
    fn inline_set_returning_function(root: *mut PlannerInfo, entry: *mut RangeTblEntry) -> *mut Query;
    fn evaluate_expr(expression: *mut Expr, of_type: Oid, modifier: i32, collation: Oid) -> *mut Expr;
    fn clauselist_selectivity(
        root: *mut PlannerInfo,
        clauses: *mut List,
        table: c_int,
        join: JoinType::Type,
        info: *mut SpecialJoinInfo,
    ) -> f64;
    fn estimate_num_groups(
        root: *mut PlannerInfo,
        keys: *mut List,
        rows: f64,
        set: *mut *mut List,
        info: *mut EstimationInfo,
    ) -> f64;
    fn get_baserel_parampathinfo(root: *mut PlannerInfo, rel: *mut RelOptInfo, outer: Relids) -> *mut ParamPathInfo;
    fn set_cte_size_estimates(root: *mut PlannerInfo, rel: *mut RelOptInfo, rows: f64);
    fn create_index_paths(root: *mut PlannerInfo, rel: *mut RelOptInfo);
    fn create_index_path(
        root: *mut PlannerInfo,
        index: *mut IndexOptInfo,
        clauses: *mut List,
        order_by: *mut List,
        order_by_columns: *mut List,
        order: *mut List,
        direction: ScanDirection::Type,
        index_only: bool,
        required_outer: Relids,
        loops: f64,
        partial: bool,
    ) -> *mut IndexPath;
    fn deparse_expression(node: *mut Node, context: *mut List, prefix: bool, implicit: bool) -> *mut c_char;
}

// The executor. These run a child plan or a user's code, or are called for each row.
checked_externs! {
    fn standard_ExecutorStart(run: *mut QueryDesc, flags: c_int);
    fn standard_ExecutorEnd(run: *mut QueryDesc);
    fn ExecInitNode(plan: *mut Plan, estate: *mut EState, flags: c_int) -> *mut PlanState;
    fn ExecReScan(state: *mut PlanState);
    fn ExecEndNode(state: *mut PlanState);
    fn ExecInitExpr(expression: *mut Expr, parent: *mut PlanState) -> *mut ExprState;
    fn ExecStoreMinimalTuple(tuple: MinimalTuple, slot: *mut TupleTableSlot, free: bool) -> *mut TupleTableSlot;
    fn slot_getsomeattrs_int(slot: *mut TupleTableSlot, count: c_int);
    fn index_rescan(scan: IndexScanDesc, keys: ScanKey, count: c_int, order_by: ScanKey, order_count: c_int);
    fn FunctionCall1Coll(function: *mut FmgrInfo, collation: Oid, argument: Datum) -> Datum;
    fn PrepareSortSupportFromOrderingOp(operator: Oid, support: SortSupport);
    fn pg_detoast_datum_packed(value: *mut varlena) -> *mut varlena;
    fn MemoryContextReset(context: MemoryContext);
    fn ProcessInterrupts();
    fn check_stack_depth();
}

// Temporary files.
checked_externs! {
    fn BufFileCreateTemp(between_transactions: bool) -> *mut BufFile;
    fn BufFileClose(file: *mut BufFile);
    fn BufFileRead(file: *mut BufFile, into: *mut c_void, size: usize) -> usize;
    fn BufFileSeek(file: *mut BufFile, segment: c_int, offset: off_t, whence: c_int) -> c_int;
    fn PrepareTempTablespaces();
    fn OpenTemporaryFile(between_transactions: bool) -> File;
    fn FileSetCreate(set: *mut FileSet, name: *const c_char) -> File;
    fn FileSetOpen(set: *mut FileSet, name: *const c_char, mode: c_int) -> File;
    fn FileClose(file: File);
}

// The SQL functions, which parse, plan and run a user's statement.
checked_externs! {
    fn pg_parse_query(text: *const c_char) -> *mut List;
    fn parse_analyze_varparams(
        raw: *mut RawStmt,
        text: *const c_char,
        types: *mut *mut Oid,
        count: *mut c_int,
        environment: *mut QueryEnvironment,
    ) -> *mut Query;
    fn QueryRewrite(query: *mut Query) -> *mut List;
    fn pg_plan_query(query: *mut Query, text: *const c_char, options: c_int, values: ParamListInfo) -> *mut PlannedStmt;
    fn ExecutorStart(run: *mut QueryDesc, flags: c_int);
    fn ExecutorFinish(run: *mut QueryDesc);
    fn ExecutorEnd(run: *mut QueryDesc);
    fn pg_get_querydef(query: *mut Query, pretty: bool) -> *mut c_char;
    fn OidInputFunctionCall(function: Oid, text: *mut c_char, type_parameter: Oid, modifier: i32) -> Datum;
    fn OidOutputFunctionCall(function: Oid, value: Datum) -> *mut c_char;
    fn geterrposition() -> c_int;
    fn errposition(position: c_int) -> c_int;
    fn internalerrposition(position: c_int) -> c_int;
    fn internalerrquery(text: *const c_char) -> c_int;
}

/// Room for the struct of storage/barrier.h, which has some 40 bytes. Only the server reads its fields.
#[repr(C)]
pub struct Barrier([u64; 16]);

// The compiler cannot check these. Compare them with the named headers when porting to a new version.
unsafe extern "C-unwind" {
    // utils/elog.h. `pg_sys` lacks all but the last, and does not know that it never returns.
    pub fn errstart(level: c_int, domain: *const c_char) -> bool;
    pub fn errcode(code: c_int) -> c_int;
    pub fn errmsg(format: *const c_char, ...) -> c_int;
    pub fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
    pub fn ReThrowError(error: *mut ErrorData) -> !;
    /// The linker's name for the server's own `CopyErrorData`: see [`super::error_copies`].
    pub fn __real_CopyErrorData() -> *mut ErrorData;

    // port.h. It is variadic.
    pub fn pg_snprintf(text: *mut c_char, size: usize, format: *const c_char, ...) -> c_int;

    // storage/buffile.h. The pointer is not `const` in PostgreSQL 15.
    pub fn BufFileWrite(file: *mut BufFile, from: *const c_void, size: usize);

    // storage/barrier.h, which `pg_sys` lacks.
    pub fn BarrierInit(barrier: *mut Barrier, participants: c_int);
    pub fn BarrierAttach(barrier: *mut Barrier) -> c_int;
    pub fn BarrierArriveAndWait(barrier: *mut Barrier, wait_event: u32) -> bool;
    pub fn BarrierDetach(barrier: *mut Barrier) -> bool;

    // utils/datum.h and catalog/pg_inherits.h, which `pg_sys` lacks.
    pub fn datum_image_hash(value: Datum, by_value: bool, length: i32) -> u32;
    pub fn has_subclass(table: Oid) -> bool;
    pub fn find_all_inheritors(table: Oid, lock: LOCKMODE, parents: *mut *mut List) -> *mut List;
}
