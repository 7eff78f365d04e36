//! Reads variable-length values, and calls the server's functions on a row's behalf.

use std::ffi::c_int;

use pgrx::pg_sys::{self, Datum, ExprContext, TupleTableSlot, varlena};
use pgrx::varlena::{varatt_is_1b, varatt_is_1b_e, varatt_is_4b_u, varsize_1b, varsize_4b};

use crate::pg::ffi::errors::protect;
use crate::pg::ffi::raw::{pg_detoast_datum_packed, slot_getsomeattrs_int};
use crate::pg::scan::child::{in_row_memory, reset_row_memory};

/// An expression context's per-tuple memory, which is reset before each row is read.
#[derive(Clone, Copy)]
pub struct Scratch(*mut ExprContext);

impl Scratch {
    /// # Safety
    /// `context` outlives the value, and nothing else keeps data in its per-tuple memory from one row to the next.
    pub unsafe fn new(context: *mut ExprContext) -> Self {
        Self(context)
    }

    /// Makes a protected raw call that allocates in this memory.
    ///
    /// # Safety
    /// As for [`protect`].
    #[inline(never)]
    pub unsafe fn call<R>(self, call: impl FnOnce() -> R) -> R {
        // SAFETY: the context is live, as `new` requires, and `call` holds no destructor.
        unsafe { protect(|| in_row_memory(self.0, call)) }
    }

    /// # Safety
    /// Nothing allocated here is used again.
    #[inline]
    pub unsafe fn reset(self) {
        // SAFETY: the context is live, as `new` requires, and nothing in its per-tuple memory is used again.
        unsafe {
            if !(*(*self.0).ecxt_per_tuple_memory).isReset {
                reset_row_memory(self.0);
            }
        }
    }

    /// A copy that is neither compressed nor out of line.
    ///
    /// # Safety
    /// `value` is a live variable-length value.
    #[cold]
    pub unsafe fn detoast(self, value: *mut varlena) -> *mut varlena {
        // SAFETY: `value` is a live varlena, and the closure has nothing to drop.
        unsafe { self.call(|| pg_detoast_datum_packed(value)) }
    }

    /// The data of a varlena, without its header. It is detoasted if necessary.
    ///
    /// # Safety
    /// As for [`Self::detoast`]. The slice lives as long as both the value and this row's memory.
    #[inline(always)]
    pub unsafe fn contents<'a>(self, value: Datum) -> &'a [u8] {
        // SAFETY: a plain value's header gives its size.
        unsafe {
            let mut value = value.cast_mut_ptr::<varlena>();
            if varatt_is_1b_e(value) || !(varatt_is_1b(value) || varatt_is_4b_u(value)) {
                value = self.detoast(value);
            }
            let (header, size) = if varatt_is_1b(value) { (1, varsize_1b(value)) } else { (4, varsize_4b(value)) };
            std::slice::from_raw_parts(value.cast::<u8>().add(header), size - header)
        }
    }
}

/// `slot_getsomeattrs`: makes the slot's first `columns` values readable.
///
/// # Safety
/// A raw call, as in [`crate::pg::scan::child`]. The slot holds a row with that many columns.
#[inline]
pub unsafe fn deform(slot: *mut TupleTableSlot, columns: usize) {
    // SAFETY: the slot holds a row with at least that many columns.
    unsafe {
        if ((*slot).tts_nvalid as usize) < columns {
            slot_getsomeattrs_int(slot, columns as c_int);
        }
    }
}

/// An array's element type, and its elements that are not NULL, in the current memory context.
///
/// # Safety
/// `array` is a live array, and the slice is used only while it and that context are.
pub unsafe fn array_elements<'a>(array: Datum) -> (pg_sys::Oid, &'a mut [Datum]) {
    let (mut length, mut by_value, mut alignment) = (0, false, 0);
    let (mut values, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
    // SAFETY: `array` is a live array, and `deconstruct_array` allocates `count` values and null flags.
    unsafe {
        let array = pg_sys::pg_detoast_datum(array.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
        let element = (*array).elemtype;
        pg_sys::get_typlenbyvalalign(element, &raw mut length, &raw mut by_value, &raw mut alignment);
        let (into_values, into_nulls, into_count) = (&raw mut values, &raw mut nulls, &raw mut count);
        pg_sys::deconstruct_array(
            array,
            element,
            length.into(),
            by_value,
            alignment,
            into_values,
            into_nulls,
            into_count,
        );
        let mut kept = 0;
        for index in (0..count as usize).filter(|index| !*nulls.add(*index)) {
            *values.add(kept) = *values.add(index);
            kept += 1;
        }
        (element, std::slice::from_raw_parts_mut(values, kept))
    }
}
