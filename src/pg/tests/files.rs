//! Both kinds of temporary file.

#[pgrx::pg_schema]
mod tests {
    use pgrx::{Spi, pg_sys, pg_test};

    use super::super::{run, sqlstate_of};
    use crate::algo::keyed_index::{File, FileSource};
    use crate::pg::ffi::subtransaction::attempt;
    use crate::pg::ffi::temp_file::TempFileOwner;

    fn owner() -> TempFileOwner {
        // SAFETY: the test's owner and memory outlive its files.
        unsafe { TempFileOwner::current() }
    }

    fn pattern(length: usize) -> Vec<u8> {
        (0..length).map(|index| (index % 251) as u8).collect()
    }

    fn files_on_disk() -> i64 {
        let own = "SELECT count(*) FROM pg_ls_tmpdir() WHERE name LIKE 'pgsql_tmp' || pg_backend_pid() || '.%'";
        Spi::get_one(own).unwrap().unwrap()
    }

    #[pg_test]
    fn a_buffered_file_gives_back_its_bytes_and_no_more() {
        let (mut file, written, mut read) = (owner().create(), pattern(30_000), vec![0; 30_000]);
        written.chunks(7001).for_each(|piece| file.write(piece));
        file.rewind();
        read.chunks_mut(999).for_each(|piece| file.read(piece));
        assert_eq!(read, written);
        assert_eq!(sqlstate_of(|| file.read(&mut [0])).as_deref(), Some("58030"));
        assert_eq!(files_on_disk(), 1);
        file.close();
        assert_eq!(files_on_disk(), 0);
    }

    #[pg_test]
    fn an_index_file_is_written_out_of_order_and_within_the_limit() {
        run("SET LOCAL temp_file_limit = '100kB'");
        let (mut file, written, mut read) = (FileSource::create(&mut owner()), pattern(50_000), vec![0; 40_000]);
        file.write_at(20_000, &written[20_000..]);
        file.write_at(0, &written[..20_000]);
        file.read_at(10_000, &mut read);
        assert_eq!(read, written[10_000..]);
        assert_eq!(sqlstate_of(|| file.read_at(10_001, &mut read)).as_deref(), Some("58030"));
        assert_eq!(sqlstate_of(|| file.write_at(60_000, &written)).as_deref(), Some("53400"));
        file.close();
        assert_eq!(files_on_disk(), 0);
    }

    #[pg_test]
    fn a_file_outlives_the_subtransaction_that_opened_it() {
        let (owner, mut file) = (owner(), None);
        // SAFETY: nothing in the closure has a destructor, and the text is no number.
        let outcome = unsafe {
            attempt(|| {
                file.insert(owner.create()).write(b"kept");
                crate::pg::ffi::errors::boundary(|| pg_sys::pg_strtoint32(c"fails".as_ptr()))
            })
        };
        let (mut file, mut read) = (file.unwrap(), [0; 4]);
        file.rewind();
        file.read(&mut read);
        assert_eq!((outcome, &read, files_on_disk()), (None, b"kept", 1));
        file.close();
    }
}
