//! Temporary files that count toward `temp_file_limit` and vanish with their query.

use std::ffi::c_int;

use pgrx::pg_sys::{self, BufFile, MemoryContext, ResourceOwner};
use pgrx::{PgSqlErrorCode, ereport};

use super::errors::protect;
use super::raw::{BufFileClose, BufFileCreateTemp, BufFileRead, BufFileSeek, BufFileWrite};

const SEEK_SET: c_int = 0;

/// The resource owner and memory context of a node's files. They are captured when the node starts, because a cursor
/// may first spill inside a savepoint, and must keep the file after that ends.
#[derive(Clone, Copy)]
pub struct TempFileOwner {
    owner: ResourceOwner,
    memory: MemoryContext,
}

impl TempFileOwner {
    /// # Safety
    /// The current resource owner and memory context outlive every use of the value and of its files, as they do
    /// when a node starts.
    pub unsafe fn current() -> Self {
        // SAFETY: only the backend's one thread assigns these globals.
        unsafe { Self { owner: pg_sys::CurrentResourceOwner, memory: pg_sys::CurrentMemoryContext } }
    }

    pub fn create(self) -> TempFile {
        // SAFETY: the closure has nothing to drop.
        TempFile { file: unsafe { self.own(|| BufFileCreateTemp(false)) } }
    }

    /// Makes a raw call that opens a file, with this owner and this context as the current ones.
    ///
    /// # Safety
    /// As for [`protect`].
    pub unsafe fn own<R>(self, open: impl FnOnce() -> R) -> R {
        // SAFETY: the caller of `current` vouched that both are live. If the call fails, the abort resets both globals.
        unsafe {
            protect(|| {
                let owner = (&raw mut pg_sys::CurrentResourceOwner).replace(self.owner);
                let memory = (&raw mut pg_sys::CurrentMemoryContext).replace(self.memory);
                let file = open();
                pg_sys::CurrentMemoryContext = memory;
                pg_sys::CurrentResourceOwner = owner;
                file
            })
        }
    }
}

/// A `BufFile`. Each call costs a `protect`, so transfer whole records rather than single fields.
///
/// Dropping does nothing: after an error the server deletes the file. Otherwise it must be closed.
pub struct TempFile {
    file: *mut BufFile,
}

impl TempFile {
    /// The memory that an open file holds.
    pub const BUFFER_BYTES: usize = pg_sys::BLCKSZ as usize;

    pub fn rewind(&mut self) {
        // SAFETY: the file is open.
        if unsafe { protect(|| BufFileSeek(self.file, 0, 0, SEEK_SET)) } != 0 {
            fail("could not rewind temporary file");
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        // SAFETY: the file is open, and the server only reads the slice.
        unsafe { protect(|| BufFileWrite(self.file, bytes.as_ptr().cast(), bytes.len())) };
    }

    /// Fills `bytes`, or raises an error if the file ends first.
    pub fn read(&mut self, bytes: &mut [u8]) {
        // SAFETY: the file is open, and the server writes at most the slice's length.
        let count = unsafe { protect(|| BufFileRead(self.file, bytes.as_mut_ptr().cast(), bytes.len())) };
        if count != bytes.len() {
            fail("unexpected end of temporary file");
        }
    }

    /// Closes and deletes the file.
    pub fn close(self) {
        // SAFETY: the file is open, and nothing can use it afterward.
        unsafe { protect(|| BufFileClose(self.file)) };
    }
}

#[cold]
fn fail(message: &'static str) {
    ereport!(ERROR, PgSqlErrorCode::ERRCODE_IO_ERROR, message);
}
