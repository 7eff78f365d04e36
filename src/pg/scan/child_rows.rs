//! A child's rows, deformed in two steps: the keys of every row, and the other columns only of those that are kept.

use pgrx::itemptr::{item_pointer_set_all, item_pointer_to_u64};
use pgrx::pg_sys::{ItemPointerData, ScanState, TupleTableSlot};

use super::child::Child;
use super::heap_pages::HeapPages;
use super::tuple::datum::deform;
use super::tuple::row::Fields;

pub struct ChildRows {
    child: Child,
    /// Where this can read the child's rows, `slot` is not used.
    pages: Option<HeapPages>,
    slot: *mut TupleTableSlot,
    /// How many of the slot's columns to deform in each step.
    key_reach: usize,
    row_reach: usize,
    /// The current row.
    pub fields: Fields,
}

impl ChildRows {
    /// `columns` are the positions in the child's rows that are read, and include `keys`. Call it while the node
    /// starts.
    pub fn new(child: Child, keys: &[usize], columns: &[usize]) -> Self {
        let reach = |positions: &[usize]| positions.iter().max().map_or(0, |last| last + 1);
        let mut pages = HeapPages::new(child, keys, columns);
        let fields = pages.as_mut().map_or(Fields::NONE, HeapPages::fields);
        Self { child, pages, slot: std::ptr::null_mut(), key_reach: reach(keys), row_reach: reach(columns), fields }
    }

    /// Moves to the next row, and makes its keys readable. False at the end.
    ///
    /// # Safety
    /// A raw call, as in [`super::child`]. [`Self::reset`] has been called if the child was rescanned.
    #[inline(always)]
    pub unsafe fn advance(&mut self) -> bool {
        // SAFETY: the caller allows an error to jump, and the slot has the columns that the plan gave it.
        unsafe {
            if let Some(pages) = &mut self.pages {
                return pages.advance();
            }
            let Some(slot) = self.child.next() else { return false };
            deform(slot, self.key_reach);
            (self.slot, self.fields) = (slot, Fields::of(slot));
        }
        true
    }

    pub fn reads_pages(&self) -> bool {
        self.pages.is_some()
    }

    /// Makes the keys of a later row readable, if it is at hand. There is no current row afterward.
    ///
    /// # Safety
    /// [`Self::reset`] has been called if the child was rescanned.
    #[inline(always)]
    pub unsafe fn peek(&mut self, skipped: usize) -> bool {
        // SAFETY: the child has not been rescanned.
        self.pages.as_mut().is_some_and(|pages| unsafe { pages.peek(skipped) })
    }

    /// Makes all of the current row's columns readable, and returns them.
    ///
    /// # Safety
    /// A raw call, as in [`super::child`]. There is a current row.
    #[inline(always)]
    pub unsafe fn complete(&mut self) -> Fields {
        // SAFETY: there is a current row, and the caller allows an error to jump.
        unsafe {
            match &mut self.pages {
                Some(pages) => pages.complete(),
                None => deform(self.slot, self.row_reach),
            }
        }
        self.fields
    }

    /// The current row's TID, as a number that sorts in physical order.
    ///
    /// # Safety
    /// There is a current row, and the child is a Seq Scan.
    #[inline]
    pub unsafe fn address(&self) -> u64 {
        let mut pointer = ItemPointerData::default();
        // SAFETY: there is a current row, whose TID a Seq Scan has left in its scan slot.
        unsafe {
            match self.pages.as_ref().map(|pages| pages.location()) {
                Some((block, number)) => item_pointer_set_all(&mut pointer, block, number),
                None => pointer = (*(*self.child.state().cast::<ScanState>()).ss_ScanTupleSlot).tts_tid,
            }
        }
        item_pointer_to_u64(pointer)
    }

    /// Forgets the rows that have been taken from the child but not read.
    pub fn reset(&mut self) {
        self.pages.iter_mut().for_each(HeapPages::leave_page);
    }
}
