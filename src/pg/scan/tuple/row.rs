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

/// A bit field in one word of a stored row.
#[derive(Clone, Copy, Default)]
struct Bits {
    word: usize,
    /// The number of the word's bits that are more significant than the field.
    above: u32,
    /// The number of the word's bits outside the field: 64 minus its width.
    others: u32,
}

impl Bits {
    /// The field's value, sign-extended as `Int32GetDatum` and its like do.
    #[inline]
    fn get(self, row: &[u64]) -> i64 {
        (row[self.word] << self.above) as i64 >> self.others
    }

    /// Stores `value` in the field, which must be zero.
    #[inline]
    fn set(self, row: &mut [u64], value: u64) {
        row[self.word] |= value << self.others >> self.above;
    }
}

#[derive(Clone, Copy, Default)]
pub struct StoredColumn {
    /// The column's position in the child's rows.
    pub source: usize,
    value: Bits,
    null: Bits,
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
    #[inline]
    pub fn read(&self, row: &[u64]) -> Option<Datum> {
        let start = if self.by_value { 0 } else { row.as_ptr() as usize };
        (self.null.get(row) == 0).then(|| Datum::from(start.wrapping_add(self.value.get(row) as usize)))
    }
}

/// A by-reference value of the row that was last measured, and its offset in the stored row.
struct Piece {
    field: Bits,
    offset: usize,
    bytes: *const [u8],
}

pub struct Layout {
    pub columns: Vec<StoredColumn>,
    by_reference: Vec<StoredColumn>,
    fixed_words: usize,
    pieces: Vec<Piece>,
    /// Whether an on-disk TOAST pointer is stored as it is, as in a sort, rather than detoasted.
    keeps_pointers: bool,
}

impl Layout {
    /// Takes each column's position in the child's rows, and its type. A row starts with `spare_words` of zeroes.
    pub fn new(sources: &[(usize, pg_sys::Oid)], spare_words: usize) -> Self {
        let (mut fixed_words, mut free_half) = (spare_words, None);
        // Allots a whole word, or half of one. The other half is kept for the next request of that size.
        let mut place = |whole: bool| {
            if let Some(word) = free_half.take_if(|_| !whole) {
                return Bits { word, above: 32, others: 32 };
            }
            free_half = if whole { free_half } else { Some(fixed_words) };
            fixed_words += 1;
            Bits { word: fixed_words - 1, above: 0, others: if whole { 0 } else { 32 } }
        };
        let mut columns = Vec::new();
        for group in sources.chunks(32) {
            let nulls = place(false);
            for (above, &(source, type_id)) in (nulls.above..).zip(group) {
                let column = StoredColumn::of_type(type_id);
                let value = place(column.by_value && column.length > 4);
                columns.push(StoredColumn { source, value, null: Bits { above, others: 63, ..nulls }, ..column });
            }
        }
        let by_reference: Vec<StoredColumn> = columns.iter().filter(|column| !column.by_value).copied().collect();
        let pieces = Vec::with_capacity(by_reference.len());
        Self { fixed_words, columns, pieces, by_reference, keeps_pointers: true }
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
    #[inline]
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
                    field: column.value,
                    offset,
                    bytes: std::ptr::slice_from_raw_parts(start.cast(), bytes),
                });
                end = offset + bytes;
            }
        }
        if end > i32::MAX as usize {
            pgrx::ereport!(ERROR, pgrx::PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED, "row is too big to sort");
        }
        end.div_ceil(WORD)
    }

    /// # Safety
    /// `fields` is the row that was last measured, and is still live.
    #[inline]
    pub unsafe fn write(&self, fields: Fields, row: &mut [u64]) {
        row[..self.fixed_words].fill(0);
        for column in &self.columns {
            // SAFETY: `fields` was deformed for `measure`, and is still live.
            match unsafe { fields.get(column.source) } {
                None => column.null.set(row, 1),
                Some(value) if column.by_value => column.value.set(row, value.value() as u64),
                Some(_) => {}
            }
        }
        for piece in &self.pieces {
            piece.field.set(row, piece.offset as u64);
            // SAFETY: the piece points into the measured row, or into a detoasted copy in that row's memory.
            as_bytes(row)[piece.offset..][..piece.bytes.len()].copy_from_slice(unsafe { &*piece.bytes });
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

pub fn as_bytes(words: &mut [u64]) -> &mut [u8] {
    // SAFETY: the same memory, and every pattern is valid for both types.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

pub fn bytes_of(words: &[u64]) -> &[u8] {
    // SAFETY: the same memory, and every pattern is a valid byte.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}
