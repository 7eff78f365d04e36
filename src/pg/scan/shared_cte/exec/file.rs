//! The keyed index's temporary files.
//!
//! They are unbuffered virtual file descriptors. A lookup reads a few hundred bytes at a random position, and a BufFile
//! would copy a whole block for that.

use std::io::{self, ErrorKind};

use pgrx::{PgSqlErrorCode, ereport, pg_sys};

use crate::algo::keyed_index::{File, FileSource};
use crate::pg::ffi::compat::shared_cte::{read_file, write_file};
use crate::pg::ffi::errors::{check_interrupts, protect};
use crate::pg::ffi::raw::{FileClose, OpenTemporaryFile, PrepareTempTablespaces};
use crate::pg::ffi::temp_file::TempFileOwner;

/// Dropping does nothing: after an error the server deletes the file.
pub struct IndexFile(pg_sys::File);

impl FileSource for TempFileOwner {
    type File = IndexFile;

    fn create(&mut self) -> IndexFile {
        // SAFETY: the closure has nothing to drop.
        let file = unsafe {
            self.own(|| {
                PrepareTempTablespaces();
                OpenTemporaryFile(false)
            })
        };
        IndexFile(file)
    }
}

impl File for IndexFile {
    fn read_at(&mut self, position: u64, bytes: &mut [u8]) {
        // SAFETY: the file is open, and the counters are the backend's own.
        unsafe {
            pg_sys::pgBufferUsage.temp_blks_read += blocks(bytes);
            transfer("read", bytes.len(), |done| read_file(self.0, position + done as u64, &mut bytes[done..]));
        }
    }

    fn write_at(&mut self, position: u64, bytes: &[u8]) {
        // SAFETY: the file is open, and the counters are the backend's own.
        unsafe {
            pg_sys::pgBufferUsage.temp_blks_written += blocks(bytes);
            transfer("write", bytes.len(), |done| write_file(self.0, position + done as u64, &bytes[done..]));
        }
    }

    fn close(self) {
        // SAFETY: the file is open, and nothing can use it afterward.
        unsafe { protect(|| FileClose(self.0)) }
    }
}

fn blocks(bytes: &[u8]) -> i64 {
    bytes.len().div_ceil(pg_sys::BLCKSZ as usize) as i64
}

/// Repeats `call`, which is told how many bytes are done, until all are. Every long loop of the index comes through
/// here, so this is where it checks for interrupts.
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
