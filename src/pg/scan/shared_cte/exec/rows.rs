//! Moves rows between slots and the index, and hashes their keys.
//!
//! The unsafe functions make raw calls, as those of [`child`] do.

use std::ffi::c_int;

use pgrx::pg_sys::{self, CustomScanState, ExprContext, FmgrInfo, Oid, OpExpr, TupleTableSlot};

use crate::algo::allocation::resize;
use crate::algo::keyed_index::{KeyedIndex, combine_hashes};
use crate::pg::ffi::compat::shared_cte::copy_minimal_tuple;
use crate::pg::ffi::lsyscache;
use crate::pg::ffi::node::Node;
use crate::pg::ffi::raw::{ExecStoreMinimalTuple, FunctionCall1Coll, slot_getsomeattrs_int};
use crate::pg::ffi::temp_file::TempFileOwner;
use crate::pg::scan::child::{self, Expression, in_row_memory};

pub type Index = KeyedIndex<TempFileOwner>;

struct KeyColumn {
    value: Expression,
    hash_function: FmgrInfo,
    collation: Oid,
}

/// Hashes one side of the key equalities: the operands that read the CTE's row, or those that read outer values.
#[derive(Default)]
pub struct KeyHasher(Vec<KeyColumn>);

impl KeyHasher {
    /// Adds the left or the right operand of a key. Call it while the node starts.
    pub fn add(&mut self, node: Node<CustomScanState>, equality: Node<OpExpr>, left: bool) -> Option<()> {
        let (left_function, right_function) = lsyscache::get_op_hash_functions(equality.opno)?;
        let value = Expression::compile(node, *equality.arguments().get(usize::from(!left))?);
        let mut hash_function = FmgrInfo::default();
        // SAFETY: the function exists, and what it caches goes to the query's memory.
        unsafe { pg_sys::fmgr_info(if left { left_function } else { right_function }, &raw mut hash_function) };
        self.0.push(KeyColumn { value, hash_function, collation: equality.inputcollid });
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The hash, or `None` if a value is NULL and so equals nothing.
    ///
    /// # Safety
    /// As for [`Expression::evaluate`].
    #[inline]
    pub unsafe fn hash(&mut self, context: *mut ExprContext) -> Option<u32> {
        self.0.iter_mut().try_fold(0, |earlier, column| {
            // SAFETY: the context holds the expression's inputs, and the function hashes values of the expression's
            // type.
            unsafe {
                let value = column.value.evaluate(context)?;
                let function = &raw mut column.hash_function;
                let hash = in_row_memory(context, || FunctionCall1Coll(function, column.collation, value));
                Some(combine_hashes(earlier, hash.value() as u32))
            }
        })
    }
}

/// The row in `slot` as the bytes of a minimal tuple, in the context's per-tuple memory.
///
/// # Safety
/// A raw call. `slot` holds a row, and the bytes are not used after that memory is reset.
#[inline]
pub unsafe fn flatten<'a>(slot: *mut TupleTableSlot, context: *mut ExprContext) -> &'a [u8] {
    // SAFETY: the slot holds a row, the context is live, and a minimal tuple starts with its own length.
    unsafe {
        in_row_memory(context, || copy_minimal_tuple(slot))
            .map_or(&[], |tuple| std::slice::from_raw_parts(tuple.cast(), (*tuple).t_len as usize))
    }
}

/// The node's scan slot, which its conditions and its projection read.
pub struct CurrentRow {
    pub slot: *mut TupleTableSlot,
    /// A minimal tuple slot, which deforms the row in `aligned`.
    stored: *mut TupleTableSlot,
    /// A copy of a row from the index, which does not align its rows.
    aligned: Vec<u64>,
}

impl CurrentRow {
    pub fn new(node: Node<CustomScanState>) -> Self {
        let slot = node.ss.ss_ScanTupleSlot;
        // SAFETY: the executor has made the scan slot, and owns the new one.
        let stored = unsafe {
            pg_sys::ExecInitExtraTupleSlot(
                node.ss.ps.state,
                (*slot).tts_tupleDescriptor,
                &raw const pg_sys::TTSOpsMinimalTuple,
            )
        };
        Self { slot, stored, aligned: Vec::new() }
    }

    /// Copies the datums of `source` to the scan slot. They are valid as long as `source` keeps its row.
    ///
    /// # Safety
    /// A raw call. `source` holds a row of the scan slot's type.
    #[inline]
    pub unsafe fn show(&mut self, source: *mut TupleTableSlot) {
        // SAFETY: both slots have the same columns, `source` is deformed before it is read, and the scan slot is
        // virtual.
        unsafe {
            let count = (*(*self.slot).tts_tupleDescriptor).natts;
            if c_int::from((*source).tts_nvalid) < count {
                slot_getsomeattrs_int(source, count);
            }
            child::clear_slot(self.slot);
            for column in 0..count as usize {
                *(*self.slot).tts_values.add(column) = *(*source).tts_values.add(column);
                *(*self.slot).tts_isnull.add(column) = *(*source).tts_isnull.add(column);
            }
            child::mark_filled(self.slot);
        }
    }

    /// # Safety
    /// A raw call. `bytes` are what [`flatten`] gave for a row of the scan slot's type.
    #[inline]
    pub unsafe fn show_bytes(&mut self, bytes: &[u8]) {
        if size_of_val(&self.aligned[..]) < bytes.len() {
            resize(&mut self.aligned, bytes.len().div_ceil(size_of::<u64>()));
        }
        let tuple = self.aligned.as_mut_ptr();
        // SAFETY: the buffer is large enough, aligned as a tuple must be, and unchanged until the next row.
        unsafe {
            tuple.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            self.show(ExecStoreMinimalTuple(tuple.cast(), self.stored, false));
        }
    }
}
