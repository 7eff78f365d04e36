//! The keyed index's temporary files.

use crate::algo::keyed_index::{File, FileSource};
use crate::pg::ffi::temp_file::TempFileOwner;
use crate::pg::ffi::unbuffered_file::UnbufferedFile;

impl FileSource for TempFileOwner {
    type File = UnbufferedFile;

    fn create(&mut self) -> UnbufferedFile {
        UnbufferedFile::create(*self)
    }
}

impl File for UnbufferedFile {
    fn read_at(&mut self, position: u64, bytes: &mut [u8]) {
        self.read(position, bytes);
    }

    fn write_at(&mut self, position: u64, bytes: &[u8]) {
        self.write(position, bytes);
    }

    fn close(self) {
        Self::close(self);
    }
}
