//! The stored form of a row: null flags, a word for each column, then the values that do not fit in a word.
//!
//! Such a column's word holds an offset from the start of the row, so a row can be moved or written to disk as it is.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum, TupleTableSlot, varlena};
use pgrx::varlena::{varatt_is_1b_e, varsize_any, vartag_external};

use super::datum::Scratch;

const WORD: usize = size_of::<u64>();

/// A row as the executor holds it: a value and a null flag for each column.
#[derive(Clone, Copy)]
pub struct Fields {
    pub values: *mut Datum,
    pub nulls: *mut bool,
}

impl Fields {
    /// Before the first row.
    pub const NONE: Self = Self { values: std::ptr::null_mut(), nulls: std::ptr::null_mut() };

    /// # Safety
    /// `slot` is live.
    #[inline]
    pub unsafe fn of(slot: *mut TupleTableSlot) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self { values: (*slot).tts_values, nulls: (*slot).tts_isnull } }
    }

    /// # Safety
    /// The column exists and has been deformed.
    #[inline]
    pub unsafe fn get(self, column: usize) -> Option<Datum> {
        // SAFETY: the caller's promise.
        unsafe { (!*self.nulls.add(column)).then(|| *self.values.add(column)) }
    }

    /// # Safety
    /// The column exists.
    #[inline]
    pub unsafe fn set(self, column: usize, value: Option<Datum>) {
        // SAFETY: the caller's promise.
        unsafe {
            *self.nulls.add(column) = value.is_none();
            *self.values.add(column) = value.unwrap_or(Datum::null());
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Column {
    /// Its position in the child's rows.
    pub source: usize,
    index: usize,
    word: usize,
    /// As in `pg_type`: -1 for a variable length, and -2 for a C string.
    pub length: i16,
    pub by_value: bool,
}

impl Column {
    /// One that is not part of a layout.
    pub fn of_type(type_id: pg_sys::Oid) -> Self {
        let mut column = Self::default();
        // SAFETY: both outputs are writable.
        unsafe { pg_sys::get_typlenbyval(type_id, &raw mut column.length, &raw mut column.by_value) };
        column
    }

    /// A value passed by reference points into `row`.
    #[inline]
    pub fn read(&self, row: &[u64]) -> Option<Datum> {
        let word = row[self.word] as usize;
        let value = if self.by_value { Datum::from(word) } else { Datum::from(row.as_ptr().wrapping_add(word)) };
        (row[self.index / 64] >> (self.index % 64) & 1 == 0).then_some(value)
    }
}

pub struct Layout {
    pub columns: Vec<Column>,
    by_reference: Vec<Column>,
    fixed_words: usize,
    /// The word and the bytes of each value that the measured row passes by reference.
    pieces: Vec<(usize, *const u8, usize)>,
}

impl Layout {
    /// Takes each column's position in the child's rows, and its type.
    pub fn new(columns: &[(usize, pg_sys::Oid)]) -> Self {
        let null_words = columns.len().div_ceil(64);
        let column = |(index, &(source, type_id))| Column {
            source,
            index,
            word: null_words + index,
            ..Column::of_type(type_id)
        };
        let columns: Vec<Column> = columns.iter().enumerate().map(column).collect();
        let by_reference: Vec<Column> = columns.iter().filter(|column| !column.by_value).copied().collect();
        let pieces = Vec::with_capacity(by_reference.len());
        Self { fixed_words: null_words + columns.len(), columns, by_reference, pieces }
    }

    /// How many of the child's columns must be deformed.
    pub fn reach(&self) -> usize {
        self.columns.iter().map(|column| column.source + 1).max().unwrap_or(0)
    }

    /// The words that the row needs. As in a sort, a pointer to a value on disk is kept as it is.
    ///
    /// # Safety
    /// `fields` is a row of the child, deformed as far as [`Self::reach`].
    #[inline]
    pub unsafe fn measure(&mut self, fields: Fields, scratch: Scratch) -> usize {
        self.pieces.clear();
        let mut words = self.fixed_words;
        for column in &self.by_reference {
            // SAFETY: the caller's promise, and each value has the length that its type says.
            unsafe {
                let Some(value) = fields.get(column.source) else { continue };
                let mut start = value.cast_mut_ptr::<varlena>();
                let bytes = match column.length {
                    -1 => {
                        if varatt_is_1b_e(start)
                            && vartag_external(start) != pg_sys::vartag_external::VARTAG_ONDISK as u8
                        {
                            start = scratch.detoast(start);
                        }
                        varsize_any(start)
                    }
                    -2 => CStr::from_ptr(start.cast()).count_bytes() + 1,
                    length => length as usize,
                };
                self.pieces.push((column.word, start.cast(), bytes));
                words += bytes.div_ceil(WORD);
            }
        }
        words
    }

    /// # Safety
    /// `fields` is the row that was last measured, and is still live.
    #[inline]
    pub unsafe fn write(&self, fields: Fields, row: &mut [u64]) {
        for (group, columns) in self.columns.chunks(64).enumerate() {
            let mut nulls = 0;
            for (bit, column) in columns.iter().enumerate() {
                // SAFETY: the caller's promise.
                let value = unsafe { fields.get(column.source) };
                nulls |= u64::from(value.is_none()) << bit;
                row[column.word] = value.map_or(0, |value| value.value() as u64);
            }
            row[group] = nulls;
        }
        let mut offset = self.fixed_words;
        for &(word, start, bytes) in &self.pieces {
            row[word] = offset as u64;
            let place = &mut row[offset..offset + bytes.div_ceil(WORD)];
            // SAFETY: the value has that many bytes, and so has its place.
            unsafe { start.copy_to_nonoverlapping(place.as_mut_ptr().cast(), bytes) };
            offset += place.len();
        }
    }

    /// Makes `row` the stored form of `fields`, after `header` words.
    ///
    /// # Safety
    /// As for [`Self::measure`].
    pub unsafe fn save(&mut self, fields: Fields, scratch: Scratch, row: &mut Vec<u64>, header: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            resize(row, header + self.measure(fields, scratch));
            self.write(fields, &mut row[header..]);
        }
    }

    /// Copies a row of the child to the node's own columns.
    ///
    /// # Safety
    /// As for [`Self::measure`], and `output` has a place for each column.
    #[inline]
    pub unsafe fn forward(&self, fields: Fields, output: Fields) {
        for (position, column) in self.columns.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { output.set(position, fields.get(column.source)) };
        }
    }
}

/// A row can be as large as memory, and Rust would abort the server if it failed to allocate one.
pub fn resize(row: &mut Vec<u64>, words: usize) {
    if row.try_reserve(words.saturating_sub(row.len())).is_err() {
        pgrx::ereport!(ERROR, pgrx::PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "out of memory");
    }
    row.resize(words, 0);
}
