//! The node's output row, and the bound that is evaluated over it.
//!
//! The executor's projection is not used: output columns are the child's, by position. A projection would match them
//! by their expressions, and so merge two calls of one volatile function.

use pgrx::pg_sys::{CustomScanState, ExprContext, TupleTableSlot};

use super::bound::CompiledBound;
use super::row::Fields;
use crate::pg::node::Node;
use crate::pg::scan::child::{clear_slot, mark_filled};

pub struct Output {
    slot: *mut TupleTableSlot,
    context: *mut ExprContext,
    pub bound: CompiledBound,
}

impl Output {
    pub fn new(node: Node<CustomScanState>, bound: CompiledBound) -> Self {
        Self { slot: node.ss.ss_ScanTupleSlot, context: node.ss.ps.ps_ExprContext, bound }
    }

    #[inline]
    pub fn fields(&self) -> Fields {
        // SAFETY: the slot lives as long as the node.
        unsafe { Fields::of(self.slot) }
    }

    /// # Safety
    /// Every field has been set.
    #[inline]
    pub unsafe fn finish(&self) -> *mut TupleTableSlot {
        // SAFETY: the slot is virtual, so clearing frees only a copy that a parent had it make of the last row.
        unsafe {
            clear_slot(self.slot);
            mark_filled(self.slot);
        }
        self.slot
    }

    /// # Safety
    /// The output holds a row.
    pub unsafe fn bound(&self) -> Option<u64> {
        // SAFETY: the caller's promise, and the context is the node's.
        unsafe {
            (*self.context).ecxt_scantuple = self.slot;
            self.bound.evaluate(self.context)
        }
    }
}
