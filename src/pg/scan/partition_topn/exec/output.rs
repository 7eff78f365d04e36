//! The node's output row, and the bound that is evaluated over it.
//!
//! The output columns are the child's, by position. A projection would match columns by their expressions, and so
//! merge two calls of one volatile function. Only the exact strategy projects, where it stands for a WindowAgg.

use pgrx::pg_sys::{self, CustomScanState, ExprContext, TupleTableSlot};

use crate::pg::ffi::node::Node;
use crate::pg::scan::child::{Child, clear_slot, mark_filled};
use crate::pg::scan::partition_topn::bound::CompiledBound;
use crate::pg::scan::tuple::datum::deform;
use crate::pg::scan::tuple::row::Fields;

pub struct OutputSlot {
    slot: *mut TupleTableSlot,
    context: *mut ExprContext,
    /// The position of each output column in the child's rows, and how many of the child's columns to deform for them.
    sources: Vec<usize>,
    reach: usize,
    pub bound: CompiledBound,
}

impl OutputSlot {
    pub fn new(node: Node<CustomScanState>, sources: Vec<usize>, bound: CompiledBound) -> Self {
        let reach = sources.iter().max().map_or(0, |last| last + 1);
        Self { slot: node.ss.ss_ScanTupleSlot, context: node.ss.ps.ps_ExprContext, sources, reach, bound }
    }

    #[inline]
    pub fn fields(&self) -> Fields {
        // SAFETY: the slot lives as long as the node.
        unsafe { Fields::of(self.slot) }
    }

    /// Sets the fields that the child supplies.
    ///
    /// # Safety
    /// A raw call, as in [`crate::pg::scan::child`]. The slot holds a row like the child's.
    #[inline]
    pub unsafe fn copy_from(&self, row: *mut TupleTableSlot) {
        // SAFETY: `row` is deformed as far as the last source.
        unsafe {
            deform(row, self.reach);
            self.copy_fields(Fields::of(row));
        }
    }

    /// # Safety
    /// `from` is a row of the child, in which every column that the output copies is readable.
    #[inline]
    pub unsafe fn copy_fields(&self, from: Fields) {
        let to = self.fields();
        // SAFETY: the output has a column for each source.
        self.sources.iter().enumerate().for_each(|(position, source)| unsafe { to.set(position, from.get(*source)) });
    }

    /// Sets the columns after the child's.
    ///
    /// # Safety
    /// The output has a `bigint` column for each rank.
    #[inline]
    pub unsafe fn set_ranks(&self, ranks: impl Iterator<Item = u64>) {
        let to = self.fields();
        // SAFETY: the output has those columns.
        (self.sources.len()..).zip(ranks).for_each(|(position, rank)| unsafe { to.set(position, Some(rank.into())) });
    }

    /// Sets the weight, which is the last column.
    #[inline]
    pub fn set_weight(&self, weight: u64) {
        // SAFETY: the slot is live, and has a place for each column of its descriptor.
        unsafe {
            if let Some(last) = ((*(*self.slot).tts_tupleDescriptor).natts as usize).checked_sub(1) {
                self.fields().set(last, Some((weight as i32).into()));
            }
        }
    }

    /// Marks the output slot as filled, and returns it.
    ///
    /// # Safety
    /// Every field has been set.
    #[inline]
    pub unsafe fn finish(&self) -> *mut TupleTableSlot {
        // SAFETY: the slot is virtual, so clearing frees only a copy that a parent made by materializing the previous
        // row.
        unsafe {
            clear_slot(self.slot);
            mark_filled(self.slot);
        }
        self.slot
    }

    /// Evaluates the bound.
    ///
    /// # Safety
    /// The output holds a row, or the bound reads none of its columns.
    pub unsafe fn bound(&self) -> Option<u64> {
        // SAFETY: the context is the node's, and its scan slot is set to the output, which holds a row.
        unsafe {
            (*self.context).ecxt_scantuple = self.slot;
            self.bound.evaluate(self.context)
        }
    }
}

/// Tells the node's parent to expect the kind of slot that the child returns. Call it while the node starts.
pub fn return_child_slots(node: Node<CustomScanState>, child: Child) {
    let mut fixed = false;
    // SAFETY: the child has been started.
    let kind = unsafe { pg_sys::ExecGetResultSlotOps(child.state(), &raw mut fixed) };
    node.edit(|node| {
        let state = &mut node.ss.ps;
        (state.resultops, state.resultopsfixed, state.resultopsset) = (kind, fixed, true);
    });
}
