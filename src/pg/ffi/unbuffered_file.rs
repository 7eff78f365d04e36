//! Temporary files that are read and written at given positions, straight through a virtual file descriptor.
//!
//! A BufFile would copy a whole block for a few hundred bytes, and make a system call for each block of a long piece.

use std::io::{self, ErrorKind};

use pgrx::{PgSqlErrorCode, ereport, pg_sys};

use super::compat::files::{read_file, write_file};
use super::errors::{check_interrupts, protect};
use super::raw::{FileClose, OpenTemporaryFile, PrepareTempTablespaces};
use super::temp_file::TempFileOwner;

/// Dropping does nothing: after an error the server deletes the file. Otherwise it must be closed.
pub struct UnbufferedFile(pg_sys::File);

impl UnbufferedFile {
    pub fn create(owner: TempFileOwner) -> Self {
        // SAFETY: the closure has nothing to drop.
        unsafe {
            Self::open(owner, || {
                PrepareTempTablespaces();
                OpenTemporaryFile(false)
            })
        }
    }

    /// # Safety
    /// `open` is a raw call that has nothing to drop, and gives a temporary file or else no positive number.
    pub unsafe fn open(owner: TempFileOwner, open: impl FnOnce() -> pg_sys::File) -> Self {
        // SAFETY: `open` has nothing to drop.
        let file = unsafe { owner.own(open) };
        if file <= 0 {
            fail("open", io::Error::last_os_error());
        }
        Self(file)
    }

    pub fn read(&self, position: u64, bytes: &mut [u8]) {
        // SAFETY: the file is open, and the counters are the backend's own.
        unsafe {
            pg_sys::pgBufferUsage.temp_blks_read += blocks(bytes);
            transfer("read", bytes.len(), |done| read_file(self.0, position + done as u64, &mut bytes[done..]));
        }
    }

    pub fn write(&self, position: u64, bytes: &[u8]) {
        // SAFETY: the file is open, and the counters are the backend's own.
        unsafe {
            pg_sys::pgBufferUsage.temp_blks_written += blocks(bytes);
            transfer("write", bytes.len(), |done| write_file(self.0, position + done as u64, &bytes[done..]));
        }
    }

    pub fn close(self) {
        // SAFETY: the file is open, and nothing can use it afterward.
        unsafe { protect(|| FileClose(self.0)) }
    }
}

fn blocks(bytes: &[u8]) -> i64 {
    bytes.len().div_ceil(pg_sys::BLCKSZ as usize) as i64
}

/// Repeats `call`, which is told how many bytes are done, until all are. Every long loop of the keyed index comes
/// through here, so this is where it checks for interrupts.
///
/// # Safety
/// `call` has nothing to drop at its raw calls.
unsafe fn transfer(verb: &str, length: usize, mut call: impl FnMut(usize) -> isize) {
    let mut done = 0;
    while done < length {
        check_interrupts();
        // SAFETY: neither `call` nor the closure around it has anything to drop.
        match unsafe { protect(|| call(done)) } {
            count @ 1.. => done += count as usize,
            0 => fail(verb, ErrorKind::UnexpectedEof.into()),
            _ => fail(verb, io::Error::last_os_error()),
        }
    }
}

#[cold]
fn fail(verb: &str, error: io::Error) {
    let code = match error.kind() {
        ErrorKind::StorageFull => PgSqlErrorCode::ERRCODE_DISK_FULL,
        _ => PgSqlErrorCode::ERRCODE_IO_ERROR,
    };
    ereport!(ERROR, code, format!("could not {verb} temporary file: {error}"));
}
