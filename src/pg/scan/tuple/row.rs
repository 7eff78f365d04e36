//! The stored form of a row, which gives each column a fixed position so that a key is read without deforming.
//!
//! A row is an array of 64-bit words. The fixed part has a word or half a word for each column, and half a word for
//! every 32 null flags. The values that are passed by reference follow. The fixed part has their offsets from the start
//! of the row, so a row can be moved or written to disk as it is.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum, TupleTableSlot, varlena};
use pgrx::varlena::{varatt_is_1b, varatt_is_1b_e, varsize_any, vartag_external};

use super::datum::Scratch;

const WORD: usize = size_of::<u64>();
/// The null flags in half a word.
const NULL_FLAGS: usize = 32;

/// Pointers to a row's datums and null flags, as in a slot's `tts_values` and `tts_isnull`.
#[derive(Clone, Copy)]
pub struct Fields {
    pub values: *mut Datum,
    pub nulls: *mut bool,
}

impl Fields {
    /// A placeholder until there is a row. It must not be read.
    pub const NONE: Self = Self { values: std::ptr::null_mut(), nulls: std::ptr::null_mut() };

    /// # Safety
    /// `slot` is live.
    #[inline]
    pub unsafe fn of(slot: *mut TupleTableSlot) -> Self {
        // SAFETY: the slot is live.
        unsafe { Self { values: (*slot).tts_values, nulls: (*slot).tts_isnull } }
    }

    /// # Safety
    /// The column exists and has been deformed.
    #[inline]
    pub unsafe fn get(self, column: usize) -> Option<Datum> {
        // SAFETY: both arrays reach this column, and deforming has set it.
        unsafe { (!*self.nulls.add(column)).then(|| *self.values.add(column)) }
    }

    /// # Safety
    /// The column exists.
    #[inline]
    pub unsafe fn set(self, column: usize, value: Option<Datum>) {
        // SAFETY: both arrays reach this column.
        unsafe {
            *self.nulls.add(column) = value.is_none();
            *self.values.add(column) = value.unwrap_or(Datum::null());
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct StoredColumn {
    /// The column's position in the child's rows.
    pub source: usize,
    /// Where its value or offset is, and where its null flag, in half words from the start of the row.
    place: u32,
    null_place: u32,
    null_bit: u32,
    /// Whether its value takes a whole word.
    is_wide: bool,
    /// `typlen`: -1 for a varlena, and -2 for a C string.
    pub length: i16,
    pub by_value: bool,
}

impl StoredColumn {
    /// A column that belongs to no layout, and only describes the type.
    pub fn of_type(type_id: pg_sys::Oid) -> Self {
        let mut column = Self::default();
        // SAFETY: both outputs are writable.
        unsafe { pg_sys::get_typlenbyval(type_id, &raw mut column.length, &raw mut column.by_value) };
        column
    }

    /// The column's value in a stored row, or `None` for NULL. A value that is passed by reference points into `row`.
    #[inline(always)]
    pub fn read(&self, row: &[u64]) -> Option<Datum> {
        // SAFETY: the same memory, and every pattern is valid for both types.
        let halves = unsafe { std::slice::from_raw_parts(row.as_ptr().cast::<u32>(), 2 * row.len()) };
        if halves[self.null_place as usize] & self.null_bit != 0 {
            return None;
        }
        if self.is_wide {
            return Some(row[self.place as usize / 2].into());
        }
        // A narrow value is sign-extended, as `Int32GetDatum` and its like do.
        let start = if self.by_value { 0 } else { row.as_ptr() as usize };
        Some(start.wrapping_add(halves[self.place as usize] as i32 as usize).into())
    }
}

/// A by-reference value of the row that was last measured, and its offset in the stored row.
struct Piece {
    place: u32,
    offset: usize,
    bytes: *const [u8],
}

pub struct Layout {
    pub columns: Vec<StoredColumn>,
    by_reference: Vec<StoredColumn>,
    fixed_words: usize,
    /// The words of the row that was last measured, and its by-reference values.
    measured_words: usize,
    pieces: Vec<Piece>,
    /// Whether an on-disk TOAST pointer is stored as it is, as in a sort, rather than detoasted.
    keeps_pointers: bool,
}

impl Layout {
    /// Takes each column's position in the child's rows, and its type. A row starts with `spare_words` that it leaves
    /// alone.
    pub fn new(sources: &[(usize, pg_sys::Oid)], spare_words: usize) -> Self {
        let (mut fixed_words, mut free_half) = (spare_words, None);
        // Allots a whole word, or half of one. The other half is kept for the next request of that size.
        let mut place = |whole: bool| {
            free_half.take_if(|_| !whole).unwrap_or_else(|| {
                let first = 2 * fixed_words as u32;
                (fixed_words, free_half) = (fixed_words + 1, if whole { free_half } else { Some(first + 1) });
                first
            })
        };
        let mut columns = Vec::new();
        for group in sources.chunks(NULL_FLAGS) {
            let null_place = place(false);
            for (index, &(source, type_id)) in group.iter().enumerate() {
                let column = StoredColumn::of_type(type_id);
                let is_wide = column.by_value && column.length > 4;
                let (place, null_bit) = (place(is_wide), 1 << index);
                columns.push(StoredColumn { source, place, null_place, null_bit, is_wide, ..column });
            }
        }
        let by_reference: Vec<StoredColumn> = columns.iter().filter(|column| !column.by_value).copied().collect();
        let pieces = Vec::with_capacity(by_reference.len());
        Self { fixed_words, columns, measured_words: 0, pieces, by_reference, keeps_pointers: true }
    }

    /// A layout whose rows hold no TOAST pointers.
    pub fn self_contained(self) -> Self {
        Self { keeps_pointers: false, ..self }
    }

    /// How many of the child's columns must be deformed.
    pub fn reach(&self) -> usize {
        self.columns.iter().map(|column| column.source + 1).max().unwrap_or(0)
    }

    /// The size of the row's stored form, in words. It also prepares [`Self::write`].
    ///
    /// # Safety
    /// `fields` is a row of the child, deformed as far as [`Self::reach`].
    #[inline(always)]
    pub unsafe fn measure(&mut self, fields: Fields, scratch: Scratch) -> usize {
        self.pieces.clear();
        let mut end = self.fixed_words * WORD;
        for column in &self.by_reference {
            // SAFETY: the column is deformed, and each value has the length that its type says.
            unsafe {
                let Some(value) = fields.get(column.source) else { continue };
                let mut start = value.cast_mut_ptr::<varlena>();
                let bytes = match column.length {
                    -1 => {
                        if varatt_is_1b_e(start)
                            && !(self.keeps_pointers
                                && vartag_external(start) == pg_sys::vartag_external::VARTAG_ONDISK as u8)
                        {
                            start = scratch.detoast(start);
                        }
                        varsize_any(start)
                    }
                    -2 => CStr::from_ptr(start.cast()).count_bytes() + 1,
                    length => length as usize,
                };
                // Only a value with a one-byte header may be unaligned.
                let offset = if column.length == -1 && varatt_is_1b(start) { end } else { end.next_multiple_of(WORD) };
                self.pieces.push(Piece {
                    place: column.place,
                    offset,
                    bytes: std::ptr::slice_from_raw_parts(start.cast(), bytes),
                });
                end = offset + bytes;
            }
        }
        if end > i32::MAX as usize {
            refuse_row();
        }
        self.measured_words = end.div_ceil(WORD);
        self.measured_words
    }

    /// # Safety
    /// `fields` is the row that was last measured, and is still live.
    #[inline(always)]
    pub unsafe fn write(&self, fields: Fields, row: &mut [u64]) {
        let halves = row[..self.measured_words].as_mut_ptr().cast::<u32>();
        // SAFETY: `fields` was deformed for `measure`, and each piece points into it, or into a detoasted copy in its
        // memory. Every place and piece lies within the measured words, and a wide place is aligned.
        unsafe {
            for group in self.columns.chunks(NULL_FLAGS) {
                let mut nulls = 0;
                for column in group {
                    let (place, value) =
                        (halves.add(column.place as usize), (*fields.values.add(column.source)).value());
                    nulls |= if *fields.nulls.add(column.source) { column.null_bit } else { 0 };
                    if column.is_wide { *place.cast() = value as u64 } else { *place = value as u32 }
                }
                *halves.add(group[0].null_place as usize) = nulls;
            }
            for piece in &self.pieces {
                *halves.add(piece.place as usize) = piece.offset as u32;
                copy(piece.bytes.cast(), halves.cast::<u8>().add(piece.offset), piece.bytes.len());
            }
        }
    }

    /// Spreads a stored row over the node's own columns.
    ///
    /// # Safety
    /// `output` has a place for each column, and is used only while `row` lasts.
    #[inline]
    pub unsafe fn read(&self, row: &[u64], output: Fields) {
        for (position, column) in self.columns.iter().enumerate() {
            // SAFETY: `output` has a place for each of the layout's columns.
            unsafe { output.set(position, column.read(row)) };
        }
    }
}

#[cold]
fn refuse_row() {
    pgrx::ereport!(ERROR, pgrx::PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED, "row is too big to sort");
}

/// Copies a short value as its first and its last bytes, which may overlap, since a call of `memcpy` would take longer.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: each copy lies within the `length` bytes.
    let both_ends = |size: usize| unsafe {
        from.copy_to_nonoverlapping(to, size);
        from.add(length - size).copy_to_nonoverlapping(to.add(length - size), size);
    };
    match length {
        4..8 => both_ends(4),
        8..16 => both_ends(8),
        16..=32 => both_ends(16),
        // SAFETY: the caller vouches for both ranges.
        _ => unsafe { from.copy_to_nonoverlapping(to, length) },
    }
}

pub fn as_bytes(words: &mut [u64]) -> &mut [u8] {
    // SAFETY: the same memory, and every pattern is valid for both types.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

pub fn bytes_of(words: &[u64]) -> &[u8] {
    // SAFETY: the same memory, and every pattern is a valid byte.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}
