//! Runs a node's child plan and its expressions.
//!
//! The per-row functions make raw calls, out of which an error jumps. Call them inside [`protect`], or where no frame
//! up to the nearest [`crate::pg::ffi::errors::boundary`] has a value to drop.

use std::ffi::c_int;

use pgrx::pg_sys::{self, CustomScanState, Datum, ExprContext, ExprState, PlanState, TupleTableSlot};

use crate::pg::ffi::compat::shared_cte::PROJECTION_HAS_VALUE;
use crate::pg::ffi::errors::protect;
use crate::pg::ffi::memory::in_context;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::raw::{ExecEndNode, ExecInitExpr, ExecInitNode, ExecReScan, MemoryContextReset};

/// A running child plan. It lives as long as the query.
#[derive(Clone, Copy)]
pub struct Child(*mut PlanState);

impl Child {
    /// Starts the plan on the node's `lefttree`. The executor passes changed parameters on to that child by itself,
    /// and EXPLAIN shows it.
    pub fn begin_outer(node: Node<CustomScanState>, flags: c_int) -> Self {
        // SAFETY: the node is being started, so its plan and its executor state are set.
        let state = unsafe { protect(|| ExecInitNode((*node.ss.ps.plan).lefttree, node.ss.ps.state, flags)) };
        node.edit(|node| node.ss.ps.lefttree = state);
        Self(state)
    }

    pub fn state(self) -> *mut PlanState {
        self.0
    }

    /// `ExecProcNode`. The slot is valid until the next call.
    ///
    /// # Safety
    /// A raw call: see the module's comment.
    #[inline]
    pub unsafe fn next(self) -> Option<*mut TupleTableSlot> {
        // SAFETY: the child has been started, and the caller allows the jump.
        unsafe {
            if self.parameters_changed() {
                ExecReScan(self.0);
            }
            let slot = (*self.0).ExecProcNode?(self.0);
            (!slot.is_null() && u32::from((*slot).tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0).then_some(slot)
        }
    }

    /// Whether a parameter that the child reads has changed since its last rescan.
    #[inline]
    pub fn parameters_changed(self) -> bool {
        // SAFETY: the child has been started.
        unsafe { !(*self.0).chgParam.is_null() }
    }

    /// Restarts the child. If parameters have changed, [`Self::next`] does that instead, as `ExecProcNode` would.
    pub fn rescan(self) {
        if !self.parameters_changed() {
            self.rescan_now();
        }
    }

    pub fn rescan_now(self) {
        // SAFETY: the child has been started, and the closure has nothing to drop.
        unsafe { protect(|| ExecReScan(self.0)) }
    }

    pub fn end(self) {
        // SAFETY: the child has been started, and the closure has nothing to drop.
        unsafe { protect(|| ExecEndNode(self.0)) }
    }
}

/// A compiled expression. It lives as long as the query.
#[derive(Clone, Copy)]
pub struct Expression(*mut ExprState);

impl Expression {
    /// Compiles one of the node's expressions. Call it while the node starts.
    pub fn compile(node: Node<CustomScanState>, expression: Node) -> Self {
        // SAFETY: the expression is well formed, and the closure has nothing to drop.
        Self(unsafe { protect(|| ExecInitExpr(expression.as_ptr(), node.as_ptr())) })
    }

    /// `ExecEvalExprSwitchContext`: the value, in the context's per-tuple memory, or `None` for NULL.
    ///
    /// # Safety
    /// A raw call: see the module's comment. `context` is live and holds the rows that the expression reads.
    #[inline]
    pub unsafe fn evaluate(self, context: *mut ExprContext) -> Option<Datum> {
        let mut is_null = false;
        // SAFETY: the context holds the expression's input rows, and a scalar expression expects a null flag.
        unsafe { self.run(context, &raw mut is_null) }.filter(|_| !is_null)
    }

    /// # Safety
    /// As for [`Self::evaluate`], and `is_null` is what this kind of expression expects.
    #[inline]
    unsafe fn run(self, context: *mut ExprContext, is_null: *mut bool) -> Option<Datum> {
        // SAFETY: the executor compiled the expression, and the context is live and holds its input rows.
        unsafe {
            let function = (*self.0).evalfunc?;
            Some(in_row_memory(context, || function(self.0, context, is_null)))
        }
    }
}

/// A compiled list of conditions, which may be empty.
#[derive(Clone, Copy)]
pub struct Qual(*mut ExprState);

impl Qual {
    /// The plan's own `qual`, which the executor has compiled.
    pub fn of(node: Node<CustomScanState>) -> Self {
        Self(node.ss.ps.qual)
    }

    /// `ExecQual`.
    ///
    /// # Safety
    /// As for [`Expression::evaluate`].
    #[inline]
    pub unsafe fn passes(self, context: *mut ExprContext) -> bool {
        // SAFETY: the context holds the rows that the conditions read.
        self.0.is_null() || unsafe { Expression(self.0).evaluate(context) }.is_some_and(|value| value.value() != 0)
    }
}

/// Runs `call` with the context's per-tuple memory as the current memory context.
///
/// # Safety
/// `context` is live.
#[inline(always)]
pub unsafe fn in_row_memory<R>(context: *mut ExprContext, call: impl FnOnce() -> R) -> R {
    // SAFETY: `context` is live, and so is its per-tuple memory.
    in_context(unsafe { (*context).ecxt_per_tuple_memory }, call)
}

/// `ResetExprContext`: frees what expressions allocated for the last row.
///
/// # Safety
/// `context` is live, and nothing in its per-tuple memory is used again.
#[inline]
pub unsafe fn reset_row_memory(context: *mut ExprContext) {
    // SAFETY: the context is live, and its per-tuple data is no longer in use. Resetting raises no error.
    unsafe { MemoryContextReset((*context).ecxt_per_tuple_memory) }
}

/// Applies the node's projection to the rows in its expression context, or returns `row` if it needs none.
///
/// # Safety
/// A raw call: see the module's comment. The node's expression context holds `row` as its scan tuple.
#[inline]
pub unsafe fn project(node: Node<CustomScanState>, row: *mut TupleTableSlot) -> *mut TupleTableSlot {
    let projection = node.ss.ps.ps_ProjInfo;
    // SAFETY: the projection reads the node's expression context, which holds `row`.
    if projection.is_null() { row } else { unsafe { apply_projection(projection) } }
}

/// `ExecProject`.
///
/// # Safety
/// A raw call: see the module's comment. The projection's expression context holds the rows that it reads.
#[inline]
pub unsafe fn apply_projection(projection: *mut pg_sys::ProjectionInfo) -> *mut TupleTableSlot {
    // SAFETY: the executor built the projection over a virtual result slot.
    unsafe {
        let result = (*projection).pi_state.resultslot;
        clear_slot(result);
        let mut unused = false;
        let is_null = if PROJECTION_HAS_VALUE { &raw mut unused } else { std::ptr::null_mut() };
        Expression(&raw mut (*projection).pi_state).run((*projection).pi_exprContext, is_null);
        mark_filled(result);
        result
    }
}

/// `ExecClearTuple`.
///
/// # Safety
/// `slot` is live.
#[inline]
pub unsafe fn clear_slot(slot: *mut TupleTableSlot) {
    // SAFETY: a live slot has an operations table. Clearing raises no error.
    unsafe {
        if let Some(clear) = (*(*slot).tts_ops).clear {
            clear(slot);
        }
    }
}

/// `ExecStoreVirtualTuple`.
///
/// # Safety
/// `slot` is a cleared virtual slot whose values and null flags have all been set.
#[inline]
pub unsafe fn mark_filled(slot: *mut TupleTableSlot) {
    // SAFETY: the slot is live, and all of its values have been set.
    unsafe {
        (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        (*slot).tts_nvalid = (*(*slot).tts_tupleDescriptor).natts as _;
    }
}
