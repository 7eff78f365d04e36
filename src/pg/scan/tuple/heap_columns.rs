//! Reads chosen columns out of a heap tuple. It mirrors `heap_deform_tuple`, but works the offsets out beforehand, and
//! stores only the columns that are wanted.

use pgrx::pg_sys::{self, Datum, HeapTupleHeaderData, TupleDesc};
use pgrx::varlena::varsize_any;

use super::row::Fields;

/// Where a column that is only stepped over goes.
const UNWANTED: usize = usize::MAX;

#[derive(Clone, Copy)]
struct Attribute {
    /// `attlen`: -1 for a varlena. A table has no C strings.
    length: i16,
    by_value: bool,
    /// Its alignment, less one.
    padding: usize,
    /// Its position in the output, or [`UNWANTED`].
    target: usize,
    /// Its value in a tuple that was stored before the column was added.
    missing: Option<Datum>,
}

pub struct HeapColumns {
    /// The table's attributes, as far as the last one that is wanted.
    attributes: Vec<Attribute>,
    /// The first `fixed` attributes have fixed lengths. So unless one is NULL, the wanted ones have these offsets.
    fixed: usize,
    offsets: Vec<(usize, Attribute)>,
    fixed_end: usize,
    /// The bits that those attributes have in each byte of the null bitmap.
    fixed_bits: Vec<u8>,
}

impl HeapColumns {
    /// `wanted` has different attributes, by their index from 0, each with its position in the output.
    ///
    /// # Safety
    /// `table` describes a table that has those attributes, and outlives the value.
    pub unsafe fn new(table: TupleDesc, wanted: &[(usize, usize)]) -> Self {
        // SAFETY: the descriptor is live, and is neither copied nor released.
        let described = unsafe { pgrx::PgTupleDesc::from_pg_unchecked(table) };
        let reach = wanted.iter().map(|(index, _)| index + 1).max().unwrap_or(0);
        let attribute = |(index, column): (usize, &pg_sys::FormData_pg_attribute)| {
            let mut is_null = true;
            // SAFETY: the table has this attribute. A value that is passed by reference belongs to the descriptor.
            let missing = unsafe { pg_sys::getmissingattr(table, index as i32 + 1, &raw mut is_null) };
            Attribute {
                length: column.attlen,
                by_value: column.attbyval,
                padding: match column.attalign as u8 {
                    pg_sys::TYPALIGN_CHAR => 0,
                    pg_sys::TYPALIGN_SHORT => pg_sys::ALIGNOF_SHORT as usize - 1,
                    pg_sys::TYPALIGN_INT => pg_sys::ALIGNOF_INT as usize - 1,
                    _ => pg_sys::ALIGNOF_DOUBLE as usize - 1,
                },
                target: wanted.iter().find(|(it, _)| *it == index).map_or(UNWANTED, |(_, target)| *target),
                missing: (!is_null).then_some(missing),
            }
        };
        let attributes: Vec<_> = described.iter().take(reach).enumerate().map(attribute).collect();
        let fixed = attributes.iter().take_while(|attribute| attribute.length > 0).count();
        let (mut offsets, mut fixed_end) = (Vec::new(), 0);
        for attribute in &attributes[..fixed] {
            let offset = (fixed_end + attribute.padding) & !attribute.padding;
            offsets.extend((attribute.target != UNWANTED).then_some((offset, *attribute)));
            fixed_end = offset + attribute.length as usize;
        }
        let fixed_bits = (0..fixed).step_by(8).map(|first| u8::MAX >> 8usize.saturating_sub(fixed - first)).collect();
        Self { attributes, fixed, offsets, fixed_end, fixed_bits }
    }

    /// # Safety
    /// `tuple` is a live tuple of the table, and `output` has every wanted position.
    #[inline(always)]
    pub unsafe fn read(&self, tuple: *const HeapTupleHeaderData, output: Fields) {
        // SAFETY: the header says how many attributes are stored, and whether a bitmap has a bit for each. The values
        // that are not NULL follow each other from `t_hoff` on, aligned as their types ask.
        unsafe {
            let data = tuple.cast::<u8>().add((*tuple).t_hoff.into());
            let stored = usize::from((*tuple).t_infomask2 & pg_sys::HEAP_NATTS_MASK as u16);
            let has_nulls = (*tuple).t_infomask & pg_sys::HEAP_HASNULL as u16 != 0;
            let bitmap = (&raw const (*tuple).t_bits).cast::<u8>();
            let has_all = |(byte, bits): (usize, &u8)| *bitmap.add(byte) & bits == *bits;
            let (mut first, mut offset) = (0, 0);
            if stored >= self.fixed && (!has_nulls || self.fixed_bits.iter().enumerate().all(has_all)) {
                for (offset, attribute) in &self.offsets {
                    output.set(attribute.target, Some(attribute.fetch(data.add(*offset))));
                }
                (first, offset) = (self.fixed, self.fixed_end);
            }
            for index in first..self.attributes.len() {
                let attribute = &self.attributes[index];
                let value = if index >= stored {
                    attribute.missing
                } else if has_nulls && *bitmap.add(index / 8) & 1 << (index % 8) == 0 {
                    None
                } else {
                    // Padding is zeroes, and a varlena with a one-byte header has none.
                    if attribute.length > 0 || *data.add(offset) == 0 {
                        offset = (offset + attribute.padding) & !attribute.padding;
                    }
                    let start = data.add(offset);
                    offset += if attribute.length > 0 { attribute.length as usize } else { varsize_any(start.cast()) };
                    Some(attribute.fetch(start))
                };
                if attribute.target != UNWANTED {
                    output.set(attribute.target, value);
                }
            }
        }
    }
}

impl Attribute {
    /// Mirrors `fetch_att`.
    ///
    /// # Safety
    /// A value of the attribute's type starts at `start`.
    #[inline(always)]
    unsafe fn fetch(&self, start: *const u8) -> Datum {
        // SAFETY: the value has that many bytes, and is aligned.
        unsafe {
            match (self.by_value, self.length) {
                (false, _) => Datum::from(start as usize),
                (true, 4) => Datum::from(*start.cast::<i32>()),
                (true, 8) => Datum::from(*start.cast::<i64>()),
                (true, 2) => Datum::from(*start.cast::<i16>()),
                (true, _) => Datum::from(i32::from(*start.cast::<std::ffi::c_char>())),
            }
        }
    }
}
