//! A run: a file of spilled rows, grouped by hash, behind a directory.
//!
//! ```text
//! run       = directory group*          groups by rising hash
//! directory = position{buckets + 1}     where each bucket's groups start; a bucket is a range of hashes
//! group     = hash size row*            the size lets a lookup step over a frequent key at once
//! row       = length byte*
//! ```

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::File;
use crate::algo::allocation;

pub const BLOCK_BYTES: usize = 8192;
pub const GROUP_HEADER_BYTES: usize = 12;
pub const ROW_HEADER_BYTES: usize = 4;
const POSITION_BYTES: u64 = 8;
/// The average size of a bucket, which is what a lookup reads. Smaller buckets need a larger directory.
const BUCKET_BYTES: u64 = 512;
const DIRECTORY_BUFFER_BYTES: usize = 2048;
pub const WRITER_BYTES: usize = BLOCK_BYTES + DIRECTORY_BUFFER_BYTES;

pub struct Run<F> {
    file: F,
    buckets: u64,
    groups: Range<u64>,
    /// The directory in memory, or empty: the start of every `1 << coarsening`th bucket, and the end of the last.
    loaded: Vec<u64>,
    coarsening: u32,
}

impl<F: File> Run<F> {
    /// Loads the directory, which saves each lookup a read. To fit in `limit` bytes it joins neighbouring buckets, up
    /// to half a block. If that is not enough, nothing is loaded.
    pub fn load_directory(&mut self, limit: usize) {
        let entries = |coarsening: u32| self.buckets.div_ceil(1 << coarsening) + 1;
        let mut choices = 0..=(BLOCK_BYTES as u64 / 2 / BUCKET_BYTES).ilog2();
        let Some(coarsening) = choices.find(|&choice| entries(choice) * POSITION_BYTES <= limit as u64) else { return };
        let count = entries(coarsening) as usize;
        let mut reader = BufferedReader::new(BLOCK_BYTES);
        reader.open(0..self.buckets * POSITION_BYTES);
        let starts = (0..self.buckets).map(|_| u64::from_ne_bytes(reader.read_array(&mut self.file)));
        let loaded = allocation::collect(count, starts.step_by(1 << coarsening).chain([self.groups.end]));
        (self.loaded, self.coarsening) = (loaded, coarsening);
    }

    pub fn close(self) {
        self.file.close();
    }

    pub fn disk_bytes(&self) -> u64 {
        self.groups.end
    }

    pub fn memory_bytes(&self) -> usize {
        self.loaded.capacity() * POSITION_BYTES as usize
    }

    fn bucket(&self, hash: u32) -> u64 {
        (u64::from(hash) * self.buckets) >> 32
    }

    /// Sets `reader` to the rows with this hash, which may be none.
    pub fn find(&mut self, hash: u32, reader: &mut BufferedReader) {
        let bucket = self.bucket(hash);
        let file = &mut self.file;
        let groups = if let Some(&[start, end, ..]) = self.loaded.get((bucket >> self.coarsening) as usize..) {
            start..end
        } else {
            let entry = bucket * POSITION_BYTES;
            reader.open(entry..entry + 2 * POSITION_BYTES);
            u64::from_ne_bytes(reader.read_array(file))..u64::from_ne_bytes(reader.read_array(file))
        };
        reader.open(groups);
        while let Some((found, size)) = reader.read_group_header(file).filter(|&(found, _)| found <= hash) {
            if found == hash {
                reader.range.end = reader.range.start + size;
                return;
            }
            reader.skip(size);
        }
        reader.open(0..0);
    }

    /// Replaces `row` with the next of the rows that `reader` was set to, if there is one.
    pub fn read_row(&mut self, reader: &mut BufferedReader, row: &mut Vec<u8>) -> bool {
        if reader.range.is_empty() {
            return false;
        }
        let length = u32::from_ne_bytes(reader.read_array(&mut self.file));
        row.clear();
        allocation::reserve(row, length as usize);
        reader.read(&mut self.file, length.into(), |bytes| row.extend_from_slice(bytes));
        true
    }
}

/// Reads a range of a file through a buffer.
pub struct BufferedReader {
    /// The part of the file that is still to be read. Its first bytes are `buffer[consumed..]`.
    range: Range<u64>,
    buffer: Vec<u8>,
    consumed: usize,
    buffer_bytes: usize,
}

impl BufferedReader {
    pub fn new(buffer_bytes: usize) -> Self {
        Self { range: 0..0, buffer: Vec::new(), consumed: 0, buffer_bytes }
    }

    fn open(&mut self, range: Range<u64>) {
        self.range = range;
        self.consumed = self.buffer.len();
    }

    fn read_group_header(&mut self, file: &mut impl File) -> Option<(u32, u64)> {
        (!self.range.is_empty())
            .then(|| (u32::from_ne_bytes(self.read_array(file)), u64::from_ne_bytes(self.read_array(file))))
    }

    fn skip(&mut self, count: u64) {
        self.range.start += count;
        self.consumed += count.min((self.buffer.len() - self.consumed) as u64) as usize;
    }

    #[inline]
    fn read_array<const N: usize>(&mut self, file: &mut impl File) -> [u8; N] {
        if let Some(&array) = self.buffer[self.consumed..].first_chunk() {
            self.skip(N as u64);
            return array;
        }
        let (mut array, mut filled) = ([0; N], 0);
        self.read(file, N as u64, |bytes| {
            array[filled..][..bytes.len()].copy_from_slice(bytes);
            filled += bytes.len();
        });
        array
    }

    /// Passes the next `count` bytes to `take`, in pieces.
    #[inline]
    fn read(&mut self, file: &mut impl File, count: u64, mut take: impl FnMut(&[u8])) {
        let end = self.range.end.min(self.range.start + count);
        while self.range.start < end {
            if self.consumed == self.buffer.len() {
                let length = (self.range.end - self.range.start).min(self.buffer_bytes as u64) as usize;
                self.buffer.reserve_exact(self.buffer_bytes - self.buffer.len());
                self.buffer.resize(length, 0);
                file.read_at(self.range.start, &mut self.buffer);
                self.consumed = 0;
            }
            let length = (end - self.range.start).min((self.buffer.len() - self.consumed) as u64);
            take(&self.buffer[self.consumed..][..length as usize]);
            self.skip(length);
        }
    }
}

/// Writes consecutive bytes through a buffer.
struct BufferedWriter {
    buffer: Vec<u8>,
    /// Where the buffer's first byte goes.
    start: u64,
}

impl BufferedWriter {
    fn new(start: u64, buffer_bytes: usize) -> Self {
        Self { buffer: Vec::with_capacity(buffer_bytes), start }
    }

    fn position(&self) -> u64 {
        self.start + self.buffer.len() as u64
    }

    #[inline]
    fn write(&mut self, file: &mut impl File, mut bytes: &[u8]) {
        while let Some((head, rest)) = bytes.split_at_checked(self.buffer.capacity() - self.buffer.len()) {
            self.buffer.extend_from_slice(head);
            self.flush(file);
            bytes = rest;
        }
        self.buffer.extend_from_slice(bytes);
    }

    fn flush(&mut self, file: &mut impl File) {
        file.write_at(self.start, &self.buffer);
        self.start = self.position();
        self.buffer.clear();
    }
}

/// Writes a run to an empty file.
pub struct RunWriter<F> {
    run: Run<F>,
    directory: BufferedWriter,
    groups: BufferedWriter,
    next_bucket: u64,
}

impl<F: File> RunWriter<F> {
    /// `expected_bytes`, the size of all groups, only chooses the number of buckets.
    pub fn new(file: F, expected_bytes: u64) -> Self {
        let buckets = (expected_bytes / BUCKET_BYTES).clamp(1, u32::MAX.into());
        let first_group = (buckets + 1) * POSITION_BYTES;
        Self {
            run: Run { file, buckets, groups: first_group..first_group, loaded: Vec::new(), coarsening: 0 },
            directory: BufferedWriter::new(0, DIRECTORY_BUFFER_BYTES),
            groups: BufferedWriter::new(first_group, BLOCK_BYTES),
            next_bucket: 0,
        }
    }

    /// Starts the group of a hash greater than the last, whose rows take `size` bytes with their headers.
    pub fn begin_group(&mut self, hash: u32, size: u64) {
        self.begin_buckets_through(self.run.bucket(hash));
        self.groups.write(&mut self.run.file, &hash.to_ne_bytes());
        self.groups.write(&mut self.run.file, &size.to_ne_bytes());
    }

    pub fn write_row(&mut self, row: &[u8]) {
        self.groups.write(&mut self.run.file, &(row.len() as u32).to_ne_bytes());
        self.groups.write(&mut self.run.file, row);
    }

    pub fn finish(mut self) -> Run<F> {
        self.begin_buckets_through(self.run.buckets);
        self.groups.flush(&mut self.run.file);
        self.directory.flush(&mut self.run.file);
        self.run.groups.end = self.groups.position();
        self.run
    }

    fn begin_buckets_through(&mut self, bucket: u64) {
        while self.next_bucket <= bucket {
            self.directory.write(&mut self.run.file, &self.groups.position().to_ne_bytes());
            self.next_bucket += 1;
        }
    }
}

/// Writes one run with the rows of all the given ones, oldest first, using about `memory_bytes` to read them.
pub fn merge<F: File>(runs: &mut [Run<F>], output: F, memory_bytes: usize) -> Run<F> {
    let buffer_bytes = (memory_bytes / runs.len().max(1)).clamp(64, 8 * BLOCK_BYTES);
    let mut writer = RunWriter::new(output, runs.iter().map(Run::disk_bytes).sum());
    let mut inputs = Vec::with_capacity(runs.len());
    // Each input's next group, as its hash, the input's position and its size. Older rows of a hash come out first.
    let mut heads = BinaryHeap::with_capacity(runs.len());
    for (input, Run { file, groups, .. }) in runs.iter_mut().enumerate() {
        let mut reader = BufferedReader::new(buffer_bytes);
        reader.open(groups.clone());
        heads.extend(reader.read_group_header(file).map(|(hash, size)| Reverse((hash, input, size))));
        inputs.push((file, reader));
    }

    let mut parts = Vec::with_capacity(inputs.len());
    while let Some(&Reverse((hash, ..))) = heads.peek() {
        while let Some(&Reverse((_, input, size))) = heads.peek().filter(|head| head.0.0 == hash) {
            parts.push((input, size));
            heads.pop();
        }
        writer.begin_group(hash, parts.iter().map(|&(_, size)| size).sum());
        for (input, size) in parts.drain(..) {
            let (file, reader) = &mut inputs[input];
            reader.read(*file, size, |bytes| writer.groups.write(&mut writer.run.file, bytes));
            heads.extend(reader.read_group_header(*file).map(|(hash, size)| Reverse((hash, input, size))));
        }
    }
    writer.finish()
}
