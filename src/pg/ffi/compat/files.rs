//! Version differences in reading and writing files.

use std::ffi::c_int;
#[cfg(any(feature = "pg17", feature = "pg18"))]
use std::io::{IoSlice, IoSliceMut};

use pgrx::pg_sys::{File, WaitEventIO, off_t};

#[cfg(feature = "pg15")]
type Length = c_int;
#[cfg(feature = "pg16")]
type Length = usize;

#[cfg(any(feature = "pg15", feature = "pg16"))]
unsafe extern "C-unwind" {
    fn FileRead(file: File, into: *mut u8, length: Length, position: off_t, wait_event: u32) -> c_int;
    fn FileWrite(file: File, from: *const u8, length: Length, position: off_t, wait_event: u32) -> c_int;
}

#[cfg(any(feature = "pg17", feature = "pg18"))]
unsafe extern "C-unwind" {
    fn FileReadV(file: File, into: *const IoSliceMut, count: c_int, position: off_t, wait_event: u32) -> isize;
    fn FileWriteV(file: File, from: *const IoSlice, count: c_int, position: off_t, wait_event: u32) -> isize;
}

/// `FileRead`: the number of bytes read, or a negative number with `errno` set.
///
/// # Safety
/// A raw call. The file is open, and the slice is shorter than 2GB.
pub unsafe fn read_file(file: File, position: u64, bytes: &mut [u8]) -> isize {
    let (position, event) = (position as off_t, WaitEventIO::WAIT_EVENT_BUFFILE_READ);
    // SAFETY: the file is open, and the server writes at most `bytes.len()` bytes. An IoSliceMut is laid out as an
    // iovec.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        return FileRead(file, bytes.as_mut_ptr(), bytes.len() as Length, position, event) as isize;
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        return FileReadV(file, &IoSliceMut::new(bytes), 1, position, event);
    }
}

/// `FileWrite`, which enforces `temp_file_limit`. Its result is that of [`read_file`].
///
/// # Safety
/// As for [`read_file`].
pub unsafe fn write_file(file: File, position: u64, bytes: &[u8]) -> isize {
    let (position, event) = (position as off_t, WaitEventIO::WAIT_EVENT_BUFFILE_WRITE);
    // SAFETY: the file is open, and the server only reads the slice. An IoSlice is laid out as an iovec.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        return FileWrite(file, bytes.as_ptr(), bytes.len() as Length, position, event) as isize;
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        return FileWriteV(file, &IoSlice::new(bytes), 1, position, event);
    }
}
